//! The queue between the dispatcher and one outbox. Shipments wait in memory while the exporter
//! keeps up, and in the journal when it does not.
//!
//! Invariant: shipments are offered in the order of their numbers, and the exporter's cursor in the
//! journal never passes one that is unacked.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, watch};

use super::journal::{Journal, Position};
use crate::model::shipment::Shipment;
use crate::util::clock::Time;
use crate::util::memory::{Charge, Memory};

/// Once an exporter of scores holds this many shipments, it gets copies of further ones.
pub(super) const MAX_UNCOPIED: usize = 8;
/// An exporter has stalled if it has had work for this long and delivered none of it.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What happens when an exporter falls behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// Shipments wait, and senders are refused once the journal or memory is full. For exporters of traffic.
    Block,
    /// Past a small queue, shipments are dropped and counted. For exporters that carry only scores.
    DropNewest,
    /// Shipments wait in the journal, and the exporter drops them when traffic needs the space.
    /// Without a journal this is `DropNewest`.
    SpillThenDrop,
}

/// A shipment that is counted against the memory limit once, however many exporters hold it.
pub(super) struct SharedShipment {
    pub shipment: Shipment,
    footprint: usize,
    _overhead: Charge,
}

impl SharedShipment {
    pub(super) fn new(shipment: Shipment, memory: &Memory) -> Arc<Self> {
        let (footprint, _overhead) = (shipment.footprint(), memory.charge(shipment.overhead()));
        Arc::new(Self { shipment, footprint, _overhead })
    }
}

/// A shipment in one exporter's queue.
pub(super) struct QueuedShipment {
    pub number: u64,
    pub shared: Arc<SharedShipment>,
    /// Its share of the queue's capacity.
    pub charge: Charge,
}

pub(super) enum Entry {
    InMemory(QueuedShipment),
    /// Every shipment from the one at position `from`, up to and including number `through`.
    InJournal {
        from: Position,
        through: u64,
    },
}

#[derive(Default)]
pub(super) struct QueueState {
    pub entries: VecDeque<Entry>,
    /// The number of the last shipment that was offered.
    pub offered: u64,
    /// The number of the last shipment that was queued.
    queued: u64,
    /// The number of the last shipment that the outbox handed out or skipped.
    pub taken: u64,
    /// The shipments that were handed out and are not acked.
    pub unacked: BTreeSet<u64>,
    /// How many shipments the exporter holds. It may drop one long before it acks it.
    pub held: usize,
    /// When the exporter last delivered something, or was given work while it had none.
    pub last_progress: Time,
    pub is_closed: bool,
}

impl QueueState {
    /// The number up to which every shipment is acked, unwanted or shed.
    pub(super) fn acked(&self) -> u64 {
        match self.unacked.first() {
            Some(first) => first - 1,
            None if self.taken >= self.queued => self.offered,
            None => self.taken,
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.acked() < self.queued && Time::now() - self.last_progress > STALL_TIMEOUT
    }
}

/// What other tasks can wait for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct QueueStatus {
    pub acked: u64,
    pub is_full: bool,
}

/// What became of a shipment that was offered to a queue.
pub(super) enum Offer {
    /// It is queued, or it is unwanted and follows shipments that are unacked.
    Pending,
    /// It is unwanted, and everything before it is acked.
    Acked,
    /// It was dropped because the queue is full.
    Shed,
}

type Filter = Box<dyn Fn(&Shipment) -> bool + Send + Sync>;

/// What the dispatcher and one outbox share.
pub(super) struct OutboxQueue {
    pub exporter: String,
    /// The name of its cursor in the journal.
    pub cursor: String,
    pub wants: Filter,
    /// What the exporter asked for. [`Self::when_full`] is what applies.
    pub requested: WhenFull,
    pub memory: Memory,
    /// The part of `memory` that this queue's shipments may keep allocated.
    capacity: Memory,
    pub journal: Option<Arc<Journal>>,
    /// Changes to the acks or the capacity go through [`Self::update`], which wakes the waiters.
    pub state: Mutex<QueueState>,
    /// Wakes the outbox when an entry is added or the queue is closed.
    pub readable: Notify,
    /// Wakes tasks that wait for an ack or for capacity.
    pub status: watch::Sender<QueueStatus>,
    /// Wakes threads that wait for capacity.
    has_capacity: Condvar,
}

