//! The journal against a model, and under damage.

mod cursors;
mod format;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::delivery::storage::{Storage, StorageError};
use crate::model::score::{Direction, Evaluation, Rank, Reason, Score, ScoreSpec, ScoreValue};
use crate::model::shipment::{Keep, ScoredCase, Stage};
use crate::model::trace::Trace;
use crate::otlp::Span;
use crate::testing::{evidence, request, span, trace};

/// Segments of 8 KiB.
const SETTINGS: Settings =
    Settings { max_bytes: 256 << 10, sync: SyncPolicy::Interval, usual_wait: Duration::ZERO };

/// A process with one exporter. Dropping it is a crash.
struct Process {
    journal: Arc<Journal>,
    recovered: Recovered,
    _storage: Storage,
}

impl Process {
    fn start(directory: &Path) -> Self {
        let process = Self::open(directory);
        process.journal.register("sink", Retention::UntilAcked);
        process
    }

    /// A process that has registered no lane yet.
    fn open(directory: &Path) -> Self {
        let storage = Storage::open(directory.to_owned()).unwrap();
        let (journal, recovered) =
            Journal::open(&storage, SETTINGS, &Memory::new(1 << 30), &Telemetry::default())
                .unwrap();
        Self { journal, recovered, _storage: storage }
    }

    fn receive(&self, ids: impl IntoIterator<Item = u64>) -> Result<Vec<Span>, Full> {
        let sent = request(
            ids.into_iter()
                .map(|id| span(id, 0).trace(id.into()).attribute("text", format!("{id:>900}"))),
        );
        self.journal.record_request(&sent, &[]).map(|()| sent.spans().collect())
    }

    fn ship(&self, shipment: &Shipment) -> u64 {
        let mut number = 0;
        self.journal.record_shipment(shipment, |recorded, _, _| number = recorded);
        number
    }

    fn ship_spans(&self, unscored: Vec<Span>) -> u64 {
        self.ship(&Shipment { unscored, ..Shipment::default() })
    }

    fn backlog(&self, exporter: &str) -> Vec<(u64, Shipment)> {
        self.journal.backlog(exporter).into_iter().flat_map(|(shipments, _)| shipments).collect()
    }

    fn run_upkeep(&self) {
        self.journal.run_upkeep(Time::now() + Duration::from_millis(1));
    }
}

/// The ids of spans made by [`Process::receive`], whose content must have survived.
fn ids(spans: &[Span]) -> Vec<u64> {
    let checked = |span: &Span| {
        assert_eq!(span.str("text"), Some(&*format!("{:>900}", span.id().number())));
        assert_eq!(span.origin().service(), "app");
        span.id().number()
    };
    spans.iter().map(checked).collect()
}

fn segments(directory: &Path) -> Vec<PathBuf> {
    segment::Segment::list(&directory.join("journal"))
        .unwrap()
        .into_iter()
        .map(|segment| segment.path)
        .collect()
}

#[derive(Debug, Clone)]
enum Operation {
    Receive(u64),
    /// Ships the waiting spans whose index has a bit set here.
    Ship(u32),
    AckAllBut(usize),
    RunUpkeep,
    Crash,
    Stop,
}

