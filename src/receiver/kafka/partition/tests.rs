//! Plays a written log through owners that stop at random, and compares what they deliver with the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::checkpoint::NoCommitReason;
use super::*;
use crate::assembler::AssemblerLimits;
use crate::testing::{SpanBuilder, evidence, request, span};

const SPANS: usize = 0;
const LOGS: usize = 1;
/// Long after the log was written, so that every owner has a backlog.
const NOW: u64 = 1_000_000;

fn at(millis: u64) -> Time {
    Time(0) + Duration::from_millis(millis)
}

/// The records of a span topic and a log topic, each with the millisecond when it was written.
#[derive(Default)]
struct Log([Vec<(u64, Request)>; 2]);

impl Log {
    fn of(spans: impl IntoIterator<Item = (u64, SpanBuilder)>) -> Self {
        Self([spans.into_iter().map(|(time, span)| (time, request([span]))).collect(), Vec::new()])
    }

    /// Traces of a root over `1 + id % 5` children, any part of which looks whole once the root is
    /// there. A few lose their root, and a few get it only after the rest has been released.
    fn random(rng: &mut fastrand::Rng, traces: u128) -> Self {
        let mut log = Self::default();
        for id in 1..=traces {
            let mut time = rng.u64(1000..60_000);
            log.0[LOGS].push((time, evidence(id, "hello")));
            for child in 2..=size_of_trace(id) {
                log.0[SPANS].push((time, request([span(child, 1).trace(id)])));
                time += if id % 7 == 0 { rng.u64(..9000) } else { rng.u64(..900) };
            }
            let delay = if is_abandoned(id) { 25_000 } else { 0 };
            if id % 31 != 0 {
                log.0[SPANS].push((time + delay, request([span(1, 0).trace(id)])));
            }
        }
        log.0.iter_mut().for_each(|records| records.sort_by_key(|(time, _)| *time));
        log
    }
}

fn size_of_trace(id: u128) -> u64 {
    2 + (id % 5) as u64
}

fn is_abandoned(id: u128) -> bool {
    id.is_multiple_of(29)
}

/// What exporters have confirmed.
#[derive(Default)]
struct Delivered {
    spans: BTreeMap<(u128, u64), usize>,
    /// The trace id, spans and logs of each case that was complete.
    verdicts: Vec<(u128, u64, usize)>,
    logs: usize,
}

/// One instance's ownership of the partition. A token is an index into `shipments`.
struct Owner<'a> {
    log: &'a Log,
    partition: PartitionState<usize>,
    shipments: Vec<Option<(Released, Vec<Request>)>>,
    is_scattered: bool,
    /// The trace id of each case that it shipped for the first time, and how many logs it did.
    evaluated: (Vec<u128>, usize),
}

impl<'a> Owner<'a> {
    fn new(log: &'a Log, from: &[Checkpoint]) -> Self {
        let config = crate::config::from_str("{quiet: 1s, max_wait: 20s, recovery: 5s}").unwrap();
        let limits = AssemblerLimits {
            spans_per_trace: 99,
            bytes_per_trace: 1 << 20,
            history_bytes: 1 << 24,
        };
        let stored = |it: &Checkpoint| Checkpoint::read(it.offset(), &it.note()).unwrap();
        let assembler = Assembler::new(config, limits, Arc::default());
        let partition = PartitionState::resume(assembler, from.iter().map(stored).collect());
        let mut owner = Self {
            log,
            partition,
            shipments: Vec::new(),
            is_scattered: false,
            evaluated: <_>::default(),
        };
        owner.observe_ends(NOW, false);
        owner
    }

    fn fresh(log: &'a Log) -> Self {
        Self::new(log, &[Checkpoint::default(), Checkpoint::default()])
    }

    fn observe_ends(&mut self, now: u64, follows_outage: bool) {
        let ends = self.log.0.iter().map(|records| records.len() as i64).collect();
        if follows_outage {
            self.partition.note_outage(at(NOW)..at(now));
        }
        self.partition.observe(EndOffsets { ends, asked: at(now), answered: at(now) });
    }

