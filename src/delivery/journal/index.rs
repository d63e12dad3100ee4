//! Which segments are still needed, and where each item that waits is.
//!
//! An item waits until a shipment takes it. A shipment may also keep a span, which then goes on
//! waiting, marked as sent.
//!
//! Invariant: no I/O here.
//! Invariant: segments are freed oldest first. A shipment is always written after the items that it
//! takes, so the remaining segments show for each of their items whether it was shipped.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use foldhash::HashSet;

use super::pending::{CaseKey, PendingCases, Progress};
use super::record::References;
use super::segment::{Position, Segment};
use crate::otlp::LogRecord;
use crate::util::clock::Time;

/// The mark of an item that has been shipped.
const SHIPPED: u32 = u32::MAX;
/// The bit that is set in the index of an item that has been sent, and still waits.
pub(super) const SENT: u32 = 1 << 31;

/// A segment that is in use.
#[derive(Debug)]
pub(super) struct LiveSegment {
    pub segment: Arc<Segment>,
    /// Where its last record ends.
    pub end: u32,
    /// The size of the file, which may be more if it is reused.
    pub size: u32,
    /// When its last record was written.
    pub written_at: Time,
    /// How many of its records have items that wait.
    waiting_records: usize,
    /// The last shipment that lies in it or takes items from it.
    pub last_shipment: u64,
    /// Its log records that are evidence. They are needed while something else holds them.
    pub evidence: Vec<Weak<[u8]>>,
    /// The pending cases whose progress is recorded from this segment on.
    pub pending_cases: HashSet<CaseKey>,
}

impl LiveSegment {
    pub(super) fn new(segment: Segment, end: u32, size: u32, now: Time) -> Self {
        Self {
            segment: Arc::new(segment),
            end,
            size,
            written_at: now,
            waiting_records: 0,
            last_shipment: 0,
            evidence: Vec::new(),
            pending_cases: HashSet::default(),
        }
    }

    /// Whether it holds anything that is needed to score a trace.
    pub(super) fn is_awaited(&mut self) -> bool {
        self.evidence.retain(|log| log.strong_count() > 0);
        self.waiting_records > 0 || !self.evidence.is_empty() || !self.pending_cases.is_empty()
    }
}

/// The unshipped items of one request. An item's serial is the first serial plus its offset in `indexes`.
#[derive(Debug)]
struct WaitingItems {
    position: Position,
    /// Each item's index in the record at `position`.
    indexes: Vec<u32>,
    left: u32,
    item_bytes: u32,
    /// The last call of `take` that took from it, and its slot in that call's references.
    slot: (u64, u32),
}

#[derive(Debug, Default)]
pub(super) struct SegmentIndex {
    pub segments: BTreeMap<u32, LiveSegment>,
    /// The key is the serial of the request's first item.
    waiting: BTreeMap<u64, WaitingItems>,
    pub next_serial: u64,
    /// How often `take` has been called.
    takes: u64,
    pub pending: PendingCases,
    /// The evidence of the traces that were unfinished at the stop. Holding it keeps its segments.
    pub kept_evidence: Vec<LogRecord>,
    /// Roughly the bytes of all items that wait.
    pub waiting_bytes: u64,
}

impl SegmentIndex {
    /// The bytes that the segments in use take on disk.
    pub(super) fn used_bytes(&self) -> u64 {
        self.used_bytes_from(0)
    }

    /// The bytes that the segments from number `floor` on take on disk.
    pub(super) fn used_bytes_from(&self, floor: u32) -> u64 {
        self.segments.range(floor..).map(|(_, live)| u64::from(live.size)).sum()
    }

    /// Notes that the items at `indexes` of a record wait, and gives the serial of the first.
    pub(super) fn add(&mut self, position: Position, indexes: Vec<u32>, bytes: usize) -> u64 {
        let (first, left) = (self.next_serial, indexes.len() as u32);
        if let Some(item_bytes) = (bytes as u32).checked_div(left) {
            self.next_serial += u64::from(left);
            self.waiting_bytes += u64::from(item_bytes * left);
            self.waiting
                .insert(first, WaitingItems { position, indexes, left, item_bytes, slot: (0, 0) });
            self.update(position, |live| live.waiting_records += 1);
        }
        first
    }