fn operation() -> impl Strategy<Value = Operation> {
    prop_oneof![
        8 => (1..8_u64).prop_map(Operation::Receive),
        8 => (any::<u32>(), any::<u32>()).prop_map(|(some, more)| Operation::Ship((some | more) & !1)),
        4 => (0..3_usize).prop_map(Operation::AckAllBut),
        3 => Just(Operation::RunUpkeep),
        1 => Just(Operation::Crash),
        1 => Just(Operation::Stop),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..<_>::default() })]

    /// The model: a set of spans that wait, and a list of shipments that are not acked.
    #[test]
    fn a_restart_finds_exactly_what_waited_and_what_was_unacked(operations in prop::collection::vec(operation(), 1..90)) {
        let directory = TempDir::new().unwrap();
        let mut process = Process::start(directory.path());
        let (mut next_id, mut waiting, mut unacked) = (1, Vec::<Span>::new(), BTreeMap::<u64, Vec<u64>>::new());
        for operation in operations.into_iter().chain([Operation::Crash]) {
            match operation {
                Operation::Receive(count) => {
                    waiting.extend(process.receive(next_id..next_id + count).unwrap_or_default());
                    next_id += count;
                }
                Operation::Ship(mask) => {
                    let mut places = (0..32).cycle();
                    let mut spans: Vec<_> = waiting.extract_if(.., |_| mask >> places.next().unwrap() & 1 == 1).collect();
                    Span::detach(&mut spans);
                    let shipped = ids(&spans);
                    unacked.insert(process.ship_spans(spans), shipped);
                }
                Operation::AckAllBut(count) => {
                    while unacked.len() > count {
                        process.journal.ack("sink", unacked.pop_first().unwrap().0);
                    }
                }
                Operation::RunUpkeep => process.run_upkeep(),
                Operation::Crash | Operation::Stop => {
                    let is_crash = matches!(operation, Operation::Crash);
                    if !is_crash {
                        process.journal.close(false);
                    }
                    drop(process);
                    process = Process::start(directory.path());
                    let recovered = std::mem::take(&mut process.recovered);
                    prop_assert!(recovered.expect_retries || !is_crash);
                    prop_assert_eq!(recovered.spans.len(), waiting.len());
                    prop_assert_eq!(BTreeSet::from_iter(ids(&recovered.spans)), BTreeSet::from_iter(ids(&waiting)));
                    let backlog = process.backlog("sink").into_iter().map(|(number, shipment)| (number, ids(&shipment.unscored)));
                    prop_assert_eq!(&backlog.collect::<BTreeMap<_, _>>(), &unacked);
                    prop_assert_eq!((process.journal.metrics.damaged.get(), recovered.lost.len()), (0, 0));
                    waiting = recovered.spans;
                }
            }
        }
    }
}

#[test]
fn a_waiting_span_and_its_evidence_do_not_keep_space_from_being_reused() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    let _slow = process.receive([1]).unwrap();
    let (logs, evidence) = logs_of_trace(1);
    process.journal.record_request(&logs, &evidence).unwrap();
    process.ship(&Shipment { passthrough: vec![logs], ..Shipment::default() });
    for round in 1..100 {
        let number = process.ship_spans(process.receive(round * 10..round * 10 + 7).unwrap());
        process.journal.ack("sink", number);
        process.run_upkeep();
    }
    assert!(segments(directory.path()).len() < 10);
    drop(process);
    let recovered = Process::start(directory.path()).recovered;
    assert_eq!((ids(&recovered.spans), recovered.evidence), (vec![1], evidence));
}

#[test]
fn what_is_kept_after_it_was_sent_survives_compaction_until_it_is_done_with() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    let spans = process.receive([1, 2, 3]).unwrap();
    let (logs, evidence) = logs_of_trace(1);
    process.journal.record_request(&logs, &evidence).unwrap();
    process.ship(&Shipment { passthrough: vec![logs], ..Shipment::default() });
    process.ship(&Shipment { unscored: spans[1..2].into(), keep: Keep::Yes, ..<_>::default() });
    let ship_result = |process: &Process, trace: &Trace, name: &str, stage, keep| {
        let spec = ScoreSpec { name: name.into(), ..ScoreSpec::default() }.intern();
        let evaluations =
            vec![Evaluation { spec, span_id: 1.into(), weight: 2.0, result: Ok(true.into()) }];
        let case =
            ScoredCase { trace: trace.clone(), name: None, evaluations, stage, time: Time(7) };
        process.ship(&Shipment { cases: vec![case], keep, ..Shipment::default() })
    };
    let mut judged = Trace::from_spans(spans[..1].into()).unwrap();
    judged.logs = evidence;
    ship_result(&process, &judged, "first", Stage::Pending, Keep::Yes);
    ship_result(&process, &judged.root_alone(), "second", Stage::Late, Keep::Yes);
    drop(judged);
    let oldest = segments(directory.path()).remove(0);
    for round in 1..100 {
        let number = process.ship_spans(process.receive(round * 10..round * 10 + 7).unwrap());
        process.journal.ack("sink", number);
        process.run_upkeep();
    }
    assert!(!oldest.exists() && segments(directory.path()).len() < 10);
    drop(process);

    let process = Process::start(directory.path());
    let Recovered { spans, pending, evidence, .. } = &process.recovered;
    let marks = Vec::from_iter(spans.iter().map(|span| span.is_sent));
    assert_eq!((ids(spans), marks, evidence.len()), (vec![2, 3], vec![true, false], 0));
    let [case] = &pending[..] else { panic!("expected one case") };
    assert_eq!((ids(case.trace.spans()), case.trace.logs.len()), (vec![1], 1));
    let shipped = case.shipped.iter().map(|score| (&*score.name, score.passed, score.weight));
    assert_eq!(Vec::from_iter(shipped), [("first", true, 2.0), ("second", true, 2.0)]);
    assert!(case.trace.complete);
    ship_result(&process, &case.trace, "third", Stage::Late, Keep::NoLonger);
    process.journal.discard_sent(&spans[..1]);
    drop(process);

    let Recovered { spans, pending, evidence, .. } = Process::start(directory.path()).recovered;
    assert_eq!((ids(&spans), pending.len(), evidence.len()), (vec![3], 0, 0));
}