    /// Fetches up to `count` records of a stream, and does all that they allow.
    fn read(&mut self, stream: usize, count: usize) {
        let (records, stream) = (&self.log.0[stream], &mut self.partition.streams()[stream]);
        for (offset, (time, request)) in
            (0..).zip(records).skip(stream.fetched() as usize).take(count)
        {
            let (time, request) = (at(*time), request.clone());
            stream.push(Record {
                offset,
                time,
                polled_at: at(NOW),
                request,
                is_scattered: self.is_scattered,
            });
        }
        let (shipments, (cases, logs)) = (&mut self.shipments, &mut self.evaluated);
        let mut ship = |pass, released: Released, passthrough: Vec<Request>| {
            if pass == Pass::First {
                cases.extend(released.traces.iter().map(|trace| trace.id().number()));
                *logs += passthrough.len();
            }
            shipments.push(Some((released, passthrough)));
            ShipmentTokens { token: shipments.len() - 1, held: Vec::new() }
        };
        while self.partition.step(usize::MAX, &mut ship) == StepOutcome::Busy {}
    }

    fn deliver(&mut self, into: &mut Delivered, mut is_confirmed: impl FnMut() -> bool) {
        for (out, logs) in self.shipments.iter_mut().filter_map(|it| it.take_if(|_| is_confirmed()))
        {
            for span in out.traces.iter().flat_map(|trace| trace.spans()).chain(&out.unscored) {
                *into.spans.entry((span.trace_id().number(), span.id().number())).or_default() += 1;
            }
            for trace in out.traces.iter().filter(|trace| trace.complete) {
                into.verdicts.push((
                    trace.id().number(),
                    trace.spans().len() as u64,
                    trace.logs.len(),
                ));
            }
            into.logs += logs.len();
        }
        self.partition.ack_delivered(|token| self.shipments[*token].is_none());
    }

    /// Reads everything, and lets the partition be idle for a minute.
    fn finish(&mut self, into: &mut Delivered) {
        self.read(SPANS, usize::MAX);
        self.read(LOGS, usize::MAX);
        self.observe_ends(NOW + 60_000, false);
        self.read(SPANS, 0);
        self.deliver(into, || true);
    }

    fn verdicts(mut self) -> Vec<(u128, u64, usize)> {
        let mut delivered = Delivered::default();
        self.finish(&mut delivered);
        delivered.verdicts
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Handover {
    /// After everything that was released has been delivered and committed.
    Orderly,
    Crash,
    /// A crash, with so many traces in flight that a checkpoint can tell none from another.
    CrashWithFullFilter,
}

fn play(log: &Log, rng: &mut fastrand::Rng, handover: Handover) -> Delivered {
    let (mut owner, mut delivered) = (Owner::fresh(log), Delivered::default());
    let mut committed = owner.partition.checkpoints();
    for _ in 0..400 {
        owner.read(rng.usize(..2), rng.usize(..30));
        let stops = rng.u8(..40) == 0;
        let is_orderly = stops && handover == Handover::Orderly;
        owner.deliver(&mut delivered, || is_orderly || rng.bool());
        owner.partition.note_evaluated(|_| rng.bool());
        if is_orderly || rng.u8(..4) == 0 {
            committed = owner.partition.checkpoints();
        }
        if handover == Handover::CrashWithFullFilter {
            committed[SPANS].unevaluated = UnevaluatedTraces::from_bytes(&[0xff; 2048]).unwrap();
        }
        if stops {
            owner = Owner::new(log, &committed);
        }
    }
    owner.finish(&mut delivered);
    let offsets = Vec::from_iter(owner.partition.checkpoints().iter().map(Checkpoint::offset));
    assert_eq!(offsets, log.0.each_ref().map(|records| records.len() as i64));
    delivered
}

#[test]
fn a_handover_loses_no_span_and_scores_no_fragment() {
    const TRACES: u128 = 300;
    for handover in [Handover::Orderly, Handover::Crash, Handover::CrashWithFullFilter] {
        let mut repeats = 0;
        for seed in 0..6 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (log, case) = (Log::random(&mut rng, TRACES), format!("{handover:?}, seed {seed}"));
            let Delivered { spans, verdicts, logs } = play(&log, &mut rng, handover);
            let whole = (1..=TRACES).filter(|&id| id % 31 != 0 && !is_abandoned(id));
            let want = BTreeSet::from_iter(whole.map(|id| (id, size_of_trace(id), 1)));
            assert_eq!(BTreeSet::from_iter(verdicts), want, "{case}");
            assert_eq!(spans.len(), log.0[SPANS].len(), "{case}");
            assert!(logs >= log.0[LOGS].len(), "{case}");
            repeats += spans.values().sum::<usize>() - spans.len() + logs - log.0[LOGS].len();
        }
        assert_eq!(repeats == 0, handover == Handover::Orderly, "{handover:?}: {repeats} repeats");
    }
}

#[test]
fn handovers_during_outages_deliver_every_case_and_evaluate_it_once() {
    const TRACES: u128 = 300;
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let log = Log::random(&mut rng, TRACES);
        let (mut owner, mut delivered) = (Owner::fresh(&log), Delivered::default());
        let (mut cases, mut logs, mut abandoned) = (Vec::new(), 0, 0);
        for round in (0..400).rev() {
            owner.read(rng.usize(..2), rng.usize(..16));
            let is_down = round / 40 % 2 == 1;
            owner.deliver(&mut delivered, || !is_down && rng.bool());
            if round == 0 {
                owner.finish(&mut delivered);
            }
            if round == 0 || rng.u8(..12) == 0 {
                owner.partition.note_evaluated(|_| true);
                abandoned += owner.shipments.iter().flatten().count();
                cases.append(&mut owner.evaluated.0);
                logs += owner.evaluated.1;
                let checkpoints = owner.partition.checkpoints();
                owner = Owner::new(&log, &checkpoints);
                // Most owners catch up at once. The others may hand over in the middle of their replay.
                for (stream, it) in checkpoints.iter().enumerate().filter(|_| rng.u8(..4) > 0) {
                    owner.read(stream, (it.counted - it.history) as usize);
                }
            }
        }
        assert!(abandoned > 20, "seed {seed}: only {abandoned} shipments were left undelivered");
        cases.sort_unstable();
        let rooted = (1..=TRACES).filter(|id| id % 31 != 0);
        assert_eq!(cases, Vec::from_iter(rooted.clone()), "seed {seed}");
        assert_eq!(logs, log.0[LOGS].len(), "seed {seed}");
        let whole = rooted.filter(|&id| !is_abandoned(id)).map(|id| (id, size_of_trace(id), 1));
        assert_eq!(BTreeSet::from_iter(delivered.verdicts), whole.collect(), "seed {seed}");
        assert_eq!(delivered.spans.len(), log.0[SPANS].len(), "seed {seed}");
        assert!(delivered.logs >= logs, "seed {seed}");
    }
}

