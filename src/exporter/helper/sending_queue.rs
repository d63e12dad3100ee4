//! The `sending_queue` settings: the size of requests, and how many are in flight.

use std::num::NonZeroU8;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::config::{Duration, Located};
use crate::delivery::WhenFull;

/// Below the 4 MiB that a gRPC server accepts by default.
const MAX_SIZE: usize = 4_000_000;
const MIN_SIZE: usize = 250_000;

/// How requests are made up and how many are sent at once.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(in crate::exporter) struct SendingQueue {
    /// Most requests in flight for each signal. With 1 they arrive in order.
    pub num_consumers: NonZeroU8,
    /// The size of requests.
    pub batch: Batching,
    /// Whether senders wait when this exporter's backlog is full. If false, it drops its oldest data and counts it. By default true, except for an exporter of scores alone, and for logs or metrics that the destination does not support.
    #[serde(skip_serializing)]
    pub block_on_overflow: Option<bool>,
    /// Must be true: spans wait for their trace, so a sender cannot be given the destination's answer.
    #[serde(skip_serializing)]
    enabled: Option<bool>,
    /// Not used, and a warning says so: `storage.max_size_mib` and `limits.memory_mib` bound the queue.
    #[serde(skip_serializing, deserialize_with = "unused_size")]
    queue_size: Option<u64>,
}

/// Warns about `queue_size` and does not refuse it, because nearly every Collector config has one.
/// A limit on requests would only shorten the outages that the journal can bridge.
fn unused_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let Located { value, location } = Located::deserialize(deserializer)?;
    tracing::warn!("{location} is not used: `storage.max_size_mib` bounds the queue, in bytes");
    Ok(value)
}

impl Default for SendingQueue {
    fn default() -> Self {
        let num_consumers = const { NonZeroU8::new(10).unwrap() };
        Self {
            num_consumers,
            batch: Batching::default(),
            block_on_overflow: None,
            enabled: None,
            queue_size: None,
        }
    }
}

impl SendingQueue {
    pub(in crate::exporter) fn check(&self) -> Result<(), String> {
        if self.enabled == Some(false) {
            return Err(
                "`sending_queue` cannot be turned off, because spans wait for their trace; \
                        remove `enabled: false`, and for requests in order set `num_consumers: 1`"
                    .into(),
            );
        }
        self.batch.check()
    }

    /// What a lane does when it falls behind, if by default it does the `usual`.
    pub(in crate::exporter) fn when_full(&self, usual: WhenFull) -> WhenFull {
        match (self.block_on_overflow, usual) {
            (Some(true), _) => WhenFull::Backpressure,
            (Some(false), WhenFull::Backpressure) => WhenFull::DropOldest,
            _ => usual,
        }
    }

    pub(super) fn in_order() -> Self {
        Self { num_consumers: NonZeroU8::MIN, ..Self::default() }
    }

    /// These settings, for a destination that accepts no request larger than `bytes`.
    pub(in crate::exporter) fn limited_to(mut self, bytes: usize) -> Self {
        self.batch.max_size = Some(self.batch.max_size().min(bytes));
        self
    }
}

/// The size of requests, in bytes before compression.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(in crate::exporter) struct Batching {
    /// Longest wait for a request to reach `min_size`.
    pub flush_timeout: Duration,
    /// A request of this size goes at once. By default 250000.
    min_size: Option<usize>,
    /// A request is larger only if a single span or record is. By default 4000000; 0 is no limit.
    max_size: Option<usize>,
    /// Must be `bytes` if a size is given, because the Collector would count items otherwise.
    sizer: Option<Sizer>,
}

#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Sizer {
    Bytes,
}

impl Default for Batching {
    fn default() -> Self {
        let flush_timeout = Duration(std::time::Duration::from_millis(10));
        Self { flush_timeout, min_size: None, max_size: None, sizer: None }
    }
}

impl Batching {
    fn check(&self) -> Result<(), String> {
        if self.sizer.is_none() && self.min_size.or(self.max_size).is_some() {
            return Err("batches are measured in bytes; give the sizes in bytes and add \
                        `sizer: bytes` to `sending_queue.batch`"
                .into());
        }
        Ok(())
    }

    pub(super) fn max_size(&self) -> usize {
        match self.max_size {
            Some(0) => usize::MAX,
            size => size.unwrap_or(MAX_SIZE),
        }
    }

    pub(super) fn min_size(&self) -> usize {
        self.min_size.unwrap_or(MIN_SIZE).min(self.max_size())
    }
}