#[test]
fn a_pending_case_that_is_too_large_to_keep_comes_back_as_its_root_and_partial() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    let sent = request([span(1, 0), span(2, 1).attribute("text", "x".repeat(40_000))]);
    process.journal.record_request(&sent, &[]).unwrap();
    let (trace, stage) = (Trace::from_spans(sent.spans().collect()).unwrap(), Stage::Pending);
    let case = ScoredCase { trace, name: None, evaluations: Vec::new(), stage, time: Time(7) };
    process.ship(&Shipment { cases: vec![case], keep: Keep::Yes, ..Shipment::default() });
    drop(process);
    let Recovered { spans, pending, .. } = Process::start(directory.path()).recovered;
    let trace = &pending[0].trace;
    assert_eq!((spans.len(), trace.spans().len(), trace.complete), (0, 1, false));
}

fn logs_of_trace(id: u128) -> (Request, Vec<LogRecord>) {
    let logs = evidence(id, "an answer");
    let records = logs.log_records().map(|(_, log)| log.detached()).collect();
    (logs, records)
}

#[test]
fn evidence_past_the_memory_limit_is_left_out_and_its_traces_are_partial() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    for trace in 1..=100 {
        process.journal.record_request(&evidence(trace, &"x".repeat(1000)), &[]).unwrap();
    }
    drop(process);
    let storage = Storage::open(directory.path().to_owned()).unwrap();
    let (_, Recovered { evidence, lost, .. }) =
        Journal::open(&storage, SETTINGS, &Memory::new(30_000), &Telemetry::default()).unwrap();
    assert!((10..20).contains(&evidence.len()), "{}", evidence.len());
    let traces = lost.into_iter().chain(evidence.iter().filter_map(LogRecord::trace_id));
    assert!(traces.eq((1..=100).map(TraceId::from)));
}

#[test]
fn a_journal_knows_whether_open_traces_or_exporters_keep_it_full() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    let mut open: Vec<_> = (1..).map_while(|id| process.receive([id]).ok()).collect();
    assert!(process.journal.is_full_of_open_traces(1000));
    let last = process.ship_spans(open.pop().unwrap());
    assert!(!process.journal.is_full_of_open_traces(1000));
    process.journal.ack("sink", last);
    assert!(process.journal.is_full_of_open_traces(1000));
}

#[test]
fn an_outage_fills_the_journal_and_its_end_empties_it() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    let last = (1..)
        .map_while(|id| process.receive([id]).ok())
        .map(|spans| process.ship_spans(spans))
        .last()
        .unwrap();
    process.run_upkeep();
    let on_disk = || {
        segments(directory.path()).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>()
    };
    assert!(process.journal.is_full());
    assert!(
        (SETTINGS.max_bytes * 3 / 4..=SETTINGS.max_bytes).contains(&on_disk()),
        "{}",
        on_disk()
    );
    process.journal.ack("sink", last);
    process.run_upkeep();
    assert!(!process.journal.is_full());
    process.journal.ack("sink", process.ship_spans(process.receive([1]).unwrap()));
    process.journal.close(false);
    assert_eq!(on_disk(), 0, "delivered prompts do not stay on disk");
}

