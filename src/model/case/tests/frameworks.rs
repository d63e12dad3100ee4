//! Quirks of agent frameworks and gateways, each reduced from a recording to the keys that show it.

use super::*;

const LANGCHAIN_JS: &str = "@traceloop/instrumentation-langchain";

fn calls(trace: &Trace) -> Value {
    let Value::Array(calls) = field(trace, "tool_calls") else { return Value::Null };
    calls.iter().map(|call| json!([call["name"], call["arguments"], call["failed"]])).collect()
}

fn of_adk(span: SpanBuilder) -> SpanBuilder {
    span.attribute("gcp.vertex.agent.event_id", "e")
}

#[test]
fn adks_own_tools_are_no_calls_and_one_of_them_answers() {
    let reply = calling("set_model_response", json!({"a": 1}));
    let trace = trace([
        agent(1, 0),
        of_adk(tool(2, 1, "(merged tools)")),
        of_adk(tool(3, 1, "transfer_to_agent")),
        of_adk(tool(4, 1, "now")).attribute("tool.name", "now").attribute("output.value", "noon"),
        chat(5, 1).attribute("gen_ai.output.messages", reply),
        of_adk(tool(6, 1, "set_model_response")),
    ]);
    assert_eq!(calls(&trace), json!([["now", {}, false]]));
    assert_eq!(field(&trace, "output"), json!({"a": 1}));
}

#[test]
fn text_that_may_be_adks_thoughts_is_no_answer() {
    let text = |words| json!({"type": "text", "content": words});
    for (parts, want) in
        [(json!([text("hm"), text("a")]), Value::Null), (json!([text("a")]), json!("a"))]
    {
        let request = of_adk(chat(1, 0))
            .attribute("gen_ai.usage.reasoning.output_tokens", 3)
            .attribute("gen_ai.output.messages", json!([{"role": "assistant", "parts": parts}]));
        assert_eq!(field(&trace([request]), "output"), want);
    }
}

#[test]
fn a_frameworks_own_object_is_no_answer() {
    for (returned, reply, want) in [
        (json!({"error_code": "ValueError", "invocation_id": "e"}), None, Value::Null),
        (json!({"prompt": ["ChatMessage(_role=system)"]}), None, Value::Null),
        (json!({"response_gen": "<generator object>"}), Some("a"), json!("a")),
        (json!({"response": "", "queue": "<queue.Queue object at 0x7f>"}), Some("a"), json!("a")),
        (json!({"messages": [], "structuredResponse": {"a": 1}}), None, json!({"a": 1})),
    ] {
        let run = openinference(1, 0, "CHAIN").attribute("output.value", returned.to_string());
        let spans = std::iter::once(run).chain(reply.map(|reply| chat(2, 1).answered(reply)));
        assert_eq!(field(&trace(spans), "output"), want, "{returned}");
    }
}

#[test]
fn a_span_that_litellm_wrote_on_twice_has_no_totals() {
    let handler = || {
        spent(chat(1, 0), 5)
            .attribute("litellm.call_id", "c")
            .attribute("gen_ai.response.finish_reasons", "stop")
            .answered("a")
    };
    let raw = |id| span(id, 1).name("raw_gen_ai_request");
    let read = |trace| fields(&trace, ["output", "tool_calls", "model_requests", "output_tokens"]);
    assert_eq!(read(trace([handler(), raw(2)])), json!(["a", [], 1, 5]));
    let looped = handler().attribute("gen_ai.completion.0.function_call.name", "earlier");
    assert_eq!(read(trace([looped, raw(2), raw(3)])), json!(["a", null, null, null]));
    let failed = handler().attribute("error.type", "BadRequestError");
    assert_eq!(read(trace([failed, raw(2)])), json!([null, null, null, null]));
}

