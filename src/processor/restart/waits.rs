//! Keeps how long the traces that were resumed at a start have waited, so that they are released even
//! if no process lives for a whole wait.
//!
//! Invariant: a wait is never overstated. A trace gets no credit for the process in which it arrived.

use std::path::Path;
use std::time::Duration;

use prost::Message;

use super::state_file::StateFile;
use crate::assembler::Waited;
use crate::otlp::TraceId;
use crate::util::clock::Time;

/// How often the uptime is written. A kill loses at most this much of each wait.
const UPTIME_INTERVAL: Duration = Duration::from_millis(200);

/// The traces that were open when the process started. Durations are in milliseconds.
#[derive(Message)]
struct StoredWaits {
    #[prost(message, repeated, tag = "1")]
    traces: Vec<StoredWait>,
}

#[derive(Message)]
struct StoredWait {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(fixed64, tag = "2")]
    span_id: u64,
    #[prost(fixed64, tag = "3")]
    fingerprint: u64,
    #[prost(uint64, tag = "4")]
    age: u64,
    #[prost(uint64, tag = "5")]
    silence: u64,
}

/// How long the process has been receiving, in milliseconds.
#[derive(Message)]
struct Uptime {
    #[prost(uint64, tag = "1")]
    total: u64,
    #[prost(uint64, optional, tag = "2")]
    since_refusal: Option<u64>,
}

pub(in crate::processor) struct Waits {
    traces: StateFile,
    uptime: StateFile,
}

impl Waits {
    /// Also returns what the traces that the last process resumed had waited when it ended.
    pub(in crate::processor) fn open(storage: Option<&Path>) -> (Self, Vec<Waited>) {
        let (traces, StoredWaits { traces: stored }) = StateFile::open_message(storage, "waits");
        let (uptime, Uptime { total, since_refusal }) = StateFile::open_message(storage, "uptime");
        let waited = stored.into_iter().map(|wait| Waited {
            id: TraceId::from_slice(&wait.trace_id).unwrap_or_default(),
            span_id: wait.span_id.into(),
            fingerprint: wait.fingerprint,
            age: Duration::from_millis(wait.age.saturating_add(total)),
            silence: Duration::from_millis(
                since_refusal.unwrap_or(wait.silence.saturating_add(total)),
            ),
        });
        (Self { traces, uptime }, waited.collect())
    }

    /// Writes what this process's resumed traces have `waited` so far. The returned task keeps the
    /// uptime current until they are all `max_hold` old. `refused_at` gives the time of the last refusal.
    pub(in crate::processor) fn begin(
        self,
        waited: impl Iterator<Item = Waited>,
        max_hold: Duration,
        refused_at: impl Fn() -> Option<Time> + Send + 'static,
    ) -> tokio::task::JoinHandle<()> {
        let millis = |duration: Duration| duration.as_millis() as u64;
        let traces = Vec::from_iter(waited.map(|waited| StoredWait {
            trace_id: waited.id.0.into(),
            span_id: waited.span_id.number(),
            fingerprint: waited.fingerprint,
            age: millis(waited.age),
            silence: millis(waited.silence),
        }));
        let started_at = Time::now();
        let until = if traces.is_empty() { started_at } else { started_at + max_hold };
        // In this order, a kill between the writes cannot count the last uptime twice.
        self.uptime.write_message(&Uptime::default());
        self.traces.write_message(&StoredWaits { traces });
        tokio::spawn(async move {
            while Time::now() < until {
                tokio::time::sleep(UPTIME_INTERVAL).await;
                let (refused_at, now) = (refused_at(), Time::now());
                let since_refusal = refused_at.map(|refused_at| millis(now - refused_at));
                let total = millis(now - started_at);
                self.uptime.write_message(&Uptime { total, since_refusal });
            }
        })
    }
}