/// Records and ships a case with its evidence and a result of each kind.
fn ship_scored_case(process: &Process) -> Shipment {
    let sent = request([span(1, 0), span(2, 1).service("other")]);
    let (logs, evidence) = logs_of_trace(1);
    process.journal.record_request(&sent, &[]).unwrap();
    process.journal.record_request(&logs, &evidence).unwrap();
    let spec = ScoreSpec {
        name: "tone".into(),
        kind: crate::model::score::Kind::Llm,
        direction: Direction::Minimize,
        threshold: Some(0.5),
    }
    .intern();
    let label = Score {
        rank: Some(Rank { score: 0.25, highest: false, lowest: true }),
        metadata: Some(Box::new([("model".into(), "m".into())].into_iter().collect())),
        ..Score::from(ScoreValue::Label("calm".into())).because("why").blaming(2.into())
    };
    let results = [
        Ok(label),
        Ok(false.into()),
        Ok(0.0.into()),
        Err(Reason::Timeout.because("slow")),
        Err(Reason::Filtered.into()),
    ];
    let evaluations: Vec<_> = (1..)
        .zip(results)
        .map(|(n, result)| Evaluation { spec, span_id: n.into(), weight: n as f64, result })
        .collect();
    let mut whole = Trace::from_spans(sent.spans().collect()).unwrap();
    whole.logs = evidence;
    let case = ScoredCase {
        trace: whole,
        name: Some("first".into()),
        evaluations,
        stage: Stage::Pending,
        time: Time(7),
    };
    let late = ScoredCase { trace: trace([span(1, 0)]), stage: Stage::Late, ..case.clone() };
    let shipment =
        Shipment { cases: vec![case, late], passthrough: vec![logs], ..Shipment::default() };
    process.ship(&shipment);
    shipment
}

fn assert_same_cases(restored: &Shipment, shipment: &Shipment) {
    let content = |case: &ScoredCase| {
        (
            Span::request_of(case.trace.spans()),
            case.name.clone(),
            case.evaluations.clone(),
            case.stage,
            case.time,
        )
    };
    assert_eq!(
        Vec::from_iter(restored.cases.iter().map(content)),
        Vec::from_iter(shipment.cases.iter().map(content))
    );
    assert_eq!(restored.passthrough[0].body(), shipment.passthrough[0].body());
}

#[test]
fn a_shipment_comes_back_with_its_scores() {
    let directory = TempDir::new().unwrap();
    let shipment = ship_scored_case(&Process::start(directory.path()));

    let process = Process::start(directory.path());
    let [(1, restored)] = &process.backlog("sink")[..] else { panic!("expected one shipment") };
    assert_same_cases(restored, &shipment);
    let Recovered { spans, evidence, shipped_cases, .. } = &process.recovered;
    assert_eq!((spans.len(), evidence.len(), shipped_cases.len()), (0, 0, 1));
}

/// Spans 1 to 10 wait, each in a request of its own: seven in the first segment, and three in the second.
#[test]
fn damage_costs_only_the_records_it_touches() {
    fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
    type Damage = fn(&[PathBuf]);
    let cases: [(_, Damage, &[u64], _); 11] = [
        ("none", |_| {}, &[], false),
        (
            "a torn write",
            |files| edit(&files[1], |bytes| bytes.extend_from_within(29..50)),
            &[],
            false,
        ),
        ("a bit of a body", |files| edit(&files[0], |bytes| bytes[1500] ^= 1), &[2], true),
        ("a bit of a header", |files| edit(&files[0], |bytes| bytes[29 + 18] ^= 1), &[1], true),
        (
            "a zeroed block",
            |files| edit(&files[0], |bytes| bytes[1500..3600].fill(0)),
            &[2, 3, 4],
            true,
        ),
        (
            "the end of an old segment",
            |files| edit(&files[0], |bytes| bytes.truncate(bytes.len() - 1030)),
            &[7],
            true,
        ),
        (
            "the synced end of the last",
            |files| edit(&files[1], |bytes| bytes.truncate(29)),
            &[8, 9, 10],
            true,
        ),
        (
            "a whole segment",
            |files| fs::remove_file(&files[0]).unwrap(),
            &[1, 2, 3, 4, 5, 6, 7],
            true,
        ),
        (
            "the checkpoint",
            |files| edit(&files[0].with_file_name("checkpoint"), |bytes| bytes[9] ^= 1),
            &[],
            true,
        ),
        (
            "all of the checkpoint",
            |files| fs::remove_file(files[0].with_file_name("checkpoint")).unwrap(),
            &[],
            true,
        ),
        (
            "failed starts of a segment",
            |files| {
                for marker in 0..16 {
                    let name = format!("0000000002-{marker:016x}.log");
                    fs::copy(&files[0], files[0].with_file_name(name)).unwrap();
                }
            },
            &[],
            false,
        ),
    ];
    for (case, damage, missing, is_damage) in cases {
        let directory = TempDir::new().unwrap();
        let process = Process::start(directory.path());
        (1..=10).for_each(|id| drop(process.receive([id]).unwrap()));
        process.run_upkeep();
        drop(process);
        damage(&segments(directory.path()));
        let Process { journal, recovered, .. } = Process::start(directory.path());
        let survivors: Vec<u64> = (1..=10).filter(|id| !missing.contains(id)).collect();
        assert_eq!(ids(&recovered.spans), survivors, "{case}");
        assert_eq!(journal.metrics.damaged.get() > 0, is_damage, "{case}");
        assert_eq!(
            recovered.lost.len(),
            if is_damage { survivors.len() } else { 0 },
            "{case}: open traces are in mark_open_traces_partial"
        );
    }
}

