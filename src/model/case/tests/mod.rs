//! Rules that the recordings of real libraries do not show.

mod chat_formats;
mod counting;
mod exchange;
mod frameworks;
mod libraries;
mod retrieval;

use serde_json::{Value, json};

use super::convention::CONTENT_READS;
use super::{Case, Field};
use crate::evaluator::testing::verdict;
use crate::model::trace::Trace;
use crate::otlp::wire::Payload;
use crate::otlp::{SpanKind, Status};
use crate::testing::{SpanBuilder, span, trace};

fn operation(id: u64, parent: u64, name: &str) -> SpanBuilder {
    span(id, parent).attribute("gen_ai.operation.name", name)
}

fn agent(id: u64, parent: u64) -> SpanBuilder {
    operation(id, parent, "invoke_agent")
}

fn chat(id: u64, parent: u64) -> SpanBuilder {
    operation(id, parent, "chat").attribute("gen_ai.request.model", "m")
}

fn tool(id: u64, parent: u64, name: &str) -> SpanBuilder {
    operation(id, parent, "execute_tool").attribute("gen_ai.tool.name", name)
}

fn openinference(id: u64, parent: u64, kind: &str) -> SpanBuilder {
    span(id, parent).attribute("openinference.span.kind", kind)
}

fn said(role: &str, text: &str) -> String {
    json!([{"role": role, "parts": [{"type": "text", "content": text}]}]).to_string()
}

impl SpanBuilder {
    fn asked(self, question: &str) -> Self {
        self.attribute("gen_ai.input.messages", said("user", question))
    }

    fn answered(self, answer: &str) -> Self {
        self.attribute("gen_ai.output.messages", said("assistant", answer))
    }
}

/// A field, with `null` for unknown.
fn field(trace: &Trace, name: &str) -> Value {
    Case::new(trace).get(name.parse().unwrap()).unwrap_or_default().into_owned()
}

fn fields<const N: usize>(trace: &Trace, names: [&str; N]) -> Value {
    names.iter().map(|name| field(trace, name)).collect()
}

fn calling(name: &str, arguments: Value) -> Value {
    let call = json!({"type": "tool_call", "id": "c", "name": name, "arguments": arguments});
    json!([{"role": "assistant", "parts": [call]}])
}

fn spent(span: SpanBuilder, tokens: i64) -> SpanBuilder {
    span.attribute("gen_ai.usage.output_tokens", tokens)
}

#[test]
fn a_config_that_reads_no_messages_parses_none() {
    let trace = trace([
        agent(1, 0).asked("q").answered("a"),
        chat(2, 1).asked("q").answered("a").attribute("gen_ai.usage.input_tokens", 1),
        tool(3, 1, "search").attribute("gen_ai.tool.call.arguments", "{}"),
    ]);
    let config = "[{ToolCorrectness: [search]}, {MaxToolCalls: 1}, {MaxModelRequests: 1}, NoToolLoop, \
        {MaxTokens: {max_input_tokens: 1}}, {HasMatchingSpan: {query: {has_role: llm}}}, {MaxDuration: 1s}]";
    let before = CONTENT_READS.get();
    assert_eq!(verdict(config, &trace), ["pass"; 7].join("; "));
    assert_eq!(CONTENT_READS.get(), before);
    assert_eq!(verdict("[{Equals: a}, {Contains: a}]", &trace), "pass; pass");
    assert_eq!(CONTENT_READS.get(), before + 1, "the answer is read once, from one span");
}

#[test]
fn the_search_through_nested_chains_is_bounded() {
    let chains =
        (1..=500).map(|id| openinference(id, id - 1, "CHAIN").attribute("input.value", "{}"));
    let trace = trace(chains.chain([chat(501, 500).asked("q")]));
    let before = CONTENT_READS.get();
    assert_eq!(field(&trace, "input"), "q");
    assert!(CONTENT_READS.get() - before < 50);
}

#[test]
fn a_partial_case_reads_the_root_alone() {
    let child = chat(2, 1).asked("inner").answered("inner").attribute("session.id", "s");
    let mut trace = trace([agent(1, 0).asked("q"), child, tool(3, 1, "search")]);
    trace.complete = false;
    assert_eq!(field(&trace, "input"), "q");
    for name in ["output", "tool_calls", "model_requests", "model", "session_id", "conversation"] {
        assert_eq!(field(&trace, name), Value::Null, "{name}");
    }
}

