//! One model, and what has been learnt about it. All the evaluators that use it share this.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::budget::Spend;
use super::config::{JudgeConfig, Price};
use super::endpoint::Endpoint;
use super::provider::{Format, Usage};
use crate::config::Located;
use crate::executor::{Executor, Policy};

const INITIAL_CONCURRENCY: usize = 16;
const MAX_CONCURRENCY: usize = 256;
/// Until a model reports more. Prose takes about 250; JSON and other scripts take more.
const USUAL_TOKENS_PER_KB: u64 = 333;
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
    most_tokens_per_kb: AtomicU64,
    first_turn: tokio::sync::Mutex<()>,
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
            most_tokens_per_kb: AtomicU64::new(USUAL_TOKENS_PER_KB),
            first_turn: tokio::sync::Mutex::new(()),
        }
    }

    pub(super) fn proven_format(&self) -> Option<Format> {
        *self.proven.lock()
    }

    /// Lets requests go one at a time until the model has answered, since its appetite is a guess till then.
    pub(super) async fn first_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let turn = self.first_turn.lock().await;
        self.proven_format().is_none().then_some(turn)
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
        let input = self.most_tokens_per_kb.load(Relaxed).saturating_mul(bytes as u64);
        Usage { input: input.div_ceil(1000), cached_input: 0, output }
    }

    /// Learns from what a request of so many bytes used.
    pub(super) fn used(&self, bytes: usize, usage: Usage) {
        self.most_tokens_per_kb
            .fetch_max((usage.input * 1000).div_ceil(bytes.max(1) as u64), Relaxed);
        self.longest_output.fetch_max(usage.output, Relaxed);
    }

    /// What one request with this usage takes from the budget.
    pub(super) fn spend(&self, usage: Usage) -> Spend {
        let cost = self.price.map_or(0.0, |price| price.of(usage));
        Spend { calls: 1.0, tokens: (usage.input + usage.output) as f64, cost }
    }
}
