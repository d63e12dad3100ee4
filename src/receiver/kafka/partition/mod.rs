//! Assembles the traces of one Kafka partition in the records' time, and says where a successor goes on.
//!
//! A partition here is the partitions of one number in all topics, so logs meet their spans. Its next
//! owner reads again from a [`Checkpoint`] through an assembler of its own, and discards what was
//! delivered already. That gives it whole traces, and the memory of those that left.
//!
//! Invariant: no I/O and no clock here.
//! Invariant: a span is discarded only if its trace was settled. Where a checkpoint is unsure, the trace
//! is sent again: whole, or else as partial.

mod checkpoint;
mod doubts;
mod filter;
mod ledger;
mod merge;
mod splits;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

pub(crate) use checkpoint::Checkpoint;
#[cfg(feature = "kafka")]
pub(crate) use checkpoint::Origin;
use checkpoint::Unsettled;
use doubts::{Doubts, Losses};
use foldhash::HashMap;
use ledger::Ledger;
use merge::{Merge, Next};
pub(crate) use merge::{Record, Sighting, Stream};

use crate::assembler::{Assembler, Released};
use crate::model::case;
use crate::otlp::{Request, Signal, TraceId};
use crate::util::clock::Time;

/// How finely offsets are known in time. A successor reads up to this much more than it must.
const MARK_INTERVAL: Duration = Duration::from_millis(250);
/// The most that one step admits, so that partitions take turns and pressure is noticed.
const STEP_BYTES: usize = 1 << 20;

/// Which part of its checkpoints a partition is reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Everything was delivered.
    History,
    /// All but the unsettled traces were.
    Mixed,
    /// Nothing was.
    Fresh,
}

/// Why a step ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// There may be more to do at once.
    Busy,
    /// A stream has records that were not fetched yet.
    Starved,
    /// Only a new [`Sighting`] can bring more to do.
    Idle,
}

/// What became of a step's departures.
pub(crate) struct Shipped<R> {
    /// Tells when they are delivered, except for those that are held.
    pub receipt: R,
    /// The cases that wait for a result, each with a receipt of its own.
    pub held: Vec<(TraceId, R)>,
}

/// One partition's traces. An `R` tells whether what left has been delivered.
pub(crate) struct Partition<R> {
    assembler: Assembler,
    merge: Merge,
    ledger: Ledger<R>,
    doubts: Doubts,
    /// Where the last owner stopped, for each stream.
    inherited: Vec<Checkpoint>,
    unsettled: Unsettled,
    phase: Phase,
    out: Released,
    passthrough: Vec<Request>,
    passthrough_since: Option<Time>,
    has_records: bool,
    /// When the cluster could last not be reached, by this machine's clock.
    outage: Option<Range<Time>>,
}

impl<R> Partition<R> {
    /// Goes on from a checkpoint for each stream, with an empty assembler.
    pub(crate) fn resume(assembler: Assembler, inherited: Vec<Checkpoint>) -> Self {
        let (mut unsettled, mut losses) = (Unsettled::default(), Losses::default());
        for checkpoint in &inherited {
            unsettled.add_all(&checkpoint.unsettled);
            losses.add_all(&checkpoint.losses);
        }
        let splits = inherited.iter().flat_map(|checkpoint| checkpoint.splits.iter()).collect();
        let doubts = Doubts::new(losses, splits, &assembler.config);
        let streams = inherited.iter().map(|from| Stream::new(from.history, from.settled));
        let merge = Merge::new(streams.collect());
        Self {
            ledger: Ledger::new(merge.positions().collect()),
            doubts,
            assembler,
            merge,
            inherited,
            unsettled,
            phase: Phase::History,
            out: Released::default(),
            passthrough: Vec::new(),
            passthrough_since: None,
            has_records: false,
            outage: None,
        }
    }

    /// The streams, in the order of their checkpoints, to be fed.
    pub(crate) fn streams(&mut self) -> &mut [Stream] {
        &mut self.merge.streams
    }

    /// The assembler, to be measured.
    pub(crate) fn assembler(&self) -> &Assembler {
        &self.assembler
    }

    /// Whether no earlier owner has counted this record of a stream.
    pub(crate) fn is_news(&self, stream: usize, offset: i64) -> bool {
        offset >= self.inherited[stream].counted
    }

    /// How many records were written and have not been admitted.
    pub(crate) fn lag(&self) -> i64 {
        self.merge.lag()
    }

    /// Learns where the streams end.
    pub(crate) fn observe(&mut self, sighting: Sighting) {
        self.merge.observe(sighting);
    }

