//! Assembles the traces of one Kafka partition in the records' time, and says where a successor resumes.
//!
//! The state covers the partitions of one number in all topics, so that logs meet their spans. Each of
//! those is a *stream*. The next owner replays the records from a [`Checkpoint`] through its own
//! assembler, and discards what was already delivered. That rebuilds the open traces and the history of
//! released ones.
//!
//! Invariant: no I/O and no clock here.
//! Invariant: a span is discarded only if its trace was acked. Where a checkpoint is unsure, the trace
//! is sent again: whole, or else as partial.
//! Invariant: a trace that an earlier owner evaluated is shipped only as a [`Pass::Repeat`].

mod bloom_filter;
mod checkpoint;
mod gap_tracker;
mod merge;
mod offset_tracker;
mod splits;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use self::checkpoint::UnevaluatedTraces;
pub(super) use self::checkpoint::{Checkpoint, NoCommitReason};
use self::gap_tracker::{GapTracker, Losses};
pub(super) use self::merge::{EndOffsets, Record, Stream};
use self::merge::{NextRecord, StreamMerge};
use self::offset_tracker::OffsetTracker;
use crate::assembler::{Assembler, Released};
use crate::model::case;
use crate::otlp::{Request, Signal, TraceId};
use crate::util::clock::Time;

/// How often offsets are marked with a time. A successor replays up to this much more than it must.
const MARK_INTERVAL: Duration = Duration::from_millis(250);
/// The most that one step admits, so that partitions take turns and pressure is noticed.
const STEP_BYTES: usize = 1 << 20;

/// Which range of offsets is being read, by what the previous owner delivered of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ReplayPhase {
    /// Everything was delivered, so the records only rebuild the assembler's history.
    History,
    /// Everything but the unevaluated traces was delivered.
    Mixed,
    /// Everything but the unevaluated traces was counted and judged, and may not have been delivered.
    Evaluated,
    /// Nothing was evaluated.
    Fresh,
}

/// Whether something is shipped for the first time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    First,
    /// An earlier owner has counted and judged it, so it only has to be delivered.
    Repeat,
}

/// Logs and metrics that wait to be shipped.
#[derive(Default)]
struct Passthrough {
    requests: Vec<Request>,
    /// When the first arrived.
    since: Option<Time>,
}

/// Why a step ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StepOutcome {
    /// There may be more to do at once.
    Busy,
    /// A stream has records that were not fetched yet.
    Starved,
    /// There is nothing to do until new [`EndOffsets`] arrive.
    Idle,
}

/// The delivery tokens for what a step released.
pub(super) struct ShipmentTokens<R> {
    /// The token for everything but the held cases.
    pub token: R,
    /// The cases that wait for a result, each with a token of its own.
    pub held: Vec<(TraceId, R)>,
}

/// One partition's traces and offsets. An `R` is a token that tells whether a shipment has been delivered.
pub(super) struct PartitionState<R> {
    assembler: Assembler,
    merge: StreamMerge,
    offsets: OffsetTracker<R>,
    gaps: GapTracker,
    /// Where the last owner stopped, for each stream.
    inherited: Vec<Checkpoint>,
    unevaluated: UnevaluatedTraces,
    phase: ReplayPhase,
    /// When the replay passed the records that were delivered.
    mixed_until: Time,
    out: Released,
    /// For each [`Pass`].
    passthrough: [Passthrough; 2],
    has_records: bool,
    /// The cluster's last outage, by this machine's clock.
    outage: Option<Range<Time>>,
}

impl<R> PartitionState<R> {
    /// Resumes from a checkpoint for each stream, with an empty assembler.
    pub(super) fn resume(assembler: Assembler, inherited: Vec<Checkpoint>) -> Self {
        let (mut unevaluated, mut losses) = (UnevaluatedTraces::default(), Losses::default());
        for checkpoint in &inherited {
            unevaluated.add_all(&checkpoint.unevaluated);
            losses.add_all(&checkpoint.losses);
        }
        let splits = inherited.iter().flat_map(|checkpoint| checkpoint.splits.iter()).collect();
        let gaps = GapTracker::new(losses, splits, &assembler.config);
        let streams = inherited.iter().map(|from| Stream::new(from.history, from.acked));
        let merge = StreamMerge::new(streams.collect());
        Self {
            offsets: OffsetTracker::new(merge.positions().collect()),
            gaps,
            assembler,
            merge,
            inherited,
            unevaluated,
            phase: ReplayPhase::History,
            mixed_until: Time(u64::MAX),
            out: Released::default(),
            passthrough: <_>::default(),
            has_records: false,
            outage: None,
        }
    }

