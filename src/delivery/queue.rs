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

use super::journal::{Journal, Position, Retention, Run, cursor_name};
use crate::model::shipment::Shipment;
use crate::util::clock::Time;
use crate::util::memory::{Charge, Memory};

/// Once an exporter of scores is this many shipments behind, it gets detached copies, so that it
/// keeps no request's buffer alive.
pub(super) const MAX_UNCOPIED: usize = 8;
/// An exporter has stalled if it has had work for this long and delivered none of it.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What happens when an exporter falls behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// Shipments wait, and senders are refused once the journal or memory is full. For exporters of traffic.
    Backpressure,
    /// Shipments wait as for `Block`, but the exporter drops the oldest before a sender is refused:
    /// when their space in the journal is needed or, without a journal, when the queue is full.
    DropOldest,
    /// Past a small queue, shipments are dropped and counted. For exporters that carry only scores.
    DropNewest,
    /// Shipments wait in the journal, and the exporter drops them when traffic needs the space.
    /// Without a journal this is `DropNewest`.
    SpillThenDrop,
}

impl WhenFull {
    fn retention(self) -> Retention {
        match self {
            Self::Backpressure => Retention::UntilAcked,
            Self::DropOldest | Self::SpillThenDrop => Retention::UntilOverflow,
            Self::DropNewest => Retention::None,
        }
    }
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
    /// When it was offered. For one that waited in the journal, when the queue was opened.
    pub queued_at: Time,
    pub shared: Arc<SharedShipment>,
    /// Its share of the queue's capacity.
    pub charge: Charge,
}

pub(super) enum Entry {
    InMemory(QueuedShipment),
    /// A run of shipments, none of which lies before the position `from`.
    InJournal {
        from: Position,
        run: Run,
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
    /// Whether the last attempt to send failed.
    pub is_failing: bool,
    /// Whether the destination has ever accepted a request, in this process or an earlier one.
    has_delivered: bool,
    /// Whether the destination does not take this signal at all. The lane then drops its oldest.
    pub is_unsupported: bool,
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
        self.is_unsupported
            || (self.acked() < self.queued && Time::now() - self.last_progress > STALL_TIMEOUT)
    }
}

/// What other tasks can wait for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct QueueStatus {
    pub acked: u64,
    pub is_full: bool,
    pub is_failing: bool,
    pub is_unsupported: bool,
    /// Whether the queue is closed while its signal is unsupported.
    pub cannot_drain: bool,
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
    pub opened_at: Time,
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
        lane: &str,
        requested: WhenFull,
        wants: Filter,
        memory: &Memory,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let (cursor, opened_at) = (cursor_name(exporter, lane), Time::now());
        let mut state = QueueState { last_progress: opened_at, ..<_>::default() };
        if let Some(journal) = &journal {
            let runs = journal.register(&cursor, requested.retention());
            state.has_delivered = journal.has_delivered(&cursor);
            state.taken = runs.first().map_or(0, |run| run.after);
            state.offered = runs.last().map_or(0, |run| run.through);
            state.queued = state.offered;
            if state.taken < state.offered {
                let entry = |run| Entry::InJournal { from: Position::default(), run };
                state.entries.extend(runs.into_iter().map(entry));
            }
        }
        Self {
            exporter: exporter.to_owned(),
            cursor,
            wants,
            requested,
            opened_at,
            memory: memory.clone(),
            capacity: Memory::new(memory.plan().outbox),
            journal,
            status: watch::Sender::new(QueueStatus { acked: state.acked(), ..<_>::default() }),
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

    /// Whether its exporter passes traffic on, rather than only scores.
    pub(super) fn carries_traffic(&self) -> bool {
        matches!(self.requested, WhenFull::Backpressure | WhenFull::DropOldest)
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
    pub(super) fn charge(
        &self,
        number: u64,
        queued_at: Time,
        shared: Arc<SharedShipment>,
    ) -> QueuedShipment {
        QueuedShipment { number, queued_at, charge: self.capacity.charge(shared.footprint), shared }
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
            let now = Time::now();
            if state.acked() >= state.queued {
                state.last_progress = now;
            }
            let is_full = self.is_full() && (!is_paced || state.is_stalled());
            let in_memory = |shared| Entry::InMemory(self.charge(number, now, shared));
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
                    Some(Entry::InJournal { run, .. }) => run.through = number,
                    _ => {
                        let run = Run { after: number - 1, through: number };
                        state.entries.push_back(Entry::InJournal { from, run });
                    }
                },
                _ => state.entries.push_back(in_memory(Arc::clone(shared))),
            }
            state.queued = number;
            self.readable.notify_one();
            Offer::Pending
        })
    }

    pub(super) fn close(&self) {
        self.update(|state| state.is_closed = true);
        self.readable.notify_one();
    }

    pub(super) fn note_delivery(&self) {
        let is_first = self.update(|state| {
            (state.last_progress, state.is_failing) = (Time::now(), false);
            state.is_unsupported = false;
            !std::mem::replace(&mut state.has_delivered, true)
        });
        if let Some(journal) = self.journal.as_ref().filter(|_| is_first) {
            journal.note_delivery(&self.cursor, self.requested.retention());
        }
    }

    /// Notes that the destination has no place for this signal. That is believed only if it has never
    /// accepted any, because otherwise it is more likely to be broken for a while.
    pub(super) fn note_unsupported(&self) {
        let is_news = self.update(|state| {
            !state.has_delivered && !std::mem::replace(&mut state.is_unsupported, true)
        });
        let is_blocking = self.requested == WhenFull::Backpressure;
        if let Some(journal) = self.journal.as_ref().filter(|_| is_news && is_blocking) {
            journal.note_unsupported(&self.cursor);
        }
    }

    /// Changes the state, and wakes whoever waits for an ack or for capacity.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let QueueState { is_failing, is_unsupported, is_closed, .. } = *state;
        let (acked, is_full) = (state.acked(), self.is_full());
        let cannot_drain = is_closed && is_unsupported;
        let new = QueueStatus { acked, is_full, is_failing, is_unsupported, cannot_drain };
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
