//! Where the stages meet: receivers hand requests to an [`Intake`], and each exporter takes
//! shipments from its own [`Outbox`].
//!
//! [`Dispatcher::ship`] records a shipment in the journal and offers it to every exporter's queue.
//! [`Outbox::next`] hands it out as a [`ShipmentHandle`], which the exporter acks after sending.
//!
//! Invariant: a shipment whose handle is dropped without an ack has not been delivered, and is
//! offered again after a restart.

mod dispatcher;
mod handle;
pub(crate) mod journal;
mod outbox;
#[cfg(feature = "kafka")]
mod pacing;
mod queue;
pub(crate) mod storage;
mod takeover;
#[cfg(test)]
mod tests;
mod token;

use std::time::Duration;

use futures_util::future::BoxFuture;

pub use self::dispatcher::Dispatcher;
pub(crate) use self::handle::ShipmentHandle;
pub use self::outbox::Outbox;
pub(crate) use self::outbox::{Acker, OutboxMonitor};
#[cfg(feature = "kafka")]
pub(crate) use self::pacing::Awaited;
pub use self::queue::WhenFull;
pub(crate) use self::token::DeliveryToken;
use crate::otlp::Request;

/// Where receivers put what they receive.
pub(crate) trait Intake: Send + Sync + 'static {
    /// Takes the whole request or none of it. `Ok` is the sender's acknowledgement.
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>>;

    /// Notes that a receiver had no capacity for a request of this size and told the sender to
    /// retry. More spans of open traces may therefore still come.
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
