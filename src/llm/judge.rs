//! One evaluator's judge: takes the fields of a case through the sampler, the prompt, the cache and
//! the queue, and hands the prompt to its [`Client`].

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::ready;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::budget::{ServiceKey, Spend};
use super::cache::{Cache, Key, VerdictFuture};
use super::client::Client;
use super::prompt::{Fields, Prompt, PromptRenderer, Template};
use super::sampler::{Candidate, Sampler};
use super::{JudgeConfig, ModelSettings, ResponseSchema};
use crate::config::{ConfigError, Located};
use crate::model::score::{Reason, Unscored};
use crate::net::limiter::ByteQuota;
use crate::redact::Redaction;
use crate::util::clock::Time;

/// What an evaluator wants of a judge.
pub(crate) struct JudgeSpec {
    /// The model, as `provider:model`. By default it is `judge.model`.
    pub model: Option<Located<String>>,
    pub settings: ModelSettings,
    pub template: Template,
    pub schema: ResponseSchema,
}

/// A model with one evaluator's prompt and settings.
pub(crate) struct Judge {
    fields: Vec<String>,
    sampler: Arc<Sampler>,
    redaction: Redaction,
    renderer: PromptRenderer,
    /// The hash of all that decides a verdict, except for the prompt.
    key_prefix: Sha256,
    cache: Arc<Cache>,
    queue: Arc<ByteQuota>,
    pub(super) client: Arc<Client>,
}

/// A case that the sampler admitted.
pub(crate) struct SampledCall {
    /// The probability that it had of being admitted.
    pub probability: f64,
    /// The bytes that were cut from each field that lost any.
    pub cut: Vec<(String, usize)>,
    pub verdict: VerdictFuture,
}

impl Judge {
    pub(super) fn new(
        template: Template,
        config: &JudgeConfig,
        sampler: Arc<Sampler>,
        cache: Arc<Cache>,
        queue: Arc<ByteQuota>,
        client: Client,
    ) -> Result<Self, ConfigError> {
        let fields = template.fields().into_iter().map(str::to_owned).collect();
        let limit = usize::from(config.max_input_kib.get()) << 10;
        let renderer = PromptRenderer::new(template, &client.schema.instructions(), limit)
            .map_err(ConfigError::new)?;
        Ok(Self {
            fields,
            sampler,
            redaction: config.redact.clone(),
            renderer,
            key_prefix: Sha256::new_with_prefix(client.identity()),
            cache,
            queue,
            client: Arc::new(client),
        })
    }

    /// The model, as `provider:model`.
    pub(crate) fn model(&self) -> &str {
        &self.client.model.name
    }

    /// Where prompts go, without secrets.
    pub(crate) fn destination(&self) -> String {
        format!("{} at {}", self.model(), self.client.model.endpoint.address())
    }

    /// What is hidden from the model. The judge applies the masks, and its caller must apply the removals.
    pub(crate) fn redaction(&self) -> &Redaction {
        &self.redaction
    }

    /// The fields that its prompt reads.
    pub(crate) fn fields(&self) -> &[String] {
        &self.fields
    }

    /// The exact prompt for a case.
    pub(crate) fn prompt(&self, fields: &Fields<'_>) -> Result<Prompt, Unscored> {
        self.require(fields).map(|()| self.render(fields))
    }

    /// Asks about a case of `service`, if the sampler admits its `draw`. Nothing is sent until the
    /// verdict is awaited.
    pub(crate) fn ask(
        &self,
        fields: &Fields<'_>,
        service: &str,
        draw: f64,
    ) -> Result<SampledCall, Unscored> {
        self.require(fields)?;
        let case = Candidate { service: ServiceKey::of(service), draw };
        let probability = self.sampler.admit(case).ok_or(Reason::Budget)?;
        let mut prompt = self.render(fields);
        let cut = std::mem::take(&mut prompt.cut);
        let verdict =
            self.submit(prompt, case).unwrap_or_else(|unscored| ready(Err(unscored)).boxed());
        Ok(SampledCall { probability, cut, verdict })
    }

    /// Takes the verdict from the cache or from an identical call in flight, or else queues a call.
    fn submit(&self, prompt: Prompt, case: Candidate) -> Result<VerdictFuture, Unscored> {
        let (key, cache_hits) = (self.cache_key(&prompt), &self.client.model.metrics.cache_hits);
        let cached = self.cache.get(&key);
        let estimate = cached.is_none().then(|| self.client.estimate(prompt.len()));
        if self.sampler.count_in_dry_run(key, case, estimate) {
            return Err(Reason::SampledOut.into());
        }
        if let Some(verdict) = cached {
            cache_hits.inc();
            return Ok(ready(Ok(verdict)).boxed());
        }
        if self.queue.must_shed() {
            return Err(Reason::Overload.because("`judge.queue_mib` is full"));
        }
        let permit = self.queue.acquire(prompt.len());
        let mut is_shared = true;
        let verdict = self.cache.join_or_start(key, || {
            is_shared = false;
            self.client.call(prompt)
        })?;
        cache_hits.inc_by(is_shared.into());
        Ok(verdict.inspect(move |_| drop(permit)).boxed())
    }

    /// Obtains one verdict on made-up text, and says how the model answered or why it did not.
    pub(super) async fn probe(&self) -> Result<String, String> {
        let sample = Value::from("The capital of France is Paris.");
        let fields: Vec<_> =
            self.fields.iter().map(|name| (name.as_str(), Cow::Borrowed(&sample))).collect();
        let start = Time::now();
        let case = Candidate { service: ServiceKey::of(""), draw: 0.0 };
        let verdict = async { self.submit(self.renderer.render(&fields), case)?.await }.await;
        verdict.map_err(|unscored| unscored.detail.unwrap_or_default().into_owned())?;
        let format = self.client.model.accepted_format().unwrap_or_default();
        let seconds = (Time::now() - start).as_secs_f64();
        Ok(format!("gave a verdict as {format} in {seconds:.1} s"))
    }

    /// What a request with the longest possible prompt is expected to spend.
    pub(super) fn max_estimate(&self) -> Spend {
        self.client.estimate(self.renderer.max_bytes())
    }

    /// Fields are masked before they are cut, since a cut could leave half a secret that no mask finds.
    fn render(&self, fields: &Fields<'_>) -> Prompt {
        let mut masked = fields.to_vec();
        if !self.redaction.is_off() {
            masked.iter_mut().for_each(|(_, value)| self.redaction.mask_value(value.to_mut()));
        }
        let mut prompt = self.renderer.render(&masked);
        if masked != fields {
            prompt.explain_masks();
        }
        prompt
    }

    fn require(&self, fields: &Fields<'_>) -> Result<(), Unscored> {
        match self.renderer.missing_path(fields) {
            Some(path) => Err(Reason::MissingInput.because(format!("the trace has no {path}"))),
            None => Ok(()),
        }
    }

    fn cache_key(&self, prompt: &Prompt) -> Key {
        let mut hasher = self.key_prefix.clone();
        let messages = prompt.messages.iter().flat_map(|(role, text)| [role.into(), text.as_str()]);
        for text in messages.chain([prompt.system.as_str()]) {
            hasher.update((text.len() as u64).to_le_bytes());
            hasher.update(text);
        }
        hasher.finalize().into()
    }
}