#[test]
fn litellms_responses_are_requests() {
    let replies = json!([{"role": "assistant", "content": "hm"}, calling("f", json!({}))[0]]);
    let trace = trace([operation(1, 0, "aresponses")
        .attribute("llm.request.type", "aresponses")
        .attribute("gen_ai.completion.0.function_call.name", "f")
        .attribute("gen_ai.output.messages", replies)]);
    assert_eq!(calls(&trace), json!([["f", {}, false]]));
    assert_eq!(field(&trace, "model_requests"), 1);
}

#[test]
fn a_tool_that_is_named_by_its_class_gets_its_own_name_or_none() {
    let ran = || {
        operation(3, 1, "execute_tool")
            .scope(LANGCHAIN_JS)
            .name("execute_tool DynamicStructuredTool")
            .attribute("traceloop.entity.input", json!({"args": [r#"{"n":1}"#]}).to_string())
    };
    let result = json!({"lc": 1, "id": ["ToolMessage"], "kwargs": {"name": "f", "content": "x"}});
    let returned = ran().attribute("traceloop.entity.output", result.to_string());
    let asking = chat(2, 1).attribute("gen_ai.output.messages", calling("f", json!({"n": 1})));
    for (spans, want) in [
        (vec![returned], json!([["f", {"n": 1}, false]])),
        (vec![asking, ran().status(Status::Error)], json!([["f", {"n": 1}, true]])),
        (vec![ran().status(Status::Error)], Value::Null),
    ] {
        assert_eq!(calls(&trace(std::iter::once(span(1, 0)).chain(spans))), want);
    }
}

#[test]
fn a_chain_beside_its_requests_has_the_question_if_it_outlasts_them() {
    for (end, want) in [(30, "q?"), (5, "documents, q?")] {
        let chain = operation(2, 1, "workflow").scope(LANGCHAIN_JS).millis(1, end);
        let chain = chain.attribute("traceloop.entity.input", r#"{"input": "q?"}"#);
        let request = chat(3, 1).millis(10, 20).asked("documents, q?");
        assert_eq!(field(&trace([span(1, 0), chain, request]), "input"), want);
    }
}

#[test]
fn a_reply_that_was_recorded_without_its_calls_gives_no_calls() {
    let calling = chat(1, 0).scope(LANGCHAIN_JS).answered("Let me see.");
    let calling = calling.attribute("gen_ai.response.finish_reasons", "tool_call");
    assert_eq!(fields(&trace([calling]), ["output", "tool_calls"]), json!([null, null]));
    let items = r#"[{"role":"user","content":"hi"},{"role":"user","content":"q"}]"#;
    let request = chat(1, 0).scope("@traceloop/instrumentation-openai").asked(items).answered("a");
    let trace = trace([request.attribute("gen_ai.response.id", "resp_1")]);
    assert_eq!(fields(&trace, ["input", "output", "tool_calls"]), json!(["q", "a", null]));
}

#[test]
fn vercels_pending_call_did_not_run_and_its_choice_has_no_quotes() {
    let waiting = r#"[{"role":"assistant","parts":[{"type":"tool_approval_request"}]}]"#;
    let run = agent(1, 0).scope("gen_ai").attribute("gen_ai.output.messages", waiting);
    let request = chat(2, 1).attribute("gen_ai.output.messages", calling("f", json!({})));
    assert_eq!(calls(&trace([run, request])), json!([]));
    let choice = agent(1, 0).attribute("gen_ai.output.type", "json").answered("\"cold\"");
    assert_eq!(field(&trace([choice]), "output"), "cold");
}

#[test]
fn llama_index_internals_stay_out_of_the_case() {
    let ran = |id, name: &str| {
        let given =
            json!({"kwargs": {"n": 1, "ctx": "<workflows.context.context.Context object>"}});
        let call = openinference(id, 1, "TOOL").name("FunctionTool.acall");
        call.attribute("tool.name", name).attribute("input.value", given.to_string())
    };
    let request = openinference(4, 1, "LLM")
        .scope("openinference.instrumentation.llama_index")
        .attribute("llm.prompts", json!(["q"]))
        .attribute("output.value", "Thought: I know.\nAnswer: a");
    let reader =
        openinference(5, 1, "LLM").name("StreamingAgentChatResponse.write_response_to_history");
    let trace = trace([span(1, 0), ran(2, "handoff"), ran(3, "f"), request, reader]);
    assert_eq!(calls(&trace), json!([["f", {"n": 1}, false]]));
    assert_eq!(fields(&trace, ["input", "output", "model_requests"]), json!(["q", "a", 1]));
}

#[test]
fn smolagents_answer_keeps_its_type() {
    let run = openinference(1, 0, "AGENT").scope("openinference.instrumentation.smolagents");
    let call = openinference(3, 2, "TOOL").name("FinalAnswerTool");
    let trace = trace([
        run.attribute("output.value", "{'a': 1}"),
        openinference(2, 1, "CHAIN"),
        call.attribute("input.value", r#"{"args": [], "kwargs": {"answer": {"a": 1}}}"#),
    ]);
    assert_eq!(field(&trace, "output"), json!({"a": 1}));
}

#[test]
fn haystack_marks_a_failed_tool_with_an_attribute() {
    let call = span(1, 0).name("haystack.agent.step.tool").kind(SpanKind::Internal);
    let call = call.attribute("haystack.tool.name", "f").attribute("haystack.tool.error", true);
    assert_eq!(calls(&trace([call])), json!([["f", null, true]]));
}

#[test]
fn a_query_that_a_template_pasted_is_the_question() {
    for (prompt, want) in [
        ("A fact.\nQuery: rain?\nAnswer: ", "rain?"),
        ("A fact.\nrain?", "rain?"),
        ("Hello.\nWill it rain?", "Hello.\nWill it rain?"),
        ("Tell me: rain?", "Tell me: rain?"),
    ] {
        let trace = trace([
            operation(1, 0, "invoke_workflow").asked(r#"{"input": ""}"#),
            operation(2, 1, "retrieval").attribute("gen_ai.retrieval.query.text", "rain?"),
            chat(3, 1).asked(prompt),
        ]);
        assert_eq!(field(&trace, "input"), want);
    }
}

#[test]
fn a_prompt_that_rewrites_the_question_is_not_the_question() {
    let trace = trace([
        span(1, 0),
        chat(2, 1).asked("Rephrase.\nFollow-up: And there?\nStandalone:").answered("Oslo rain"),
        operation(3, 1, "retrieval").attribute("gen_ai.retrieval.query.text", "Oslo rain"),
        chat(4, 1).asked("And there?"),
    ]);
    assert_eq!(field(&trace, "input"), "And there?");
}

#[test]
fn opentelemetrys_agents_call_no_tool_to_hand_over_or_end() {
    let of = |name, span: SpanBuilder| {
        span.scope(&format!("opentelemetry.instrumentation.genai.{name}"))
    };
    let asking = |name| chat(2, 1).attribute("gen_ai.output.messages", calling(name, json!({})));
    let handoff = of("llama_index", tool(2, 1, "handoff").name("execute_tool handoff"));
    for (library, inner, want) in [
        ("openai_agents", asking("transfer_to_b"), json!([])),
        ("llama_index", handoff, json!([])),
        ("smolagents", asking("final_answer"), json!([])),
        ("smolagents", asking("f"), json!([["f", {}, false]])),
        ("smolagents", chat(2, 1).answered("<code>f()</code>"), Value::Null),
    ] {
        assert_eq!(calls(&trace([of(library, agent(1, 0)), inner])), want, "{library}");
    }
}

#[test]
fn an_inner_steps_input_does_not_stand_in_for_a_question_that_was_cut() {
    let trace = trace([
        openinference(1, 0, "CHAIN").attribute("input.value", r#"{"query": "What is the"#),
        openinference(2, 1, "CHAIN").attribute("input.value", r#"{"context": "A fact."}"#),
        chat(3, 2),
    ]);
    assert_eq!(field(&trace, "input"), Value::Null);
}
