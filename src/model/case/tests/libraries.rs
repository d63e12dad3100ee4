//! Quirks of instrumentation libraries, each reduced from a recording to the keys that show it.

use super::*;

#[test]
fn sibling_spans_of_a_framework_and_an_sdk_count_as_one_request() {
    let framework = |id| chat(id, 1).scope("langchain").millis(10, 50);
    let sdk = |id| chat(id, 1).scope("openai").millis(20, 40);
    let failed = |span: SpanBuilder| span.status(Status::Error);
    let with_id = |span: SpanBuilder, id: &str| span.attribute("gen_ai.response.id", id);
    let both = |span| spent(span, 5).attribute("gen_ai.usage.input_tokens", 9);
    let other_model = operation(3, 1, "chat").attribute("gen_ai.request.model", "x");
    for (case, spans, want) in [
        ("the same tokens", vec![spent(framework(2), 5), spent(sdk(3), 5)], 1),
        ("no tokens", vec![framework(2), sdk(3)], 1),
        ("both failed", vec![failed(framework(2)), failed(sdk(3))], 1),
        ("tokens dropped", vec![framework(2).field(10, Payload::Varint(1)), spent(sdk(3), 5)], 1),
        ("tokens on one", vec![spent(framework(2), 5), sdk(3)], 1),
        ("the SDK's starts with it", vec![sdk(2).millis(10, 40), framework(3)], 1),
        ("ends a clock step later", vec![framework(2), sdk(3).millis(20, 51)], 1),
        ("shifted", vec![both(framework(2)), both(sdk(3).millis(20, 60))], 1),
        ("two in parallel", vec![framework(2), framework(3), sdk(4), sdk(5)], 2),
        ("a second of the SDK", vec![framework(2), sdk(3), sdk(4)], 2),
        ("other tokens", vec![spent(framework(2), 5), spent(sdk(3), 6)], 2),
        ("one failed", vec![framework(2), failed(sdk(3))], 2),
        ("other ids", vec![with_id(framework(2), "a"), with_id(sdk(3), "b")], 2),
        ("another model", vec![framework(2), other_model.scope("openai").millis(20, 40)], 2),
        ("ends later", vec![framework(2), sdk(3).millis(20, 60)], 2),
    ] {
        let trace = trace(std::iter::once(span(1, 0)).chain(spans));
        assert_eq!(field(&trace, "model_requests"), want, "{case}");
    }
}

#[test]
fn a_joined_request_keeps_its_place_in_the_framework() {
    let trace = trace([
        span(1, 0),
        chat(2, 1).scope("langchain").millis(0, 5),
        tool(3, 1, "ask").millis(9, 51),
        chat(4, 3).scope("langchain").millis(10, 50).answered("inner"),
        chat(5, 1).scope("openai").millis(20, 40).answered("inner"),
    ]);
    assert_eq!(fields(&trace, ["model_requests", "output"]), json!([2, null]));
}

#[test]
fn a_guardrail_agent_gives_neither_question_nor_answer() {
    let run = |id, from, to, question, answer| {
        let agent = agent(id, 1).scope("opentelemetry.instrumentation.openai_agents");
        let request = chat(id + 1, id).millis(to - 20, to - 19);
        [agent.millis(from, to), request.asked(question).answered(answer)]
    };
    let runs = [run(2, 0, 100, "q", "a"), run(4, 1, 30, "topic?", "yes"), run(6, 78, 99, "", "")];
    let guarded = runs.into_iter().flatten().chain([chat(8, 6).millis(90, 98).answered("safe")]);
    let trace = trace(std::iter::once(span(1, 0)).chain(guarded));
    assert_eq!(fields(&trace, ["input", "output"]), json!(["q", "a"]));
}

