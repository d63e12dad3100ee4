//! An evaluator's `model_settings`, under Pydantic AI's names.
//!
//! Invariant: only what was configured is sent, and what a provider cannot take fails the load.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::provider::Api;
use crate::config::{EvalDuration, Secret};

/// Settings for the model's requests. None is sent unless it is given.
#[derive(Debug, Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelSettings {
    /// Most output tokens, reasoning included.
    pub max_tokens: Option<u32>,
    /// Sampling temperature. Reasoning models refuse it.
    pub temperature: Option<f64>,
    /// Nucleus sampling.
    pub top_p: Option<f64>,
    /// Top-k sampling.
    pub top_k: Option<u32>,
    /// The seed for sampling.
    pub seed: Option<i64>,
    /// Penalty on tokens that have appeared.
    pub presence_penalty: Option<f64>,
    /// Penalty on tokens by how often they have appeared.
    pub frequency_penalty: Option<f64>,
    /// Texts that end the reply.
    pub stop_sequences: Option<Vec<String>>,
    /// How hard the model reasons, in its provider's words: `low`, `high` and so on.
    #[serde(alias = "openai_reasoning_effort", alias = "anthropic_effort")]
    pub reasoning_effort: Option<String>,
    /// How long one request may take, in place of `judge.timeout`.
    pub timeout: Option<EvalDuration>,
    /// Further headers.
    pub extra_headers: IndexMap<String, Secret>,
    /// Further fields of the request, in the provider's own terms.
    pub extra_body: Map<String, Value>,
}

impl ModelSettings {
    /// What these settings add to the body of a request, or the name of one that `api` lacks.
    pub(super) fn to_request_fields(&self, api: &dyn Api) -> Result<Value, &'static str> {
        let settings = [
            ("max_tokens", json!(self.max_tokens)),
            ("temperature", json!(self.temperature)),
            ("top_p", json!(self.top_p)),
            ("top_k", json!(self.top_k)),
            ("seed", json!(self.seed)),
            ("presence_penalty", json!(self.presence_penalty)),
            ("frequency_penalty", json!(self.frequency_penalty)),
            ("stop_sequences", json!(self.stop_sequences)),
            ("reasoning_effort", json!(self.reasoning_effort)),
        ];
        let mut body = json!({});
        for (name, value) in settings.into_iter().filter(|(_, value)| !value.is_null()) {
            *api.setting_path(name)
                .ok_or(name)?
                .split('.')
                .fold(&mut body, |body, key| &mut body[key]) = value;
        }
        merge(&mut body, &self.extra_body.clone().into());
        Ok(body)
    }
}

/// Objects merge, and anything else is replaced.
pub(super) fn merge(into: &mut Value, from: &Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            from.iter()
                .for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value));
        }
        (into, from) => *into = from.clone(),
    }
}
