//! Turns a prompt into a verdict. That may take several requests: retries, simpler output formats,
//! and one more try after an invalid reply.
//!
//! Invariant: every request is paid for from the budget and counted, whatever its reason.
//! Invariant: any text from the server is scrubbed of keys before it is passed on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::budget::{Budget, Limit, Reservation, Spend};
use super::cache::VerdictFuture;
use super::endpoint::Endpoint;
use super::metrics::{CUT_OFF, INVALID, REFUSED};
use super::model::Model;
use super::prompt::Prompt;
use super::provider::{Format, NoAnswer, Request, Usage};
use super::{JudgeConfig, ModelSettings, ResponseSchema, Verdict, extract, settings};
use crate::config::ConfigError;
use crate::model::score::{Reason, Unscored};
use crate::net::retry::{Failure, Fault};
use crate::redact::server_message;
use crate::util::clock::Time;

/// Calls a model with one evaluator's settings and schema.
pub(super) struct Client {
    pub model: Arc<Model>,
    pub schema: ResponseSchema,
    json_schema: Value,
    /// The model's endpoint, with this evaluator's headers added.
    endpoint: Endpoint,
    /// What `model_settings` adds to the body of each request.
    settings: Value,
    max_tokens: Option<u32>,
    timeout: Duration,
    budget: Arc<Budget>,
    limit: Limit,
}

/// What one attempt leaves for the next.
struct CallState {
    /// The budget of the first request, which was reserved before the call was queued.
    reservation: Option<Reservation>,
    format: Format,
    last_error: String,
    /// Whether the budget ran out while the first request waited.
    is_over_budget: bool,
}

impl Client {
    pub(super) fn new(
        model: Arc<Model>,
        settings: &ModelSettings,
        schema: ResponseSchema,
        config: &JudgeConfig,
        budget: Arc<Budget>,
        limit: Limit,
    ) -> Result<Self, ConfigError> {
        let mut endpoint = model.endpoint.clone();
        endpoint.add_headers(&settings.extra_headers).map_err(ConfigError::new)?;
        let request_fields = settings.to_request_fields(endpoint.api).map_err(|setting| {
            let fix = "remove it, or put the provider's own field in `extra_body`";
            ConfigError::new(format!(
                "the provider of `{}` has no setting `{setting}`; {fix}",
                model.name.value
            ))
        })?;
        Ok(Self {
            model,
            json_schema: schema.to_json_schema(),
            schema,
            endpoint,
            settings: request_fields,
            max_tokens: settings.max_tokens,
            timeout: settings.timeout.map_or(config.timeout.0, |timeout| timeout.0),
            budget,
            limit,
        })
    }

    /// All that decides a verdict, except for the prompt. Stored cache keys are hashes of this text.
    pub(super) fn identity(&self) -> String {
        json!([self.endpoint.route(), self.settings, self.json_schema]).to_string()
    }

    /// As [`Self::identity`], without the schema.
    pub(super) fn route_and_settings(&self) -> String {
        format!("{} {}", self.endpoint.route(), self.settings)
    }

    /// What one request with a prompt of so many bytes is expected to spend.
    pub(super) fn estimate(&self, prompt_bytes: usize) -> Spend {
        self.model.estimate(prompt_bytes, self.max_tokens)
    }

    /// Reserves the budget for a call, which is made when it is awaited.
    pub(super) fn call(self: &Arc<Self>, prompt: Prompt) -> Result<VerdictFuture, Unscored> {
        let reservation = self.reserve(&prompt).ok_or_else(over_budget)?;
        let client = Arc::clone(self);
        Ok(async move { client.obtain_verdict(prompt, reservation).await }.boxed())
    }

    fn reserve(&self, prompt: &Prompt) -> Option<Reservation> {
        self.budget.reserve(self.limit.current(), self.estimate(prompt.len()))
    }