#[test]
fn a_root_that_is_sent_again_after_a_handover_is_not_scored_alone() {
    let log = Log::of([
        (1000, span(2, 1)),
        (1000, span(1, 0)),
        (3000, span(1, 0).trace(2)),
        (4000, span(1, 0)),
    ]);
    let (mut first, mut delivered) = (Owner::fresh(&log), Delivered::default());
    first.read(SPANS, 3);
    first.deliver(&mut delivered, || true);
    let checkpoints = first.partition.checkpoints();
    assert_eq!((delivered.verdicts, checkpoints[SPANS].offset()), (vec![(1, 2, 0)], 2));
    assert_eq!(Owner::new(&log, &checkpoints).verdicts(), [(2, 1, 0)]);
}

#[test]
fn time_passes_only_for_records_and_for_word_that_there_are_none() {
    let log = Log::of([(1000, span(1, 0)), (1900, span(2, 1))]);
    for (case, records, now, follows_outage, want) in [
        ("a record is yet to be fetched", 1, NOW + 60_000, false, 0),
        ("too soon", 2, NOW + 900, false, 0),
        ("quiet", 2, NOW + 1100, false, 1),
        ("producers may be retrying", 2, NOW + 60_000, true, 0),
    ] {
        let mut owner = Owner::fresh(&log);
        owner.read(SPANS, records);
        owner.observe_ends(now, follows_outage);
        owner.read(SPANS, 0);
        assert_eq!(owner.shipments.len(), want, "{case}");
    }
}