impl OutboxQueue {
    /// A queue that starts with the shipments in the journal that are past its cursor.
    pub(super) fn new(
        exporter: &str,
        part: &str,
        requested: WhenFull,
        wants: Filter,
        memory: &Memory,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let cursor = format!("{exporter} {part}");
        let keeps_segments = requested != WhenFull::DropNewest;
        let (taken, through) =
            journal.as_ref().map_or((0, 0), |journal| journal.register(&cursor, keeps_segments));
        let mut state = QueueState { taken, offered: through, queued: through, ..<_>::default() };
        if taken < through {
            state.entries.push_back(Entry::InJournal { from: Position::default(), through });
        }
        Self {
            exporter: exporter.to_owned(),
            cursor,
            wants,
            requested,
            memory: memory.clone(),
            capacity: Memory::new(memory.plan().outbox),
            journal,
            status: watch::Sender::new(QueueStatus { acked: state.acked(), is_full: false }),
            state: Mutex::new(state),
            readable: Notify::new(),
            has_capacity: Condvar::new(),
        }
    }

    pub(super) fn when_full(&self) -> WhenFull {
        match self.requested {
            WhenFull::SpillThenDrop if self.journal.is_none() => WhenFull::DropNewest,
            requested => requested,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.capacity.used() >= self.capacity.limit()
    }

    /// Blocks for up to `timeout` while the queue is full, and says whether it has capacity now.
    pub(super) fn wait_for_capacity(&self, timeout: Duration) -> bool {
        self.has_capacity.wait_while_for(&mut self.state.lock(), |_| self.is_full(), timeout);
        !self.is_full()
    }

    /// Counts a shipment against the queue's capacity.
    pub(super) fn charge(&self, number: u64, shared: Arc<SharedShipment>) -> QueuedShipment {
        QueuedShipment { number, charge: self.capacity.charge(shared.footprint), shared }
    }

    /// Queues shipment `number` if the exporter wants it. `position` is where the journal has it.
    ///
    /// A source that `is_paced` pauses for a full queue, so its shipments are shed only after a stall.
    pub(super) fn offer(
        &self,
        shared: &Arc<SharedShipment>,
        number: u64,
        position: Option<Position>,
        is_paced: bool,
    ) -> Offer {
        self.update(|state| {
            state.offered = number;
            if !(self.wants)(&shared.shipment) {
                return if state.acked() == number { Offer::Acked } else { Offer::Pending };
            }
            if state.acked() >= state.queued {
                state.last_progress = Time::now();
            }
            let is_full = self.is_full() && (!is_paced || state.is_stalled());
            let in_memory = |shared| Entry::InMemory(self.charge(number, shared));
            match (is_full, self.when_full(), position) {
                (true, WhenFull::DropNewest, _) | (true, WhenFull::SpillThenDrop, None) => {
                    return Offer::Shed;
                }
                // A few spans can keep many requests allocated. An exporter of scores must not
                // cause backpressure that way, so it gets a copy once it is behind.
                (false, WhenFull::DropNewest | WhenFull::SpillThenDrop, _)
                    if state.entries.len() + state.held >= MAX_UNCOPIED =>
                {
                    let copy = SharedShipment::new(shared.shipment.detached_cases(), &self.memory);
                    state.entries.push_back(in_memory(copy));
                }
                (true, _, Some(from)) => match state.entries.back_mut() {
                    Some(Entry::InJournal { through, .. }) => *through = number,
                    _ => state.entries.push_back(Entry::InJournal { from, through: number }),
                },
                _ => state.entries.push_back(in_memory(Arc::clone(shared))),
            }
            state.queued = number;
            self.readable.notify_one();
            Offer::Pending
        })
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.readable.notify_one();
    }

    pub(super) fn note_delivery(&self) {
        self.state.lock().last_progress = Time::now();
    }

    /// Changes the state, and wakes whoever waits for an ack or for capacity.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let new = QueueStatus { acked: state.acked(), is_full: self.is_full() };
        self.status.send_if_modified(|status| std::mem::replace(status, new) != new);
        if !new.is_full {
            self.has_capacity.notify_all();
        }
        result
    }

    /// Changes the state, and moves the journal's cursor past everything that is acked now.
    pub(super) fn advance<T>(&self, change: impl FnOnce(&mut QueueState) -> T) {
        let acked = self.update(|state| {
            change(state);
            state.acked()
        });
        if let Some(journal) = &self.journal {
            journal.ack(&self.cursor, acked);
        }
    }
}
