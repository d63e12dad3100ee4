//! The small interface through which the stages meet: receivers hand requests to an [`Intake`], and
//! each exporter takes shipments from its own [`Outbox`].
//!
//! Invariant: a parcel that is dropped without being settled has not been delivered, and is offered
//! again after a restart.

mod dispatcher;
pub(crate) mod journal;
mod outbox;
pub(crate) mod storage;
mod tracking;

use std::time::Duration;

pub use dispatcher::Dispatcher;
use futures_util::future::BoxFuture;
pub(crate) use outbox::{Acker, Progress, ShipmentHandle};
pub use outbox::{Outbox, WhenFull};
#[cfg(any(test, feature = "kafka"))]
pub(crate) use tracking::Awaited;
pub(crate) use tracking::DeliveryToken;

use crate::otlp::Request;

/// Where receivers put what they receive.
pub(crate) trait Intake: Send + Sync + 'static {
    /// Takes the whole request or none of it. `Ok` is the sender's acknowledgement.
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>>;

    /// Notes that a receiver found no room for so many bytes and told the sender to try again, so
    /// spans of open traces may be yet to come.
    fn note_refusal(&self, _bytes: usize) {}
}

/// Why a request cannot be taken now. The sender should try again.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Refusal {
    /// The memory limit has been reached.
    #[error("evalcol is at its memory limit (limits.memory_mib)")]
    MemoryFull,
    /// The journal has reached its size, or its disk is full.
    #[error("evalcol's journal is full (storage.max_size_mib), or cannot be written")]
    StorageFull,
    /// The process is stopping.
    #[error("evalcol is shutting down")]
    ShuttingDown,
}

impl Refusal {
    /// How long senders are asked to wait. SDKs drop a batch rather than wait past their 10 s timeout.
    pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);
}
