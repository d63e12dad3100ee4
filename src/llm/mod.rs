//! Obtains verdicts from language models, within a budget.
//!
//! While a config loads, [`Judges::register`] builds a [`Judge`] for each evaluator that wants one.
//! That needs no key and no network. A call then goes one way down:
//!
//! ```text
//! Judge::ask         samples the case, renders the prompt, looks in the cache, and queues the call
//! Client::call       pays from the budget, falls back to simpler formats, and extracts the verdict
//! Limiter::run       limits concurrency, retries, and breaks the circuit (in `net::limiter`)
//! Endpoint::send     posts one request, which the provider's `Api` wrote
//! ```
//!
//! Invariant: a verdict is a reply that passed its schema's check. Everything else is a skip or an error.
//! Invariant: no key reaches a log, an error or a score.

mod budget;
mod cache;
mod client;
mod config;
mod dry_run;
mod endpoint;
mod extract;
mod judge;
mod judges;
mod metrics;
mod model;
mod prompt;
mod provider;
mod resources;
mod sampler;
mod schema;
mod settings;
mod token_estimator;

use std::sync::Arc;

use serde_json::{Map, Value};

pub(crate) use self::budget::BudgetShare;
pub(crate) use self::config::JudgeConfig;
pub(crate) use self::judge::{Judge, JudgeSpec, SampledCall};
pub(crate) use self::judges::Judges;
pub(crate) use self::prompt::{MessageRole, Template, readable};
pub(crate) use self::resources::JudgeResources;
pub(crate) use self::schema::{FieldType, ResponseSchema};
pub(crate) use self::settings::ModelSettings;

/// An answer that passed the check of its [`ResponseSchema`].
pub(crate) type Verdict = Arc<Map<String, Value>>;
