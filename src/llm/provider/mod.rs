//! The APIs through which models are reached, one to a file.
//!
//! Invariant: no I/O here. An [`Api`] only writes a request and reads a response.
//! Invariant: a refusal or a cut-off reply is an error, whatever text came with it.

mod anthropic;
mod azure;
mod bedrock;
mod compatible;
mod error;
mod gemini;
mod openai;

use reqwest::Url;
use serde_json::Value;
use strum::Display;

pub(super) use self::compatible::CUSTOM;
pub(super) use self::error::failure;
use super::prompt::Prompt;

/// The name of the schema, and of the tool that stands in for it.
const VERDICT: &str = "verdict";
const TOOL_DESCRIPTION: &str = "Records your verdict.";

/// Reads an environment variable; an empty one is unset.
pub(super) type Environment = dyn Fn(&str) -> Option<String> + Send + Sync;

/// What the name before the colon in `provider:model` stands for.
pub(super) struct Provider {
    /// Its name, and then the others that Pydantic AI has for it.
    pub names: &'static [&'static str],
    pub api: &'static dyn Api,
    /// The variable that holds the base URL.
    pub url_variable: Option<&'static str>,
    /// The base URL when neither the config nor `url_variable` gives one.
    pub default_url: fn(&Environment) -> Option<String>,
    /// Environment variables that may hold the key, each with how it is sent. A configured `api_key`
    /// is sent like the first.
    pub keys: &'static [(&'static str, Auth)],
    pub needs_key: bool,
    /// Variables that its SDK sends as headers, each with the header.
    pub header_variables: &'static [(&'static str, &'static str)],
}

/// How a key is sent.
#[derive(Debug, Clone, Copy)]
pub(super) enum Auth {
    Bearer,
    Header(&'static str),
}

/// Every provider that needs no entry in `judge.providers`.
pub(super) fn built_in() -> impl Iterator<Item = &'static Provider> {
    [&openai::OPENAI, &azure::AZURE, &anthropic::ANTHROPIC, &gemini::GOOGLE, &bedrock::BEDROCK]
        .into_iter()
        .chain(compatible::KNOWN)
}

/// How the verdict is asked for, from the most reliable way to the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Display)]
pub(super) enum Format {
    #[default]
    #[strum(to_string = "structured output")]
    Schema,
    #[strum(to_string = "a tool call")]
    Tool,
    #[strum(to_string = "JSON in text")]
    Text,
}

impl Format {
    pub(super) fn step_down(self) -> Option<Self> {
        match self {
            Self::Schema => Some(Self::Tool),
            Self::Tool => Some(Self::Text),
            Self::Text => None,
        }
    }
}

pub(super) struct Request<'a> {
    pub model: &'a str,
    pub prompt: &'a Prompt,
    pub schema: &'a Value,
    pub format: Format,
}

/// Why a successful response holds no answer.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum NoAnswer {
    CutOff,
    /// This holds the provider's reason.
    Refused(String),
    /// The model's output did not fit the schema, and it may do better if asked again.
    Malformed,
}

/// The tokens of one request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Usage {
    /// Including the cached ones.
    pub input: u64,
    pub cached_input: u64,
    /// Including reasoning.
    pub output: u64,
}

pub(super) trait Api: Sync {
    /// Extends the base URL to the one that takes requests for `model`.
    fn append_request_path(&self, url: &mut Url, model: &str, environment: &Environment);

    /// Headers that every request needs.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// The dotted path in the body of one of `model_settings`, if the API has it.
    fn setting_path(&self, name: &'static str) -> Option<&'static str>;

    fn request_body(&self, request: &Request<'_>) -> Value;

    /// The text that should hold the verdict: the arguments of each call, if the tool was called.
    fn reply_text(&self, response: &Value) -> Result<String, NoAnswer>;

    fn usage(&self, response: &Value) -> Option<Usage>;
}

/// Adds path segments, percent-encoded.
fn push_segments(url: &mut Url, segments: &[&str]) {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
}

/// Adds `segment` unless the path ends in it, as users write base URLs both ways.
fn ensure_last_segment(url: &mut Url, segment: &str) {
    if url.path().trim_end_matches('/').rsplit('/').next() != Some(segment) {
        push_segments(url, &[segment]);
    }
}

/// From a list of blocks: the arguments at `pointer` of every tool call, or else all the text.
fn arguments_or_text(blocks: &Value, pointer: &str) -> String {
    let blocks = || blocks.as_array().into_iter().flatten();
    let arguments: String = blocks()
        .filter_map(|block| block.pointer(pointer))
        .map(crate::model::value::text)
        .collect();
    if !arguments.is_empty() {
        return arguments;
    }
    blocks()
        .filter(|block| block["thought"] != true)
        .filter_map(|block| block["text"].as_str())
        .collect()
}

/// A count of tokens. One that is absurd must not overflow a sum.
fn token_count(value: &Value) -> Option<u64> {
    value.as_u64().map(|count| count.min(u32::MAX.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::llm::settings::ModelSettings;

    fn api(name: &str) -> &'static dyn Api {
        built_in().find(|provider| provider.names[0] == name).unwrap().api
    }

    #[test]
    fn a_setting_has_the_name_that_the_providers_sdk_gives_it() {
        let level = json!({"generationConfig": {"thinkingConfig": {"thinkingLevel": "low"}}});
        for (provider, settings, want) in [
            ("openai", "reasoning_effort: low", Ok(json!({"reasoning_effort": "low"}))),
            ("anthropic", "anthropic_effort: low", Ok(json!({"output_config": {"effort": "low"}}))),
            ("bedrock", "reasoning_effort: low", Ok(json!({"outputConfig": {"effort": "low"}}))),
            ("google", "reasoning_effort: low", Ok(level)),
            ("mistral", "seed: 7", Ok(json!({"random_seed": 7}))),
            ("mistral", "top_k: 7", Err("top_k")),
            ("groq", "top_k: 7", Err("top_k")),
        ] {
            let settings: ModelSettings = crate::config::from_str(settings).unwrap();
            assert_eq!(settings.to_request_fields(api(provider)), want, "{provider}");
        }
    }

    #[test]
    fn no_tool_call_is_overlooked() {
        let calls =
            |call: fn(Value) -> Value| [true, false].map(|pass| call(json!({"pass": pass})));
        let openai = calls(|it| json!({"function": {"arguments": it.to_string()}}));
        let anthropic = calls(|it| json!({"input": it}));
        let google = calls(|it| json!({"functionCall": {"args": it}}));
        let bedrock = calls(|it| json!({"toolUse": {"input": it}}));
        for (provider, response) in [
            ("openai", json!({"choices": [{"message": {"tool_calls": openai}}]})),
            ("anthropic", json!({"content": anthropic})),
            ("google", json!({"candidates": [{"content": {"parts": google}}]})),
            ("bedrock", json!({"output": {"message": {"content": bedrock}}})),
        ] {
            let reply = api(provider).reply_text(&response).unwrap();
            assert_eq!(reply, r#"{"pass":true}{"pass":false}"#, "{provider}");
        }
    }

    #[test]
    fn geminis_endings_are_told_apart() {
        for (reason, want) in [
            ("CONTINUATION", NoAnswer::CutOff),
            ("MALFORMED_RESPONSE", NoAnswer::Malformed),
            ("UNEXPECTED_TOOL_CALL", NoAnswer::Malformed),
            ("RECITATION", NoAnswer::Refused("RECITATION".into())),
        ] {
            let response = json!({"candidates": [{"finishReason": reason}]});
            assert_eq!(api("google").reply_text(&response), Err(want));
        }
    }
}
