//! Keeps track of what has left a partition and is not delivered yet, and turns that into offsets.
//!
//! Invariant: every record before a mark was admitted before the mark's time, and no other was. So a
//! trace's times of arrival say between which offsets its records are.

use std::collections::VecDeque;

use super::checkpoint::Unsettled;
use crate::assembler::ArrivalWindow;
use crate::otlp::TraceId;
use crate::util::clock::Time;

struct Mark {
    time: Time,
    /// One for each stream.
    offsets: Box<[i64]>,
    /// The first arrival of the traces whose last is between this mark and the next.
    reach: Time,
}

/// What left together.
struct Entry<R> {
    receipt: R,
    stays: Vec<ArrivalWindow>,
    /// When the first of its logs and metrics arrived.
    passthrough_since: Option<Time>,
}

/// The offsets of a [`Checkpoint`](super::Checkpoint), for every stream.
pub(super) struct Balance<'a> {
    pub history: &'a [i64],
    pub settled: &'a [i64],
    pub mixed: &'a [i64],
    pub forwarded: &'a [i64],
    pub unsettled: Unsettled,
}

pub(super) struct Ledger<R> {
    /// Never empty.
    marks: VecDeque<Mark>,
    entries: Vec<Entry<R>>,
    /// The last arrival of any trace that is settled.
    settled_until: Option<Time>,
}

impl<R> Ledger<R> {
    pub(super) fn new(offsets: Box<[i64]>) -> Self {
        let marks = [Mark { time: Time(0), offsets, reach: Time(0) }].into();
        Self { marks, entries: Vec::new(), settled_until: None }
    }

    pub(super) fn marked_at(&self) -> Time {
        self.marks.back().map_or(Time(0), |mark| mark.time)
    }

    pub(super) fn mark(&mut self, time: Time, offsets: Box<[i64]>) {
        if self.marks.back().is_none_or(|last| last.offsets != offsets) {
            self.marks.push_back(Mark { time, offsets, reach: time });
        }
    }

    /// The last mark at or before `time`.
    fn mark_before(&self, time: Time) -> usize {
        self.marks.partition_point(|mark| mark.time <= time).saturating_sub(1)
    }

    pub(super) fn note_departure(&mut self, stay: &ArrivalWindow) {
        let index = self.mark_before(stay.last_arrival);
        self.marks[index].reach = self.marks[index].reach.min(stay.first_arrival);
    }

    pub(super) fn note_settled(&mut self, stay: &ArrivalWindow) {
        self.settled_until = self.settled_until.max(Some(stay.last_arrival));
    }

    pub(super) fn expect(
        &mut self,
        receipt: R,
        stays: Vec<ArrivalWindow>,
        passthrough_since: Option<Time>,
    ) {
        self.entries.push(Entry { receipt, stays, passthrough_since });
    }

    pub(super) fn receipts(&mut self) -> impl Iterator<Item = &mut R> {
        self.entries.iter_mut().map(|entry| &mut entry.receipt)
    }

    pub(super) fn settle(&mut self, mut is_settled: impl FnMut(&mut R) -> bool) {
        let settled = self.entries.extract_if(.., |entry| is_settled(&mut entry.receipt));
        let last = settled.flat_map(|entry| entry.stays).map(|stay| stay.last_arrival).max();
        self.settled_until = self.settled_until.max(last);
    }

    /// The offsets, given the first arrival of each `open` trace. The last mark must be of this moment.
    ///
    /// The history covers every trace that left and had a record since `remembered_from`.
    pub(super) fn balance(
        &mut self,
        open: impl Iterator<Item = (TraceId, Time)>,
        remembered_from: Time,
    ) -> Balance<'_> {
        let never = Time(u64::MAX);
        let after_settled = self.settled_until.map_or(0, |time| self.mark_before(time) + 1);
        let mixed_until = self.marks.get(after_settled).map_or(never, |mark| mark.time);
        let passthrough = self.entries.iter().filter_map(|entry| entry.passthrough_since).min();
        let stays = self.entries.iter().flat_map(|entry| &entry.stays);
        let (mut unsettled, mut oldest) = (Unsettled::default(), passthrough.unwrap_or(never));
        for (id, first_arrival) in open.chain(stays.map(|stay| (stay.id, stay.first_arrival))) {
            oldest = oldest.min(first_arrival);
            if first_arrival < mixed_until {
                unsettled.insert(id);
            }
        }
        let recent = self.marks.range(self.mark_before(oldest.min(remembered_from))..);
        let reach = recent.map(|mark| mark.reach).min().unwrap_or_default();
        self.marks.drain(..self.mark_before(reach));
        let offsets = |time| &*self.marks[self.mark_before(time)].offsets;
        Balance {
            history: offsets(Time(0)),
            settled: offsets(oldest),
            mixed: offsets(mixed_until.max(oldest)),
            forwarded: offsets(passthrough.unwrap_or(never)),
            unsettled,
        }
    }
}
