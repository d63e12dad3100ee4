//! One model, and what has been learnt about it. All the evaluators of a config that use it share this.

use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::Spend;
use super::config::{JudgeConfig, Price};
use super::endpoint::Endpoint;
use super::metrics::{Metrics, ModelMetrics};
use super::provider::{Format, Usage};
use super::token_estimator::TokenEstimator;
use crate::config::Located;
use crate::net::limiter::{Limiter, LimiterPool, Policy};
use crate::util::clock::Time;

const INITIAL_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 256;

pub(super) struct Model {
    /// The name as `provider:model`, located where the config first gives it.
    pub name: Located<String>,
    pub endpoint: Endpoint,
    pub limiter: Arc<Limiter>,
    pub price: Option<Price>,
    pub metrics: ModelMetrics,
    accepted_format: Mutex<Option<Format>>,
    estimator: Mutex<TokenEstimator>,
}

impl Model {
    pub(super) fn new(
        name: Located<String>,
        endpoint: Endpoint,
        config: &JudgeConfig,
        limiters: &LimiterPool,
        metrics: &Metrics,
    ) -> Self {
        let configured = config.max_concurrency.map(|limit| usize::from(limit.get()));
        let policy = Policy {
            initial_concurrency: configured.unwrap_or(INITIAL_CONCURRENCY),
            max_concurrency: configured.unwrap_or(MAX_CONCURRENCY),
            max_retries: config.max_retries.into(),
        };
        let destination = (name.value.clone(), endpoint.connection_settings());
        let limiter = limiters.get(format!("the judge {}", name.value), destination, policy);
        let metrics = metrics.of(&name);
        metrics.concurrency.set(limiter.concurrency() as i64);
        Self {
            price: config.prices.get(&name.value).copied(),
            name,
            endpoint,
            limiter,
            metrics,
            accepted_format: Mutex::new(None),
            estimator: Mutex::default(),
        }
    }

    /// The output format that the server has accepted, once it has accepted one.
    pub(super) fn accepted_format(&self) -> Option<Format> {
        *self.accepted_format.lock()
    }

    /// Makes later calls start at `format`. A refusal alone does not, since it may have another cause.
    pub(super) fn record_accepted(&self, format: Format) {
        let mut accepted = self.accepted_format.lock();
        if format > accepted.unwrap_or_default() {
            tracing::info!(
                "the judge {} refuses {}; asking for {format}",
                self.name.value,
                accepted.unwrap_or_default()
            );
        }
        *accepted = accepted.max(Some(format));
    }

    /// What a request with a prompt of so many bytes is expected to spend.
    pub(super) fn estimate(&self, bytes: usize, max_tokens: Option<u32>) -> Spend {
        self.spend(self.estimator.lock().estimate(bytes, max_tokens, Time::now()))
    }

    /// The most that such a request is assumed to spend.
    pub(super) fn worst_case(&self, bytes: usize, max_tokens: Option<u32>) -> Spend {
        self.spend(self.estimator.lock().worst_case(bytes, max_tokens, Time::now()))
    }

    /// Counts what such a request really used, and learns from it.
    pub(super) fn record_usage(&self, bytes: usize, usage: Usage) {
        self.estimator.lock().learn(bytes, usage, Time::now());
        self.metrics.count_usage(usage, self.spend(usage).cost);
    }

    /// What one request with this usage takes from the budget.
    pub(super) fn spend(&self, usage: Usage) -> Spend {
        let cost = self.price.map_or(0.0, |price| price.of(usage));
        Spend { calls: 1.0, tokens: (usage.input + usage.output) as f64, cost }
    }

    /// Says in a sentence what its calls have used so far.
    pub(super) fn describe_usage(&self) -> String {
        let Self { name, price, metrics, .. } = self;
        let cost = price.map(|_| format!(", cost {:.4}", metrics.cost.get())).unwrap_or_default();
        let (calls, cached) = (metrics.calls.get(), metrics.cache_hits.get());
        let (input, output) = (metrics.input_tokens.get(), metrics.output_tokens.get());
        let plural = if calls == 1 { "" } else { "s" };
        format!(
            "{}: {calls} call{plural}, {cached} from the cache, {input} tokens in, {output} out{cost}",
            name.value
        )
    }
}