    async fn obtain_verdict(
        &self,
        mut prompt: Prompt,
        reservation: Reservation,
    ) -> Result<Verdict, Unscored> {
        let Model { name, limiter, metrics, .. } = &*self.model;
        let state = Mutex::new(CallState {
            reservation: Some(reservation),
            format: Format::Schema,
            last_error: String::new(),
            is_over_budget: false,
        });
        let error =
            |reason: Reason, problem: &str| reason.because(format!("{}: {problem}", name.value));
        let mut asked_again = false;
        loop {
            let response = limiter
                .run_with(&self.endpoint.credentials, || self.attempt(&prompt, &state))
                .await;
            metrics.concurrency.set(limiter.concurrency() as i64);
            let mut state = state.lock();
            let response = match (response, state.format.step_down()) {
                (Ok(response), _) => response,
                _ if state.is_over_budget => return Err(over_budget()),
                (Err(Failure { fault: Fault::Unsupported, .. }), Some(format)) => {
                    state.format = format;
                    continue;
                }
                (Err(Failure { fault: Fault::Timeout, message, .. }), _) => {
                    return Err(error(Reason::Timeout, &message));
                }
                (Err(failure), _) => return Err(error(Reason::JudgeError, &failure.message)),
            };
            let (cause, problem) = match self.read_verdict(&response) {
                Ok(verdict) => return Ok(verdict),
                Err(unusable) => unusable,
            };
            metrics.count_error(cause);
            if cause != INVALID {
                return Err(error(Reason::JudgeError, &problem));
            }
            state.last_error = format!("the reply is invalid: {problem}");
            if std::mem::replace(&mut asked_again, true) {
                return Err(error(Reason::JudgeError, &state.last_error));
            }
            prompt.add_correction(&problem);
        }
    }

    /// Pays for one request, sends it, and records what it used.
    async fn attempt(&self, prompt: &Prompt, state: &Mutex<CallState>) -> Result<Value, Failure> {
        let Self { model, endpoint, budget, .. } = self;
        let worst_case = model.worst_case(prompt.len(), self.max_tokens);
        let _permit = budget.acquire(self.limit.current(), worst_case).await;
        let accepted = model.accepted_format();
        let (charge, format) = {
            let mut state = state.lock();
            state.format = state.format.max(accepted.unwrap_or_default());
            let is_first = state.reservation.is_some();
            let reservation = state.reservation.take().or_else(|| self.reserve(prompt));
            let charge = reservation.and_then(|it| it.charge(self.estimate(prompt.len())));
            state.is_over_budget = is_first && charge.is_none();
            let refusal = || {
                Fault::Unsent
                    .because(format!("{}; the budget allows no further attempt", state.last_error))
            };
            (charge.ok_or_else(refusal)?, state.format)
        };
        model.metrics.calls.inc();
        let start = Time::now();
        let body = self.request_body(prompt, format);
        let result = endpoint.send(body, self.timeout, prompt, accepted == Some(format)).await;
        model.metrics.seconds.observe((Time::now() - start).as_secs_f64());
        match &result {
            Ok(response) => {
                model.record_accepted(format);
                if let Some(usage) = endpoint.api.usage(response).filter(|usage| usage.input > 0) {
                    model.record_usage(prompt.len(), usage);
                    charge.settle(model.spend(usage));
                }
            }
            Err(failure) => {
                model.metrics.count_error(failure.fault.into());
                state.lock().last_error.clone_from(&failure.message);
                // A request that broke off may have been billed; one that was refused was not.
                if !matches!(failure.fault, Fault::Timeout | Fault::Unavailable) {
                    charge.settle(model.spend(Usage::default()));
                }
            }
        }
        result
    }

    fn request_body(&self, prompt: &Prompt, format: Format) -> Vec<u8> {
        let Self { endpoint, json_schema: schema, .. } = self;
        let mut body =
            endpoint.api.request_body(&Request { model: &endpoint.model, prompt, schema, format });
        settings::merge(&mut body, &self.settings);
        serde_json::to_vec(&body).unwrap_or_default()
    }

    /// The verdict in a successful response, or else the `cause` for the metrics and the problem in words.
    fn read_verdict(&self, response: &Value) -> Result<Verdict, (&'static str, String)> {
        let Self { endpoint, schema, .. } = self;
        let reply = endpoint.api.reply_text(response).map_err(|no_answer| match no_answer {
            NoAnswer::Malformed => (INVALID, "it does not fit the schema".to_owned()),
            NoAnswer::CutOff => {
                (CUT_OFF, "the reply was cut off; raise `model_settings.max_tokens`".to_owned())
            }
            NoAnswer::Refused(reason) => {
                let reason = server_message(&endpoint.scrub(reason), 40);
                (REFUSED, format!("the reply was withheld ({reason})"))
            }
        })?;
        let mut verdict = extract::verdict(&reply, schema).map_err(|problem| (INVALID, problem))?;
        schema.edit_prose(&mut verdict, |text| endpoint.scrub(text));
        Ok(Arc::new(verdict))
    }
}

fn over_budget() -> Unscored {
    Reason::Budget.because("too little of `judge.budget` is left for this call")
}
