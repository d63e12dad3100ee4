//! The exporter's end of its queue: it takes shipments in order, from memory or from the journal.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::handle::ShipmentHandle;
use super::journal::BacklogReader;
use super::queue::{Entry, OutboxQueue, QueueStatus, SharedShipment, WhenFull};
use crate::model::shipment::Shipment;
use crate::util::clock::{Time, timeout_at};
use crate::util::panic::exit_on_panic;

/// An exporter that is delivering gets this long to send a shipment, whatever has filled its queue.
const OVERFLOW_GRACE: Duration = Duration::from_secs(2);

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
                let shared = SharedShipment::new(shipment, &queue.memory);
                break queue.charge(number, queue.opened_at, shared);
            }
            let (entry, is_closed) = {
                let mut state = queue.state.lock();
                (state.entries.pop_front(), state.is_closed)
            };
            match entry {
                Some(Entry::InMemory(queued)) => break queued,
                Some(Entry::InJournal { from, run }) => {
                    let reader =
                        BacklogReader::new(queue.journal.clone()?, queue.memory.clone(), from);
                    self.replay = Some(Replay::start(reader, run.after, run.through));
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

    /// Notes that an attempt to send failed.
    pub(crate) fn note_failure(&self) {
        self.0.update(|state| state.is_failing = true);
    }

    /// Notes that the destination has no place for this signal. Until it accepts a request, the lane
    /// then drops its oldest shipments and blocks nothing.
    pub(crate) fn note_unsupported(&self) {
        self.0.note_unsupported();
    }

    /// Waits until the lane should stop and leave its backlog in the journal, because a stop would
    /// wait for it in vain. Without a journal, the backlog overflows instead.
    pub(crate) async fn left_to_the_journal(&self) {
        self.wait_for(|status| status.cannot_drain && self.0.journal.is_some()).await;
    }

    /// Waits until shipment `number` must be dropped, because live traffic needs its room.
    pub(crate) async fn overflowed(&self, number: u64, queued_at: Time) {
        let queue = &self.0;
        let is_asked = matches!(queue.when_full(), WhenFull::DropOldest | WhenFull::SpillThenDrop);
        let drops_oldest = |status: &QueueStatus| is_asked || status.is_unsupported;
        self.wait_for(drops_oldest).await;
        let grace_ends = queued_at.min(queue.state.lock().last_progress) + OVERFLOW_GRACE;
        // Even an expired timer waits for the next tick, which would let the request start.
        if Time::now() < grace_ends {
            timeout_at(grace_ends, self.wait_for(|status| status.is_failing)).await;
        }
        match &queue.journal {
            Some(journal) => journal.overflowed(number).await,
            None => self.wait_for(|it| it.cannot_drain || (it.is_full && drops_oldest(it))).await,
        }
    }

    async fn wait_for(&self, condition: impl FnMut(&QueueStatus) -> bool) {
        // This cannot fail, because `self` keeps the sender alive.
        let _ = self.0.status.subscribe().wait_for(condition).await;
    }
}