    /// Takes the items with these serials, and says where they are. The first `keep` go on waiting.
    pub(super) fn take(&mut self, serials: &[u64], keep: usize) -> References {
        self.takes += 1;
        let buffer = || Vec::with_capacity(serials.len());
        let mut references = References { slots: buffer(), items: buffer(), ..<_>::default() };
        for (n, &serial) in serials.iter().enumerate() {
            let Some((&first, waiting)) = self.waiting.range_mut(..=serial).next_back() else {
                continue;
            };
            let Some(index) = waiting
                .indexes
                .get_mut((serial - first) as usize)
                .filter(|index| **index != SHIPPED)
            else {
                continue;
            };
            if waiting.slot.0 != self.takes {
                waiting.slot = (self.takes, references.records.len() as u32);
                references.records.push(waiting.position.0);
            }
            refer(&mut references, waiting.slot.1, *index);
            if n < keep {
                *index |= SENT;
                references.kept += 1;
                continue;
            }
            *index = SHIPPED;
            self.waiting_bytes -= u64::from(waiting.item_bytes);
            waiting.left -= 1;
            if waiting.left == 0
                && let Some(done) = self.waiting.remove(&first)
            {
                self.update(done.position, |live| live.waiting_records -= 1);
            }
        }
        references
    }

    /// Notes that `progress` was written in `segment`, which is then needed until the case is done.
    pub(super) fn note_progress(&mut self, progress: &Progress, segment: u32) {
        if progress.stands_alone() || progress.done {
            let key = progress.key();
            for (&number, live) in &mut self.segments {
                if number == segment && !progress.done {
                    live.pending_cases.insert(key);
                } else {
                    live.pending_cases.remove(&key);
                }
            }
        }
    }

    /// Keeps the segments of `records` until `shipment` is acked.
    pub(super) fn note_shipment(&mut self, records: impl Iterator<Item = Position>, shipment: u64) {
        records.for_each(|record| self.update(record, |live| live.last_shipment = shipment));
    }

    /// Whether any item with a serial below `serial` has not been sent yet.
    pub(super) fn has_unsent_below(&self, serial: u64) -> bool {
        let mut indexes = self.waiting.range(..serial).flat_map(|(_, waiting)| &waiting.indexes);
        indexes.any(|&index| index != SHIPPED && index & SENT == 0)
    }

    /// The first serial and position of each record in `segment` that has items waiting.
    pub(super) fn waiting_in(&self, segment: u32) -> Vec<(u64, Position)> {
        let records = self.waiting.iter().map(|(&first, waiting)| (first, waiting.position));
        records.filter(|(_, position)| position.segment() == segment).collect()
    }

    /// The items of one record that wait, if any do.
    pub(super) fn references_to(&self, first: u64) -> Option<References> {
        let waiting = self.waiting.get(&first)?;
        let mut references = References { records: vec![waiting.position.0], ..<_>::default() };
        let indexes = waiting.indexes.iter().filter(|&&index| index != SHIPPED);
        indexes.for_each(|&index| refer(&mut references, 0, index));
        Some(references)
    }

    /// Notes that those items have been written again, in order, in `bytes` at `position`.
    pub(super) fn moved(&mut self, first: u64, position: Position, bytes: usize) {
        let Some(waiting) = self.waiting.get_mut(&first) else { return };
        self.waiting_bytes -= u64::from(waiting.item_bytes * waiting.left);
        waiting.item_bytes = bytes as u32 / waiting.left;
        self.waiting_bytes += u64::from(waiting.item_bytes * waiting.left);
        waiting
            .indexes
            .iter_mut()
            .filter(|index| **index != SHIPPED)
            .zip(0..)
            .for_each(|(index, new)| *index = new | (*index & SENT));
        let old = std::mem::replace(&mut waiting.position, position);
        self.update(old, |live| live.waiting_records -= 1);
        self.update(position, |live| live.waiting_records += 1);
    }

    /// The oldest segment that is needed once the shipments up to `acked` are delivered. The newest
    /// is always needed.
    pub(super) fn floor(&mut self, acked: u64) -> u32 {
        let newest = self.segments.keys().next_back().copied().unwrap_or_default();
        let mut segments = self.segments.iter_mut();
        segments
            .find_map(|(&number, live)| {
                (live.last_shipment > acked || live.is_awaited()).then_some(number)
            })
            .unwrap_or(newest)
    }

    fn update(&mut self, record: Position, change: impl FnOnce(&mut LiveSegment)) {
        self.segments.get_mut(&record.segment()).map(change);
    }
}

/// Appends a reference to the item with this `index`, which may have the [`SENT`] bit.
fn refer(references: &mut References, slot: u32, index: u32) {
    if index & SENT != 0 {
        references.sent.push(references.items.len() as u32);
    }
    references.slots.push(slot);
    references.items.push(index & !SENT);
}
