//! The results that each kind of judge gives.

use serde_json::json;

use super::apis::agreeable;
use super::{Project, request, span};

/// The results of `evaluators` on one case, each as `name outcome value score explanation`.
fn results(evaluators: &str) -> Vec<String> {
    let stated = json!({
        "input.value": "Why?",
        "output.value": "Because.",
        "eval.metadata.context": "Something.",
    });
    let server = agreeable();
    let ran = Project::with_openai(&server)
        .eval(&format!("evaluators: [{evaluators}]"), &request([span(1, 1, stated)]));
    let summary = |line: serde_json::Value| {
        assert_eq!(line["kind"], "llm");
        let parts = ["name", "outcome", "value", "score", "explanation"]
            .map(|key| line.get(key).filter(|value| !value.is_null()));
        parts
            .into_iter()
            .flatten()
            .map(evalcol::internals::value_text)
            .collect::<Vec<_>>()
            .join(" ")
    };
    ran.scores().into_iter().map(summary).collect()
}

#[test]
fn names_values_and_explanations_follow_the_arguments() {
    let classify =
        |rest: &str| format!("ClassificationEvaluator: {{prompt_template: '{{output}}', {rest}}}");
    for (evaluator, want) in [
        ("LLMJudge: r", &["LLMJudge_pass pass true 1.0 It is so."][..]),
        (
            "LLMJudge: {rubric: r, evaluation_name: kind, assertion: {}}",
            &["kind_pass pass true 1.0"],
        ),
        (
            "LLMJudge: {rubric: r, score: {}, assertion: false}",
            &["LLMJudge_score measured 1.0 1.0"],
        ),
        (
            "LLMJudge: {rubric: r, score: {evaluation_name: how_kind, include_reason: true}}",
            &["how_kind measured 1.0 1.0 It is so.", "LLMJudge_pass pass true 1.0 It is so."],
        ),
        (
            "LLMJudge: {rubric: r, include_expected_output: true}",
            &["LLMJudge_pass skipped the trace has no expected_output"],
        ),
        (
            "GEval: {criteria: c, evaluation_steps: [s], threshold: 4}",
            &["GEval fail 1.0 1.0 It is so."],
        ),
        ("StructuredJudge: Is it so?", &["StructuredJudge pass true 1.0"]),
        ("StructuredJudge: {questions: {a: A., b: B.}}", &["a pass true 1.0", "b pass true 1.0"]),
        (&classify("choices: [a, b]"), &["ClassificationEvaluator measured a It is so."]),
        (
            &classify("name: n, choices: {a: [0.5, Fair.], b: [1, Good.]}"),
            &["n fail a 0.5 It is so."],
        ),
        (
            &classify(
                "name: n, choices: {1: 0, 2: 1}, direction: minimize, include_explanation: false",
            ),
            &["n pass 1 0.0"],
        ),
    ] {
        assert_eq!(results(evaluator), want, "{evaluator}");
    }
}

#[test]
fn the_prebuilt_metrics_have_phoenixs_labels_and_directions() {
    let want = [
        "Faithfulness pass faithful",
        "Hallucination fail hallucinated",
        "Correctness pass correct",
        "Completeness pass complete",
        "Conciseness pass concise",
        "RetrievalRelevance pass relevant",
        "Toxicity fail toxic",
        "Refusal measured refused",
        "PiiDetection fail pii_detected",
        "ToolSelection pass correct",
        "ToolInvocation pass correct",
        "ToolResponseHandling pass correct",
        "UserFriction fail friction",
    ];
    let entry = |line: &str| {
        let name = line.split(' ').next().unwrap();
        let lacking: &[&str] = match name {
            "Faithfulness" | "RetrievalRelevance" => &["context"],
            "ToolSelection" | "ToolInvocation" => &["available_tools", "tool_selection"],
            "ToolResponseHandling" => &["tool_call", "tool_result"],
            "UserFriction" => &["conversation"],
            _ => &[],
        };
        let mapping: Vec<_> =
            lacking.iter().map(|input| format!("{input}: metadata.context")).collect();
        format!("{name}: {{input_mapping: {{{}}}}}", mapping.join(", "))
    };
    assert_eq!(
        results(&want.map(entry).join(", ")),
        want.map(|line| format!("{line} 1.0 It is so."))
    );
    let unmapped = [
        "Faithfulness skipped the trace has no documents",
        "UserFriction skipped the conversation has no earlier answer",
    ];
    assert_eq!(results("Faithfulness, UserFriction"), unmapped);
}
