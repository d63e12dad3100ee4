//! The exporter's end of its queue: it takes shipments in order, from memory or from the journal.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::handle::ShipmentHandle;
use super::journal::BacklogReader;
use super::queue::{Entry, OutboxQueue, QueueStatus, SharedShipment};
use crate::model::shipment::Shipment;
use crate::util::panic::exit_on_panic;

/// The shipments that wait for one exporter, oldest first.
pub struct Outbox {
    queue: Arc<OutboxQueue>,
    replay: Option<Replay>,
}

/// A run of shipments that is being read back from the journal.
struct Replay {
    /// The read of the next shipment, which gives the reader back.
    read: JoinHandle<(BacklogReader, Option<(u64, Shipment)>)>,
    /// The number of the last shipment in the run.
    through: u64,
}

impl Replay {
    fn start(mut reader: BacklogReader, after: u64, through: u64) -> Self {
        let read = tokio::task::spawn_blocking(move || {
            let found = exit_on_panic("a reader of the journal", || reader.next(after, through));
            (reader, found)
        });
        Self { read, through }
    }
}

impl Outbox {
    pub(super) fn new(queue: Arc<OutboxQueue>) -> Self {
        Self { queue, replay: None }
    }

    /// A way to ack this outbox's shipments after their handles are dropped.
    pub(crate) fn acker(&self) -> Acker {
        Acker(Arc::clone(&self.queue))
    }

    /// A way for other tasks to follow this outbox.
    pub(crate) fn monitor(&self) -> OutboxMonitor {
        OutboxMonitor(Arc::clone(&self.queue))
    }

    /// The number of the last shipment so far, including those from before a restart.
    pub(crate) fn last_offered(&self) -> u64 {
        self.queue.state.lock().offered
    }

    /// The next shipment, or `None` once the pipeline has drained. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Option<ShipmentHandle> {
        let queue = &self.queue;
        let queued = loop {
            if let Some(replay) = &mut self.replay {
                let (read, through) = ((&mut replay.read).await, replay.through);
                self.replay = None;
                let (reader, found) = read.ok()?;
                let Some((number, shipment)) = found else {
                    queue.advance(|state| state.taken = through);
                    continue;
                };
                self.replay = (number < through).then(|| Replay::start(reader, number, through));
                if !(queue.wants)(&shipment) {
                    queue.advance(|state| state.taken = number);
                    continue;
                }
                queue.journal.as_ref()?.count_replayed(&shipment);
                break queue.charge(number, SharedShipment::new(shipment, &queue.memory));
            }
            let (entry, taken, is_closed) = {
                let mut state = queue.state.lock();
                (state.entries.pop_front(), state.taken, state.is_closed)
            };
            match entry {
                Some(Entry::InMemory(queued)) => break queued,
                Some(Entry::InJournal { from, through }) => {
                    let reader =
                        BacklogReader::new(queue.journal.clone()?, queue.memory.clone(), from);
                    self.replay = Some(Replay::start(reader, taken, through));
                }
                None if is_closed => return None,
                None => queue.readable.notified().await,
            }
        };
        Some(ShipmentHandle::new(queued, Arc::clone(queue)))
    }
}

/// Acks shipments by number, for an exporter that drops their handles and keeps only a summary.
pub(crate) struct Acker(Arc<OutboxQueue>);

impl Acker {
    /// Acks every shipment up to and including `number`.
    pub(crate) fn ack_through(&self, number: u64) {
        self.0.note_delivery();
        self.0.advance(|state| state.unacked.retain(|&unacked| unacked > number));
    }
}

/// Follows the progress of one outbox.
#[derive(Clone)]
pub(crate) struct OutboxMonitor(Arc<OutboxQueue>);

impl OutboxMonitor {
    /// Waits until every shipment up to and including `number` is acked.
    pub(crate) async fn acked(&self, number: u64) {
        self.wait_for(|status| status.acked >= number).await;
    }

    /// Waits until the queue in memory can take another shipment.
    pub(crate) async fn capacity(&self) {
        self.wait_for(|status| !status.is_full).await;
    }

    /// Notes that the destination accepted a request, so the exporter has not stalled.
    pub(crate) fn note_delivery(&self) {
        self.0.note_delivery();
    }

    async fn wait_for(&self, condition: impl FnMut(&QueueStatus) -> bool) {
        // This cannot fail, because `self` keeps the sender alive.
        let _ = self.0.status.subscribe().wait_for(condition).await;
    }
}
