//! Each request, token and tool call counts once.

use super::*;

#[test]
fn a_request_counts_once_however_many_spans_it_has() {
    let spent = |span: SpanBuilder| span.attribute("gen_ai.usage.input_tokens", 10);
    let wrapper = || openinference(2, 1, "LLM").attribute("llm.token_count.prompt", 10);
    let beside = |id, service| {
        spent(chat(id, 1)).millis(2, 9).service(service).attribute("gen_ai.response.id", "r")
    };
    for (case, spans, want) in [
        ("one inside another", vec![wrapper(), spent(chat(3, 2))], (1, json!(10))),
        ("with a span between", vec![wrapper(), span(3, 2), chat(4, 3)], (1, json!(10))),
        ("a retry", vec![wrapper(), chat(3, 2).status(Status::Error), chat(4, 2)], (2, json!(10))),
        ("side by side", vec![beside(2, "app"), beside(3, "other")], (1, json!(10))),
        ("parallel", vec![beside(2, "app"), beside(3, "app")], (2, json!(20))),
        ("a loop by recursion", vec![spent(chat(2, 1)), spent(chat(3, 2))], (2, json!(20))),
        ("through a tool", vec![wrapper(), tool(3, 2, "ask"), spent(chat(4, 3))], (2, json!(20))),
        ("an embedding", vec![wrapper(), spent(operation(3, 1, "embeddings"))], (1, json!(10))),
        ("only the agent's total", vec![spent(agent(2, 1)), chat(3, 2)], (1, json!(10))),
        ("one without usage", vec![wrapper(), chat(3, 1)], (2, Value::Null)),
    ] {
        let trace = trace(std::iter::once(span(1, 0)).chain(spans));
        let found = (field(&trace, "model_requests"), field(&trace, "input_tokens"));
        assert_eq!(found, (json!(want.0), want.1), "{case}");
    }
}

#[test]
fn calls_are_in_start_order_and_count_once() {
    let trace = trace([
        agent(1, 0),
        tool(2, 1, "outer").millis(10, 90),
        openinference(3, 2, "TOOL").name("outer").millis(11, 89).status(Status::Error),
        tool(4, 3, "late").millis(50, 60),
        tool(6, 1, "tied second").millis(20, 30),
        tool(5, 1, "tied first").millis(20, 30),
    ]);
    let case = Case::new(&trace);
    let calls: Vec<_> = case.tool_calls().unwrap().map(|call| (call.name, call.failed)).collect();
    assert_eq!(
        calls,
        [("outer", true), ("tied first", false), ("tied second", false), ("late", false)]
    );
}

#[test]
fn arguments_recorded_by_position_get_their_names() {
    let call =
        |to: &str| json!({"type": "tool_call", "name": "fly", "arguments": {"to": to, "seats": 2}});
    let reply = json!([{"role": "assistant", "parts": [call("Oslo"), call("Rome")]}]);
    let ran = |id, arguments: Value| {
        let tool = span(id, 1).name("fly").attribute("langfuse.observation.type", "tool");
        tool.attribute("langfuse.observation.input", arguments.to_string())
    };
    let trace = trace([
        span(1, 0),
        chat(2, 1).attribute("gen_ai.output.messages", reply),
        ran(3, json!({"args": ["Rome", 2], "kwargs": {}})),
        ran(4, json!({"args": ["Oslo"], "kwargs": {"seats": 2}})),
    ]);
    let calls = field(&trace, "tool_calls");
    assert_eq!(calls[0]["arguments"], json!({"to": "Rome", "seats": 2}));
    assert_eq!(calls[1]["arguments"], json!({"to": "Oslo", "seats": 2}));
}

#[test]
fn requested_calls_leave_out_the_history_and_find_their_results() {
    let call = |id: &str| json!({"role": "assistant", "parts": [{"type": "tool_call", "id": id, "name": id}]});
    let result = json!({"role": "tool", "tool_call_id": "new", "content": "{\"ok\": true}"});
    let trace = trace([
        span(1, 0),
        chat(2, 1).attribute("gen_ai.output.messages", json!([call("new")])),
        chat(3, 1).attribute("gen_ai.input.messages", json!([call("old"), call("new"), result])),
    ]);
    let want = json!([{"name": "new", "arguments": null, "failed": false, "result": {"ok": true}, "span_id": null}]);
    assert_eq!(field(&trace, "tool_calls"), want);
}

#[test]
fn conventions_without_recordings_are_read_from_their_documented_keys() {
    let spring = |id, kind: &str| {
        operation(id, (id > 1).into(), "framework").attribute("spring.ai.kind", kind)
    };
    let langsmith =
        |id, kind: &str| span(id, (id > 1).into()).attribute("langsmith.span.kind", kind);
    let request = chat(2, 1).attribute("gen_ai.prompt", "q").attribute("gen_ai.completion", "a");
    let spring_call = spring(3, "tool_call")
        .attribute("spring.ai.tool.definition.name", "f")
        .attribute("spring.ai.tool.call.arguments", r#"{"n":1}"#);
    let langsmith_call = langsmith(3, "tool").name("f").attribute("gen_ai.prompt", r#"{"n":1}"#);
    for (root, call) in
        [(spring(1, "chat_client"), spring_call), (langsmith(1, "chain"), langsmith_call)]
    {
        let trace = trace([root, request.clone(), call]);
        let call = &field(&trace, "tool_calls")[0];
        let found = json!([
            field(&trace, "input"),
            field(&trace, "output"),
            call["name"],
            call["arguments"]
        ]);
        assert_eq!(found, json!(["q", "a", "f", {"n": 1}]));
    }
}

#[test]
fn a_chat_span_is_a_request_only_with_some_sign_of_one() {
    let bare = || operation(2, 1, "chat");
    for (case, request, want) in [
        ("nothing", bare(), 0),
        ("a model", bare().attribute("gen_ai.response.model", "m"), 1),
        ("usage", bare().attribute("gen_ai.usage.input_tokens", 1), 1),
        ("messages", bare().asked("q"), 1),
        ("events", bare().event("gen_ai.user.message", json!({"content": "q"})), 1),
    ] {
        assert_eq!(field(&trace([agent(1, 0), request]), "model_requests"), want, "{case}");
    }
}

#[test]
fn a_tool_span_needs_no_operation_and_may_call_itself() {
    for name in ["running tool", "execute_tool search"] {
        let call = |id| span(id, id - 1).name(name).attribute("gen_ai.tool.name", "search");
        let trace = trace([agent(1, 0), call(2), call(3)]);
        assert_eq!(Case::new(&trace).tool_calls().unwrap().len(), 2, "{name}");
    }
}

#[test]
fn where_every_call_has_a_span_a_request_for_one_is_no_call() {
    let reply = json!([{"role": "assistant", "parts": [{"type": "tool_call", "name": "give"}]}]);
    for (run, want) in
        [(agent(1, 0).attribute("pydantic_ai.all_messages", "[]"), 0), (agent(1, 0), 1)]
    {
        let trace = trace([run, chat(2, 1).attribute("gen_ai.output.messages", reply.clone())]);
        assert_eq!(Case::new(&trace).tool_calls().unwrap().len(), want);
    }
}
