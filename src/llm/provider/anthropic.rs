//! Anthropic's Messages API.

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    Api, Auth, Environment, Format, NoAnswer, Provider, Request, TOOL_DESCRIPTION, Usage, VERDICT,
};
use super::{arguments_or_text, ensure_last_segment, push_segments, token_count};

pub(super) const ANTHROPIC: Provider = Provider {
    names: &["anthropic"],
    api: &Messages,
    url_variable: Some("ANTHROPIC_BASE_URL"),
    default_url: |_| Some("https://api.anthropic.com".to_owned()),
    keys: &[
        ("ANTHROPIC_API_KEY", Auth::Header("x-api-key")),
        ("ANTHROPIC_AUTH_TOKEN", Auth::Bearer),
    ],
    needs_key: true,
    header_variables: &[],
};

/// The default `max_tokens`, as in Pydantic AI. The API requires one, and thinking counts against it.
const MAX_TOKENS: u32 = 16_384;

struct Messages;

impl Api for Messages {
    fn append_request_path(&self, url: &mut Url, _: &str, _: &Environment) {
        ensure_last_segment(url, "v1");
        push_segments(url, &["messages"]);
    }

    /// Later versions refuse `temperature` on every model, and add nothing that a judge uses.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn setting_path(&self, name: &'static str) -> Option<&'static str> {
        match name {
            "max_tokens" | "temperature" | "top_p" | "top_k" | "stop_sequences" => Some(name),
            "reasoning_effort" => Some("output_config.effort"),
            _ => None,
        }
    }

    fn request_body(&self, &Request { model, prompt, schema, format }: &Request<'_>) -> Value {
        let mut body = json!({"model": model, "max_tokens": MAX_TOKENS, "system": prompt.system});
        body["messages"] = prompt
            .messages
            .iter()
            .map(|(role, text)| json!({"role": role, "content": text}))
            .collect();
        match format {
            Format::Schema => {
                body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}})
            }
            Format::Tool => {
                body["tools"] = json!([{"name": VERDICT, "description": TOOL_DESCRIPTION, "input_schema": schema}]);
                body["tool_choice"] = json!({"type": "tool", "name": VERDICT});
            }
            Format::Text => {}
        }
        body
    }

    fn reply_text(&self, response: &Value) -> Result<String, NoAnswer> {
        match response["stop_reason"].as_str() {
            None | Some("end_turn" | "tool_use" | "stop_sequence") => {
                Ok(arguments_or_text(&response["content"], "/input"))
            }
            Some("max_tokens" | "model_context_window_exceeded") => Err(NoAnswer::CutOff),
            Some("schema_enforcement_failed") => Err(NoAnswer::Malformed),
            Some(reason) => Err(NoAnswer::Refused(reason.to_owned())),
        }
    }

    fn usage(&self, response: &Value) -> Option<Usage> {
        let tokens = |name| token_count(&response["usage"][name]);
        let cached_input = tokens("cache_read_input_tokens").unwrap_or(0);
        let input = tokens("input_tokens")?
            + cached_input
            + tokens("cache_creation_input_tokens").unwrap_or(0);
        Some(Usage { input, cached_input, output: tokens("output_tokens").unwrap_or(0) })
    }
}
