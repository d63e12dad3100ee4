use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

use super::Conclusion::{Improved, Inconclusive, NotJudged, Regressed, Steady};
use super::*;
use crate::model::score::Outcome;
use crate::report::{ScoreLine, format};

fn line(fields: Value) -> ScoreLine<'static> {
    let mut line = json!({"trace_id": "0".repeat(32), "span_id": "0".repeat(16), "name": "x", "outcome": "pass"});
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(line).unwrap()
}

/// A line for each of `cases`, with the fields that it is given.
fn scores(cases: Range<u64>, fields: impl Fn(u64) -> Value) -> ScoreFile {
    let mut scores = ScoreFile::default();
    cases.for_each(|case| {
        scores.add(&ScoreLine { trace_id: u128::from(case).into(), ..line(fields(case)) })
    });
    scores
}

/// Of each hundred cases, the first `percent` pass.
fn passing(cases: Range<u64>, percent: u64) -> ScoreFile {
    scores(cases, |case| json!({"outcome": if case % 100 < percent { "pass" } else { "fail" }}))
}

fn measuring(cases: Range<u64>, direction: &str, mean: f64) -> ScoreFile {
    scores(
        cases,
        |case| json!({"outcome": "measured", "direction": direction, "score": mean + (case % 3) as f64 - 1.0}),
    )
}

#[test]
fn a_change_is_judged_against_chance_and_the_tolerance() {
    let named = |cases, percent| {
        scores(
            cases,
            move |case| json!({"case": (case % 200).to_string(), "outcome": if case % 100 < percent { "pass" } else { "fail" }}),
        )
    };
    let all = |outcome| scores(0..100, move |_| json!({"outcome": outcome}));
    for (case, baseline, candidate, want) in [
        ("a clear drop", passing(0..500, 90), passing(500..1000, 75), Regressed),
        ("a clear gain", passing(0..500, 75), passing(500..1000, 90), Improved),
        ("equal, with many cases", passing(0..1000, 90), passing(1000..2000, 90), Steady),
        ("equal, with too few", passing(0..100, 80), passing(100..200, 80), Inconclusive),
        ("as few, but the same cases", passing(0..100, 80), passing(0..100, 80), Steady),
        ("a handful that all agree", passing(0..10, 5), passing(0..10, 5), Inconclusive),
        ("a handful that all pass", passing(0..10, 100), passing(0..10, 100), Inconclusive),
        ("a small drop in other cases", passing(0..200, 80), passing(200..400, 75), Inconclusive),
        ("the same drop in the same traces", passing(0..200, 80), passing(0..200, 75), Regressed),
        ("or in cases of the same name", named(0..200, 80), named(200..400, 75), Regressed),
        (
            "a lower mean",
            measuring(0..90, "maximize", 4.0),
            measuring(90..180, "maximize", 3.0),
            Regressed,
        ),
        (
            "lower is better",
            measuring(0..90, "minimize", 4.0),
            measuring(90..180, "minimize", 3.0),
            Improved,
        ),
        (
            "neutral",
            measuring(0..90, "neutral", 4.0),
            measuring(90..180, "neutral", 3.0),
            NotJudged,
        ),
        (
            "a large mean",
            measuring(0..90, "maximize", 400.0),
            measuring(90..180, "maximize", 400.0),
            Steady,
        ),
        (
            "three numbers",
            measuring(0..3, "maximize", 4.0),
            measuring(0..3, "maximize", 1.0),
            Inconclusive,
        ),
        ("gone", passing(0..500, 90), ScoreFile::default(), Inconclusive),
        ("new", ScoreFile::default(), passing(0..500, 90), NotJudged),
        ("broken", all("error"), all("error"), Inconclusive),
        ("skipped on both sides", all("skipped"), all("skipped"), NotJudged),
    ] {
        let change = &Comparison::of_scores(&baseline, &candidate, 0.05).changes[0];
        assert_eq!(change.verdict, want, "{case}: {change:?}");
    }
}

/// Two runs of one application. Some cases are hard on every run, and `drop` is the chance of a new failure.
fn simulate(random: &mut Rng, (cases, overlap): (u64, u64), drop: f64) -> Conclusion {
    let mut lines = ["rare", "even", "sampled", "number"].map(|name| line(json!({"name": name})));
    let hardness: Vec<_> = (0..2 * cases).map(|_| random.f64()).collect();
    let [baseline, candidate] = [(0, 0.0), (cases - overlap, drop)].map(|(first, drop)| {
        let mut scores = ScoreFile::default();
        for case in first..first + cases {
            let hard = hardness[case as usize];
            let fail_chances = [0.1 * hard, hard, 0.4 * hard];
            for (line, chance) in lines.iter_mut().zip(fail_chances) {
                let failed = random.f64() < chance || random.f64() < drop;
                line.outcome = if failed { Outcome::Fail } else { Outcome::Pass };
            }
            lines[2].weight = if case % 2 == 0 { 5.0 } else { 1.0 };
            (lines[3].outcome, lines[3].score) =
                (Outcome::Measured, Some(-(hard * random.f64()).ln()));
            for line in &mut lines {
                line.trace_id = u128::from(case).into();
                scores.add(line);
            }
        }
        scores
    });
    Comparison::of_scores(&baseline, &candidate, 0.05).verdict()
}

#[test]
fn equal_populations_are_rarely_called_a_regression_and_unequal_ones_mostly() {
    let mut random = Rng::with_seed(6);
    let mut share = |runs: usize, shape, drop| {
        let regressed = (0..runs).filter(|_| simulate(&mut random, shape, drop) == Regressed);
        regressed.count() as f64 / runs as f64
    };
    for shape in [(12, 0), (12, 12), (60, 0), (60, 30), (60, 60)] {
        let false_alarms = share(300, shape, 0.0);
        assert!(false_alarms <= 0.05, "{shape:?}: {false_alarms}");
    }
    assert!(share(40, (200, 200), 0.15) >= 0.9);
}

#[test]
fn a_weight_that_would_spoil_the_intervals_is_a_bad_line() {
    for (weight, is_bad) in
        [(0.0, false), (0.5, false), (1e-200, true), (1e200, true), (-1.0, true)]
    {
        let text = serde_json::to_string(&line(json!({"weight": weight}))).unwrap();
        assert_eq!(
            ScoreFile::read(text.as_bytes(), |_, _| ()).unwrap().is_empty(),
            is_bad,
            "{weight}"
        );
    }
}

#[test]
fn junit_has_an_error_when_no_score_can_be_compared() {
    let neutral = measuring(0..90, "neutral", 4.0);
    let comparison = Comparison::of_scores(&neutral, &neutral, 0.05);
    let xml = format::comparison::render(&comparison, format::Format::Junit);
    assert_eq!(comparison.verdict(), Inconclusive);
    assert!(xml.contains(r#"<error message="No score can be compared">"#), "{xml}");
}

#[test]
fn a_bad_line_is_named_and_the_others_are_read() {
    let good = serde_json::to_string(&line(json!({}))).unwrap();
    let text = format!("\u{feff}{good}\r\n\r\n{{\"name\": 1}}\n{{\"resourceSpans\": []}}\n{good}");
    let mut problems = Vec::new();
    let scores = ScoreFile::read(text.as_bytes(), |line, why| problems.push((line, why))).unwrap();
    assert_eq!(Comparison::of_scores(&scores, &scores, 0.05).changes[0].scored, [2, 2]);
    assert_eq!(problems.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [3, 4]);
    assert!(problems[1].1.contains("it holds traces"), "{problems:?}");
}
