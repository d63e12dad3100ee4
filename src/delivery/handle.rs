//! An exporter's hold on a shipment, through which it reads and acks it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::queue::{OutboxQueue, QueuedShipment};
use crate::model::shipment::Shipment;
use crate::util::clock::Time;

/// One exporter's hold on a shipment. Dropping it without an ack leaves the shipment undelivered.
pub struct ShipmentHandle(Arc<Inner>);

struct Inner {
    queued: QueuedShipment,
    queue: Arc<OutboxQueue>,
    unacked_handles: AtomicUsize,
}

impl ShipmentHandle {
    /// Hands out a shipment of `queue`.
    pub(super) fn new(queued: QueuedShipment, queue: Arc<OutboxQueue>) -> Self {
        queue.update(|state| {
            state.taken = queued.number;
            state.unacked.insert(queued.number);
            state.held += 1;
        });
        Self(Arc::new(Inner { queued, queue, unacked_handles: AtomicUsize::new(1) }))
    }

    /// The shipment's sequence number. With a journal, the numbers continue after a restart.
    pub(crate) fn number(&self) -> u64 {
        self.0.queued.number
    }

    /// Since when it has waited for this exporter, or an earlier time.
    pub(crate) fn queued_at(&self) -> Time {
        self.0.queued.queued_at
    }

    /// Another handle, for a part that is sent separately. The shipment is acked once every handle is.
    pub(crate) fn share(&self) -> Self {
        self.0.unacked_handles.fetch_add(1, Relaxed);
        Self(Arc::clone(&self.0))
    }

    /// Says that the data was delivered, or was dropped and counted.
    pub fn ack(self) {
        if self.0.unacked_handles.fetch_sub(1, AcqRel) == 1 {
            self.0.queue.advance(|state| state.unacked.remove(&self.number()));
        }
    }
}

impl Deref for ShipmentHandle {
    type Target = Shipment;

    fn deref(&self) -> &Shipment {
        &self.0.queued.shared.shipment
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.queue.update(|state| {
            state.held -= 1;
            self.queued.charge.resize(0);
        });
    }
}
