//! Reports as JUnit XML, with a test for each evaluator.
//!
//! Invariant: some test fails or errs exactly when the results make the exit status other than 0.

use maud::{Markup, html};

use super::numbers::{exact_percent, percent_beside};
use super::terminal::TextBuilder;
use super::text::{Text, multiline};
use super::{changes, tables};
use crate::report::{
    Change, Comparison, Conclusion, EvaluatorReport, ObjectiveCheck, ObjectiveStatus, Report,
};
use crate::util::text::printable;

#[derive(Clone, Copy, PartialEq)]
enum FailureKind {
    Failure,
    Error,
    Skipped,
}

struct TestCase {
    name: String,
    /// Why the test did not pass, if it did not.
    failure: Option<(FailureKind, String)>,
    details: String,
}

pub(super) fn report(report: &Report) -> String {
    let mut tests: Vec<_> = report.evaluators.iter().flat_map(|it| tests_of(it, report)).collect();
    tests.extend(report.failed_cases.iter().map(|failed| TestCase {
        name: format!("case {}", failed.case),
        failure: Some((FailureKind::Failure, failed.explanation.clone())),
        details: failed.trace_id.map(|id| format!("trace {id}")).unwrap_or_default(),
    }));
    if !report.problems.is_empty() || report.cases == 0 {
        let message = report.problems.first().map_or("there was no trace to score", String::as_str);
        let failure = Some((FailureKind::Error, message.to_owned()));
        let details = report.problems.iter().map(|problem| printable(problem) + "\n").collect();
        tests.push(TestCase { name: "input".into(), failure, details });
    }
    suite(report.name.as_deref().unwrap_or("evalcol"), tests)
}

pub(super) fn comparison(comparison: &Comparison) -> String {
    let test = |change: &Change| {
        let alone = Comparison { changes: vec![change.clone()], bad_lines: 0, ..*comparison };
        let failure = match change.verdict {
            Conclusion::Regressed => Some(FailureKind::Failure),
            Conclusion::Inconclusive => Some(FailureKind::Error),
            Conclusion::NotJudged => Some(FailureKind::Skipped),
            Conclusion::Steady | Conclusion::Improved => None,
        };
        let mut out = TextBuilder::new(false);
        out.table(&changes::table(&alone));
        let failure = failure.map(|kind| (kind, changes::verdict(&alone).text));
        TestCase { name: change.name.clone(), failure, details: out.into_text() }
    };
    let mut tests: Vec<_> = comparison.changes.iter().map(test).collect();
    let judges_nothing = comparison.changes.iter().all(|it| it.verdict == Conclusion::NotJudged);
    if comparison.bad_lines > 0 || judges_nothing {
        let failure = Some((FailureKind::Error, changes::verdict(comparison).text));
        tests.push(TestCase { name: "input".into(), failure, details: String::new() });
    }
    suite("evalcol compare", tests)
}

fn suite(name: &str, tests: Vec<TestCase>) -> String {
    let [failures, errors, skipped] =
        [FailureKind::Failure, FailureKind::Error, FailureKind::Skipped].map(|kind| {
            tests.iter().flat_map(|test| &test.failure).filter(|it| it.0 == kind).count()
        });
    let total = tests.len();
    let xml = html! {
        // The schema that Jenkins validates against has no `skipped` on `testsuites`.
        testsuites name=(Text(name)) tests=(total) failures=(failures) errors=(errors) {
            "\n  "
            testsuite name=(Text(name)) tests=(total) failures=(failures) errors=(errors)
                skipped=(skipped)
            {
                @for test in &tests {
                    "\n    "
                    testcase classname=(Text(name)) name=(Text(&test.name)) {
                        "\n      " (result(test)) "\n    "
                    }
                }
                "\n  "
            }
            "\n"
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", xml.into_string())
}

fn result(test: &TestCase) -> Markup {
    let details = multiline(&test.details);
    match &test.failure {
        Some((FailureKind::Failure, why)) => html! { failure message=(Text(why)) { (details) } },
        Some((FailureKind::Error, why)) => html! { error message=(Text(why)) { (details) } },
        Some((FailureKind::Skipped, why)) => html! { skipped message=(Text(why)) { (details) } },
        None => html! { system-out { (details) } },
    }
}

/// A test for each of the evaluator's objectives, or one that cannot fail if it has none.
fn tests_of(evaluator: &EvaluatorReport, report: &Report) -> Vec<TestCase> {
    let (name, details) = (&evaluator.spec.name, details(evaluator, report));
    let test = |check: &ObjectiveCheck| TestCase {
        name: check.service.as_ref().map_or(name.clone(), |service| format!("{name} [{service}]")),
        failure: failure(check),
        details: details.clone(),
    };
    let mut tests: Vec<_> = report.objectives_of(name).map(test).collect();
    if tests.is_empty() {
        let idle = evaluator.figures.counts.scored() == 0;
        let failure = idle.then(|| (FailureKind::Skipped, "nothing was scored".to_owned()));
        tests.push(TestCase { name: name.clone(), failure, details });
    }
    tests
}

fn failure(check: &ObjectiveCheck) -> Option<(FailureKind, String)> {
    Some(match check.status {
        ObjectiveStatus::Met => return None,
        ObjectiveStatus::Missed => {
            let rate = percent_beside(check.figures.pass_rate?, Some(check.target));
            let target = exact_percent(check.target);
            (
                FailureKind::Failure,
                format!("the pass rate is {rate}, under the objective of {target}"),
            )
        }
        ObjectiveStatus::NoVerdicts => (FailureKind::Error, "nothing passed or failed".into()),
        ObjectiveStatus::NoTraffic => (FailureKind::Skipped, "there was no traffic".into()),
    })
}

fn details(evaluator: &EvaluatorReport, report: &Report) -> String {
    let mut out = TextBuilder::new(false);
    let totals = tables::evaluators(std::slice::from_ref(evaluator), report);
    out.table(&totals);
    out.gap();
    for (name, line) in tables::facts(evaluator) {
        out.line(&tables::plain(format!("{name}: {line}")));
    }
    for table in [tables::breakdown(evaluator), tables::examples(evaluator, usize::MAX)] {
        out.gap();
        out.table(&table);
    }
    out.into_text()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_element_has_only_the_attributes_of_junit_10() {
        let failure = Some((FailureKind::Skipped, "idle".into()));
        let xml = suite("s", vec![TestCase { name: "t".into(), failure, details: String::new() }]);
        let totals = r#"name="s" tests="1" failures="0" errors="0""#;
        assert!(xml.contains(&format!("<testsuites {totals}>")), "{xml}");
        assert!(xml.contains(&format!(r#"<testsuite {totals} skipped="1">"#)), "{xml}");
    }
}
