//! Google's Gemini API.

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    Api, Auth, Environment, Format, NoAnswer, Provider, Request, TOOL_DESCRIPTION, Usage, VERDICT,
};
use super::{arguments_or_text, push_segments, token_count};
use crate::llm::MessageRole;

const KEY: Auth = Auth::Header("x-goog-api-key");

pub(super) const GOOGLE: Provider = Provider {
    names: &["google", "google-gla", "gemini"],
    api: &GenerateContent,
    url_variable: Some("GOOGLE_GEMINI_BASE_URL"),
    default_url: |_| Some("https://generativelanguage.googleapis.com".to_owned()),
    keys: &[("GOOGLE_API_KEY", KEY), ("GEMINI_API_KEY", KEY)],
    needs_key: true,
    header_variables: &[],
};

struct GenerateContent;

impl Api for GenerateContent {
    fn append_request_path(&self, url: &mut Url, model: &str, _: &Environment) {
        if !url.path().split('/').any(|segment| segment.starts_with("v1")) {
            push_segments(url, &["v1beta"]);
        }
        push_segments(
            url,
            &["models", &format!("{}:generateContent", model.trim_start_matches("models/"))],
        );
    }

    fn setting_path(&self, name: &'static str) -> Option<&'static str> {
        Some(match name {
            "max_tokens" => "generationConfig.maxOutputTokens",
            "temperature" => "generationConfig.temperature",
            "top_p" => "generationConfig.topP",
            "top_k" => "generationConfig.topK",
            "seed" => "generationConfig.seed",
            "presence_penalty" => "generationConfig.presencePenalty",
            "frequency_penalty" => "generationConfig.frequencyPenalty",
            "stop_sequences" => "generationConfig.stopSequences",
            "reasoning_effort" => "generationConfig.thinkingConfig.thinkingLevel",
            _ => return None,
        })
    }

    fn request_body(&self, &Request { prompt, schema, format, .. }: &Request<'_>) -> Value {
        let content = |(role, text): &(MessageRole, String)| json!({"role": if *role == MessageRole::Assistant { "model" } else { "user" }, "parts": [{"text": text}]});
        let mut body = json!({"systemInstruction": {"parts": [{"text": prompt.system}]}});
        body["contents"] = prompt.messages.iter().map(content).collect();
        match format {
            Format::Schema => {
                body["generationConfig"] =
                    json!({"responseMimeType": "application/json", "responseJsonSchema": schema});
            }
            Format::Tool => {
                let function = json!({"name": VERDICT, "description": TOOL_DESCRIPTION, "parametersJsonSchema": schema});
                body["tools"] = json!([{"functionDeclarations": [function]}]);
                body["toolConfig"] = json!({"functionCallingConfig": {"mode": "ANY"}});
            }
            Format::Text => {}
        }
        body
    }

    fn reply_text(&self, response: &Value) -> Result<String, NoAnswer> {
        let candidate = &response["candidates"][0];
        match response["promptFeedback"]["blockReason"]
            .as_str()
            .or(candidate["finishReason"].as_str())
        {
            None | Some("STOP") => {
                Ok(arguments_or_text(&candidate["content"]["parts"], "/functionCall/args"))
            }
            Some("MAX_TOKENS" | "CONTINUATION") => Err(NoAnswer::CutOff),
            Some("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL") => {
                Err(NoAnswer::Malformed)
            }
            Some(reason) => Err(NoAnswer::Refused(reason.to_owned())),
        }
    }

    fn usage(&self, response: &Value) -> Option<Usage> {
        let tokens = |name| token_count(&response["usageMetadata"][name]);
        Some(Usage {
            input: tokens("promptTokenCount")?,
            cached_input: tokens("cachedContentTokenCount").unwrap_or(0),
            output: tokens("candidatesTokenCount").unwrap_or(0)
                + tokens("thoughtsTokenCount").unwrap_or(0),
        })
    }
}
