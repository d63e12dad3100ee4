use serde_json::{Value, json};

use super::{Finding, Observations};
use crate::model::score::{Reason, Score};
use crate::model::shipment::{ScoredCase, Stage};
use crate::report::testing::{case, label, report, reporter};
use crate::testing::span;

/// The analyses of one report evaluator, as JSON.
fn analyse(entry: &str, cases: &[ScoredCase]) -> Value {
    json!(report(&format!("report_evaluators: [{entry}]"), cases).analyses)
}

fn curve(name: &str) -> String {
    format!("{name}: {{score_key: graded, positive_from: assertions, positive_key: a}}")
}

fn scored(index: usize, (score, is_positive): (f64, bool)) -> ScoredCase {
    let root = span(1, 0).trace(index as u128 + 1);
    case(root, [("graded", Ok(score.into())), ("a", Ok(is_positive.into()))])
}

fn four_cases() -> Vec<ScoredCase> {
    let all = [(0.1, false), (0.4, false), (0.35, true), (0.8, true)];
    all.into_iter().enumerate().map(|(index, it)| scored(index, it)).collect()
}

#[test]
fn curves_give_their_areas_and_count_a_case_as_often_as_its_weight() {
    let mut weighted = four_cases();
    weighted[2].evaluations[0].weight = 3.0;
    let repeated = [0, 1, 2, 2, 2, 3].map(|index| four_cases().swap_remove(index));
    for (name, want) in [
        ("ROCAUCEvaluator", 0.75),
        ("KolmogorovSmirnovEvaluator", 0.5),
        ("PrecisionRecallEvaluator", 0.5 + 0.5 * (0.5 + 2.0 / 3.0) / 2.0),
    ] {
        let got = analyse(&curve(name), &four_cases())[1]["value"].as_f64().unwrap();
        assert!((got - want).abs() < 1e-12, "{name}: {got}");
        assert_eq!(analyse(&curve(name), &weighted), analyse(&curve(name), &repeated), "{name}");
        assert_eq!(analyse(&curve(name), &[])[1]["value"], Value::Null, "{name}");
    }
}

#[test]
fn a_late_verdict_is_joined_with_the_earlier_scores_of_its_case() {
    let part = |whole: &ScoredCase, stage, range: std::ops::Range<usize>| ScoredCase {
        stage,
        evaluations: whole.evaluations[range].to_vec(),
        ..whole.clone()
    };
    let whole = four_cases().into_iter().map(|mut case| {
        case.evaluations.extend(self::case(span(1, 0), [("b", Ok(true.into()))]).evaluations);
        case
    });
    let whole: Vec<_> = whole.collect();
    for parts in [[0..1, 1..2, 2..3], [1..2, 2..3, 0..1], [0..0, 0..1, 1..3], [0..2, 2..3, 0..0]] {
        let stages = [Stage::Pending, Stage::Late, Stage::Late].into_iter().zip(parts);
        let live: Vec<_> = stages
            .flat_map(|(stage, range)| whole.iter().map(move |it| part(it, stage, range.clone())))
            .collect();
        // A case that is seen twice changes no rate, so only one of them is repeated here.
        let live = [&live[..], &whole[..1]].concat();
        let recorded = [&whole[..], &whole[..1]].concat();
        let entries = curve("ROCAUCEvaluator");
        assert_eq!(analyse(&entries, &live), analyse(&entries, &recorded));
    }
}

#[test]
fn more_distinct_scores_than_are_kept_give_a_close_area_and_say_so() {
    const EACH: usize = 40_000;
    // Negatives are even from 0 to 1 and positives from 0.5 to 1.5, which makes the area 7/8.
    let reporter = reporter(&format!("report_evaluators: [{}]", curve("ROCAUCEvaluator"))).unwrap();
    let mut case = scored(0, (0.0, false));
    let mut summary = reporter.summary();
    for index in 0..2 * EACH {
        let is_positive = index % 2 == 1;
        let score = index as f64 / (2 * EACH) as f64 + if is_positive { 0.5 } else { 0.0 };
        case.evaluations[0].result = Ok(score.into());
        case.evaluations[1].result = Ok(is_positive.into());
        reporter.record(&case, &mut summary);
    }
    let area = reporter.report(&summary).analyses.remove(1);
    let Finding::Scalar { value: Some(value), .. } = area.finding else { panic!("{area:?}") };
    assert!((value - 0.875).abs() < 1e-4, "{value}");
    assert!(area.description.unwrap().contains("approximate"));
}

#[test]
fn a_metric_is_summed_over_model_calls() {
    let call = |tokens: u32, expected: bool| {
        let root = span(1, 0).attribute("gen_ai.request.model", "m");
        let root = root.attribute("gen_ai.usage.details.reasoning", tokens);
        case(root.attribute("eval.expected_output", expected.to_string()), [])
    };
    let entry = "ROCAUCEvaluator: {score_key: reasoning, score_from: metrics, positive_from: expected_output}";
    let cases = [call(10, false), call(30, false), call(20, true), call(0, true)];
    assert_eq!(analyse(entry, &cases)[1]["value"], 0.5);
}

#[test]
fn long_classes_that_start_alike_stay_apart() {
    let long = |end: &str| "x".repeat(1000) + end;
    let root = span(1, 0).attribute("output.value", long("a"));
    let cases = [case(root.attribute("eval.expected_output", long("b")), [])];
    let matrix = &analyse("ConfusionMatrixEvaluator", &cases)[0]["matrix"];
    assert_eq!((&matrix[0][0], &matrix[1][1]), (&json!(0), &json!(0)));
}

