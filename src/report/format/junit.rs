//! Reports as JUnit XML, with a test for each evaluator.
//!
//! Invariant: some test fails or errs exactly when the results make the exit status other than 0.

use super::tables;
use super::terminal::Screen;
use super::words::{exact_percent, markup, percent_beside};
use crate::report::{
    Change, Comparison, EvaluatorReport, ObjectiveCheck, ObjectiveStatus, Report, Verdict,
};
use crate::util::text::printable;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Trouble {
    Failure,
    Error,
    Skipped,
}

struct Test {
    name: String,
    trouble: Option<(Trouble, String)>,
    details: String,
}

pub(super) fn report(report: &Report) -> String {
    let mut tests: Vec<_> = report.evaluators.iter().flat_map(|it| tests_of(it, report)).collect();
    tests.extend(report.failed_cases.iter().map(|failed| Test {
        name: format!("case {}", failed.case),
        trouble: Some((Trouble::Failure, failed.explanation.clone())),
        details: failed.trace_id.map(|id| format!("trace {id}")).unwrap_or_default(),
    }));
    if !report.problems.is_empty() || report.cases == 0 {
        let message = report.problems.first().map_or("there was no trace to score", String::as_str);
        let trouble = Some((Trouble::Error, message.to_owned()));
        let details = report.problems.iter().map(|problem| printable(problem) + "\n").collect();
        tests.push(Test { name: "input".into(), trouble, details });
    }
    suite(report.name.as_deref().unwrap_or("evalcol"), tests)
}

pub(super) fn comparison(comparison: &Comparison) -> String {
    let test = |change: &Change| {
        let alone = Comparison { changes: vec![change.clone()], bad_lines: 0, ..*comparison };
        let trouble = match change.verdict {
            Verdict::Regressed => Some(Trouble::Failure),
            Verdict::Inconclusive => Some(Trouble::Error),
            Verdict::NotJudged => Some(Trouble::Skipped),
            Verdict::Steady | Verdict::Improved => None,
        };
        let mut screen = Screen::new(false);
        screen.table(&super::comparison::table(&alone));
        let trouble = trouble.map(|kind| (kind, super::comparison::verdict(&alone).text));
        Test { name: change.name.clone(), trouble, details: screen.into_text() }
    };
    let mut tests: Vec<_> = comparison.changes.iter().map(test).collect();
    let judges_nothing = comparison.changes.iter().all(|it| it.verdict == Verdict::NotJudged);
    if comparison.bad_lines > 0 || judges_nothing {
        let trouble = Some((Trouble::Error, super::comparison::verdict(comparison).text));
        tests.push(Test { name: "input".into(), trouble, details: String::new() });
    }
    suite("evalcol compare", tests)
}

fn suite(name: &str, tests: Vec<Test>) -> String {
    let [failures, errors, skipped] = [Trouble::Failure, Trouble::Error, Trouble::Skipped]
        .map(|kind| tests.iter().flat_map(|test| &test.trouble).filter(|it| it.0 == kind).count());
    let name = markup(name);
    let totals =
        format!(r#"name="{name}" tests="{}" failures="{failures}" errors="{errors}""#, tests.len());
    // The schema that Jenkins validates against has no `skipped` on `testsuites`.
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n  <testsuite {totals} skipped=\"{skipped}\">\n"
    );
    for test in tests {
        let details = test.details.lines().map(markup).collect::<Vec<_>>().join("\n");
        let body = match test.trouble {
            Some((kind, why)) => {
                format!(r#"<{kind} message="{}">{details}</{kind}>"#, markup(&why))
            }
            None => format!("<system-out>{details}</system-out>"),
        };
        let own_name = markup(&test.name);
        xml += &format!(
            "    <testcase classname=\"{name}\" name=\"{own_name}\">\n      {body}\n    </testcase>\n"
        );
    }
    xml + "  </testsuite>\n</testsuites>\n"
}

/// A test for each of the evaluator's objectives, or one that cannot fail if it has none.
fn tests_of(evaluator: &EvaluatorReport, report: &Report) -> Vec<Test> {
    let (name, details) = (&evaluator.spec.name, details(evaluator, report));
    let test = |check: &ObjectiveCheck| Test {
        name: check.service.as_ref().map_or(name.clone(), |service| format!("{name} [{service}]")),
        trouble: trouble(check),
        details: details.clone(),
    };
    let mut tests: Vec<_> = report.objectives_of(name).map(test).collect();
    if tests.is_empty() {
        let idle = evaluator.figures.counts.scored() == 0;
        let trouble = idle.then(|| (Trouble::Skipped, "nothing was scored".to_owned()));
        tests.push(Test { name: name.clone(), trouble, details });
    }
    tests
}

fn trouble(check: &ObjectiveCheck) -> Option<(Trouble, String)> {
    Some(match check.status {
        ObjectiveStatus::Met => return None,
        ObjectiveStatus::Missed => {
            let rate = percent_beside(check.figures.pass_rate?, Some(check.target));
            let target = exact_percent(check.target);
            (Trouble::Failure, format!("the pass rate is {rate}, under the objective of {target}"))
        }
        ObjectiveStatus::NoVerdicts => (Trouble::Error, "nothing passed or failed".into()),
        ObjectiveStatus::NoTraffic => (Trouble::Skipped, "there was no traffic".into()),
    })
}

fn details(evaluator: &EvaluatorReport, report: &Report) -> String {
    let mut screen = Screen::new(false);
    let totals = tables::evaluators(std::slice::from_ref(evaluator), report);
    screen.table(&totals);
    screen.gap();
    for (name, line) in tables::facts(evaluator) {
        screen.line(&tables::plain(format!("{name}: {line}")));
    }
    for table in [tables::breakdown(evaluator), tables::examples(evaluator, usize::MAX)] {
        screen.gap();
        screen.table(&table);
    }
    screen.into_text()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_element_has_only_the_attributes_of_junit_10() {
        let trouble = Some((Trouble::Skipped, "idle".into()));
        let xml = suite("s", vec![Test { name: "t".into(), trouble, details: String::new() }]);
        let totals = r#"name="s" tests="1" failures="0" errors="0""#;
        assert!(xml.contains(&format!("<testsuites {totals}>")), "{xml}");
        assert!(xml.contains(&format!(r#"<testsuite {totals} skipped="1">"#)), "{xml}");
    }
}
