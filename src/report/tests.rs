use super::format::Format;
use super::model::Breakdown;
use super::testing::{case, label, report, reporter, summarise};
use super::*;
use crate::model::score::{Reason, Score};
use crate::model::shipment::{ScoredCase, Stage};
use crate::testing::span;

fn verdicts(service: &str, passes: usize, failures: usize) -> Vec<ScoredCase> {
    let one = |index| case(span(1, 0).service(service), [("a", Ok((index < passes).into()))]);
    (0..passes + failures).map(one).collect()
}

/// Version 2 fails `a` on every case, and version 1 on none.
fn mixed(count: u32) -> Vec<ScoredCase> {
    let one = |index: u32| {
        let root = span(1, 0).trace(index.into()).attribute("service.version", 1 + index % 2);
        let b =
            if index.is_multiple_of(5) { Err(Reason::Timeout.into()) } else { Ok(label("good")) };
        let graded = Score::from(f64::from(index % 64) / 64.0);
        case(root, [("a", Ok(index.is_multiple_of(2).into())), ("b", b), ("graded", Ok(graded))])
    };
    (1..=count).map(one).collect()
}

#[test]
fn a_rate_is_weighted_and_counts_are_not() {
    let mut cases = verdicts("app", 3, 1);
    cases[3].evaluations[0].weight = 9.0;
    cases.push(case(span(1, 0), [("a", Err(Reason::SampledOut.into()))]));
    let a = &report("", &cases).evaluators[0];
    assert_eq!(a.figures.counts, Counts { pass: 3, fail: 1, skipped: 1, ..Counts::default() });
    assert_eq!((a.figures.pass_rate, a.figures.scored_share), (Some(0.25), Some(0.8)));
    assert_eq!(a.unscored[&Reason::SampledOut], 1);
}

#[test]
fn stored_parts_merge_into_the_whole() {
    let analyses = "report_evaluators: [ROCAUCEvaluator: {score_key: graded, positive_from: assertions, positive_key: a}]";
    let (reporter, cases) = (reporter(analyses).unwrap(), mixed(200));
    let mut merged = reporter.summary();
    for part in cases.chunks(7) {
        let stored = serde_json::to_string(&summarise(&reporter, part)).unwrap();
        merged.merge(&serde_json::from_str(&stored).unwrap());
    }
    let whole = reporter.report(&summarise(&reporter, &cases));
    assert_eq!(reporter.report(&merged), whole);
    assert_eq!((whole.cases, whole.evaluators[1].labels["good"]), (200, 160));
    assert_eq!(whole.evaluators[2].distribution.as_ref().unwrap().buckets.len(), 10);
    assert_eq!(serde_json::from_str::<Report>(&Format::Json.render(&whole)).unwrap(), whole);
}

#[test]
fn a_summary_of_another_config_merges_by_name() {
    let (old, new) =
        (reporter("dimensions: [model, version]"), reporter("dimensions: [version, tier]"));
    let mut merged = new.unwrap().summary();
    merged.merge(&summarise(&old.unwrap(), &mixed(10)));
    assert_eq!(merged.breakdown("a", "version")[&Some("2")].counts.fail, 5);
    assert_eq!(merged.breakdown("a", "tier")[&None].counts.total(), 10);
}

#[test]
fn a_canary_is_compared_with_the_stable_version() {
    let all = summarise(&reporter("").unwrap(), &mixed(100));
    let [stable, canary] = ["1", "2"].map(|version| {
        let mut part = all.clone();
        part.retain("version", Some(version));
        part
    });
    let changes = Comparison::of_summaries(&stable, &canary, 0.05).changes;
    assert_eq!((changes[0].change, changes[0].verdict), (Some(-1.0), Conclusion::Regressed));
    assert!(canary.examples().all(|example| example.dimensions["version"] == "2"));
}

#[test]
fn only_the_unbounded_dimension_overflows() {
    let one = |user: u32| {
        let root = span(1, 0).attribute("user", user % 1001).attribute("service.version", user % 5);
        case(root, [("a", Ok(true.into()))])
    };
    let reporter = reporter("dimensions: [user, version]").unwrap();
    let summary = summarise(&reporter, &(0..5000).map(one).collect::<Vec<_>>());
    assert!(serde_json::to_string(&summary).unwrap().len() < 300_000);
    let [users, versions] = &reporter.report(&summary).evaluators[0].breakdown[..] else {
        panic!()
    };
    let passes =
        |it: &Breakdown| it.rows.iter().map(|row| row.figures.counts.pass).collect::<Vec<_>>();
    assert_eq!(passes(versions), [1000; 5]);
    assert_eq!((users.rows.len(), passes(users).iter().sum()), (20, 5000));
    assert_eq!(users.rows[19].value.as_deref(), Some(OTHER));
}

#[test]
fn a_late_part_adds_evaluations_and_no_case() {
    let pending =
        ScoredCase { stage: Stage::Pending, ..case(span(1, 0), [("a", Ok(true.into()))]) };
    let late = ScoredCase { stage: Stage::Late, ..case(span(1, 0), [("b", Ok(label("bad")))]) };
    let report = report("", &[pending, late]);
    assert_eq!((report.cases, report.evaluators[1].figures.counts.fail), (1, 1));
}