#[test]
fn traces_that_lost_spans_are_remembered_after_their_segments_are_gone() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    (1..=1000).for_each(|id| process.journal.record_lost(&[id.into()]));
    process.journal.close(false);
    drop(process);
    let lost = Process::start(directory.path()).recovered.lost;
    assert_eq!(
        lost,
        (513..=1000).map(TraceId::from).collect::<Vec<_>>(),
        "the older ones are past the bound"
    );
}

#[test]
fn the_list_of_lost_traces_goes_on_after_a_rotation_that_failed_halfway() {
    let directory = TempDir::new().unwrap();
    let path = directory.path();
    let (mut list, _) = checkpoint::LostTraces::open(path).unwrap();
    list.append(&[1.into()], 16).unwrap();
    fs::rename(path.join("lost"), path.join("lost.old")).unwrap();
    list.append(&[2.into()], 16).unwrap();
    assert_eq!(checkpoint::LostTraces::open(path).unwrap().1, [1, 2].map(TraceId::from));
}

#[test]
fn spans_that_wait_are_read_back_with_one_copy_of_their_resource() {
    let scopes = (1..=100).map(|id| {
        serde_json::json!({"scope": {"name": id.to_string()}, "spans": [{"spanId": format!("{id:016x}")}]})
    });
    let resource =
        serde_json::json!({"schemaUrl": "x".repeat(1000), "scopeSpans": Vec::from_iter(scopes)});
    let json = serde_json::json!({"resourceSpans": [resource]}).to_string();
    let body = crate::otlp::json::to_wire(Signal::Traces, json.as_bytes()).unwrap();
    let sent = Request::decode(Signal::Traces, body.into()).unwrap();
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    process.journal.record_request(&sent, &[]).unwrap();
    process.ship_spans(sent.spans().take(1).collect());
    drop(process);
    let spans = Process::start(directory.path()).recovered.spans;
    let (waiting, want) = (Span::request_of(&spans), Vec::from_iter(sent.spans().skip(1)));
    assert_eq!(waiting, Span::request_of(&want));
    assert!(spans.len() == 99 && waiting.len() < sent.body().len(), "{}", waiting.len());
}

#[test]
fn the_directory_is_private_and_has_one_user() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("state");
    let process = Process::start(&directory);
    process.receive([1]).unwrap();
    let files = fs::read_dir(directory.join("journal")).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([directory.clone(), directory.join("journal")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert!(matches!(Storage::open(directory.clone()), Err(StorageError::InUse(_))));
    let error = Storage::open(directory.join("lock/below")).unwrap_err().to_string();
    assert!(error.starts_with("storage: cannot use"), "{error}");
}

#[test]
fn a_later_format_is_refused_untouched() {
    let directory = TempDir::new().unwrap();
    Process::start(directory.path()).receive([1]).unwrap();
    fs::write(directory.path().join("journal/format"), "evalcol journal 2\n").unwrap();
    let storage = Storage::open(directory.path().to_owned()).unwrap();
    let error =
        Journal::open(&storage, SETTINGS, &Memory::new(0), &Telemetry::default()).err().unwrap();
    assert!(error.to_string().contains("evalcol journal 2"), "{error}");
    assert_eq!(segments(directory.path()).len(), 1);
}

#[test]
fn senders_are_expected_back_after_a_clean_stop_if_they_were_heard_lately() {
    for (hours_ago, want) in [(None, false), (Some(0), true), (Some(23), true), (Some(25), false)] {
        let directory = tempfile::tempdir().unwrap();
        let process = Process::start(directory.path());
        assert!(!process.recovered.expect_retries, "a first start");
        if let Some(hours) = hours_ago {
            process.receive(1..2).unwrap();
            process.journal.writer.lock().checkpoint.last_request -= hours * 3_600_000_000_000;
        }
        process.journal.close(false);
        drop(process);
        // A run that nobody sent to in between changes nothing.
        for _ in 0..2 {
            let process = Process::start(directory.path());
            assert_eq!(process.recovered.expect_retries, want, "{hours_ago:?}");
            process.journal.close(false);
        }
    }
}