    /// Learns that a stream's topic had `width` partitions when it was `asked`.
    ///
    /// If it has grown, this gives a time at which it had not.
    pub(crate) fn note_width(&mut self, stream: usize, width: usize, asked: Time) -> Option<Time> {
        let known = &mut self.inherited[stream];
        let grew_after = (1..width).contains(&known.width).then_some(known.width_seen);
        if known.first_width == 0 {
            known.first_width = width;
        }
        // The time matters only to records that are unread, and would make an idle partition commit.
        if width > known.width || (width == known.width && self.merge.lag() > 0) {
            (known.width, known.width_seen) = (width, asked);
        }
        grew_after
    }

    /// Withholds verdicts from the traces that were in flight during `time`.
    pub(crate) fn note_split(&mut self, time: Range<Time>) {
        self.doubts.splits.add(time);
    }

    /// Learns when the cluster could not be reached. Once reading gets there, producers are given time to retry.
    ///
    /// In a backlog the outage is far ahead, and waiting for it at once would keep every trace until then.
    pub(crate) fn note_outage(&mut self, outage: Range<Time>) {
        self.outage = Some(outage);
        if self.merge.lag() == 0 {
            self.await_retries();
        }
    }

    /// For when nothing from before the outage is left to read.
    fn await_retries(&mut self) {
        if let Some(outage) = self.outage.as_ref().filter(|_| self.has_records) {
            self.assembler.recover_from(self.merge.in_records_time(outage.end));
        }
    }

    /// Admits some records, and hands `ship` the traces, logs and metrics that leave.
    ///
    /// If more than `room` bytes are held, the oldest traces leave unfinished instead.
    pub(crate) fn step(
        &mut self,
        room: usize,
        ship: impl FnOnce(Released, Vec<Request>) -> Shipped<R>,
    ) -> Step {
        let phase = self.phase;
        let step = if self.assembler.held_bytes() > room {
            self.assembler.make_room(room, &mut self.out);
            Step::Busy
        } else {
            self.admit_some()
        };
        let step = if step == Step::Idle { self.wait_or_move_on() } else { step };
        self.send_off(phase, ship);
        step
    }

    /// Ships what was read of a stream whose topic is gone, since nobody can read it again.
    ///
    /// If it `has_spans`, every open trace leaves unfinished.
    pub(crate) fn abandon(
        &mut self,
        stream: usize,
        has_spans: bool,
        ship: impl FnOnce(Released, Vec<Request>) -> Shipped<R>,
    ) {
        // The clock stays, so that no trace completes without the other streams' records.
        while self.merge.streams[stream].position() < self.stop(stream)
            && let Some((record, follows_hole)) = self.merge.take(stream)
        {
            self.admit(stream, record, follows_hole);
        }
        if has_spans {
            self.assembler.make_room(0, &mut self.out);
        }
        self.send_off(self.phase, ship);
    }

    /// Ships and books what left during `phase`.
    fn send_off(&mut self, phase: Phase, ship: impl FnOnce(Released, Vec<Request>) -> Shipped<R>) {
        let mut out = std::mem::take(&mut self.out);
        self.sift(&mut out, phase);
        if !(out.stays.is_empty() && out.strays.is_empty() && self.passthrough.is_empty()) {
            let stays = std::mem::take(&mut out.stays);
            let Shipped { receipt, held } = ship(out, std::mem::take(&mut self.passthrough));
            if !held.is_empty() {
                let mut by_id = HashMap::<_, Vec<_>>::default();
                stays.iter().for_each(|stay| by_id.entry(stay.id).or_default().push(*stay));
                for (id, receipt) in held {
                    self.ledger.expect(receipt, by_id.get(&id).cloned().unwrap_or_default(), None);
                }
            }
            self.ledger.expect(receipt, stays, self.passthrough_since.take());
        }
    }

    /// The receipts of what is not settled.
    pub(crate) fn receipts(&mut self) -> impl Iterator<Item = &mut R> {
        self.ledger.receipts()
    }

    /// Lets checkpoints pass whatever has a receipt that `is_settled`.
    pub(crate) fn settle(&mut self, is_settled: impl FnMut(&mut R) -> bool) {
        self.ledger.settle(is_settled);
    }

    /// Where a successor would go on, for each stream.
    pub(crate) fn checkpoints(&mut self) -> Vec<Checkpoint> {
        let fetched = self.merge.streams.iter().map(Stream::fetched);
        let counted = fetched.zip(&self.inherited).map(|(fetched, last)| fetched.max(last.counted));
        let counted: Vec<_> = counted.collect();
        if self.phase != Phase::Fresh {
            let inherited = self.inherited.iter().cloned().zip(counted);
            let splits = || self.doubts.splits.clone();
            return inherited
                .map(|(last, counted)| Checkpoint { counted, splits: splits(), ..last })
                .collect();
        }
        self.mark();
        // A trace that left may still be sent again in part, by a producer that retries.
        let retries =
            self.assembler.config.quiet.0.saturating_add(self.assembler.config.recovery.0);
        let (now, open) = (self.merge.clock, self.assembler.first_arrivals());
        let (balance, losses) =
            (self.ledger.balance(open, now.earlier_by(retries)), self.doubts.bequest(now));
        let checkpoint = |(stream, counted): (usize, i64)| Checkpoint {
            history: balance.history[stream],
            settled: balance.settled[stream],
            mixed: balance.mixed[stream],
            forwarded: balance.forwarded[stream].max(self.inherited[stream].forwarded),
            counted,
            unsettled: balance.unsettled.clone(),
            losses: losses.clone(),
            splits: self.doubts.splits.clone(),
            topic_id: self.inherited[stream].topic_id.clone(),
            ..self.inherited[stream]
        };
        counted.into_iter().enumerate().map(checkpoint).collect()
    }

