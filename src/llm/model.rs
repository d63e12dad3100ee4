//! One model, and what has been learnt about it. All the evaluators that use it share this.

use std::time::Instant;

use parking_lot::Mutex;

use super::appetite::Appetite;
use super::budget::Spend;
use super::config::{JudgeConfig, Price};
use super::endpoint::Endpoint;
use super::provider::{Format, Usage};
use crate::config::Located;
use crate::net::limiter::{Executor, Policy};

const INITIAL_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 256;

pub(super) struct Model {
    /// As `provider:model`, where the config first names it.
    pub name: Located<String>,
    pub endpoint: Endpoint,
    pub executor: Executor,
    pub price: Option<Price>,
    /// The format that has worked, once one has.
    proven: Mutex<Option<Format>>,
    appetite: Mutex<Appetite>,
}

impl Model {
    pub(super) fn new(name: Located<String>, endpoint: Endpoint, config: &JudgeConfig) -> Self {
        let configured = config.max_concurrency.map(|limit| usize::from(limit.get()));
        let policy = Policy {
            initial_concurrency: configured.unwrap_or(INITIAL_CONCURRENCY),
            max_concurrency: configured.unwrap_or(MAX_CONCURRENCY),
            max_retries: config.max_retries.into(),
        };
        Self {
            executor: Executor::new(format!("the judge {}", name.value), policy),
            price: config.prices.get(&name.value).copied(),
            name,
            endpoint,
            proven: Mutex::new(None),
            appetite: Mutex::default(),
        }
    }

    pub(super) fn proven_format(&self) -> Option<Format> {
        *self.proven.lock()
    }

    /// Remembers a format that the server took. A refusal alone is no proof against a better one.
    pub(super) fn took(&self, format: Format) {
        let mut proven = self.proven.lock();
        if format > proven.unwrap_or_default() {
            tracing::info!(
                "the judge {} refuses {}; asking for {format}",
                self.name.value,
                proven.unwrap_or_default()
            );
        }
        *proven = proven.max(Some(format));
    }

    pub(super) fn estimate(&self, bytes: usize, max_tokens: Option<u32>) -> Spend {
        self.spend(self.appetite.lock().estimate(bytes, max_tokens, Instant::now()))
    }

    pub(super) fn ceiling(&self, bytes: usize, max_tokens: Option<u32>) -> Spend {
        self.spend(self.appetite.lock().ceiling(bytes, max_tokens, Instant::now()))
    }

    pub(super) fn learn(&self, bytes: usize, usage: Usage) {
        self.appetite.lock().learn(bytes, usage, Instant::now());
    }

    /// What one request with this usage takes from the budget.
    pub(super) fn spend(&self, usage: Usage) -> Spend {
        let cost = self.price.map_or(0.0, |price| price.of(usage));
        Spend { calls: 1.0, tokens: (usage.input + usage.output) as f64, cost }
    }
}
