//! One evaluator's judge: takes the fields of a case through budget, prompt, cache and queue.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::ready;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::budget::{Reservation, Spend};
use super::cache::{Call, Key};
use super::endpoint::Endpoint;
use super::metrics::ModelMetrics;
use super::model::Model;
use super::prompt::{Composer, Fields, Prompt, Template};
use super::session::Session;
use super::{Form, JudgeConfig, ModelSettings, call};
use crate::config::{ConfigError, Located};
use crate::model::score::{Reason, Unscored};
use crate::redact::Redaction;

/// What an evaluator wants of a judge.
pub(crate) struct Brief {
    /// As `provider:model`; by default `judge.model`.
    pub model: Option<Located<String>>,
    pub settings: ModelSettings,
    pub template: Template,
    pub form: Form,
}

/// A model with one evaluator's prompt and settings.
pub(crate) struct Judge {
    pub(super) model: Arc<Model>,
    /// The model's, with this evaluator's headers.
    pub(super) endpoint: Endpoint,
    /// What the settings add to each request.
    pub(super) settings: Value,
    pub(super) max_tokens: Option<u32>,
    pub(super) timeout: Duration,
    pub(super) composer: Composer,
    pub(super) form: Form,
    pub(super) schema: Value,
    fields: Vec<String>,
    redaction: Redaction,
    /// The hash of all that decides a verdict, but for the prompt.
    identity: Sha256,
    pub(super) started: OnceLock<Started>,
}

pub(super) struct Started {
    pub session: Arc<Session>,
    pub metrics: ModelMetrics,
}

/// A case that the budget admitted.
pub(crate) struct Asked {
    /// The chance that it had of that.
    pub probability: f64,
    /// The bytes that were cut from each field that lost any.
    pub cut: Vec<(String, usize)>,
    pub verdict: Call,
}

impl Judge {
    pub(super) fn new(
        model: Arc<Model>,
        brief: Brief,
        config: &JudgeConfig,
    ) -> Result<Self, ConfigError> {
        let Brief { settings, template, form, .. } = brief;
        let mut endpoint = model.endpoint.clone();
        endpoint.add_headers(&settings.extra_headers).map_err(ConfigError::new)?;
        let body = settings.in_terms_of(endpoint.api).map_err(|setting| {
            let fix = "remove it, or put the provider's own field in `extra_body`";
            ConfigError::new(format!(
                "the provider of `{}` has no setting `{setting}`; {fix}",
                model.name.value
            ))
        })?;
        let fields = template.fields().into_iter().map(str::to_owned).collect();
        let limit = usize::from(config.max_input_kib.get()) << 10;
        let composer =
            Composer::new(template, &form.instructions(), limit).map_err(ConfigError::new)?;
        let schema = form.schema();
        let identity = Sha256::new_with_prefix(
            serde_json::json!([endpoint.route(), body, schema]).to_string(),
        );
        Ok(Self {
            model,
            endpoint,
            settings: body,
            max_tokens: settings.max_tokens,
            timeout: settings.timeout.map_or(config.timeout.0, |timeout| timeout.0),
            composer,
            form,
            schema,
            fields,
            redaction: config.redact.clone(),
            identity,
            started: OnceLock::new(),
        })
    }

    /// The model, as `provider:model`.
    pub(crate) fn model(&self) -> &str {
        &self.model.name
    }

    /// Where prompts go, without secrets.
    pub(crate) fn destination(&self) -> String {
        format!("{} at {}", self.model(), self.endpoint.address())
    }

    /// What is hidden from it. It masks the fields that it is given, but removal is for whoever reads them.
    pub(crate) fn redaction(&self) -> &Redaction {
        &self.redaction
    }

    /// The fields that its prompt reads.
    pub(crate) fn fields(&self) -> &[String] {
        &self.fields
    }

    /// The exact prompt for a case.
    pub(crate) fn prompt(&self, fields: &Fields<'_>) -> Result<Prompt, Unscored> {
        self.require(fields).map(|()| self.compose(fields))
    }