fn labelled(index: u128, person: impl Into<Value>, judge: Score) -> ScoredCase {
    let root = span(1, 0).trace(index + 1).attribute("eval.metadata.label", person);
    case(root, [("graded", Ok(judge))])
}

#[test]
fn agreement_gives_accuracy_kappa_each_class_and_the_disagreements() {
    let cells = [("good", "good", 20), ("good", "bad", 5), ("bad", "good", 10), ("bad", "bad", 15)];
    let pairs = cells.iter().flat_map(|&(person, judge, count)| vec![(person, judge); count]);
    let mut cases: Vec<_> = pairs
        .zip(0..)
        .map(|((person, judge), index)| labelled(index, person, label(judge)))
        .collect();
    cases.push(case(span(1, 0), [("graded", Ok(label("good")))]));
    cases.push(case(
        span(1, 0).attribute("eval.metadata.label", "good"),
        [("graded", Err(Reason::Timeout.into()))],
    ));
    let found = analyse("Agreement: graded", &cases);
    assert_eq!((&found[0]["value"], &found[1]["value"]), (&json!(0.7), &json!(0.4)));
    assert_eq!(found[2]["matrix"], json!([[15, 10], [5, 20]]));
    assert_eq!(found[3]["rows"][0], json!(["bad", 0.75, 0.6, 25]));
    assert_eq!(found[4]["rows"].as_array().unwrap().len(), 15);
    assert_eq!(found[4]["rows"][0], json!([format!("{:032x}", 21), "good", "bad"]));
    let misnamed = analyse("Agreement: {score_key: graded, label_key: truth}", &cases);
    assert!(misnamed[0]["description"].as_str().unwrap().ends_with("the metadata key `truth`."));
}

#[test]
fn a_persons_label_is_read_in_the_judges_terms() {
    for (person, judge, agree) in [
        (json!(" Good"), label("good"), true),
        (json!("pass"), label("good"), true),
        (json!(false), label("good"), false),
        (json!(true), label("good"), true),
        (json!("yes"), label("yes"), true),
        (json!("FAIL"), false.into(), true),
        (json!(1), true.into(), true),
        (json!("no"), true.into(), false),
        (json!(0.9), 0.6.into(), true),
        (json!(true), 0.4.into(), false),
    ] {
        let found = analyse("Agreement: graded", &[labelled(0, person.clone(), judge)]);
        assert_eq!(found[0]["value"], f64::from(agree), "{person}");
    }
}

#[test]
fn an_expression_is_aggregated_over_the_cases_that_have_a_value() {
    let one = |millis, tier: Option<&str>, score: Option<f64>| {
        let root =
            tier.into_iter().fold(span(1, 0), |root, it| root.attribute("eval.metadata.tier", it));
        case(
            root.millis(0, millis),
            [("graded", score.map(Score::from).ok_or(Reason::Filtered.into()))],
        )
    };
    let mut cases = [
        one(1000, Some("gold"), Some(1.0)),
        one(3000, Some("gold"), Some(0.0)),
        one(2000, Some("free"), None),
        one(10_000, None, Some(0.5)),
    ];
    cases[0].evaluations[0].weight = 2.0;
    for (entry, field, want) in [
        ("Scalar: duration", "value", json!(4.0)),
        ("Scalar: duration", "title", json!("mean of duration")),
        ("Scalar: {expression: duration, aggregate: median}", "value", json!(2.0)),
        ("Scalar: {expression: duration > 2.5, aggregate: sum}", "value", json!(2.0)),
        ("Scalar: graded", "value", json!(0.625)),
        ("Scalar: {expression: graded, aggregate: count}", "value", json!(3.0)),
        ("Scalar: input_tokens", "value", json!(null)),
        (
            "Scalar: metadata.tier",
            "description",
            json!("Left out 3 cases: the expression gives no number or boolean."),
        ),
        (
            "Table: {expression: duration, group_by: metadata.tier}",
            "rows",
            json!([["free", 1, 2.0], ["gold", 2, 2.0], [null, 1, 10.0]]),
        ),
        (
            "Table: {expression: duration, group_by: service, aggregate: max}",
            "rows",
            json!([["app", 10.0]]),
        ),
        ("Table: {expression: duration, aggregate: [min, p99]}", "rows", json!([[1.0, 10.0]])),
    ] {
        assert_eq!(analyse(entry, &cases)[0][field], want, "{entry}");
    }
}

#[test]
fn a_score_may_be_named_in_both_expressions_of_a_table() {
    let cases =
        [true, false].map(|b| case(span(1, 0), [("a", Ok(true.into())), ("b", Ok(b.into()))]));
    for (by, want) in
        [("a", json!([["true", 2, 0.5]])), ("b", json!([["false", 1, 0.0], ["true", 1, 1.0]]))]
    {
        let entry = format!("Table: {{expression: a && b, group_by: {by}}}");
        assert_eq!(analyse(&entry, &cases)[0]["rows"], want, "{by}");
    }
}

#[test]
fn a_long_key_finds_the_group_that_was_counted_under_it() {
    let (mut seen, long) = (Observations::default(), "x".repeat(1000));
    seen.count(&[&long]);
    assert_eq!(seen.get(&[&long]).map(|group| group.count), Some(1));
}

#[test]
fn a_stored_part_keeps_its_largest_groups_and_counts_the_rest() {
    let mut seen = Observations::default();
    for key in (0..3000).chain([2999]) {
        seen.count(&[&key.to_string()]);
    }
    seen.compact();
    assert_eq!((seen.iter().count(), seen.get(&["2999"]).unwrap().count), (1024, 2));
    assert!(seen.caveat().unwrap().starts_with("1976 cases are left out"));
}