#[test]
fn a_partial_case_does_not_guess_whether_an_object_wraps_the_answer() {
    let mut trace =
        trace([openinference(1, 0, "CHAIN").attribute("output.value", r#"{"output": "a"}"#)]);
    trace.complete = false;
    assert_eq!(field(&trace, "output"), Value::Null);
}

#[test]
fn a_span_is_a_case_of_its_own() {
    let call = tool(2, 1, "ask").attribute("gen_ai.tool.call.arguments", r#"{"about":"tax"}"#);
    let trace = trace([agent(1, 0).asked("q"), call, chat(3, 2).asked("tax?").answered("none")]);
    let case = Case::new(&trace);
    let of = |index| case.of_span(case.tree().node(index));
    assert_eq!(of(1).input(), Some(&json!({"about": "tax"})));
    assert_eq!((of(2).input(), of(2).output()), (Some(&json!("tax?")), Some(&json!("none"))));
}

#[test]
fn a_search_names_the_keys_and_the_setting_of_the_convention_seen() {
    let trace =
        trace([span(1, 0), openinference(2, 1, "LLM").attribute("input.value", "__REDACTED__")]);
    let search = Case::new(&trace).search(Field::Input).to_string();
    assert!(
        search.contains("looked in OpenInference: input.value, llm.input_messages.*"),
        "{search}"
    );
    assert!(search.contains("OPENINFERENCE_HIDE_INPUTS") && !search.contains("gen_ai"), "{search}");
    assert!(Case::new(&trace).search(Field::Model).capture_settings.is_empty());
}

#[test]
fn a_search_for_an_answer_that_never_came_does_not_blame_content_capture() {
    let calling =
        || chat(2, 1).asked("q").attribute("gen_ai.response.finish_reasons", "tool_calls");
    for (root, request, want) in [
        (agent(1, 0).name("run").status(Status::Error), calling(), "span \"run\""),
        (agent(1, 0), chat(2, 1).name("ask").asked("q").status(Status::Error), "span \"ask\""),
        (agent(1, 0), calling(), "the model's last reply was a call"),
    ] {
        let search = Case::new(&trace([root, request])).search(Field::Output).to_string();
        assert!(search.starts_with(want) && !search.contains("record content"), "{search}");
    }
}

#[test]
fn the_finish_reason_is_the_final_requests_in_one_vocabulary() {
    for (key, said, want) in [
        ("gen_ai.response.finish_reasons", r#"["length", "stop"]"#, json!("length")),
        ("gen_ai.response.finish_reasons", "FinishReason.MAX_TOKENS", json!("length")),
        ("gen_ai.completion.0.finish_reason", "end_turn", json!("stop")),
        ("llm.finish_reason", "tool_use", json!("tool_call")),
        ("ai.response.finishReason", "content-filter", json!("content_filter")),
        ("llm.finish_reason", "prohibited_content", json!("content_filter")),
        ("llm.finish_reason", "incomplete", Value::Null),
        ("other", "stop", Value::Null),
    ] {
        let earlier = chat(2, 1).millis(0, 1).attribute("llm.finish_reason", "length");
        let trace = trace([agent(1, 0), earlier, chat(3, 1).millis(1, 2).attribute(key, said)]);
        assert_eq!(field(&trace, "finish_reason"), want, "{said}");
    }
}

#[test]
fn every_field_of_a_large_tree_is_found() {
    const SPANS: u64 = 3_000;
    let kinds = ["LLM", "TOOL", "AGENT", "RETRIEVER", "CHAIN"];
    let one = |id: u64, parent, kind| openinference(id, parent, kind).name("a");
    let chains = kinds.map(|kind| trace((1..=SPANS).map(|id| one(id, id - 1, kind))));
    let star = trace((1..=SPANS).map(|id| one(id, (id > 1).into(), kinds[id as usize % 5])));
    let all = chains.iter().chain([&star]);
    let requests = all.map(|trace| {
        let case = Case::new(trace);
        Case::FIELDS.iter().for_each(|name| _ = case.field(name));
        case.model_requests()
    });
    assert_eq!(requests.collect::<Option<Vec<_>>>().unwrap(), [1, 0, 0, 0, 0, SPANS as usize / 5]);
}