#[test]
fn producers_get_time_to_retry_however_far_behind_an_outage_finds_the_reader() {
    // The root and a child look whole. Another producer is back before the one with the second child.
    let spans = [
        (NOW - 5000, span(1, 0).trace(2)),
        (NOW - 10, span(1, 0)),
        (NOW - 10, span(2, 1)),
        (NOW + 9000, span(1, 0).trace(3)),
        (NOW + 12_000, span(3, 1)),
    ];
    let (before, after) = (Log::of(spans[..3].to_vec()), Log::of(spans.clone()));
    for (read, is_idle_first) in [(0, false), (2, false), (2, true), (3, false), (3, true)] {
        let mut owner = Owner::fresh(&before);
        owner.read(SPANS, read);
        owner.observe_ends(NOW + 8000, true);
        if is_idle_first {
            owner.read(SPANS, 3);
            owner.observe_ends(NOW + 8500, false);
            owner.read(SPANS, 0);
        }
        owner.log = &after;
        owner.observe_ends(NOW + 12_000, false);
        assert!(owner.verdicts().contains(&(1, 3, 0)), "after {read} records");
    }
}

#[test]
fn a_step_that_evicts_admits_nothing() {
    let log = Log::of((1..=20).map(|id| (1000, span(2, 1).trace(id))));
    let mut owner = Owner::fresh(&log);
    owner.read(SPANS, 10);
    let record = Record {
        offset: 10,
        time: at(1000),
        polled_at: at(NOW),
        request: log.0[SPANS][10].1.clone(),
        is_scattered: false,
    };
    owner.partition.streams()[SPANS].push(record);
    let max_held_bytes = owner.partition.assembler().open_bytes() - 1;
    owner.partition.step(max_held_bytes, |_, _, _| ShipmentTokens { token: 0, held: Vec::new() });
    assert_eq!(owner.partition.assembler().open_traces(), 9);
}

#[test]
fn a_trace_that_began_before_what_could_be_read_gets_no_verdict() {
    let root = |id, start| span(1, 0).trace(id).millis(start, 9000);
    let unread = (0..20).map(|id| (5000, span(2 + id, 1).trace(1)));
    let log = Log::of(unread.chain([(9000, root(1, 4000)), (9500, root(2, 9100))]));
    let from_the_middle = [Checkpoint::at(20, at(NOW)), Checkpoint::default()];
    assert_eq!(Owner::new(&log, &from_the_middle).verdicts(), [(2, 1, 0)]);

    let mut overtaken = Owner::fresh(&log);
    assert!(overtaken.partition.streams()[SPANS].skip_to(20));
    assert_eq!(overtaken.verdicts(), [(2, 1, 0)]);

    let mut barely_overtaken = Owner::fresh(&log);
    assert!(barely_overtaken.partition.streams()[SPANS].begin_at(1));
    assert_eq!(barely_overtaken.verdicts(), [(2, 1, 0)]);

    assert_eq!(Owner::fresh(&log).verdicts(), [(1, 21, 0), (2, 1, 0)]);
    assert_eq!(Owner { is_scattered: true, ..Owner::fresh(&log) }.verdicts(), []);
}

#[test]
fn traces_in_flight_while_partitions_are_added_get_no_verdict_from_any_owner() {
    // The topic grows between 20 s and 22 s, and every producer knows by 40 s.
    let root = |id, start, end| (end, span(1, 0).trace(id).millis(start, end));
    let log = Log::of([
        root(1, 9000, 10_000),
        root(2, 14_000, 15_000),
        root(3, 10_000, 19_500),
        root(4, 30_000, 31_000),
        root(5, 39_000, 60_000),
        root(6, 59_000, 61_000),
    ]);
    let grow = |owner: &mut Owner<'_>| {
        let after =
            owner.partition.note_partition_count(SPANS, 8, at(22_000)).expect("it has grown");
        owner.partition.note_split(after..at(40_000));
    };
    // One record at a time, because a trace counts as released at the end of its step.
    let read = |owner: &mut Owner<'_>, count| (0..count).for_each(|_| owner.read(SPANS, 1));
    for (read_first, successor_notices) in [(0, false), (0, true), (2, true), (4, false)] {
        let (mut first, mut delivered) = (Owner::fresh(&log), Delivered::default());
        for asked in [1000, 20_000] {
            assert_eq!(first.partition.note_partition_count(SPANS, 6, at(asked)), None);
        }
        if !successor_notices {
            grow(&mut first);
        }
        read(&mut first, read_first);
        first.deliver(&mut delivered, || true);
        let mut second = Owner::new(&log, &first.partition.checkpoints());
        if successor_notices {
            grow(&mut second);
        }
        assert_eq!(second.partition.note_partition_count(SPANS, 8, at(23_000)), None);
        read(&mut second, 6);
        second.finish(&mut delivered);
        // The second is found to have been quiet only when the third arrives.
        assert_eq!(delivered.verdicts, [(1, 1, 0), (6, 1, 0)], "after {read_first} records");
        assert_eq!(delivered.spans.len(), 6);
    }
}