#[test]
fn a_handoff_and_an_output_tool_are_no_calls() {
    let asked = || chat(2, 1).attribute("gen_ai.output.messages", calling("f", json!({"a": 1})));
    let returning = |value: &str| openinference(1, 0, "CHAIN").attribute("output.value", value);
    let handoff = span(3, 1).attribute("traceloop.span.kind", "handoff");
    for (case, spans, want) in [
        ("a handoff", vec![agent(1, 0), asked(), handoff], 0),
        ("returned", vec![returning(r#"{"a": 1}"#), asked()], 0),
        ("a result", vec![returning(r#"{"a": 1, "b": 2}"#), asked()], 1),
        ("before the answer", vec![returning(r#"{"a": 1}"#), asked(), chat(3, 1)], 1),
    ] {
        assert_eq!(Case::new(&trace(spans)).tool_calls().unwrap().len(), want, "{case}");
    }
}

#[test]
fn a_call_with_only_an_id_takes_its_arguments_from_another_instrumentation() {
    for (scope, want) in [("openinference", json!({"a": 1})), ("sdk", Value::Null)] {
        let reply = calling("f", json!({"a": 1}));
        let request = chat(2, 1).scope(scope).attribute("gen_ai.output.messages", reply);
        let call = tool(3, 1, "f").scope("sdk").attribute("gen_ai.tool.call.id", "c");
        assert_eq!(field(&trace([agent(1, 0), request, call]), "tool_calls")[0]["arguments"], want);
    }
}

#[test]
fn what_openinference_attributes_omit_is_read_from_the_body() {
    let request = |message: Value| {
        let usage = json!({"prompt_tokens": 7, "total_tokens": 8});
        let body = json!({"choices": [{"message": message}], "usage": usage});
        let request = openinference(1, 0, "LLM").attribute("output.value", body.to_string());
        request.attribute("llm.output_messages.0.message.role", "assistant")
    };
    let refusal = request(json!({"role": "assistant", "refusal": "No."}));
    assert_eq!(field(&trace([refusal]), "output"), "No.");
    let call = request(calling("now", json!("{}"))[0].clone())
        .attribute("llm.output_messages.0.message.tool_calls.0.tool_call.function.name", "now");
    assert_eq!(field(&trace([call]), "tool_calls")[0]["arguments"], json!({}));
    let with_dropped_attributes = request(json!({})).field(10, Payload::Varint(70));
    assert_eq!(field(&trace([with_dropped_attributes]), "input_tokens"), 7);
}

#[test]
fn functions_that_googles_sdk_ran_are_calls_between_requests_that_cannot_be_counted() {
    let said = |role: &str, part: Value| json!({"role": role, "parts": [part]});
    let call = |name: &str| said("model", json!({"function_call": {"name": name, "args": {}}}));
    let result = said("user", json!({"function_response": {"name": "new", "response": "r"}}));
    let history = [call("old"), json!({"parts": [{"text": "q"}]}), call("new"), result];
    let in_body = |parts: Value| {
        let body = json!({
            "candidates": [{"content": {"role": "model", "parts": parts}}],
            "automatic_function_calling_history": history,
        });
        let request = openinference(1, 0, "LLM").attribute("output.value", body.to_string());
        vec![spent(request.scope("openinference.instrumentation.google_genai"), 1)]
    };
    let whole = in_body(json!([{"text": "a"}]));
    let streamed = in_body(json!([call("new")["parts"][0], {"text": "a"}]));
    let cut = vec![
        openinference(1, 0, "LLM")
            .scope("openinference.instrumentation.google_genai")
            .attribute("output.value", r#"{"candidates": [{"content": {"#)
            .attribute("llm.output_messages.0.message.content", "a")
            .attribute("message.tool_calls.0.tool_call.function.name", "new"),
    ];
    let as_parent = chat(1, 0).scope("opentelemetry.instrumentation.google_genai").answered("a");
    for spans in [whole, streamed, cut, vec![spent(as_parent, 1), tool(2, 1, "new")]] {
        let trace = trace(spans);
        let case = Case::new(&trace);
        assert_eq!(case.tool_calls().unwrap().map(|it| it.name).collect::<Vec<_>>(), ["new"]);
        let found = fields(&trace, ["output", "model_requests", "output_tokens"]);
        assert_eq!(found, json!(["a", null, null]));
    }
}

#[test]
fn an_ambiguous_stop_reason_does_not_rule_out_a_tool_call() {
    let cut = |name| operation(1, 0, name).attribute("gen_ai.output.messages", r#"[{"role"#);
    let hidden = || openinference(1, 0, "LLM").attribute("output.value", "__REDACTED__");
    let google = || hidden().scope("openinference.instrumentation.google_genai");
    for (case, request, want) in [
        ("chat", cut("chat"), json!([])),
        ("Gemini", cut("generate_content"), Value::Null),
        ("hidden chat", hidden(), json!([])),
        ("hidden Gemini", google(), Value::Null),
        ("hidden Responses", hidden().name("Response"), Value::Null),
    ] {
        let trace = trace([request.attribute("gen_ai.response.finish_reasons", "stop")]);
        assert_eq!(field(&trace, "tool_calls"), want, "{case}");
    }
    let looped = google().attribute("message.tool_calls.0.tool_call.function.name", "f");
    assert_eq!(field(&trace([looped]), "model_requests"), Value::Null);
}

#[test]
fn langfuse_has_streamed_json_as_the_answer_and_tools_apart_from_messages() {
    let definition = json!({"type": "function", "function": {"name": "f", "parameters": {}}});
    let sent = json!([{"role": "user", "content": "q"}, {"role": "tool", "content": definition}]);
    let trace = trace([span(1, 0)
        .name("OpenAI-generation")
        .attribute("langfuse.observation.type", "generation")
        .attribute("langfuse.observation.completion_start_time", "now")
        .attribute("langfuse.observation.input", sent.to_string())
        .attribute("langfuse.observation.output", r#"{"city": "Oslo"}"#)]);
    let case = Case::new(&trace);
    assert_eq!(case.output(), Some(&json!({"city": "Oslo"})));
    assert_eq!((case.conversation().unwrap().len(), &*case.tools().unwrap()[0].name), (2, "f"));
}

#[test]
fn what_a_framework_records_in_place_of_a_question_or_an_answer_is_neither() {
    let resumed = openinference(1, 0, "CHAIN").attribute("input.value", "null");
    assert_eq!(field(&trace([resumed]), "input"), Value::Null);
    let waiting = json!({"calls": [], "approvals": [{"part_kind": "tool-call"}]});
    let deferred = agent(1, 0).attribute("final_result", waiting.to_string());
    assert_eq!(field(&trace([deferred]), "output"), Value::Null);
    let streamed = span(1, 0)
        .attribute("traceloop.span.kind", "workflow")
        .attribute("traceloop.entity.input", r#"{"inputs": {"input": ""}, "kwargs": {}}"#)
        .attribute("traceloop.entity.output", r#"{"kwargs": {"inputs": {"question": "q"}}}"#);
    assert_eq!(field(&trace([streamed, chat(2, 1).asked("Answer: q")]), "input"), "q");
}

#[test]
fn a_streamed_item_of_the_responses_api_is_no_answer() {
    let request = span(1, 0)
        .name("OpenAI-generation")
        .attribute("langfuse.observation.type", "generation")
        .attribute("langfuse.observation.completion_start_time", "now")
        .attribute("langfuse.observation.output", r#"{"id": "rs", "type": "reasoning"}"#);
    assert_eq!(field(&trace([request]), "output"), Value::Null);
}

#[test]
fn calls_that_share_an_id_do_not_get_each_others_content() {
    let told = json!([{"role": "tool", "tool_call_id": "c", "content": "second"}]);
    let asking =
        |id, n| chat(id, 1).attribute("gen_ai.output.messages", calling("f", json!({"n": n})));
    let ran = |id| openinference(id, 1, "TOOL").name("f").attribute("tool.id", "c");
    let last = chat(6, 1).attribute("gen_ai.input.messages", told);
    let trace = trace([span(1, 0), asking(2, 1), ran(3), asking(4, 2), ran(5), last]);
    let first = &field(&trace, "tool_calls")[0];
    assert_eq!((&first["arguments"], &first["result"]), (&json!({"n": 1}), &Value::Null));
}

#[test]
fn a_question_that_was_cut_in_an_event_is_unknown() {
    for (length, is_known) in [(511, true), (512, false)] {
        let run = agent(1, 0).event("gen_ai.user.message", json!({"content": "q".repeat(length)}));
        assert_eq!(Case::new(&trace([run])).input().is_some(), is_known, "{length}");
    }
}
