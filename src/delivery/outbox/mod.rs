//! One exporter's queue of shipments: in memory while it keeps up, and in the journal when it does not.
//!
//! Invariant: shipments are offered in the order of their numbers, and the exporter's cursor in the
//! journal never passes one that is unsettled.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::delivery::journal::{self, Journal, Position, Receipt};
use crate::model::shipment::Shipment;
use crate::util::clock::Time;
use crate::util::memory::{Charge, Memory};

/// An exporter with this many shipments waiting is behind.
const BEHIND: usize = 8;
/// An exporter that has had work for this long and delivered none of it is taken to be down.
const STALL: Duration = Duration::from_secs(30);

/// What happens when an exporter falls behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// Shipments wait for it, and senders are refused once there is no more room. For exporters of traffic.
    Block,
    /// Past a small queue, shipments are dropped and counted. For exporters that carry only scores.
    DropNewest,
    /// Shipments wait in the journal, and the exporter itself drops those that take room from traffic.
    /// Without a journal this is `Shed`.
    SpillThenDrop,
}

/// A shipment that exporters share.
pub(super) struct Cargo {
    shipment: Shipment,
    footprint: usize,
    _charge: Charge,
}

impl Cargo {
    pub(super) fn new(shipment: Shipment, memory: &Memory) -> Self {
        Self {
            footprint: shipment.footprint(),
            _charge: memory.charge(shipment.overhead()),
            shipment,
        }
    }
}

impl Deref for Cargo {
    type Target = Shipment;

    fn deref(&self) -> &Shipment {
        &self.shipment
    }
}

/// One exporter's hold on a shipment.
pub struct ShipmentHandle {
    cargo: Arc<Cargo>,
    number: u64,
    channel: Arc<Channel>,
    _room: Charge,
    _in_hand: Arc<()>,
}

impl ShipmentHandle {
    /// The shipment's place in the order of shipments, which a journal keeps over restarts.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    /// Says that everything in it was delivered, or was refused for good and counted.
    pub fn ack(self) {
        self.channel.advance(|queue| queue.unsettled.remove(&self.number));
    }
}

/// Settles parcels after they were dropped, for an exporter that keeps only what it made of them.
pub(crate) struct Acker(Arc<Channel>);

impl Acker {
    /// Settles every parcel up to and including `number`.
    pub(crate) fn ack_through(&self, number: u64) {
        self.0.note_delivery();
        self.0.advance(|queue| queue.unsettled.retain(|&unsettled| unsettled > number));
    }
}

/// A view of how far an exporter has come.
#[derive(Clone)]
pub(crate) struct Progress(Arc<Channel>);

impl Progress {
    /// Whether every shipment up to and including `number` is settled.
    pub(crate) fn has_settled(&self, number: u64) -> bool {
        self.0.settled() >= number
    }

    /// Notes that its destination took a request, which may be a small part of a parcel.
    pub(crate) fn note_delivery(&self) {
        self.0.note_delivery();
    }

    /// Whether its queue in memory has room for another shipment.
    pub(crate) fn has_room(&self) -> bool {
        !self.0.is_full()
    }
}

impl Deref for ShipmentHandle {
    type Target = Shipment;

    fn deref(&self) -> &Shipment {
        &self.cargo
    }
}

enum Ticket {
    InMemory {
        number: u64,
        cargo: Arc<Cargo>,
        room: Charge,
    },
    /// Every shipment from the one at this position up to and including number `through`.
    OnDisk {
        from: Position,
        through: u64,
    },
}

#[derive(Default)]
struct Queue {
    tickets: VecDeque<Ticket>,
    /// The last shipment that was offered, and the last that got a ticket.
    offered: u64,
    ticketed: u64,
    /// The last shipment that was handed out or passed over.
    taken: u64,
    unsettled: BTreeSet<u64>,
    /// When the exporter last delivered something, or was given work while it had none.
    moved_at: Time,
    is_closed: bool,
}

impl Queue {
    /// The shipment up to which all are settled.
    fn settled(&self) -> u64 {
        match self.unsettled.first() {
            Some(first) => first - 1,
            None if self.taken >= self.ticketed => self.offered,
            None => self.taken,
        }
    }

