//! Which span's words are the question and the answer.

use super::*;

#[test]
fn an_answer_is_the_final_requests_or_unknown() {
    let calling = json!([{"role": "assistant", "parts": [
        {"type": "text", "content": "Let me see."}, {"type": "tool_call", "name": "search"},
    ]}]);
    let output = |messages: &str| chat(3, 1).attribute("gen_ai.output.messages", messages);
    let whole = said("assistant", "later");
    for (case, last, want) in [
        ("recorded", chat(3, 1).answered("later"), json!("later")),
        ("empty", chat(3, 1).answered(""), json!("")),
        ("JSON", chat(3, 1).answered(" [1] "), json!([1])),
        ("a number stays text", chat(3, 1).answered("42"), json!("42")),
        ("not recorded", chat(3, 1), Value::Null),
        ("failed", chat(3, 1).answered("lat").status(Status::Error), Value::Null),
        ("cut JSON", output(&whole[..whole.len() - 4]), Value::Null),
        ("cut text", chat(3, 1).answered("lat... [truncated]"), Value::Null),
        ("redacted", chat(3, 1).answered("[REDACTED]"), Value::Null),
        ("a skeleton", output(r#"[{"role":"assistant","parts":[{"type":"text"}]}]"#), Value::Null),
        ("words before a call", output(&calling.to_string()), Value::Null),
        (
            "a printed object",
            openinference(3, 1, "LLM").attribute("output.value", "Reply(\n  text='')"),
            Value::Null,
        ),
        ("a guardrail comes last", openinference(3, 1, "GUARDRAIL"), json!("earlier")),
        ("an embedding comes last", operation(3, 1, "embeddings").answered("x"), json!("earlier")),
    ] {
        let trace = trace([span(1, 0), chat(2, 1).answered("earlier"), last]);
        assert_eq!(field(&trace, "output"), want, "{case}");
    }
}

#[test]
fn a_sub_agent_or_a_failed_run_gives_no_answer() {
    let inner = [tool(3, 1, "ask"), agent(4, 3).answered("inner"), chat(5, 4).answered("inner")];
    let delegating = trace([agent(1, 0), chat(2, 1)].into_iter().chain(inner));
    assert_eq!(field(&delegating, "output"), Value::Null);
    let failed = trace([agent(1, 0).status(Status::Error), chat(2, 1).answered("invalid")]);
    assert_eq!(field(&failed, "output"), Value::Null);
}

#[test]
fn a_stated_value_is_taken_as_it_is() {
    for (text, mime, want) in [
        ("", "text/plain", Some(json!(""))),
        ("{}", "text/plain", Some(json!("{}"))),
        ("null", "application/json", Some(Value::Null)),
        ("{\"cut\":", "application/json", None),
    ] {
        let root = span(1, 0).attribute("output.value", text).attribute("output.mime_type", mime);
        let trace = trace([root, chat(2, 1).answered("the model's")]);
        assert_eq!(Case::new(&trace).output(), want.as_ref(), "{text}");
    }
}

#[test]
fn the_question_is_found_in_an_applications_arguments() {
    for (arguments, want) in [
        (json!({"args": ["user-7", "Why?"], "kwargs": {}}), "Why?"),
        (json!({"args": [], "kwargs": {"question": "Why?", "style": "brief"}}), "Why?"),
        (json!({"request": {"body": {"q": "Why?"}}, "tenant": "acme"}), "Why?"),
        (json!({"messages": [["user", "Hi"], ["ai", "Hello"], ["user", "Why?"]]}), "Why?"),
        (json!({"args": [], "kwargs": {}}), "Be brief. Why?"),
        (json!({"ticket": "T-7"}), "Be brief. Why?"),
        (json!({"args": [[["user", "Hi"], ["ai", "Hello"]], "Why?"], "kwargs": {}}), "Why?"),
        (json!({"prompt": "You are kind.", "text": "Be brief. Why?"}), "Be brief. Why?"),
        (json!({"tone": "brief"}), "Be brief. Why?"),
        (json!({"args": ["T-7"], "kwargs": {}}), "Be brief. Why?"),
        (json!({"args": ["How come?"], "kwargs": {}}), "How come?"),
    ] {
        let root = span(1, 0).attribute("traceloop.span.kind", "workflow");
        let root = root.attribute("traceloop.entity.input", arguments.to_string());
        let trace = trace([root, chat(2, 1).asked("Be brief. Why?")]);
        assert_eq!(field(&trace, "input"), want, "{arguments}");
    }
}

#[test]
fn the_answer_is_found_in_what_an_application_returned() {
    let structured = json!({"answer": "Yes.", "confidence": 0.9});
    for (returned, reply, want) in [
        (json!({"input": "q", "answer": "Yes."}), "Yes.", json!("Yes.")),
        (json!({"output": "Yes."}), "Thought: none\nFinal Answer: Yes.", json!("Yes.")),
        (json!({"llm": {"texts": ["Yes."]}}), "Yes.", json!("Yes.")),
        (json!("Yes, checked."), "Yes.", json!("Yes, checked.")),
        (json!("Reply(text='Yes.')"), "Yes.", json!("Yes.")),
        (json!({"label": "spam"}), "Spam, surely.", json!({"label": "spam"})),
        (structured.clone(), &structured.to_string(), structured.clone()),
        (json!("__REDACTED__"), "Yes.", Value::Null),
    ] {
        let root = span(1, 0).attribute("mlflow.spanType", "\"CHAIN\"");
        let root = root.attribute("mlflow.spanOutputs", returned.to_string());
        let trace = trace([root, chat(2, 1).answered(reply)]);
        assert_eq!(field(&trace, "output"), want, "{returned}");
        assert!(want.is_null() || field(&trace, "raw_output") == returned, "{returned}");
    }
}

#[test]
fn the_question_is_the_query_when_documents_are_pasted_around_it() {
    let retriever = openinference(2, 1, "RETRIEVER")
        .attribute("input.value", "Why?")
        .attribute("retrieval.documents.0.document.content", "Because.");
    for (prompt, want) in [("Because.\nQuestion: Why?", "Why?"), ("Why? Say.", "Why? Say.")] {
        let trace = trace([span(1, 0), retriever.clone(), chat(3, 1).asked(prompt)]);
        assert_eq!(field(&trace, "input"), want);
    }
}

#[test]
fn text_cut_at_the_sdks_length_limit_is_missing() {
    let body = r#"{"choices":[{"message":{"content":"#;
    for (length, is_known) in [(body.len(), false), (body.len() - 1, true)] {
        let request = openinference(2, 1, "LLM")
            .attribute("output.value", body)
            .attribute("llm.output_messages.0.message.content", "é".repeat(length));
        let root = openinference(1, 0, "CHAIN").attribute("output.value", "é".repeat(length));
        assert_eq!(field(&trace([root, request]), "output").is_string(), is_known, "{length}");
    }
}

#[test]
fn flattened_messages_are_not_trusted_once_attributes_were_dropped() {
    let request = openinference(1, 0, "LLM")
        .attribute("llm.input_messages.0.message.role", "user")
        .attribute("llm.input_messages.0.message.content", "first")
        .field(10, Payload::Varint(40));
    assert_eq!(field(&trace([request.clone()]), "input"), Value::Null);
    let body = json!({"messages": [["user", "first"], ["ai", "so"], ["user", "last"]]});
    assert_eq!(
        field(&trace([request.attribute("input.value", body.to_string())]), "input"),
        "last"
    );
}

#[test]
fn documents_are_whole_or_unknown() {
    let retriever = |id, parent, text: &str| {
        openinference(id, parent, "RETRIEVER")
            .attribute("retrieval.documents.0.document.content", text)
    };
    let only_ids =
        operation(3, 1, "retrieval").attribute("gen_ai.retrieval.documents", r#"[{"id":"7"}]"#);
    let nothing = openinference(3, 1, "RETRIEVER").attribute("output.value", "[]");
    for (case, second, want) in [
        ("another search", retriever(3, 1, "b"), json!(["a", "b"])),
        ("a retriever inside", retriever(3, 2, "b"), json!(["a"])),
        ("a failed search", openinference(3, 1, "RETRIEVER").status(Status::Error), json!(["a"])),
        ("no hits", nothing, json!(["a"])),
        ("redacted", retriever(3, 1, "__REDACTED__"), Value::Null),
        ("ids alone", only_ids, Value::Null),
    ] {
        let trace = trace([span(1, 0), retriever(2, 1, "a"), second]);
        assert_eq!(field(&trace, "documents"), want, "{case}");
    }
}

#[test]
fn json_that_the_model_left_open_is_its_answer() {
    let open = r#"{"city": "Os"#;
    let request = openinference(1, 0, "LLM")
        .attribute("llm.model_name", "a name longer than it")
        .attribute("llm.output_messages.0.message.content", open);
    assert_eq!(field(&trace([request]), "output"), open);
}

#[test]
fn every_kind_of_bare_text_at_the_length_limit_is_missing() {
    let cut_json = r#"[{"role": "user", "content": "Wri"#;
    let cut_text = "x".repeat(cut_json.len());
    let generation = span(1, 0)
        .attribute("langfuse.observation.type", "generation")
        .attribute("langfuse.observation.input", cut_json)
        .attribute("langfuse.observation.output", &*cut_text);
    assert_eq!(field(&trace([generation]), "output"), Value::Null);

    let run = agent(1, 0).event("gen_ai.choice", json!({"message": cut_text}));
    let request = chat(2, 1).event("gen_ai.choice", json!({"message": cut_json}));
    assert_eq!(field(&trace([run, request]), "output"), Value::Null);

    let retriever = openinference(1, 0, "RETRIEVER")
        .attribute("output.value", cut_json)
        .attribute("retrieval.documents.0.document.content", &*cut_text);
    assert_eq!(field(&trace([retriever]), "documents"), Value::Null);

    let function = "llm.output_messages.0.message.tool_calls.0.tool_call.function";
    let request = openinference(1, 0, "LLM")
        .attribute(&format!("{function}.name"), "f")
        .attribute(&format!("{function}.arguments"), cut_json);
    let call = &field(&trace([request]), "tool_calls")[0];
    assert_eq!((&call["name"], &call["arguments"]), (&json!("f"), &Value::Null));
}

#[test]
fn a_placeholder_is_missing_inside_an_envelope_or_before_a_line_break() {
    let root = span(1, 0)
        .attribute("traceloop.span.kind", "workflow")
        .attribute("traceloop.entity.input", r#"{"args": ["[REDACTED]"], "kwargs": {}}"#)
        .attribute("traceloop.entity.output", r#"{"outputs": "[REDACTED]", "kwargs": {}}"#);
    let wrapped = trace([root]);
    assert_eq!([field(&wrapped, "input"), field(&wrapped, "output")], [Value::Null, Value::Null]);
    assert_eq!(field(&trace([agent(1, 0).answered("[REDACTED]\n")]), "output"), Value::Null);
}

#[test]
fn words_that_resemble_a_librarys_shapes_are_kept() {
    let question = "Point(x=1) fails. Why?";
    let root = openinference(1, 0, "CHAIN").attribute("input.value", question);
    assert_eq!(field(&trace([root, chat(2, 1).asked("a longer prompt")]), "input"), question);

    let entities = json!([{"text": "Oslo", "label": "CITY"}]);
    let run = agent(1, 0).event("gen_ai.choice", json!({"message": entities.to_string()}));
    assert_eq!(field(&trace([run]), "output"), entities);
}

#[test]
fn a_structured_result_keeps_its_type_and_all_its_keys() {
    let through_tool = |value: Value| {
        let call =
            json!({"type": "tool_call", "name": "final_result", "arguments": {"response": value}});
        json!([{"role": "assistant", "parts": [call]}]).to_string()
    };
    let fenced = said("assistant", "```json\n{\"answer\": \"Yes.\"}\n```");
    for (reply, result, want) in [
        (through_tool(json!(42)), "42", json!(42)),
        (through_tool(json!(false)), "false", json!(false)),
        (through_tool(json!(["user", "admin"])), r#"["user","admin"]"#, json!(["user", "admin"])),
        (said("assistant", "42"), "42", json!("42")),
        (fenced, r#"{"answer":"Yes.","votes":0}"#, json!({"answer": "Yes.", "votes": 0})),
    ] {
        let run = agent(1, 0).attribute("final_result", result);
        let trace = trace([run, chat(2, 1).attribute("gen_ai.output.messages", reply)]);
        assert_eq!(field(&trace, "output"), want, "{result}");
    }
}

#[test]
fn plain_text_that_breaks_off_at_a_usual_limit_is_missing() {
    for (length, last, is_known) in
        [(1024, "a", false), (4000, " ", false), (1024, ".", true), (1025, "a", true)]
    {
        let text = "é".repeat(length - 1) + last;
        let request =
            openinference(2, 1, "LLM").attribute("llm.output_messages.0.message.content", &*text);
        let root = openinference(1, 0, "CHAIN").attribute("output.value", &*text);
        assert_eq!(
            field(&trace([root, request]), "output").is_string(),
            is_known,
            "{length}{last}"
        );
    }
}

#[test]
fn a_question_that_is_json_stays_whole() {
    let ticket = r#"{"message": "It broke again", "tier": 2}"#;
    let chat_log = r#"[{"role": "user", "content": "Hi"}]"#;
    for (sent, prompt, want) in [
        (ticket, ticket.to_owned(), ticket),
        (ticket, format!("Sort into {{a, b}}: {ticket} Be brief."), ticket),
        (chat_log, format!("Grade [1-5]: {chat_log}"), chat_log),
        (ticket, "Tier 2 says: It broke again".to_owned(), "It broke again"),
    ] {
        let root = openinference(1, 0, "CHAIN")
            .attribute("input.value", sent)
            .attribute("input.mime_type", "application/json");
        assert_eq!(field(&trace([root, chat(2, 1).asked(&prompt)]), "input"), want, "{prompt}");
    }
}

#[test]
fn what_a_strands_agent_printed_is_its_answer_unless_it_was_interrupted() {
    let run = || agent(1, 0).attribute("gen_ai.system", "strands-agents");
    let questions = "[{'id': 'v1', 'name': 'approve'}]";
    for (printed, ending, want) in [
        ("[]\n", "end_turn", json!([])),
        ("[{\"text\": \"a\"}]\n", "end_turn", json!([{"text": "a"}])),
        (questions, "interrupt", Value::Null),
    ] {
        let as_event =
            run().event("gen_ai.choice", json!({"message": printed, "finish_reason": ending}));
        let parts = json!([{"type": "text", "content": printed}]);
        let messages =
            format!(r#"[{{"role": "assistant", "parts": {parts}, "finish_reason": "{ending}"}}]"#);
        for root in [as_event, run().attribute("gen_ai.output.messages", messages)] {
            assert_eq!(field(&trace([root]), "output"), want, "{printed}");
        }
    }
}

#[test]
fn langsmiths_wrappers_are_taken_off() {
    let run = |id, parent, kind: &str, result: Value| {
        span(id, parent)
            .attribute("langsmith.span.kind", kind)
            .attribute("gen_ai.completion", json!({"output": result}).to_string())
    };
    let template = run(3, 1, "prompt", json!("p")).attribute("gen_ai.operation.name", "chat");
    let trace =
        trace([run(1, 0, "chain", json!(true)), run(2, 1, "tool", json!("sunny")), template]);
    assert_eq!(field(&trace, "output"), true);
    assert_eq!(field(&trace, "tool_calls")[0]["result"], "sunny");
    assert_eq!(verdict("[{NoMatchingSpan: {query: {has_role: llm}}}]", &trace), "pass");
}

#[test]
fn openinferences_keys_for_completions_and_function_calls_are_read() {
    let completion = openinference(1, 0, "LLM")
        .attribute("llm.prompts.0.prompt.text", "2+2=")
        .attribute("llm.choices.0.completion.text", "4");
    let completion = trace([completion]);
    assert_eq!([field(&completion, "input"), field(&completion, "output")], ["2+2=", "4"]);

    let key = |name| format!("llm.output_messages.0.message.{name}");
    let calling = openinference(1, 0, "LLM")
        .attribute(&key("content"), "Let me see.")
        .attribute(&key("function_call_name"), "add")
        .attribute(&key("function_call_arguments_json"), r#"{"a": 2}"#);
    let calling = trace([calling]);
    assert_eq!(field(&calling, "tool_calls")[0]["arguments"], json!({"a": 2}));
    assert_eq!(field(&calling, "output"), Value::Null);
}
