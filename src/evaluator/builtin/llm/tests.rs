use serde_json::json;

use super::*;
use crate::model::case::Case;
use crate::testing::{SpanBuilder, engine, span, trace};

/// The user's message that `evaluator` would send, or why it would send none.
fn prompt(evaluator: &str, spans: &[SpanBuilder]) -> Result<String, String> {
    let (engine, trace) = (engine(&format!("[{evaluator}]")).unwrap(), trace(spans.to_vec()));
    let case = Case::new(&trace);
    let (configured, _) = engine.evaluators().next().unwrap();
    match configured.evaluator.preview(&Input::new(&case, &configured.mapping, 0.0)).unwrap() {
        Ok(prompt) => Ok(prompt.split_once("[user]\n").unwrap().1.to_owned()),
        Err(unscored) => Err(format!("{}: {}", unscored.reason, unscored.detail.unwrap())),
    }
}

/// A second turn, in which the agent retrieves two documents and calls one tool.
fn agent() -> Vec<SpanBuilder> {
    let said = |role, text| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    let history =
        json!([said("user", "Hi"), said("assistant", "Hello"), said("user", "Where is it?")]);
    let operation = |id, name| span(id, 1).attribute("gen_ai.operation.name", name);
    vec![
        span(1, 0).attribute("eval.metadata.tone", "formal"),
        operation(2, "retrieval").attribute(
            "gen_ai.retrieval.documents",
            r#"[{"content": "Doc A"}, {"content": "Doc B"}]"#,
        ),
        operation(3, "execute_tool")
            .attribute("gen_ai.tool.name", "track")
            .attribute("gen_ai.tool.call.arguments", r#"{"id": 7}"#)
            .attribute("gen_ai.tool.call.result", "Oslo"),
        operation(4, "chat")
            .attribute("gen_ai.request.model", "m")
            .attribute("gen_ai.tool.definitions", r#"[{"name": "track"}]"#)
            .attribute("gen_ai.input.messages", history.to_string())
            .attribute(
                "gen_ai.output.messages",
                json!([said("assistant", "In Oslo.")]).to_string(),
            ),
    ]
}

#[test]
fn the_inputs_come_from_the_case() {
    let earlier = r#"{"role":"user","content":"Hi"} {"role":"assistant","content":"Hello"}"#;
    let request = format!(r#"{earlier} {{"role":"user","content":"Where is it?"}}"#);
    let grounds = request.clone()
        + r#" {"role":"retrieved_document","content":"Doc A"} {"role":"retrieved_document","content":"Doc B"}"#
        + r#" {"role":"tool","name":"track","arguments":{"id":7},"failed":false,"content":"Oslo"}"#;
    let (call, tool) = (
        r#"{"name":"track","arguments":{"id":7}}"#,
        r#"{"name":"track","description":null,"parameters":null}"#,
    );
    let result = r#"{"name":"track","failed":false,"result":"Oslo"}"#;
    let answer = r#"{"role":"assistant","content":"In Oslo."}"#;
    let (question, output) = (("input", "Where is it?"), ("output", "In Oslo."));
    for (evaluator, want) in [
        (
            "LLMJudge: {rubric: '{{x}}', include_input: true}",
            &[("Input", question.1), ("Output", output.1), ("Rubric", "{{x}}")][..],
        ),
        ("Faithfulness", &[question, ("context", "[1] Doc A [2] Doc B"), output]),
        ("Hallucination", &[("input", &grounds), output]),
        ("Completeness", &[("conversation", &format!("{grounds} {answer}"))]),
        ("Toxicity", &[("text", output.1)]),
        (
            "ToolSelection",
            &[("input", &request), ("available_tools", tool), ("tool_selection", call)],
        ),
        (
            "ToolResponseHandling",
            &[("input", &request), ("tool_call", call), ("tool_result", result), output],
        ),
        ("UserFriction", &[("conversation", earlier), ("user_message", question.1)]),
        (
            "ClassificationEvaluator: {prompt_template: '<a> {tone} {text} </a>', choices: [y, n]}",
            &[("a", "formal In Oslo.")],
        ),
    ] {
        let want: Vec<_> =
            want.iter().map(|(tag, text)| format!("<{tag}> {text} </{tag}>")).collect();
        assert_eq!(
            prompt(evaluator, &agent()).unwrap().replace('\n', " "),
            want.join(" "),
            "{evaluator}"
        );
    }
}

#[test]
fn a_document_of_escaped_json_is_shown_in_real_characters() {
    let documents = json!([{"content": r#"{"city": "\u6771\u4eac"}"#}]).to_string();
    let mut spans = agent();
    spans[1] = span(2, 1)
        .attribute("gen_ai.operation.name", "retrieval")
        .attribute("gen_ai.retrieval.documents", documents);
    assert!(prompt("RetrievalRelevance", &spans).unwrap().contains(r#"[1] {"city": "東京"}"#));
}

#[test]
fn a_case_without_the_evidence_is_skipped() {
    let [root, _, _, chat] = <[_; 4]>::try_from(agent()).unwrap();
    let unrecorded = span(3, 1)
        .attribute("gen_ai.operation.name", "execute_tool")
        .attribute("gen_ai.tool.name", "track");
    for (evaluator, extra, want) in [
        ("Faithfulness", None, "documents"),
        ("ToolResponseHandling", None, "tool call"),
        ("ToolInvocation", Some(unrecorded), "tool arguments"),
        (
            "ClassificationEvaluator: {prompt_template: '{metadata.mood}', choices: [y, n]}",
            None,
            "metadata.mood",
        ),
    ] {
        let spans: Vec<_> = [root.clone(), chat.clone()].into_iter().chain(extra).collect();
        assert_eq!(
            prompt(evaluator, &spans),
            Err(format!("missing_input: the trace has no {want}"))
        );
    }
}

#[test]
fn a_mistake_fails_the_load() {
    let classify = |rest: &str| format!("ClassificationEvaluator: {{{rest}}}");
    for (evaluator, want) in [
        ("LLMJudge: ' '", "rubric is empty"),
        ("LLMJudge: {rubric: r, assertion: false}", "no result"),
        ("LLMJudge: {rubric: r, score: {include_reson: true}}", "include_reason"),
        (
            "LLMJudge: {rubric: r, model: 'anthropic:m', model_settings: {seed: 1}}",
            "no setting `seed`",
        ),
        ("GEval: {criteria: c, evaluation_steps: []}", "at least one step"),
        ("GEval: {criteria: c, evaluation_steps: [s], score_range: [5, 5]}", "a higher one"),
        ("StructuredJudge: {questions: {}}", "give a question"),
        ("StructuredJudge: {questions: q, output_type: str}", "bool"),
        (&classify("prompt_template: 'Is it?', choices: [a, b]"), "nothing of the case"),
        (&classify("prompt_template: '{output}', choices: [a, a]"), "two different labels"),
        (
            &classify("prompt_template: [{role: system, content: '{output}'}], choices: [a, b]"),
            "end with a user message",
        ),
    ] {
        let error = engine(&format!("[{evaluator}]")).err().unwrap().to_string();
        assert!(error.starts_with("config:1: ") && error.contains(want), "{evaluator}: {error}");
    }
}
