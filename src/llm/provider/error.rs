//! Reads what an error response says about the provider. One function serves every provider,
//! since gateways mix their conventions.
//!
//! Invariant: what a server repeats of the prompt is left out of the message, which reaches logs and spans.

use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;

use crate::llm::prompt::Prompt;
use crate::net::client::retry_after;
use crate::net::retry::{Failure, Fault};
use crate::redact::server_message;
use crate::util::clock::Time;

const MAX_MESSAGE: usize = 300;
/// This many bytes in a row that are also in the prompt are taken for a quotation.
const MIN_QUOTATION: usize = 20;
/// Where FastAPI, OpenRouter and Groq repeat the prompt or the reply. Its words say nothing of the cause.
const QUOTING_KEYS: [&str; 3] = ["input", "flagged_input", "failed_generation"];

/// Several providers send an empty account as 429 or 400, and Gemini a bad key as 400.
const ACCOUNT_PHRASES: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "credit balance is too low",
    "usage_limit_exceeded",
    "spend_limit_",
    "api usage limits",
    "billing_error",
    "api_key_invalid",
];
/// What servers mention when they lack structured output or forced tools.
const FORMAT_PHRASES: &[&str] = &[
    "response_format",
    "schema",
    "structured output",
    "output_config",
    "outputconfig",
    "json mode",
    "tool",
    "function call",
];
/// What they mention when no format would help.
const NON_FORMAT_PHRASES: &[&str] = &[
    "context_length",
    "context length",
    "context size",
    "context window",
    "too long",
    "token count",
    "content_filter",
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "max_completion_tokens",
    "effort",
    "thinking level",
    "thinking_level",
];

/// The failure in a response to `prompt`, whose `body` must be free of secrets. Until the server has
/// accepted the format, a bad request of no known cause may be the format's fault.
pub(in crate::llm) fn failure(
    status: u16,
    headers: &HeaderMap,
    body: &str,
    prompt: &Prompt,
    is_format_accepted: bool,
) -> Failure {
    let mut json: Value = serde_json::from_str(body).unwrap_or_default();
    empty_quoting_keys(&mut json);
    let body = &if json.is_null() { body.to_owned() } else { json.to_string() };
    let json = json.get(0).unwrap_or(&json);
    let message = ["/error/message", "/error", "/message", "/Message", "/detail"]
        .iter()
        .find_map(|pointer| json.pointer(pointer)?.as_str())
        .unwrap_or(body);
    let lowered = body.to_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| lowered.contains(word));
    let should_retry = headers.get("x-should-retry").map(|value| value == "true");

    let fault = match status {
        _ if mentions(ACCOUNT_PHRASES) => Fault::Denied,
        400 | 422 if mentions(NON_FORMAT_PHRASES) => Fault::Rejected,
        // OpenRouter's moderation, which objects to this prompt alone.
        403 if mentions(&["flagged_input"]) => Fault::Rejected,
        // Groq's answer when the model botched a format that it usually manages.
        400 if is_format_accepted && mentions(&["failed_generation"]) => Fault::Unavailable,
        400 | 404 | 422 | 501 if mentions(FORMAT_PHRASES) => Fault::Unsupported,
        // Falling back to a simpler format is permanent, so a transient fault must not cause it.
        500 if !is_format_accepted && mentions(FORMAT_PHRASES) => Fault::Unsupported,
        400 | 422 | 501 if !is_format_accepted => Fault::Unsupported,
        // OpenAI's answer to one request of more tokens than a minute allows, which no wait helps.
        429 if mentions(&["request too large"]) => Fault::Rejected,
        429 | 529 if should_retry != Some(false) => Fault::Throttled,
        408 | 409 | 424 | 500.. if should_retry != Some(false) => Fault::Unavailable,
        _ if should_retry == Some(true) => Fault::Unavailable,
        300..=399 | 401..=405 | 407 | 429 | 500.. => Fault::Denied,
        _ => Fault::Rejected,
    };
    let message = match status {
        300..=399 => "a redirect, which is not followed; correct the base URL".to_owned(),
        // These messages quote parts of the key.
        401 => "the key was not accepted".to_owned(),
        _ => {
            let start = server_message(message, MAX_MESSAGE);
            up_to_quotation(&start, prompt).split_whitespace().collect::<Vec<_>>().join(" ")
        }
    };
    let asked = retry_after(headers, Time::wall()).or_else(|| retry_info(json));
    Failure {
        fault,
        message: format!("HTTP {status}: {message}").trim_end_matches([' ', ':']).to_owned(),
        retry_after: asked.filter(|_| matches!(fault, Fault::Throttled | Fault::Unavailable)),
        is_unimplemented: false,
    }
}