    /// The streams, in the order of their checkpoints.
    pub(super) fn streams(&mut self) -> &mut [Stream] {
        &mut self.merge.streams
    }

    /// The assembler of the open traces.
    pub(super) fn assembler(&self) -> &Assembler {
        &self.assembler
    }

    /// Whether no earlier owner has counted this record of a stream.
    pub(super) fn is_uncounted(&self, stream: usize, offset: i64) -> bool {
        offset >= self.inherited[stream].counted
    }

    /// How many records were written and have not been admitted.
    pub(super) fn lag(&self) -> i64 {
        self.merge.lag()
    }

    /// Learns where the streams end.
    pub(super) fn observe(&mut self, end_offsets: EndOffsets) {
        self.merge.observe(end_offsets);
    }

    /// Learns that a stream's topic had `partition_count` partitions when it was `asked`.
    ///
    /// If the topic has grown, this returns the last time at which it had not.
    pub(super) fn note_partition_count(
        &mut self,
        stream: usize,
        partition_count: usize,
        asked: Time,
    ) -> Option<Time> {
        let known = &mut self.inherited[stream];
        let grew_after = (1..partition_count)
            .contains(&known.partition_count)
            .then_some(known.partition_count_at);
        if known.first_partition_count == 0 {
            known.first_partition_count = partition_count;
        }
        // The time matters only to unread records. Updating it without any would make an idle partition
        // commit.
        if partition_count > known.partition_count
            || (partition_count == known.partition_count && self.merge.lag() > 0)
        {
            (known.partition_count, known.partition_count_at) = (partition_count, asked);
        }
        grew_after
    }

    /// Withholds verdicts from the traces that were in flight during `time`.
    pub(super) fn note_split(&mut self, time: Range<Time>) {
        self.gaps.splits.add(time);
    }

    /// Learns when the cluster could not be reached. Once reading gets there, producers are given time to retry.
    ///
    /// In a backlog the outage is still far ahead, and waiting for it now would keep every trace open
    /// until then.
    pub(super) fn note_outage(&mut self, outage: Range<Time>) {
        self.outage = Some(outage);
        if self.merge.lag() == 0 {
            self.await_retries();
        }
    }

    /// Gives producers time to retry. Call it only once every record from before the outage has been read.
    fn await_retries(&mut self) {
        if let Some(outage) = self.outage.as_ref().filter(|_| self.has_records) {
            self.assembler.wait_for_retries_after(self.merge.in_records_time(outage.end));
        }
    }

    /// Admits some records, and gives `ship` the released traces and the logs and metrics to pass on.
    ///
    /// If more than `max_held_bytes` are held, it evicts the oldest traces instead.
    pub(super) fn step(
        &mut self,
        max_held_bytes: usize,
        ship: impl FnMut(Pass, Released, Vec<Request>) -> ShipmentTokens<R>,
    ) -> StepOutcome {
        let phase = self.phase;
        let step = if self.assembler.open_bytes() > max_held_bytes {
            self.assembler.evict_to(max_held_bytes, &mut self.out);
            StepOutcome::Busy
        } else {
            self.admit_some()
        };
        let step = if step == StepOutcome::Idle { self.advance_time_or_phase() } else { step };
        self.ship_released(phase, ship);
        step
    }

    /// Ships what was read of a stream whose topic is gone, since nobody can read it again.
    ///
    /// If the stream `has_spans`, every open trace is released as partial.
    pub(super) fn abandon(
        &mut self,
        stream: usize,
        has_spans: bool,
        ship: impl FnMut(Pass, Released, Vec<Request>) -> ShipmentTokens<R>,
    ) {
        // The clock does not move, so that no trace completes without the other streams' records.
        while self.merge.streams[stream].position() < self.stop(stream)
            && let Some((record, follows_hole)) = self.merge.take(stream)
        {
            self.admit(stream, record, follows_hole);
        }
        if has_spans {
            self.assembler.evict_to(0, &mut self.out);
        }
        self.ship_released(self.phase, ship);
    }

