//! One model, and what has been learnt about it. All the evaluators that use it share this.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::budget::Spend;
use super::config::{JudgeConfig, Price};
use super::endpoint::Endpoint;
use super::executor::{Executor, Policy};
use super::provider::{Format, Usage};
use crate::config::Located;

const INITIAL_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 256;
/// Prose takes about four bytes a token; JSON and other scripts take fewer.
const BYTES_PER_TOKEN: usize = 3;
/// The output that is expected of a model until it has written more.
const USUAL_OUTPUT: u64 = 512;

pub(super) struct Model {
    /// As `provider:model`, where the config first names it.
    pub name: Located<String>,
    pub endpoint: Endpoint,
    pub executor: Executor,
    pub price: Option<Price>,
    /// The format that has worked, once one has.
    proven: Mutex<Option<Format>>,
    longest_output: AtomicU64,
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
            longest_output: AtomicU64::new(USUAL_OUTPUT),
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

    /// What a request of so many bytes is expected to use, erring on the high side.
    pub(super) fn estimate(&self, bytes: usize, max_tokens: Option<u32>) -> Usage {
        let output = max_tokens.map_or_else(|| self.longest_output.load(Relaxed), u64::from);
        Usage { input: bytes.div_ceil(BYTES_PER_TOKEN) as u64, cached_input: 0, output }
    }

    pub(super) fn used(&self, usage: Usage) {
        self.longest_output.fetch_max(usage.output, Relaxed);
    }

    /// What one request with this usage takes from the budget.
    pub(super) fn spend(&self, usage: Usage) -> Spend {
        let cost = self.price.map_or(0.0, |price| price.of(usage));
        Spend { calls: 1.0, tokens: (usage.input + usage.output) as f64, cost }
    }
}