    /// Asks about a case, if the budget admits one with this `draw`. Nothing is sent until the verdict is awaited.
    pub(crate) fn ask(self: &Arc<Self>, fields: &Fields<'_>, draw: f64) -> Result<Asked, Unscored> {
        self.require(fields)?;
        let Started { session, .. } = self.started()?;
        let probability = session.admit(draw).ok_or(Reason::Budget)?;
        let mut prompt = self.compose(fields);
        let cut = std::mem::take(&mut prompt.cut);
        let verdict =
            self.submit(prompt, draw).unwrap_or_else(|unscored| ready(Err(unscored)).boxed());
        Ok(Asked { probability, cut, verdict })
    }

    pub(super) fn submit(self: &Arc<Self>, prompt: Prompt, draw: f64) -> Result<Call, Unscored> {
        let Started { session, metrics } = self.started()?;
        let (cache, key) = (&session.resources.cache, self.key(&prompt));
        let cached = cache.get(&key);
        if session.rehearse(key, draw, cached.is_none().then(|| self.estimate(&prompt))) {
            return Err(Reason::SampledOut.into());
        }
        if let Some(verdict) = cached {
            metrics.cache_hits.inc();
            return Ok(ready(Ok(verdict)).boxed());
        }
        let room = session
            .take_room(prompt.len())
            .ok_or_else(|| Reason::Overload.because("`judge.queue_mib` is full"))?;
        let mut is_shared = true;
        let call = cache.join(key, || {
            is_shared = false;
            let reservation = self.reserve(&prompt)?;
            Ok(call::verdict(Arc::clone(self), prompt, reservation).boxed())
        })?;
        metrics.cache_hits.inc_by(is_shared.into());
        Ok(call.inspect(move |_| drop(room)).boxed())
    }

    /// Sets aside the budget for one request.
    pub(super) fn reserve(&self, prompt: &Prompt) -> Result<Reservation, Unscored> {
        let Started { session, .. } = self.started()?;
        let reservation = session.resources.budget.reserve(session.limit, self.estimate(prompt));
        reservation.ok_or_else(unaffordable)
    }

    pub(super) fn started(&self) -> Result<&Started, Unscored> {
        self.started
            .get()
            .ok_or_else(|| Reason::JudgeError.because("the judges have not been started"))
    }

    pub(super) fn estimate(&self, prompt: &Prompt) -> Spend {
        self.model.estimate(prompt.len(), self.max_tokens)
    }

    /// The most that a request is taken to spend, whatever the model has used so far.
    pub(super) fn ceiling(&self, prompt: &Prompt) -> Spend {
        self.model.ceiling(prompt.len(), self.max_tokens)
    }

    /// Masks come before a long field is cut, which could leave half a secret that no mask finds.
    fn compose(&self, fields: &Fields<'_>) -> Prompt {
        let mut masked = fields.to_vec();
        if !self.redaction.is_off() {
            masked.iter_mut().for_each(|(_, value)| self.redaction.mask_value(value.to_mut()));
        }
        let mut prompt = self.composer.compose(&masked);
        if masked != fields {
            prompt.explain_masks();
        }
        prompt
    }

    fn require(&self, fields: &Fields<'_>) -> Result<(), Unscored> {
        match self.composer.missing(fields) {
            Some(path) => Err(Reason::MissingInput.because(format!("the trace has no {path}"))),
            None => Ok(()),
        }
    }

    fn key(&self, prompt: &Prompt) -> Key {
        let mut hasher = self.identity.clone();
        let messages = prompt.messages.iter().flat_map(|(role, text)| [role.into(), text.as_str()]);
        for text in messages.chain([prompt.system.as_str()]) {
            hasher.update((text.len() as u64).to_le_bytes());
            hasher.update(text);
        }
        hasher.finalize().into()
    }
}

pub(super) fn unaffordable() -> Unscored {
    Reason::Budget.because("too little of `judge.budget` is left for this call")
}