    /// The offset at which the present phase ends in a stream.
    fn stop(&self, stream: usize) -> i64 {
        match self.phase {
            Phase::History => self.inherited[stream].settled,
            Phase::Mixed => self.inherited[stream].mixed,
            Phase::Fresh => i64::MAX,
        }
    }

    fn mark(&mut self) {
        self.merge.clock = self.merge.clock + Duration::from_nanos(1);
        self.ledger.mark(self.merge.clock, self.merge.positions().collect());
    }

    fn admit_some(&mut self) -> Step {
        let mut bytes = 0;
        while bytes < STEP_BYTES {
            let (stream, time) = match self.merge.next(|stream| self.stop(stream)) {
                Next::Record(stream, time) => (stream, time),
                Next::Unknown => return Step::Starved,
                Next::Nothing => return Step::Idle,
            };
            self.merge.reach(time);
            if self.merge.clock - self.ledger.marked_at() >= MARK_INTERVAL {
                self.mark();
            }
            if let Some((record, follows_hole)) = self.merge.take(stream) {
                bytes += record.request.footprint();
                self.admit(stream, record, follows_hole);
            }
        }
        Step::Busy
    }

    fn admit(&mut self, stream: usize, record: Record, follows_hole: bool) {
        let (Record { offset, request, is_scattered, .. }, now) = (record, self.merge.clock);
        let unread_until = &mut self.doubts.inherited.unread_until;
        if follows_hole && request.signal() != Signal::Metrics {
            *unread_until = now.max(*unread_until);
        } else if !self.has_records {
            *unread_until = now.min(*unread_until);
        }
        self.has_records = true;
        if let Some(outage) = self.outage.as_ref().filter(|outage| outage.start <= now) {
            self.assembler.recover_from(outage.end);
        }
        self.assembler.release_due(now, &mut self.out);
        if request.signal() == Signal::Traces {
            if is_scattered {
                self.assembler.remember(request.spans().map(|span| span.trace_id()), [], now);
            }
            return self.assembler.admit(request.spans(), now, &mut self.out);
        }
        for log in case::evidence_in(&request) {
            self.assembler.admit_evidence(log, now, &mut self.out);
        }
        if offset >= self.inherited[stream].forwarded {
            self.passthrough_since.get_or_insert(now);
            self.passthrough.push(request);
        }
    }

    /// With no record to admit, lets time pass or begins the next phase.
    fn wait_or_move_on(&mut self) -> Step {
        let is_over =
            self.merge.positions().enumerate().all(|(stream, at)| at >= self.stop(stream));
        if self.phase == Phase::Fresh {
            self.await_retries();
        }
        let (unsettled, out) = (&self.unsettled, &mut self.out);
        self.phase = match self.phase {
            Phase::Fresh => {
                self.merge.clock = self.merge.time_of_sighting();
                self.assembler.release_due(self.merge.clock, out);
                return Step::Idle;
            }
            _ if !is_over => return Step::Idle,
            // These began early enough to be settled, yet will be taken for unsettled from now on.
            // Once they have left, the assembler knows their remaining spans for fragments.
            Phase::History => {
                self.assembler.release_where(|id| unsettled.may_contain(id), out);
                Phase::Mixed
            }
            Phase::Mixed => {
                self.assembler.release_where(|id| !unsettled.may_contain(id), out);
                Phase::Fresh
            }
        };
        self.mark();
        Step::Busy
    }

    /// Books what left during `phase`, and discards what the last owner delivered.
    fn sift(&mut self, out: &mut Released, phase: Phase) {
        let is_unsettled = |id| phase == Phase::Fresh || self.unsettled.may_contain(id);
        let is_due = |id| phase != Phase::History && is_unsettled(id);
        for stay in &out.stays {
            self.ledger.note_departure(stay);
            if !is_due(stay.id) {
                self.ledger.note_settled(stay);
            }
            if stay.has_lost_spans && is_unsettled(stay.id) {
                self.doubts.note_loss(stay);
            }
        }
        if phase != Phase::Fresh {
            out.retain(is_due);
        }
        let now = self.merge.clock;
        out.traces.iter_mut().for_each(|trace| trace.complete &= !self.doubts.cover(trace, now));
    }
}
