//! What becomes of the scores that a case came with.

use serde_json::{Value, json};

use super::*;

/// Spans 1, 2 and 3, the first of which is the root, with these attributes behind `eval.`.
fn marked(marks: &Value) -> Trace {
    trace([(1, 0), (2, 1), (3, 1)].map(|(id, parent)| {
        let own = marks[id.to_string()].as_object().into_iter().flatten();
        own.fold(span(id, parent), |span, (key, value)| {
            span.attribute(&format!("eval.{key}"), value.clone())
        })
    }))
}

fn missing(engine: &Arc<Engine>, marks: &Value) -> Vec<Evaluation> {
    let trace = marked(marks);
    finish(engine.score_unless_inherited(&trace).0, &trace)
}

#[test]
fn a_score_on_the_span_is_not_made_again_and_decides_what_requires_it() {
    let (met, unmet) = ("then@1 pass", "then@1 requirement_failed");
    let redone = "a@1 evaluator_error, then@1 requirement_failed";
    for (why, keys, marks, want) in [
        ("a pass", "", json!({"1": {"a.score": 1.0, "a.label": "pass"}}), met),
        ("a fail", "", json!({"1": {"a.score": 0.0, "a.label": "fail"}}), unmet),
        ("an error", "", json!({"1": {"a.error": "timeout"}}), unmet),
        ("a measurement", "", json!({"1": {"a.score": 0.7}}), unmet),
        ("our threshold grades it", "threshold: 0.5", json!({"1": {"a.score": 0.7}}), met),
        (
            "its verdict holds",
            "threshold: 0.9",
            json!({"1": {"a.score": 0.7, "a.label": "pass"}}),
            met,
        ),
        ("an unknown class", "", json!({"1": {"a.label": "calm"}}), unmet),
        ("we would filter it", "when: {min_depth: 9}", json!({"1": {"a.label": "pass"}}), met),
        ("outside our sample", "sample: 0", json!({"1": {"a.label": "pass"}}), unmet),
        ("skipped before", "", json!({"1": {"failed": false}}), redone),
        ("other names", "", json!({"1": {"a.b.label": "pass", "b.label": "pass"}}), redone),
        ("no score", "", json!({"1": {"a.explanation": "x", "a": 1, "a.unit": "s"}}), redone),
        ("another service's case", "", json!({"2": {"a.label": "pass"}}), redone),
    ] {
        let engine = engine(&format!(
            "[Probe: {{act: panic, evaluation_name: a, {keys}}}, \
              Probe: {{act: pass, evaluation_name: then, requires: [a]}}]"
        ));
        assert_eq!(lines(&missing(&engine, &marks)), want, "{why}");
    }
}

#[test]
fn span_scores_are_inherited_one_by_one() {
    let (pass, fail) = (json!({"a.label": "pass"}), json!({"a.label": "fail"}));
    let below = "scope: span, when: {min_depth: 1}";
    for (keys, then, marks, want) in [
        (below, "", json!({"2": pass}), "a@3 pass, then@1 pass"),
        (below, "", json!({"2": fail}), "a@3 pass, then@1 requirement_failed"),
        (below, below, json!({"2": fail, "3": pass}), "then@2 requirement_failed, then@3 pass"),
        (below, below, json!({"2": {"then.label": "fail"}}), "a@2 pass, a@3 pass, then@3 pass"),
        ("scope: span, when: {min_depth: 9}", "", json!({"2": pass}), "then@1 pass"),
    ] {
        let engine = engine(&format!(
            "[Probe: {{act: later, evaluation_name: a, {keys}}}, \
              Probe: {{act: pass, evaluation_name: then, requires: [a], {then}}}]"
        ));
        assert_eq!(lines(&missing(&engine, &marks)), want, "{marks}");
    }
}

#[test]
fn a_case_that_has_its_scores_waits_for_nothing_and_only_live_traffic_inherits() {
    let engine = engine("Probe: {act: never, evaluation_name: a}");
    let trace = marked(&json!({"1": {"a.score": 1.0, "a.label": "pass"}}));
    let (scoring, inherited) = engine.score_unless_inherited(&trace);
    assert_eq!((scoring.evaluations.len(), scoring.pending.is_some(), inherited), (0, false, 1));
    assert!(engine.score(&trace).pending.is_some());
}

#[test]
fn a_skipped_case_counts_no_skip_for_what_it_has() {
    let engine = engine("{when: {has_role: genai}, evaluators: [Probe: pass, Probe: pass]}");
    let marks = json!({"1": {"Probe.label": "pass"}});
    assert_eq!(lines(&missing(&engine, &marks)), "Probe_2@1 filtered");
}

#[test]
fn of_several_results_only_the_missing_are_recorded() {
    let engine = engine("StructuredJudge: {model: 'ollama:m', questions: {a: A?, b: B?}}");
    let [a, b] = [0, 1].map(|spec| engine.specs()[spec].name.clone());
    let one = json!({"1": {format!("{a}.label"): "pass"}});
    assert_eq!(lines(&missing(&engine, &one)), format!("{b}@1 missing_input"));
    let both = json!({"1": {format!("{a}.label"): "pass", format!("{b}.error"): "timeout"}});
    assert_eq!(lines(&missing(&engine, &both)), "");
}

#[test]
fn a_class_is_graded_by_the_classifiers_choices() {
    let engine = engine(
        "[Toxicity: {model: 'ollama:m'}, \
          Probe: {act: pass, evaluation_name: then, requires: [Toxicity]}]",
    );
    for (label, want) in [("non-toxic", "then@1 pass"), ("toxic", "then@1 requirement_failed")] {
        assert_eq!(lines(&missing(&engine, &json!({"1": {"Toxicity.label": label}}))), want);
    }
}