#[test]
fn each_target_of_an_objective_is_checked_against_its_own_services() {
    use ObjectiveStatus::{Met, Missed, NoTraffic, NoVerdicts};
    let skipped = vec![case(span(1, 0).service("idle"), [("a", Err(Reason::Filtered.into()))])];
    let cases = [verdicts("shop", 19, 1), verdicts("search", 4, 1), skipped].concat();
    for (objective, want) in [
        ("a: 0.92", &[Met][..]),
        ("a: 0.921", &[Missed]),
        ("b: 0", &[NoVerdicts]),
        ("a: {default: 0.8, by_service: {shop: 0.96}}", &[Met, Missed]),
        ("a: {default: 0.9, by_service: {shop: 0.95}}", &[Missed, Met]),
        ("a: {by_service: {shop: 0.9, idle: 0.9, absent: 0.9}}", &[Met, NoVerdicts, NoTraffic]),
        ("a: {by_service: {absent: 0.9}}", &[NoVerdicts]),
    ] {
        let checks = report(&format!("objectives: {{{objective}}}"), &cases).objectives;
        assert_eq!(
            checks.iter().map(|check| check.status).collect::<Vec<_>>(),
            want,
            "{objective}"
        );
    }
}

#[test]
fn a_narrow_miss_does_not_look_like_the_target_in_any_format() {
    let report = report("objectives: {a: 0.6667}", &verdicts("app", 2, 1));
    for format in [Format::Text, Format::Markdown, Format::Junit, Format::Html] {
        let text = format.render(&report);
        let [rate, target, rounded] = ["66.667%", "66.67%", "66.7%"].map(|it| text.contains(it));
        assert!(rate && target && !rounded, "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_fix() {
    for (block, want) in [
        ("objectives:\n  a: 95", "write `0.95` for 95%"),
        ("objectives:\n  a: 95%", "write `0.95` for 95%"),
        ("objectives:\n  a: {by_service: {shop: 2}}", "write `0.95` for 95%"),
        ("objectives:\n  a: {defualt: 1}", "did you mean `default`?"),
        ("objectives:\n  a: {}", "promises nothing"),
        ("objectives:\n  gradde: 1", "did you mean `graded`?"),
        ("report_evaluators:\n- Scalar: gradde * 2.0", "did you mean `graded`?"),
        ("report_evaluators:\n- Scalar: 1 +", "not a CEL expression"),
        ("report_evaluators:\n- Table: {expression: a, aggregate: [p96]}", "`p96`"),
        ("report_evaluators:\n- Table: {expression: a, aggregate: []}", "at least one"),
        ("report_evaluators:\n- ROCAUC", "unknown report evaluator"),
        ("report_evaluators:\n- ConfusionMatrixEvaluator: labels", "`predicted_key`"),
        (
            "report_evaluators:\n- ROCAUCEvaluator: {score_key: a, positive_from: labels}",
            "`positive_key`",
        ),
    ] {
        let error = reporter(block).err().unwrap().to_string();
        assert!(error.starts_with("config:2: ") && error.contains(want), "{error}");
    }
}

#[test]
fn text_from_a_trace_is_escaped_in_every_format() {
    const TEXT: &str = "<script>x</script>\"'|\n# [a](http://b) @c #1 \u{1b}[31m\0\u{202e}]]>";
    let root = |service| span(1, 0).service(service).attribute("output.value", TEXT);
    let failure = || Ok(label(TEXT).because(TEXT));
    let mut cases = [TEXT, "app"].map(|service| case(root(service), [("a", failure())]));
    cases[0].name = Some(TEXT.into());
    let matrix =
        "report_evaluators: [ConfusionMatrixEvaluator: {expected_from: labels, expected_key: a}]";
    let report =
        Report { name: Some(TEXT.into()), problems: vec![TEXT.into()], ..report(matrix, &cases) };
    for (format, shown, never) in [
        (Format::Text, "<script>x</script>\"'| # [a]", &[][..]),
        (Format::Html, "&lt;script&gt;x&lt;/script&gt;&quot;&#39;|", &["<script", "\"'"]),
        (Format::Junit, "&lt;script&gt;x&lt;/script&gt;&quot;&#39;|", &["<script", "]]>"]),
        (
            Format::Markdown,
            r"&#124; \# \[a\](http:\//b) @&#8203;c \#&#8203;1",
            &["<script", "'|", "[a]("],
        ),
    ] {
        let text = format.render(&report);
        assert!(text.matches(shown).count() >= 5, "{format:?}: {text}");
        for active in never.iter().chain(&["\u{1b}", "\0", "\u{202e}", "\n# ["]) {
            assert!(!text.contains(active), "{format:?} has {active:?}");
        }
    }
}

#[test]
fn a_partial_summary_collects_only_the_examples_that_the_whole_lacks() {
    let (reporter, cases) = (reporter("").unwrap(), mixed(200));
    let (mut merged, mut made) = (reporter.summary(), 0);
    for cases in cases.chunks(7) {
        let mut part = reporter.summary();
        part.prepare_merge_into(&merged);
        cases.iter().for_each(|case| reporter.record(case, &mut part));
        made += part.examples().count();
        merged.merge(&part);
    }
    assert_eq!(reporter.report(&merged), reporter.report(&summarise(&reporter, &cases)));
    assert_eq!((made, merged.examples().count()), (30, 30));
}