    /// Ships what was released during `phase`, and tracks its delivery.
    fn ship_released(
        &mut self,
        phase: ReplayPhase,
        mut ship: impl FnMut(Pass, Released, Vec<Request>) -> ShipmentTokens<R>,
    ) {
        for (pass, mut out) in self.take_released(phase) {
            let Passthrough { requests, since } =
                std::mem::take(&mut self.passthrough[pass as usize]);
            if out.windows.is_empty() && out.unscored.is_empty() && requests.is_empty() {
                continue;
            }
            let windows = std::mem::take(&mut out.windows);
            let ShipmentTokens { token, held } = ship(pass, out, requests);
            if !held.is_empty() {
                let mut by_id = HashMap::<_, Vec<_>>::default();
                windows.iter().for_each(|window| by_id.entry(window.id).or_default().push(*window));
                for (id, token) in held {
                    self.offsets.track(
                        token,
                        by_id.get(&id).cloned().unwrap_or_default(),
                        None,
                        false,
                    );
                }
            }
            self.offsets.track(token, windows, since, pass == Pass::Repeat);
        }
    }

    /// The tokens of the shipments that are not acked.
    pub(super) fn tokens(&mut self) -> impl Iterator<Item = &mut R> {
        self.offsets.tokens()
    }

    /// Notes each shipment whose token `is_evaluated`, so that no successor counts or judges it again.
    pub(super) fn note_evaluated(&mut self, is_evaluated: impl FnMut(&mut R) -> bool) {
        self.offsets.note_evaluated(is_evaluated);
    }

    /// Acks each shipment whose token `is_delivered`, which lets checkpoints move past it.
    pub(super) fn ack_delivered(&mut self, is_delivered: impl FnMut(&mut R) -> bool) {
        self.offsets.ack_delivered(is_delivered);
    }

    /// Where a successor would resume, for each stream.
    pub(super) fn checkpoints(&mut self) -> Vec<Checkpoint> {
        let fetched = self.merge.streams.iter().map(Stream::fetched);
        let counted = fetched.zip(&self.inherited).map(|(fetched, last)| fetched.max(last.counted));
        let counted: Vec<_> = counted.collect();
        if self.phase != ReplayPhase::Fresh {
            let inherited = self.inherited.iter().cloned().zip(counted);
            let splits = || self.gaps.splits.clone();
            return inherited
                .map(|(last, counted)| Checkpoint { counted, splits: splits(), ..last })
                .collect();
        }
        self.mark();
        // A producer that retries may still send part of a released trace again.
        let retries =
            self.assembler.config.quiet.0.saturating_add(self.assembler.config.recovery.0);
        let (now, open) = (self.merge.clock, self.assembler.first_arrivals());
        let (commit_offsets, losses) = (
            self.offsets.commit_offsets(open, now.earlier_by(retries)),
            self.gaps.losses_to_commit(now),
        );
        let checkpoint = |(stream, counted): (usize, i64)| Checkpoint {
            history: commit_offsets.history[stream],
            acked: commit_offsets.acked[stream],
            mixed: commit_offsets.mixed[stream],
            evaluated: commit_offsets.evaluated[stream],
            forwarded: commit_offsets.forwarded[stream].max(self.inherited[stream].forwarded),
            feedback: commit_offsets.feedback[stream].max(self.inherited[stream].feedback),
            counted,
            unevaluated: commit_offsets.unevaluated.clone(),
            losses: losses.clone(),
            splits: self.gaps.splits.clone(),
            topic_id: self.inherited[stream].topic_id.clone(),
            ..self.inherited[stream]
        };
        counted.into_iter().enumerate().map(checkpoint).collect()
    }

    /// The offset at which the present phase ends in a stream.
    fn stop(&self, stream: usize) -> i64 {
        match self.phase {
            ReplayPhase::History => self.inherited[stream].acked,
            ReplayPhase::Mixed => self.inherited[stream].mixed,
            ReplayPhase::Evaluated => self.inherited[stream].evaluated,
            ReplayPhase::Fresh => i64::MAX,
        }
    }

    fn mark(&mut self) {
        self.merge.clock = self.merge.clock + Duration::from_nanos(1);
        self.offsets.mark(self.merge.clock, self.merge.positions().collect());
    }

    fn admit_some(&mut self) -> StepOutcome {
        let mut bytes = 0;
        while bytes < STEP_BYTES {
            let (stream, time) = match self.merge.next(|stream| self.stop(stream)) {
                NextRecord::Record(stream, time) => (stream, time),
                NextRecord::Unknown => return StepOutcome::Starved,
                NextRecord::Nothing => return StepOutcome::Idle,
            };
            self.merge.advance_clock(time);
            if self.merge.clock - self.offsets.marked_at() >= MARK_INTERVAL {
                self.mark();
            }
            if let Some((record, follows_hole)) = self.merge.take(stream) {
                bytes += record.request.footprint();
                self.admit(stream, record, follows_hole);
            }
        }
        StepOutcome::Busy
    }