/// The depth is bounded by the parser's.
fn empty_quoting_keys(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(empty_quoting_keys),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| {
            if QUOTING_KEYS.contains(&key.as_str()) {
                *value = Value::Null;
            }
            empty_quoting_keys(value);
        }),
        _ => {}
    }
}

fn up_to_quotation(message: &str, prompt: &Prompt) -> String {
    let is_quoted = |run: &[u8]| {
        prompt.texts().any(|text| memchr::memmem::find(text.as_bytes(), run).is_some())
    };
    match message.as_bytes().windows(MIN_QUOTATION).position(is_quoted) {
        Some(at) => format!("{} [prompt left out]", &message[..message.floor_char_boundary(at)]),
        None => message.to_owned(),
    }
}

/// Google puts the delay in the body.
fn retry_info(json: &Value) -> Option<Duration> {
    let delay = json["error"]["details"]
        .as_array()?
        .iter()
        .find_map(|detail| detail["retryDelay"].as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::Fault::*;
    use super::*;

    #[test]
    fn each_error_is_told_from_the_others() {
        for (status, body, is_format_accepted, want) in [
            (429, r#"{"error": {"type": "rate_limit_error"}}"#, true, Throttled),
            (529, r#"{"error": {"type": "overloaded_error"}}"#, true, Throttled),
            (429, r#"{"error": {"type": "insufficient_quota"}}"#, true, Denied),
            (429, r#"{"error": {"code": "project_spend_limit_exceeded"}}"#, true, Denied),
            (
                429,
                r#"{"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}"#,
                true,
                Denied,
            ),
            (402, "", true, Denied),
            (400, "You have reached your specified workspace API usage limits.", false, Denied),
            (429, "Request too large for gpt-4o on tokens per min (TPM)", true, Rejected),
            (400, "output_config.effort: not supported by this model", true, Rejected),
            (400, r#"{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}"#, false, Denied),
            (404, r#"{"error": "model not found"}"#, false, Denied),
            (307, "", false, Denied),
            (502, "<html>Bad Gateway</html>", true, Unavailable),
            (
                400,
                r#"{"error": {"code": "context_length_exceeded", "message": "and 9 in the schema"}}"#,
                false,
                Rejected,
            ),
            (400, r#"{"error": {"code": "content_filter"}}"#, false, Rejected),
            (400, r#"{"error": {"param": "temperature"}}"#, false, Rejected),
            (400, r#"{"error": {"param": "response_format"}}"#, true, Unsupported),
            (
                500,
                r#"{"error": {"message": "tools param requires --jinja flag"}}"#,
                false,
                Unsupported,
            ),
            (500, "the schema compiler crashed", true, Unavailable),
            (403, r#"{"error": {"metadata": {"flagged_input": "billing_error"}}}"#, true, Rejected),
            (422, r#"{"detail": [{"input": "a tool said insufficient_quota"}]}"#, true, Rejected),
            (
                400,
                r#"{"error": {"message": "schema", "failed_generation": ""}}"#,
                true,
                Unavailable,
            ),
            (400, "Bad Request", false, Unsupported),
            (400, "Bad Request", true, Rejected),
        ] {
            assert_eq!(
                failure(status, &HeaderMap::new(), body, &Prompt::default(), is_format_accepted)
                    .fault,
                want,
                "{status} {body}"
            );
        }
    }

    #[test]
    fn the_prompt_is_not_repeated() {
        let messages =
            vec![(crate::llm::MessageRole::User, "Åsa Lee\nhas had asthma since May".into())];
        let prompt = Prompt { messages, ..Prompt::default() };
        for (body, want) in [
            (r#"{"detail": [{"input": "Åsa"}]}"#, r#"{"detail":[{"input":null}]}"#),
            (r#"{"error": "Bad text: Åsa Lee\nhas had asthma"}"#, "Bad text: [prompt left out]"),
            ("Cannot read 'had asthma since May'", "Cannot read ' [prompt left out]"),
            ("May has had enough", "May has had enough"),
        ] {
            let message = failure(422, &HeaderMap::new(), body, &prompt, true).message;
            assert_eq!(message, format!("HTTP 422: {want}"));
        }
    }

    #[test]
    fn the_message_and_the_delay_are_found() {
        let body =
            r#"[{"error": {"message": "Slow\n down.", "details": [{}, {"retryDelay": "1.5s"}]}}]"#;
        let Failure { message, retry_after, .. } =
            failure(429, &HeaderMap::new(), body, &Prompt::default(), true);
        assert_eq!(
            (message.as_str(), retry_after),
            ("HTTP 429: Slow down.", Some(Duration::from_millis(1500)))
        );
    }
}
