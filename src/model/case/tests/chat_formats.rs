//! The same conversation in the format of each API and framework.

use super::*;
use crate::model::case::chat_format::messages;

#[test]
fn every_format_reads_as_the_same_messages() {
    let arguments = json!({"n": 1});
    let function = json!({"name": "f", "arguments": "{\"n\": 1}"});
    let class =
        |name: &str, fields: Value| json!({"lc": 1, "id": ["langchain", name], "kwargs": fields});
    let want = json!([
        {"role": "system", "content": "s"},
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": null, "tool_calls": [{"id": "c", "name": "f", "arguments": arguments}]},
        {"role": "tool", "content": "r", "tool_call_id": "c"},
    ]);
    for (format, request, response) in [
        (
            "OpenAI chat",
            json!({"messages": [
                {"role": "developer", "content": "s"},
                {"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "q"}]},
                {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]},
                {"role": "tool", "tool_call_id": "c", "content": "r"},
            ]}),
            json!({"choices": [{"message": {"role": "assistant", "content": null, "refusal": "a"}}]}),
        ),
        (
            "OpenAI Responses",
            json!({"instructions": "s", "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "q"}]},
                {"type": "reasoning", "summary": []},
                {"type": "function_call", "id": "item", "call_id": "c", "name": "f", "arguments": "{\"n\":1}"},
                {"type": "function_call_output", "call_id": "c", "output": "r"},
            ]}),
            json!({"instructions": "s", "output": [
                {"type": "web_search_call"},
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
            ]}),
        ),
        (
            "Anthropic",
            json!({"system": [{"type": "text", "text": "s"}], "messages": [
                {"role": "user", "content": "q"},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": arguments}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "r"}]},
            ]}),
            json!({"type": "message", "role": "assistant", "content": [
                {"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "a"},
            ]}),
        ),
        (
            "Gemini",
            json!({"config": {"system_instruction": "s"}, "contents": [
                {"role": "user", "parts": [{"text": "q"}]},
                {"role": "model", "parts": [{"functionCall": {"id": "c", "name": "f", "args": arguments}}]},
                {"role": "user", "parts": [{"function_response": {"id": "c", "response": "r"}}]},
            ]}),
            json!({"candidates": [{"content": {"role": "model", "parts": [
                {"text": "hm", "thought": true}, {"text": "a", "function_call": null},
            ]}}]}),
        ),
        (
            "Bedrock",
            json!({"system": [{"text": "s"}], "messages": [
                {"role": "user", "content": [{"text": "q"}]},
                {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "f", "input": arguments}}]},
                {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "r"}]}}]},
            ]}),
            json!({"output": {"message": {"role": "assistant", "content": [{"text": "a"}]}}}),
        ),
        (
            "LangChain",
            json!({"messages": [[
                class("SystemMessage", json!({"content": "s"})),
                {"type": "human", "data": {"content": "q"}},
                class("AIMessage", json!({"tool_calls": [{"id": "c", "name": "f", "args": arguments}]})),
                {"type": "tool", "id": "item", "tool_call_id": "c", "content": "r"},
            ]]}),
            json!({"generations": [[{"text": "a", "generation_info": {}}]]}),
        ),
    ] {
        assert_eq!(json!(messages(&request).unwrap()), want, "{format}");
        let answer = json!([{"role": "assistant", "content": "a"}]);
        assert_eq!(json!(messages(&response).unwrap()), answer, "{format}");
    }
}

#[test]
fn an_applications_own_data_is_not_messages() {
    for value in [
        json!({"role": "engineer", "content": "Builds things."}),
        json!({"role": "user", "name": "Mina"}),
        json!({"question": "2 + 2?", "choices": [{"text": "4"}, {"text": "5"}]}),
        json!({"message": "Done."}),
        json!({"type": "sales_call", "minutes": 5}),
        json!(["red", "green"]),
        json!([]),
    ] {
        assert!(messages(&value).is_err(), "{value}");
    }
}

#[test]
fn a_question_without_text_is_not_an_earlier_one() {
    let history =
        json!([["user", "earlier"], ["ai", "so"], {"role": "user", "parts": [{"type": "blob"}]}]);
    let trace = trace([chat(1, 0).attribute("gen_ai.input.messages", history)]);
    assert_eq!(field(&trace, "input"), Value::Null);
}