#[test]
fn what_was_read_of_a_topic_that_is_gone_leaves_without_a_verdict() {
    let log = Log::of([(1000, span(1, 0)), (9000, span(1, 0).trace(2))]);
    let (mut owner, mut delivered) = (Owner::fresh(&log), Delivered::default());
    owner.read(SPANS, 1);
    let (time, request) = (at(9000), log.0[SPANS][1].1.clone());
    owner.partition.streams()[SPANS].push(Record {
        offset: 1,
        time,
        polled_at: at(NOW),
        request,
        is_scattered: false,
    });
    owner.partition.abandon(SPANS, true, |_, released, passthrough| {
        owner.shipments.push(Some((released, passthrough)));
        ShipmentTokens { token: 0, held: Vec::new() }
    });
    owner.deliver(&mut delivered, || true);
    assert_eq!((delivered.spans.len(), delivered.verdicts), (2, vec![]));
}

#[test]
fn a_record_that_may_be_of_a_recreated_topic_waits_for_newer_end_offsets() {
    let log = Log::of([(1000, span(1, 0)), (NOW + 500, span(1, 0).trace(2))]);
    let mut owner = Owner::fresh(&log);
    owner.read(SPANS, 1);
    let (time, request) = (at(NOW + 500), log.0[SPANS][1].1.clone());
    let record = Record { offset: 1, time, polled_at: time, request, is_scattered: false };
    owner.partition.streams()[SPANS].push(record);
    owner.read(SPANS, 0);
    assert_eq!((owner.partition.lag(), owner.shipments.len()), (1, 0));
    owner.observe_ends(NOW + 600, false);
    owner.read(SPANS, 0);
    assert_eq!((owner.partition.lag(), owner.shipments.len()), (0, 1));
}

#[test]
fn a_backlog_is_scored_between_two_times_that_its_topic_grew() {
    let root = |id, end| (end, span(1, 0).trace(id).millis(end - 500, end));
    let log = Log::of([root(1, 15_000), root(2, 40_000), root(3, 50_000), root(4, 85_000)]);
    let mut first = Owner::fresh(&log);
    first.partition.note_split(at(10_000)..at(20_000));
    first.partition.note_split(at(80_000)..at(90_000));
    let mut second = Owner::new(&log, &first.partition.checkpoints());
    let mut delivered = Delivered::default();
    (0..3).for_each(|_| second.read(SPANS, 1));
    second.finish(&mut delivered);
    // The third is found to have been quiet only when the fourth arrives.
    assert_eq!(delivered.verdicts, [(2, 1, 0)]);
}

#[test]
fn the_first_partition_tells_a_topic_that_grew_from_one_made_anew() {
    let (log, recreated_by, noticed) = (Log::default(), at(5000), at(9000));
    let reasons = |from: Checkpoint, partition_counts: &[usize], id| {
        let mut owner = Owner::new(&log, &[from.of_topic("id"), Checkpoint::default()]);
        for &partition_count in partition_counts {
            if let Some(after) =
                owner.partition.note_partition_count(SPANS, partition_count, at(6000))
            {
                owner.partition.note_split(after..at(8000));
            }
        }
        let first = Owner::new(&log, &owner.partition.checkpoints()).partition.checkpoints();
        [1, 2].map(|number| first[SPANS].no_commit_reason(number, id, noticed))
    };
    let (plain, recreated) =
        (Checkpoint::default, || Checkpoint::default().in_topic_recreated_by(recreated_by));
    let (added, anew) = (Some(NoCommitReason::Added), |by| Some(NoCommitReason::Recreated(by)));
    assert_eq!(reasons(plain(), &[0, 4, 2, 4], "id"), [None, None], "some brokers were behind");
    assert_eq!(reasons(plain(), &[2, 4], "id"), [None, added]);
    assert_eq!(reasons(recreated(), &[4], "id"), [anew(recreated_by); 2]);
    assert_eq!(reasons(recreated(), &[2, 4], "id"), [anew(recreated_by), added]);
    assert_eq!(reasons(plain(), &[2], "other"), [anew(noticed); 2]);
}