    fn is_stalled(&self) -> bool {
        self.settled() < self.ticketed && Time::now() - self.moved_at > STALL
    }
}

/// What became of a shipment that was offered to a channel.
pub(super) enum Offer {
    /// It is queued, or unwanted and behind others that are.
    Noted,
    /// It is unwanted, and nothing before it is unsettled.
    Settled,
    Shed,
}

type Filter = Box<dyn Fn(&Shipment) -> bool + Send + Sync>;

/// What the dispatcher and one [`Outbox`] share.
pub(super) struct Channel {
    pub exporter: String,
    /// Its name in the journal.
    pub cursor: String,
    wants: Filter,
    pub overflow: WhenFull,
    /// Whether it asked for [`WhenFull::SpillThenDrop`], with or without a journal.
    pub keeps_scores: bool,
    memory: Memory,
    /// The part of `memory` that this channel's parcels may keep allocated.
    room: Memory,
    journal: Option<Arc<Journal>>,
    queue: Mutex<Queue>,
    changed: Notify,
    /// Shared with each parcel until it is dropped, which may be long before it is settled.
    in_hand: Arc<()>,
}

impl Channel {
    pub(super) fn new(
        exporter: &str,
        part: &str,
        overflow: WhenFull,
        wants: Filter,
        memory: &Memory,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let cursor = format!("{exporter} {part}");
        let keeps_scores = overflow == WhenFull::SpillThenDrop;
        let overflow =
            if keeps_scores && journal.is_none() { WhenFull::DropNewest } else { overflow };
        let (taken, through) = journal
            .as_ref()
            .map_or((0, 0), |journal| journal.enrol(&cursor, overflow != WhenFull::DropNewest));
        let tickets = (taken < through)
            .then(|| Ticket::OnDisk { from: Position::default(), through })
            .into_iter()
            .collect();
        let queue = Mutex::new(Queue {
            tickets,
            taken,
            offered: through,
            ticketed: through,
            ..Queue::default()
        });
        let (memory, room) = (memory.clone(), Memory::new(memory.plan().outbox));
        Self {
            exporter: exporter.to_owned(),
            cursor,
            wants,
            overflow,
            keeps_scores,
            memory,
            room,
            journal,
            queue,
            changed: Notify::new(),
            in_hand: Arc::default(),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.room.used() >= self.room.limit()
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.queue.lock().is_stalled()
    }

    fn note_delivery(&self) {
        self.queue.lock().moved_at = Time::now();
    }

    fn parcels_in_hand(&self) -> usize {
        Arc::strong_count(&self.in_hand) - 1
    }

    /// The shipment up to which all are settled.
    pub(super) fn settled(&self) -> u64 {
        self.queue.lock().settled()
    }

    /// If the source `is_paced` it waits for room, so what it has under way is shed only for a stall.
    pub(super) fn offer(&self, cargo: &Arc<Cargo>, receipt: Receipt, is_paced: bool) -> Offer {
        let Receipt { number, position } = receipt;
        let mut queue = self.queue.lock();
        queue.offered = number;
        if !(self.wants)(cargo) {
            return if queue.settled() == number { Offer::Settled } else { Offer::Noted };
        }
        if queue.settled() >= queue.ticketed {
            queue.moved_at = Time::now();
        }
        let is_full = self.is_full() && (!is_paced || queue.is_stalled());
        match (is_full, self.overflow, position) {
            (true, WhenFull::DropNewest, _) | (true, WhenFull::SpillThenDrop, None) => {
                return Offer::Shed;
            }
            // A few spans can keep many requests allocated, which must never come to refusing senders.
            (false, WhenFull::DropNewest | WhenFull::SpillThenDrop, _)
                if queue.tickets.len() + self.parcels_in_hand() >= BEHIND =>
            {
                let cargo = Arc::new(Cargo::new(cargo.scores_alone(), &self.memory));
                let room = self.room.charge(cargo.footprint);
                queue.tickets.push_back(Ticket::InMemory { number, cargo, room });
            }
            (true, _, Some(from)) => match queue.tickets.back_mut() {
                Some(Ticket::OnDisk { through, .. }) => *through = number,
                _ => queue.tickets.push_back(Ticket::OnDisk { from, through: number }),
            },
            _ => queue.tickets.push_back(Ticket::InMemory {
                number,
                cargo: Arc::clone(cargo),
                room: self.room.charge(cargo.footprint),
            }),
        }
        queue.ticketed = number;
        self.changed.notify_one();
        Offer::Noted
    }

    pub(super) fn close(&self) {
        self.queue.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Changes the queue, and tells the journal how far everything is now settled.
    fn advance<T>(&self, change: impl FnOnce(&mut Queue) -> T) {
        let mut queue = self.queue.lock();
        change(&mut queue);
        let settled = queue.settled();
        drop(queue);
        if let Some(journal) = &self.journal {
            journal.settle(&self.cursor, settled);
        }
    }
}

type Read = (journal::Backlog, Option<(u64, Shipment)>);

/// The shipments that wait for one exporter, oldest first.
pub struct Outbox {
    channel: Arc<Channel>,
    /// A read of the next shipment from disk, and the last number of the stretch that it is in.
    reading: Option<(JoinHandle<Read>, u64)>,
}

impl Outbox {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self { channel, reading: None }
    }

    /// A way to settle this outbox's parcels later.
    pub(crate) fn acker(&self) -> Acker {
        Acker(Arc::clone(&self.channel))
    }

    /// A way for others to see how far this outbox has come.
    pub(crate) fn progress(&self) -> Progress {
        Progress(Arc::clone(&self.channel))
    }

    /// The number of the last shipment so far, those before a restart included.
    pub(crate) fn last_offered(&self) -> u64 {
        self.channel.queue.lock().offered
    }

    /// The next shipment, or `None` once the pipeline has drained. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Option<ShipmentHandle> {
        loop {
            if let Some((read, through)) = &mut self.reading {
                let (read, through) = (read.await, *through);
                self.reading = None;
                let (reader, found) = read.ok()?;
                let Some((number, shipment)) = found else {
                    self.channel.advance(|queue| queue.taken = through);
                    continue;
                };
                if number < through {
                    self.read(reader, number, through);
                }
                if !(self.channel.wants)(&shipment) {
                    self.channel.advance(|queue| queue.taken = number);
                    continue;
                }
                self.channel.journal.as_ref()?.count_replayed(&shipment);
                let cargo = Arc::new(Cargo::new(shipment, &self.channel.memory));
                return Some(self.hand_out(
                    number,
                    self.channel.room.charge(cargo.footprint),
                    cargo,
                ));
            }
            let (ticket, taken, is_closed) = {
                let mut queue = self.channel.queue.lock();
                (queue.tickets.pop_front(), queue.taken, queue.is_closed)
            };
            match ticket {
                Some(Ticket::InMemory { number, cargo, room }) => {
                    return Some(self.hand_out(number, room, cargo));
                }
                Some(Ticket::OnDisk { from, through }) => {
                    let reader = journal::Backlog::new(
                        self.channel.journal.clone()?,
                        self.channel.memory.clone(),
                        from,
                    );
                    self.read(reader, taken, through);
                }
                None if is_closed => return None,
                None => self.channel.changed.notified().await,
            }
        }
    }

    fn read(&mut self, mut reader: journal::Backlog, after: u64, through: u64) {
        let read = tokio::task::spawn_blocking(move || {
            let found = reader.next(after, through);
            (reader, found)
        });
        self.reading = Some((read, through));
    }

    fn hand_out(&self, number: u64, room: Charge, cargo: Arc<Cargo>) -> ShipmentHandle {
        let mut queue = self.channel.queue.lock();
        queue.taken = number;
        queue.unsettled.insert(number);
        ShipmentHandle {
            cargo,
            number,
            channel: Arc::clone(&self.channel),
            _room: room,
            _in_hand: Arc::clone(&self.channel.in_hand),
        }
    }
}

#[cfg(test)]
mod tests;
