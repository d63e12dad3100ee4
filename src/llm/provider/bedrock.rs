//! Amazon Bedrock's Converse API, with a Bedrock API key.

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    Api, Auth, Environment, Format, NoAnswer, Provider, Request, TOOL_DESCRIPTION, Usage, VERDICT,
};
use super::{arguments_or_text, push_segments, token_count};

pub(super) const BEDROCK: Provider = Provider {
    names: &["bedrock"],
    api: &Converse,
    url_variable: Some("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    default_url: |environment| {
        let region = environment("AWS_REGION").or_else(|| environment("AWS_DEFAULT_REGION"))?;
        Some(format!("https://bedrock-runtime.{region}.amazonaws.com"))
    },
    keys: &[("AWS_BEARER_TOKEN_BEDROCK", Auth::Bearer)],
    needs_key: true,
    header_variables: &[],
};

struct Converse;

impl Api for Converse {
    fn append_request_path(&self, url: &mut Url, model: &str, _: &Environment) {
        // Model ids hold colons, which AWS's own clients encode and `Url` does not.
        let id = model.replace('%', "%25").replace(':', "%3A").replace('/', "%2F");
        url.set_path(&format!("{}/model/{id}", url.path().trim_end_matches('/')));
        push_segments(url, &["converse"]);
    }

    fn setting_path(&self, name: &'static str) -> Option<&'static str> {
        Some(match name {
            "max_tokens" => "inferenceConfig.maxTokens",
            "temperature" => "inferenceConfig.temperature",
            "top_p" => "inferenceConfig.topP",
            "stop_sequences" => "inferenceConfig.stopSequences",
            "reasoning_effort" => "outputConfig.effort",
            _ => return None,
        })
    }

    fn request_body(&self, &Request { prompt, schema, format, .. }: &Request<'_>) -> Value {
        let messages = prompt
            .messages
            .iter()
            .map(|(role, text)| json!({"role": role, "content": [{"text": text}]}));
        let mut body = json!({"system": [{"text": prompt.system}]});
        body["messages"] = messages.collect();
        match format {
            Format::Schema => {
                let structure =
                    json!({"jsonSchema": {"name": VERDICT, "schema": schema.to_string()}});
                body["outputConfig"] =
                    json!({"textFormat": {"type": "json_schema", "structure": structure}});
            }
            Format::Tool => {
                let tool = json!({"name": VERDICT, "description": TOOL_DESCRIPTION, "inputSchema": {"json": schema}});
                body["toolConfig"] = json!({"tools": [{"toolSpec": tool}], "toolChoice": {"tool": {"name": VERDICT}}});
            }
            Format::Text => {}
        }
        body
    }

    fn reply_text(&self, response: &Value) -> Result<String, NoAnswer> {
        match response["stopReason"].as_str() {
            None | Some("end_turn" | "tool_use" | "stop_sequence") => {
                Ok(arguments_or_text(&response["output"]["message"]["content"], "/toolUse/input"))
            }
            Some("max_tokens" | "model_context_window_exceeded") => Err(NoAnswer::CutOff),
            Some(reason) if reason.starts_with("malformed_") => Err(NoAnswer::Malformed),
            Some(reason) => Err(NoAnswer::Refused(reason.to_owned())),
        }
    }

    fn usage(&self, response: &Value) -> Option<Usage> {
        let tokens = |name| token_count(&response["usage"][name]);
        let cached_input = tokens("cacheReadInputTokens").unwrap_or(0);
        let input =
            tokens("inputTokens")? + cached_input + tokens("cacheWriteInputTokens").unwrap_or(0);
        Some(Usage { input, cached_input, output: tokens("outputTokens").unwrap_or(0) })
    }
}
