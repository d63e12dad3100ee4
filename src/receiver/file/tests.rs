use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::evaluator::{Evaluator, Input, Registry, Reply};
use crate::model::score::{Outcome, Unscored};
use crate::model::shipment::ScoredCase;
use crate::model::trace::Trace;

fn span_line(trace: u64, id: u64, parent: u64, name: &str) -> String {
    let parent = if parent == 0 { String::new() } else { format!("{parent:016x}") };
    let span = json!({
        "traceId": format!("{trace:032x}"), "spanId": format!("{id:016x}"), "parentSpanId": parent, "name": name,
        "startTimeUnixNano": "1000", "endTimeUnixNano": "2000",
    });
    let resource =
        json!({"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]});
    let scope = json!({"scope": {"name": "library"}, "spans": [span]});
    format!("{}\n", json!({"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}))
}

fn log_line(trace: u64, event: &str) -> String {
    let log = json!({"traceId": format!("{trace:032x}"), "spanId": format!("{:016x}", 2), "eventName": event});
    format!("{}\n", json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]}))
}

fn read(path: &Path, workers: usize, memory: usize) -> (InputCounts, Vec<Trace>) {
    let options =
        ReadOptions { workers: NonZero::new(workers).unwrap(), memory, ..ReadOptions::default() };
    let sources = RecordingSource::expand(&[path.to_owned()]).unwrap();
    let recording = Recording::read(&sources, &options, &|_| {}, &|_| Ok(())).unwrap();
    let (contents, mut traces) = (recording.contents().clone(), Vec::new());
    let keep = |batch: Vec<Trace>| {
        traces.extend(batch);
        io::Result::Ok(())
    };
    recording.map(&Roots::Local, |released| released.traces, keep).unwrap();
    (contents, traces)
}

#[test]
fn scattered_traces_come_out_whole_whether_or_not_they_fit_in_memory() {
    const TRACES: u64 = 700;
    let ids = || (1..=TRACES).rev();
    let text: String = (ids().map(|id| span_line(id, 2, 1, "first copy")))
        .chain(ids().map(|id| log_line(id, "gen_ai.choice") + &log_line(id, "login")))
        .chain(ids().map(|id| span_line(id, 1, 0, "root")))
        .chain(ids().map(|id| span_line(id, 2, 1, "second copy")))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let by_id: Vec<_> = ids().rev().collect();
    for (workers, memory, order) in
        [(3, usize::MAX, &ids().collect()), (1, 0, &by_id), (3, 0, &by_id), (2, 600_000, &by_id)]
    {
        let (contents, traces) = read(file.path(), workers, memory);
        assert_eq!((contents.spans, contents.problem_count), (3 * TRACES, 0));
        let got: Vec<_> = traces.iter().map(|trace| trace.id().number() as u64).collect();
        assert_eq!(&got, order, "{workers} workers, {memory} bytes");
        for trace in traces {
            let names: Vec<_> = trace.spans().iter().map(|span| span.name()).collect();
            let origin = trace.root().origin();
            assert_eq!(names, ["root", "second copy"]);
            assert_eq!((origin.service(), origin.scope_name()), ("shop", "library"));
            assert_eq!((trace.complete, trace.logs.len()), (true, 1));
        }
    }
}

#[test]
fn a_directory_is_read_by_name_and_a_bad_line_costs_only_itself() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("b")).unwrap();
    for (name, text) in [
        ("c.json", span_line(1, 1, 0, "c")),
        ("b/x.json", span_line(2, 1, 0, "b") + "{oops}\n" + &span_line(0, 1, 0, "no trace id")),
        ("a.json", span_line(3, 1, 0, "a")),
        (".DS_Store", "hidden".into()),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let (contents, traces) = read(directory.path(), 2, usize::MAX);
    let names: Vec<_> = traces.iter().map(|trace| trace.root().name()).collect();
    assert_eq!(names, ["a", "b", "c"]);
    assert_eq!((contents.spans, contents.unusable_spans, contents.problem_count), (4, 1, 1));
    let problem = contents.problems().next().unwrap();
    assert!(problem.contains("x.json: line 2: "), "{problem}");
}

#[test]
fn a_missing_temporary_directory_is_named_with_the_fix() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, span_line(1, 1, 0, "root")).unwrap();
    let options = ReadOptions {
        memory: 0,
        temporary_directory: file.path().join("none"),
        ..ReadOptions::default()
    };
    let error =
        Recording::read(&[RecordingSource::File(file.path().into())], &options, &|_| {}, &|_| {
            Ok(())
        })
        .err();
    assert!(error.unwrap().to_string().contains("set TMPDIR"));
}

#[test]
fn workers_stop_when_the_consumer_fails() {
    let fail_at_ten = |item| if item < 10 { Ok(()) } else { Err(item) };
    assert_eq!(ordered::map(0_u64.., 3, |item| item, fail_at_ten), Err(10));
}

/// Answers only once 300 calls are in flight, and then out of order.
#[derive(Deserialize, JsonSchema)]
struct Barrier {
    #[serde(skip)]
    calls: Arc<(AtomicUsize, CancellationToken)>,
}

impl Evaluator for Barrier {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let (calls, id) = (Arc::clone(&self.calls), input.case().root().trace_id().number());
        let results = async move {
            let (count, all_in_flight) = &*calls;
            if count.fetch_add(1, Relaxed) >= 300 {
                all_in_flight.cancel();
            }
            let in_time = tokio::time::timeout(Duration::from_secs(60), all_in_flight.cancelled())
                .await
                .is_ok();
            all_in_flight.cancel();
            for _ in 0..(7 - id % 8) {
                tokio::task::yield_now().await;
            }
            Ok(vec![Ok(in_time.into())])
        };
        Ok(Reply::Later { probability: 1.0, results: Box::pin(results) })
    }
}

#[test]
fn hundreds_of_slow_results_are_awaited_at_once_and_handed_over_in_order() {
    let mut registry = Registry::builtin();
    registry.add::<Barrier>("Barrier");
    let engine = crate::evaluator::testing::load("[Barrier, MaxDuration: 1s]", &registry).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, (1..=2000).map(|id| span_line(id, 1, 0, "root")).collect::<String>()).unwrap();
    let sources = [RecordingSource::File(file.path().into())];
    let recording =
        Recording::read(&sources, &ReadOptions::default(), &|_| {}, &|_| Ok(())).unwrap();
    let (runtime, mut cases) = (tokio::runtime::Runtime::new().unwrap(), Vec::new());
    let keep = |batch: Vec<ScoredCase>| {
        cases.extend(batch);
        io::Result::Ok(())
    };
    recording.score((&engine, &Roots::Local), runtime.handle(), |batch| batch.cases, keep).unwrap();
    assert!(cases.iter().map(|case| case.trace.id().number()).eq(1..=2000));
    for ScoredCase { evaluations, .. } in cases {
        let got: Vec<_> =
            evaluations.iter().map(|it| (it.spec.name.as_str(), it.outcome())).collect();
        assert_eq!(got, [("Barrier", Outcome::Pass), ("MaxDuration", Outcome::Pass)]);
    }
}
