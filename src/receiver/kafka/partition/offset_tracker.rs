//! Tracks the shipments of a partition that are not delivered yet, and turns them into offsets to commit.
//!
//! Invariant: every record before a mark was admitted before the mark's time, and no other was. So a
//! trace's times of arrival say between which offsets its records are.

use std::collections::VecDeque;

use super::checkpoint::UnevaluatedTraces;
use crate::assembler::ArrivalWindow;
use crate::otlp::TraceId;
use crate::util::clock::Time;

struct OffsetMark {
    time: Time,
    /// One for each stream.
    offsets: Box<[i64]>,
    /// The earliest first arrival among the released traces whose last arrival is between this mark and
    /// the next.
    earliest_arrival: Time,
}

/// One shipment that is not acked yet.
struct UnackedShipment<R> {
    token: R,
    windows: Vec<ArrivalWindow>,
    /// When the first of its logs and metrics arrived.
    passthrough_since: Option<Time>,
    /// Whether its cases are counted and judged, so that a successor would only have to deliver them.
    is_evaluated: bool,
}

/// The offsets of a [`Checkpoint`](super::Checkpoint), for every stream.
pub(super) struct CommitOffsets<'a> {
    pub history: &'a [i64],
    pub acked: &'a [i64],
    pub mixed: &'a [i64],
    pub evaluated: &'a [i64],
    pub forwarded: &'a [i64],
    pub feedback: &'a [i64],
    pub unevaluated: UnevaluatedTraces,
}

pub(super) struct OffsetTracker<R> {
    /// Never empty.
    marks: VecDeque<OffsetMark>,
    shipments: Vec<UnackedShipment<R>>,
    /// The latest arrival of any trace that is acked.
    acked_until: Option<Time>,
}

impl<R> OffsetTracker<R> {
    pub(super) fn new(offsets: Box<[i64]>) -> Self {
        let marks = [OffsetMark { time: Time(0), offsets, earliest_arrival: Time(0) }].into();
        Self { marks, shipments: Vec::new(), acked_until: None }
    }

    pub(super) fn marked_at(&self) -> Time {
        self.marks.back().map_or(Time(0), |mark| mark.time)
    }

    pub(super) fn mark(&mut self, time: Time, offsets: Box<[i64]>) {
        if self.marks.back().is_none_or(|last| last.offsets != offsets) {
            self.marks.push_back(OffsetMark { time, offsets, earliest_arrival: time });
        }
    }

    /// The last mark at or before `time`.
    fn mark_before(&self, time: Time) -> usize {
        self.marks.partition_point(|mark| mark.time <= time).saturating_sub(1)
    }

    pub(super) fn note_released(&mut self, window: &ArrivalWindow) {
        let index = self.mark_before(window.last_arrival);
        self.marks[index].earliest_arrival =
            self.marks[index].earliest_arrival.min(window.first_arrival);
    }

    pub(super) fn note_acked(&mut self, window: &ArrivalWindow) {
        self.acked_until = self.acked_until.max(Some(window.last_arrival));
    }

    pub(super) fn track(
        &mut self,
        token: R,
        windows: Vec<ArrivalWindow>,
        passthrough_since: Option<Time>,
        is_evaluated: bool,
    ) {
        self.shipments.push(UnackedShipment { token, windows, passthrough_since, is_evaluated });
    }

    pub(super) fn note_evaluated(&mut self, mut is_evaluated: impl FnMut(&mut R) -> bool) {
        for shipment in self.shipments.iter_mut().filter(|shipment| !shipment.is_evaluated) {
            shipment.is_evaluated = is_evaluated(&mut shipment.token);
        }
    }

    pub(super) fn tokens(&mut self) -> impl Iterator<Item = &mut R> {
        self.shipments.iter_mut().map(|shipment| &mut shipment.token)
    }

    pub(super) fn ack_delivered(&mut self, mut is_delivered: impl FnMut(&mut R) -> bool) {
        let acked = self.shipments.extract_if(.., |shipment| is_delivered(&mut shipment.token));
        let last =
            acked.flat_map(|shipment| shipment.windows).map(|window| window.last_arrival).max();
        self.acked_until = self.acked_until.max(last);
    }

    /// The offsets to commit, given the first arrival of each `open` trace. The caller must have just
    /// added a mark.
    ///
    /// The history covers every released trace that had a record since `remembered_from`.
    pub(super) fn commit_offsets(
        &mut self,
        open: impl Iterator<Item = (TraceId, Time)>,
        remembered_from: Time,
    ) -> CommitOffsets<'_> {
        let never = Time(u64::MAX);
        let shipments = |is_evaluated| {
            self.shipments.iter().filter(move |shipment| shipment.is_evaluated == is_evaluated)
        };
        let windows = |is_evaluated| shipments(is_evaluated).flat_map(|shipment| &shipment.windows);
        let passthrough_since = |is_evaluated| {
            shipments(is_evaluated).filter_map(|it| it.passthrough_since).min().unwrap_or(never)
        };
        let feedback = passthrough_since(false);
        let passthrough = passthrough_since(true).min(feedback);
        // A note has room for one filter, which holds the traces that are not evaluated. Those that only
        // wait for delivery are described by a range, all of which a successor sends again.
        let repeats_from = windows(true).map(|window| window.first_arrival).min().unwrap_or(never);
        let last_evaluated =
            windows(true).map(|window| window.last_arrival).max().max(self.acked_until);
        let after_evaluated = last_evaluated.map_or(0, |time| self.mark_before(time) + 1);
        let evaluated_until = self.marks.get(after_evaluated).map_or(never, |mark| mark.time);
        let (mut unevaluated, mut oldest) =
            (UnevaluatedTraces::default(), passthrough.min(repeats_from));
        for (id, first_arrival) in
            open.chain(windows(false).map(|window| (window.id, window.first_arrival)))
        {
            oldest = oldest.min(first_arrival);
            if first_arrival < evaluated_until {
                unevaluated.insert(id);
            }
        }
        let recent = self.marks.range(self.mark_before(oldest.min(remembered_from))..);
        let earliest_arrival = recent.map(|mark| mark.earliest_arrival).min().unwrap_or_default();
        self.marks.drain(..self.mark_before(earliest_arrival));
        let offsets = |time| &*self.marks[self.mark_before(time)].offsets;
        CommitOffsets {
            history: offsets(Time(0)),
            acked: offsets(oldest),
            mixed: offsets(evaluated_until.min(repeats_from).max(oldest)),
            evaluated: offsets(evaluated_until.max(oldest)),
            forwarded: offsets(passthrough),
            feedback: offsets(feedback),
            unevaluated,
        }
    }
}
