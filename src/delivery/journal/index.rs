//! Which segments are still needed, and where each item that has not been shipped is.
//!
//! Invariant: no I/O here.
//! Invariant: segments are freed oldest first. A shipment is always written after the items that it
//! takes, so the remaining segments show for each of their items whether it was shipped.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::record::References;
use super::segment::{Position, Segment};
use crate::util::clock::Time;

/// The mark of an item that has been shipped.
const SHIPPED: u32 = u32::MAX;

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
        }
    }

    /// Whether it holds spans or evidence of traces that have not been shipped.
    pub(super) fn is_awaited(&mut self) -> bool {
        self.evidence.retain(|log| log.strong_count() > 0);
        self.waiting_records > 0 || !self.evidence.is_empty()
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
    /// The last shipment that took from it, and its slot in that shipment's references.
    slot: (u64, u32),
}

#[derive(Debug, Default)]
pub(super) struct SegmentIndex {
    pub segments: BTreeMap<u32, LiveSegment>,
    /// The key is the serial of the request's first item.
    waiting: BTreeMap<u64, WaitingItems>,
    next_serial: u64,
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

    /// Notes that `shipment` takes the items with these serials, and says where they are.
    pub(super) fn take(&mut self, serials: impl Iterator<Item = u64>, shipment: u64) -> References {
        let buffer = || Vec::with_capacity(serials.size_hint().0);
        let mut references = References { records: Vec::new(), slots: buffer(), items: buffer() };
        for serial in serials {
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
            if waiting.slot.0 != shipment {
                waiting.slot = (shipment, references.records.len() as u32);
                references.records.push(waiting.position.0);
            }
            references.slots.push(waiting.slot.1);
            references.items.push(std::mem::replace(index, SHIPPED));
            self.waiting_bytes -= u64::from(waiting.item_bytes);
            waiting.left -= 1;
            if waiting.left == 0
                && let Some(done) = self.waiting.remove(&first)
            {
                self.update(done.position, |live| live.waiting_records -= 1);
            }
        }
        self.note_shipment(references.records.iter().copied().map(Position), shipment);
        references
    }

    /// Keeps the segments of `records` until `shipment` is acked.
    pub(super) fn note_shipment(&mut self, records: impl Iterator<Item = Position>, shipment: u64) {
        records.for_each(|record| self.update(record, |live| live.last_shipment = shipment));
    }

    /// The first serial and position of each record in `segment` that has items waiting.
    pub(super) fn waiting_in(&self, segment: u32) -> Vec<(u64, Position)> {
        let records = self.waiting.iter().map(|(&first, waiting)| (first, waiting.position));
        records.filter(|(_, position)| position.segment() == segment).collect()
    }

    /// The indexes of the items of one record that wait.
    pub(super) fn indexes(&self, first: u64) -> Vec<u32> {
        self.waiting
            .get(&first)
            .into_iter()
            .flat_map(|waiting| &waiting.indexes)
            .copied()
            .filter(|&index| index != SHIPPED)
            .collect()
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
            .for_each(|(index, new)| *index = new);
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