    fn admit(&mut self, stream: usize, record: Record, follows_hole: bool) {
        let (Record { offset, request, is_scattered, .. }, now) = (record, self.merge.clock);
        let unread_until = &mut self.gaps.inherited.unread_until;
        if follows_hole && request.signal() != Signal::Metrics {
            *unread_until = now.max(*unread_until);
        } else if !self.has_records {
            *unread_until = now.min(*unread_until);
        }
        self.has_records = true;
        if let Some(outage) = self.outage.as_ref().filter(|outage| outage.start <= now) {
            self.assembler.wait_for_retries_after(outage.end);
        }
        self.assembler.release_due(now, &mut self.out);
        if request.signal() == Signal::Traces {
            if is_scattered {
                self.assembler.remember(request.spans().map(|span| span.trace_id()), [], now);
            }
            return self.assembler.admit(request.spans(), now, &mut self.out);
        }
        for log in case::evidence_in(&request) {
            self.assembler.admit_content_log(log, now, &mut self.out);
        }
        let Checkpoint { forwarded, feedback, .. } = self.inherited[stream];
        if offset >= forwarded {
            let pass = if offset < feedback { Pass::Repeat } else { Pass::First };
            let Passthrough { requests, since } = &mut self.passthrough[pass as usize];
            since.get_or_insert(now);
            requests.push(request);
        }
    }

    /// With no record to admit, lets time pass or begins the next phase.
    fn advance_time_or_phase(&mut self) -> StepOutcome {
        let is_over =
            self.merge.positions().enumerate().all(|(stream, at)| at >= self.stop(stream));
        if self.phase == ReplayPhase::Fresh {
            self.await_retries();
        }
        let (unevaluated, out) = (&self.unevaluated, &mut self.out);
        self.phase = match self.phase {
            ReplayPhase::Fresh => {
                self.merge.clock = self.merge.time_at_end_offsets();
                self.assembler.release_due(self.merge.clock, out);
                return StepOutcome::Idle;
            }
            _ if !is_over => return StepOutcome::Idle,
            // These traces began early enough to be acked, but the Bloom filter matches them falsely.
            // Releasing them now lets the assembler recognise their remaining spans as fragments.
            ReplayPhase::History => {
                self.assembler.release_where(|id| unevaluated.may_contain(id), out);
                ReplayPhase::Mixed
            }
            ReplayPhase::Mixed => ReplayPhase::Evaluated,
            ReplayPhase::Evaluated => {
                self.assembler.release_where(|id| !unevaluated.may_contain(id), out);
                ReplayPhase::Fresh
            }
        };
        self.mark();
        if self.phase == ReplayPhase::Evaluated {
            self.mixed_until = self.merge.clock;
        }
        StepOutcome::Busy
    }

    /// Records what was released during `phase`, discards what the last owner delivered, and divides the
    /// rest by whether that owner evaluated it.
    fn take_released(&mut self, phase: ReplayPhase) -> [(Pass, Released); 2] {
        let (mut out, mut repeats) = (std::mem::take(&mut self.out), Released::default());
        let is_unevaluated = |id| phase == ReplayPhase::Fresh || self.unevaluated.may_contain(id);
        for window in &out.windows {
            self.offsets.note_released(window);
            if window.has_lost_spans && is_unevaluated(window.id) {
                self.gaps.note_loss(window);
            }
        }
        if phase != ReplayPhase::Fresh {
            let mut evaluated =
                out.extract(|id| phase == ReplayPhase::History || !is_unevaluated(id));
            let undelivered =
                evaluated.windows.iter().filter(|it| it.last_arrival >= self.mixed_until);
            let undelivered = HashSet::from_iter(undelivered.map(|window| window.id));
            repeats = evaluated.extract(|id| undelivered.contains(&id));
            evaluated.windows.iter().for_each(|window| self.offsets.note_acked(window));
            // What began earlier was delivered. A commit must not move back to it, because the history
            // holds only fragments of the traces around it.
            for window in &mut repeats.windows {
                window.first_arrival = window.first_arrival.max(self.mixed_until);
            }
        }
        for trace in out.traces.iter_mut().chain(&mut repeats.traces) {
            trace.complete &= !self.gaps.may_be_incomplete(trace, self.merge.clock);
        }
        [(Pass::Repeat, repeats), (Pass::First, out)]
    }
}
