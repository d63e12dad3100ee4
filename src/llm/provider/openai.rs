//! OpenAI's Chat Completions, which many other servers speak too.

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    Api, Auth, Environment, Format, NoAnswer, Provider, Request, TOOL_DESCRIPTION, Usage, VERDICT,
};
use super::{arguments_or_text, push_segments, token_count};

pub(super) const OPENAI: Provider = Provider {
    names: &["openai", "openai-chat", "openai-responses"],
    api: &ChatCompletions::OPENAI,
    url_variable: Some("OPENAI_BASE_URL"),
    default_url: |_| Some("https://api.openai.com/v1".to_owned()),
    keys: &[("OPENAI_API_KEY", Auth::Bearer)],
    needs_key: true,
    header_variables: &[
        ("OPENAI_ORG_ID", "openai-organization"),
        ("OPENAI_PROJECT_ID", "openai-project"),
    ],
};

/// The API, with the points on which its servers differ.
pub(super) struct ChatCompletions {
    pub append_request_path: fn(&mut Url, &str, &Environment),
    /// OpenAI's reasoning models reject `max_tokens`, and Ollama ignores its successor.
    pub max_tokens: &'static str,
    pub seed: &'static str,
    pub has_top_k: bool,
    /// The `tool_choice` that forces the call.
    pub tool_choice: fn() -> Option<Value>,
}

impl ChatCompletions {
    pub(super) const OPENAI: Self = Self {
        append_request_path: |url, _, _| push_segments(url, &["chat", "completions"]),
        max_tokens: "max_completion_tokens",
        seed: "seed",
        has_top_k: false,
        tool_choice: || Some(json!({"type": "function", "function": {"name": VERDICT}})),
    };
}

impl Api for ChatCompletions {
    fn append_request_path(&self, url: &mut Url, model: &str, environment: &Environment) {
        (self.append_request_path)(url, model, environment);
    }

    fn setting_path(&self, name: &'static str) -> Option<&'static str> {
        match name {
            "max_tokens" => Some(self.max_tokens),
            "seed" => Some(self.seed),
            "stop_sequences" => Some("stop"),
            "top_k" if !self.has_top_k => None,
            _ => Some(name),
        }
    }

    fn request_body(&self, &Request { model, prompt, schema, format }: &Request<'_>) -> Value {
        let mut messages = vec![json!({"role": "system", "content": prompt.system})];
        messages.extend(
            prompt.messages.iter().map(|(role, text)| json!({"role": role, "content": text})),
        );
        let mut body = json!({"model": model});
        body["messages"] = messages.into();
        match format {
            Format::Schema => {
                let schema = json!({"name": VERDICT, "strict": true, "schema": schema});
                body["response_format"] = json!({"type": "json_schema", "json_schema": schema});
            }
            Format::Tool => {
                let function =
                    json!({"name": VERDICT, "description": TOOL_DESCRIPTION, "parameters": schema});
                body["tools"] = json!([{"type": "function", "function": function}]);
                if let Some(choice) = (self.tool_choice)() {
                    body["tool_choice"] = choice;
                }
            }
            Format::Text => {}
        }
        body
    }

    fn reply_text(&self, response: &Value) -> Result<String, NoAnswer> {
        let choice = &response["choices"][0];
        let message = &choice["message"];
        match choice["finish_reason"].as_str() {
            Some("length" | "model_length") => Err(NoAnswer::CutOff),
            Some(
                reason @ ("content_filter" | "error" | "abort" | "insufficient_system_resource"),
            ) => Err(NoAnswer::Refused(reason.to_owned())),
            _ if message["refusal"].as_str().is_some_and(|refusal| !refusal.is_empty()) => {
                Err(NoAnswer::Refused("refusal".to_owned()))
            }
            _ => Ok(match (&message["tool_calls"], &message["content"]) {
                (calls, _) if !calls[0].is_null() => {
                    arguments_or_text(calls, "/function/arguments")
                }
                (_, Value::String(text)) => text.clone(),
                (_, blocks) => arguments_or_text(blocks, "/arguments"),
            }),
        }
    }

    fn usage(&self, response: &Value) -> Option<Usage> {
        let usage = &response["usage"];
        let input = token_count(&usage["prompt_tokens"])?;
        // Some servers count reasoning in the total alone.
        let rest = token_count(&usage["total_tokens"]).unwrap_or(0).saturating_sub(input);
        Some(Usage {
            input,
            cached_input: token_count(&usage["prompt_tokens_details"]["cached_tokens"])
                .unwrap_or(0),
            output: token_count(&usage["completion_tokens"]).unwrap_or(0).max(rest),
        })
    }
}
