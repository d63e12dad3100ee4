//! Stand-ins for the providers' APIs, which reject what the real ones are documented to reject.

use serde_json::{Map, Value, json};

use super::KEY;
use super::server::{Request, Response, Server};

/// How a request asks for its answer.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Format {
    Schema,
    Tool,
    Text,
}

#[derive(Debug, Clone, Copy)]
pub enum Ending {
    Whole,
    CutOff,
    Refused,
}

pub struct Api {
    pub model: &'static str,
    /// The variables that lead to a server at this URL.
    pub environment: fn(&str) -> Vec<(&'static str, String)>,
    pub check: fn(&Request) -> Result<Format, Response>,
    /// A response with 100 tokens in, 40 of them cached, and 20 out.
    pub respond: fn(Format, &str, Ending) -> Value,
    /// Where `max_tokens` and `temperature` belong.
    pub settings: [&'static str; 2],
}

pub const ALL: [Api; 7] = [OPENAI, AZURE, DATED_AZURE, OLLAMA, ANTHROPIC, GEMINI, BEDROCK];

pub const OPENAI: Api = Api {
    model: "openai:gpt-5.2",
    environment: |url| {
        vec![("OPENAI_BASE_URL", format!("{url}/v1")), ("OPENAI_API_KEY", KEY.into())]
    },
    check: |request| {
        addressed(request, "/v1/chat/completions", "authorization", &format!("Bearer {KEY}"))?;
        chat(request, "gpt-5.2", "max_completion_tokens tool_choice")
    },
    respond: completion,
    settings: ["/max_completion_tokens", "/temperature"],
};

const AZURE: Api = Api {
    model: "azure:grader",
    environment: |url| {
        vec![("AZURE_OPENAI_ENDPOINT", format!("{url}/")), ("AZURE_OPENAI_API_KEY", KEY.into())]
    },
    check: |request| {
        addressed(request, "/openai/v1/chat/completions", "api-key", KEY)?;
        chat(request, "grader", "max_completion_tokens tool_choice")
    },
    ..OPENAI
};

const DATED_AZURE: Api = Api {
    environment: |url| {
        let version = ("OPENAI_API_VERSION", "2024-10-21".into());
        vec![("AZURE_OPENAI_ENDPOINT", url.into()), ("AZURE_OPENAI_AD_TOKEN", KEY.into()), version]
    },
    check: |request| {
        let target = "/openai/deployments/grader/chat/completions?api-version=2024-10-21";
        addressed(request, target, "authorization", &format!("Bearer {KEY}"))?;
        chat(request, "grader", "max_completion_tokens tool_choice")
    },
    ..AZURE
};

/// It ignores the fields that it does not know; here they are rejected, so that sending one is noticed.
const OLLAMA: Api = Api {
    model: "ollama:qwen3:8b",
    environment: |url| vec![("OLLAMA_BASE_URL", format!("{url}/v1"))],
    check: |request| {
        addressed(request, "/v1/chat/completions", "authorization", "")?;
        chat(request, "qwen3:8b", "max_tokens")
    },
    settings: ["/max_tokens", "/temperature"],
    ..OPENAI
};

const ANTHROPIC: Api = Api {
    model: "anthropic:claude-haiku-4-5",
    environment: |url| vec![("ANTHROPIC_BASE_URL", url.into()), ("ANTHROPIC_API_KEY", KEY.into())],
    check: |request| {
        addressed(request, "/v1/messages", "x-api-key", KEY)?;
        let (body, version) = (&request.body, request.header("anthropic-version"));
        require(["2023-06-01", "2026-10-21"].contains(&version), "anthropic-version")?;
        let sampling = if version == "2023-06-01" { "temperature top_p top_k" } else { "" };
        keys(
            body,
            "model messages max_tokens",
            &format!("system output_config tools tool_choice {sampling}"),
        )?;
        require(body["model"] == "claude-haiku-4-5" && body["system"].is_string(), "model")?;
        turns(&body["messages"], "user assistant", "/content")?;
        if let Some(format) = body.pointer("/output_config/format") {
            keys(format, "type schema", "")?;
            require(format["type"] == "json_schema", "output_config")?;
            return strict(&format["schema"]).map(|()| Format::Schema);
        }
        let Some(tool) = body["tools"].get(0) else { return Ok(Format::Text) };
        keys(tool, "name input_schema", "description")?;
        require(
            body["tool_choice"] == json!({"type": "tool", "name": tool["name"]}),
            "tool_choice",
        )?;
        strict(&tool["input_schema"]).map(|()| Format::Tool)
    },
    respond: |format, text, ending| {
        let answer = match format {
            Format::Tool => {
                json!({"type": "tool_use", "id": "toolu_1", "name": "verdict", "input": parsed(text)})
            }
            _ => json!({"type": "text", "text": text}),
        };
        json!({
            "content": [{"type": "thinking", "thinking": DECOY}, answer],
            "stop_reason": (["end_turn", "max_tokens", "refusal"][ending as usize]),
            "usage": {"input_tokens": 50, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 10, "output_tokens": 20},
        })
    },
    settings: ["/max_tokens", "/temperature"],
};

const GEMINI: Api = Api {
    model: "google:gemini-2.5-flash",
    environment: |url| vec![("GOOGLE_GEMINI_BASE_URL", url.into()), ("GEMINI_API_KEY", KEY.into())],
    check: |request| {
        addressed(
            request,
            "/v1beta/models/gemini-2.5-flash:generateContent",
            "x-goog-api-key",
            KEY,
        )?;
        let (body, generation) = (&request.body, &request.body["generationConfig"]);
        keys(body, "contents", "systemInstruction generationConfig tools toolConfig")?;
        keys(generation, "", "responseMimeType responseJsonSchema maxOutputTokens temperature")?;
        require(body["systemInstruction"]["parts"][0]["text"].is_string(), "systemInstruction")?;
        turns(&body["contents"], "user model", "/parts/0/text")?;
        if let Some(schema) = generation.get("responseJsonSchema") {
            require(
                generation["responseMimeType"] == "application/json" && body["tools"].is_null(),
                "responseMimeType",
            )?;
            return strict(schema).map(|()| Format::Schema);
        }
        let Some(function) = body.pointer("/tools/0/functionDeclarations/0") else {
            return Ok(Format::Text);
        };
        keys(function, "name description parametersJsonSchema", "")?;
        require(body["toolConfig"]["functionCallingConfig"]["mode"] == "ANY", "toolConfig")?;
        strict(&function["parametersJsonSchema"]).map(|()| Format::Tool)
    },
    respond: |format, text, ending| {
        let answer = match format {
            Format::Tool => json!({"functionCall": {"name": "verdict", "args": parsed(text)}}),
            _ => json!({"text": text}),
        };
        let content = json!({"role": "model", "parts": [{"text": DECOY, "thought": true}, answer]});
        json!({
            "candidates": [{"content": content, "finishReason": (["STOP", "MAX_TOKENS", "SAFETY"][ending as usize])}],
            "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 15, "thoughtsTokenCount": 5},
        })
    },
    settings: ["/generationConfig/maxOutputTokens", "/generationConfig/temperature"],
};

const BEDROCK: Api = Api {
    model: "bedrock:us.amazon.nova-pro-v1:0",
    environment: |url| {
        vec![
            ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url.into()),
            ("AWS_BEARER_TOKEN_BEDROCK", KEY.into()),
        ]
    },
    check: |request| {
        addressed(
            request,
            "/model/us.amazon.nova-pro-v1%3A0/converse",
            "authorization",
            &format!("Bearer {KEY}"),
        )?;
        let body = &request.body;
        keys(body, "messages", "system inferenceConfig outputConfig toolConfig")?;
        keys(&body["inferenceConfig"], "", "maxTokens temperature topP stopSequences")?;
        require(body["system"][0]["text"].is_string(), "system")?;
        turns(&body["messages"], "user assistant", "/content/0/text")?;
        if let Some(format) = body.pointer("/outputConfig/textFormat") {
            let schema = format["structure"]["jsonSchema"]["schema"].as_str();
            require(format["type"] == "json_schema" && schema.is_some(), "outputConfig")?;
            return strict(&parsed(schema.unwrap())).map(|()| Format::Schema);
        }
        let Some(tool) = body.pointer("/toolConfig/tools/0/toolSpec") else {
            return Ok(Format::Text);
        };
        require(
            body["toolConfig"]["toolChoice"] == json!({"tool": {"name": tool["name"]}}),
            "toolChoice",
        )?;
        strict(&tool["inputSchema"]["json"]).map(|()| Format::Tool)
    },
    respond: |format, text, ending| {
        let answer = match format {
            Format::Tool => {
                json!({"toolUse": {"toolUseId": "1", "name": "verdict", "input": parsed(text)}})
            }
            _ => json!({"text": text}),
        };
        let reasoning = json!({"reasoningContent": {"reasoningText": {"text": DECOY}}});
        json!({
            "output": {"message": {"role": "assistant", "content": [reasoning, answer]}},
            "stopReason": (["end_turn", "max_tokens", "guardrail_intervened"][ending as usize]),
            "usage": {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 20},
        })
    },
    settings: ["/inferenceConfig/maxTokens", "/inferenceConfig/temperature"],
};

/// A verdict in the model's thinking, which is not its answer.
const DECOY: &str = r#"{"reason": "A first thought.", "pass": false}"#;

fn chat(request: &Request, model: &str, own_keys: &str) -> Result<Format, Response> {
    let body = &request.body;
    keys(
        body,
        "model messages",
        &format!("response_format tools temperature seed reasoning_effort {own_keys}"),
    )?;
    require(body["model"] == model, "model")?;
    turns(&body["messages"], "system user assistant", "/content")?;
    if let Some(format) = body.get("response_format") {
        keys(format, "type json_schema", "")?;
        keys(&format["json_schema"], "name strict schema", "")?;
        let is_plain = |name: &str| {
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        require(
            format["type"] == "json_schema"
                && format["json_schema"]["name"].as_str().is_some_and(is_plain),
            "name",
        )?;
        return strict(&format["json_schema"]["schema"]).map(|()| Format::Schema);
    }
    let Some(tool) = body["tools"].get(0) else { return Ok(Format::Text) };
    let named = json!({"type": "function", "function": {"name": tool["function"]["name"]}});
    require(
        tool["type"] == "function" && body.get("tool_choice").is_none_or(|choice| *choice == named),
        "tool_choice",
    )?;
    strict(&tool["function"]["parameters"]).map(|()| Format::Tool)
}

fn completion(format: Format, text: &str, ending: Ending) -> Value {
    let mut message =
        json!({"role": "assistant", "content": null, "refusal": null, "reasoning": DECOY});
    match (ending, format) {
        (Ending::Refused, _) => message["refusal"] = text.into(),
        (_, Format::Tool) => {
            message["tool_calls"] = json!([{"id": "1", "type": "function", "function": {"name": "verdict", "arguments": text}}]);
        }
        _ => message["content"] = text.into(),
    }
    json!({
        "choices": [{"index": 0, "message": message, "finish_reason": (["stop", "length", "stop"][ending as usize])}],
        "usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 40}, "completion_tokens": 20, "total_tokens": 120},
    })
}

/// OpenAI's response whose message is `text`.
pub fn saying(text: &str) -> Response {
    Response::ok(completion(Format::Schema, text, Ending::Whole))
}

/// An OpenAI that fills in whatever schema it is sent: the first choice, `true`, 1, or a sentence.
pub fn agreeable() -> Server {
    Server::start(|request| {
        if let Err(rejection) = (OPENAI.check)(request) {
            return rejection;
        }
        let fill = |(name, schema): (&String, &Value)| {
            let value = match schema["type"].as_str().unwrap() {
                "boolean" => true.into(),
                "string" => schema["enum"].get(0).cloned().unwrap_or("It is so.".into()),
                _ => 1.into(),
            };
            (name.clone(), value)
        };
        let fields = request.body["response_format"]["json_schema"]["schema"]["properties"]
            .as_object()
            .unwrap();
        saying(&Value::from(fields.iter().map(fill).collect::<Map<_, _>>()).to_string())
    })
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn require(holds: bool, field: &str) -> Result<(), Response> {
    if holds { Ok(()) } else { Err(Response::error(400, &format!("Invalid request: {field}"))) }
}

fn addressed(
    request: &Request,
    target: &str,
    header: &str,
    credential: &str,
) -> Result<(), Response> {
    match (request.target == target, request.header(header)) {
        (false, _) => Err(Response::error(404, &format!("No such path: {}", request.target))),
        (_, sent) if sent != credential => {
            Err(Response::error(401, &format!("Incorrect key: {sent}")))
        }
        _ => Ok(()),
    }
}

fn keys(object: &Value, required: &str, optional: &str) -> Result<(), Response> {
    let (mut required, optional) = (required.split_whitespace(), optional.split_whitespace());
    for (key, value) in object.as_object().into_iter().flatten() {
        require(
            !value.is_null() && required.clone().chain(optional.clone()).any(|known| known == key),
            key,
        )?;
    }
    required.try_for_each(|key| require(object.get(key).is_some(), key))
}

/// Each message has one of `roles` and some text at `pointer`, and the last is the user's.
fn turns(messages: &Value, roles: &str, pointer: &str) -> Result<(), Response> {
    let messages = messages.as_array().map_or(&[][..], Vec::as_slice);
    for message in messages {
        require(roles.split(' ').any(|role| message["role"] == role), "role")?;
        require(
            message
                .pointer(pointer)
                .and_then(Value::as_str)
                .is_some_and(|text| !text.trim().is_empty()),
            "text",
        )?;
    }
    require(messages.last().is_some_and(|last| last["role"] == "user"), "messages")
}

/// The subset of JSON Schema that all of them take.
fn strict(schema: &Value) -> Result<(), Response> {
    keys(schema, "type properties required additionalProperties", "")?;
    let properties = schema["properties"].as_object().unwrap();
    require(
        schema["type"] == "object" && schema["additionalProperties"] == false,
        "additionalProperties",
    )?;
    require(schema["required"] == Value::from_iter(properties.keys().cloned()), "required")?;
    properties.values().try_for_each(|property| keys(property, "type", "description enum"))
}
