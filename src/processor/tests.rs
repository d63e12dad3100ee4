use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::sync::Semaphore;

use super::*;
use crate::delivery::{Intake, Outbox, Refusal, WhenFull};
use crate::evaluator::{Context, Engine, Evaluator, Input, Registry, Reply};
use crate::model::score::Unscored;
use crate::otlp::Request;
use crate::testing::{request, span};

/// Answers `true` once the test gives it a permit.
struct Slow(Arc<Semaphore>);

impl Evaluator for Slow {
    fn evaluate(&self, _: &Input<'_>) -> Result<Reply, Unscored> {
        let permits = Arc::clone(&self.0);
        let results = Box::pin(async move {
            permits.acquire().await.unwrap().forget();
            Ok(vec![Ok(true.into())])
        });
        Ok(Reply::Later { probability: 1.0, results })
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoArguments {}

struct Rig {
    processor: Processor,
    outbox: Outbox,
    answers: Arc<Semaphore>,
    memory: Memory,
}

const NEVER: Duration = Duration::from_secs(3600);

impl Rig {
    fn new(assembler: &str, hold: Duration) -> Self {
        let (memory, telemetry, answers) =
            (Memory::new(100_000), Arc::<Telemetry>::default(), Arc::new(Semaphore::new(0)));
        let mut dispatcher = Dispatcher::new(memory.clone(), Arc::clone(&telemetry));
        let outbox = dispatcher.outbox("test", WhenFull::Backpressure);
        let settings = Settings {
            assembler: crate::config::from_str(assembler).unwrap(),
            spans_per_trace: 1000,
            bytes_per_trace: 1 << 20,
            workers: NonZeroUsize::new(2).unwrap(),
            storage: None,
        };
        let (mut registry, permits) = (Registry::default(), Arc::clone(&answers));
        registry.add_with("Slow", move |NoArguments {}, _| Ok(Slow(Arc::clone(&permits))));
        let entries: Vec<_> = crate::config::from_str("[Slow]").unwrap();
        let evaluators = ActiveEvaluators {
            engine: Engine::load(&entries, &[], None, &registry, &Context::default())
                .unwrap()
                .into(),
            hold,
        };
        let processor = Processor::start(
            &settings,
            evaluators,
            dispatcher,
            <_>::default(),
            memory.clone(),
            &telemetry,
        )
        .unwrap();
        Self { processor, outbox, answers, memory }
    }

    /// The next shipment, as its spans to export, stage and outcomes.
    async fn next(&mut self) -> Option<String> {
        let shipment = self.outbox.next().await?;
        let cases = shipment.cases.iter().map(|case| {
            let ends = case.evaluations.iter().map(|evaluation| match &evaluation.result {
                Ok(_) => format!(" {}", evaluation.outcome()),
                Err(unscored) => format!(" {}", unscored.reason),
            });
            format!(" {:?}{}", case.stage, ends.collect::<String>())
        });
        Some(format!("{}{}", shipment.span_count(), cases.collect::<String>()))
    }
}

#[tokio::test]
async fn spans_wait_for_a_result_within_the_hold() {
    let mut rig = Rig::new("quiet: 1ms", NEVER);
    rig.processor.accept(request([span(1, 0), span(2, 1)])).await.unwrap();
    rig.answers.add_permits(1);
    assert_eq!(rig.next().await.unwrap(), "2 Final pass");
}

#[tokio::test]
async fn a_result_past_the_hold_follows_its_spans() {
    let mut rig = Rig::new("quiet: 1ms", Duration::from_millis(1));
    rig.processor.accept(request([span(1, 0), span(2, 1)])).await.unwrap();
    assert_eq!(rig.next().await.unwrap(), "2 Pending");
    rig.answers.add_permits(1);
    assert_eq!(rig.next().await.unwrap(), "0 Late pass");
}

#[tokio::test]
async fn closing_ships_held_spans_and_ends_their_evaluations() {
    let mut rig = Rig::new("quiet: 0s", NEVER);
    rig.processor.accept(request([span(1, 0)])).await.unwrap();
    rig.processor.close(async {}).await;
    assert_eq!(rig.next().await.unwrap(), "1 Pending");
    assert_eq!(rig.next().await.unwrap(), "0 Late shutdown");
    assert_eq!(rig.next().await, None);
    assert_eq!(rig.processor.accept(request([span(1, 0)])).await, Err(Refusal::ShuttingDown));
    assert_eq!(rig.memory.used(), 0);
}

#[tokio::test]
async fn closing_ships_an_open_trace_as_partial() {
    let mut rig = Rig::new("quiet: 1m", NEVER);
    rig.processor.accept(request([span(1, 0), span(2, 1)])).await.unwrap();
    assert_eq!(rig.processor.idle().now_or_never(), None);
    rig.processor.close(async {}).await;
    assert_eq!(rig.next().await.unwrap(), "2 Final partial_trace");
}

#[tokio::test]
async fn the_processor_is_idle_once_its_last_trace_is_released() {
    let mut rig = Rig::new("quiet: 50ms", NEVER);
    rig.processor.accept(request((1..=8).map(|trace| span(1, 0).trace(trace)))).await.unwrap();
    rig.processor.idle().await;
    assert_eq!(rig.processor.shared().unwrap().metrics.open_traces.get(), 0);
    rig.answers.add_permits(8);
    assert_eq!(rig.next().await.unwrap(), "1 Final pass");
}

#[tokio::test]
async fn a_shutdown_sees_a_trace_whose_worker_is_in_the_middle_of_a_round() {
    let rig = Rig::new("quiet: 1m", NEVER);
    let shared = rig.processor.shared().unwrap();
    // The span without an id is released at once, and the worker then waits for this lock.
    let _evaluators = shared.evaluators.write();
    let accepted = rig.processor.accept(request([span(1, 0), span(0, 1)]));
    assert_eq!(accepted.now_or_never(), Some(Ok(())));
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(rig.processor.idle().now_or_never(), None);
}

#[tokio::test]
async fn a_request_that_does_not_fit_is_refused_whole() {
    let mut rig = Rig::new("quiet: 1ms", NEVER);
    let large = request([span(1, 0), span(2, 1).attribute("prompt", "x".repeat(100_000))]);
    assert_eq!(rig.processor.accept(large).await, Err(Refusal::MemoryFull));
    rig.processor.close(async {}).await;
    assert_eq!(rig.next().await, None);
}

fn filler(trace: u128, bytes: usize) -> Request {
    request([span(2, 1).trace(trace).attribute("prompt", "x".repeat(bytes))])
}

#[tokio::test]
async fn open_traces_are_evicted_for_a_request_that_was_refused() {
    let mut rig = Rig::new("quiet: 1m", NEVER);
    for trace in 1..=6 {
        rig.processor.accept(filler(trace, 9_000)).await.unwrap();
    }
    assert_eq!(rig.processor.accept(filler(7, 49_000)).await, Err(Refusal::MemoryFull));
    let retrying = async {
        while rig.processor.accept(filler(7, 49_000)).await.is_err() {
            let _ = tokio::time::timeout(Duration::from_millis(10), rig.outbox.next()).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), retrying).await.unwrap();
}

#[tokio::test]
async fn evidence_without_spans_is_counted_and_bounded() {
    let mut rig = Rig::new("quiet: 1m", NEVER);
    for trace in 1..=100 {
        let logs = crate::testing::evidence(trace, &"x".repeat(5_000));
        while rig.processor.accept(logs.clone()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        rig.next().await.unwrap();
    }
    drop(rig.processor.permits.acquire_many(MAX_QUEUED_REQUESTS).await.unwrap());
    let open = rig.processor.shared().unwrap().metrics.open_bytes.get() as usize;
    assert!((5_000..=rig.memory.limit()).contains(&open), "{open}");
    assert_eq!(rig.memory.used(), open);
}

#[tokio::test]
async fn a_request_that_waits_for_a_permit_is_not_taken_for_silence() {
    let mut rig = Rig::new("{quiet: 100ms, recovery: 1h}", NEVER);
    rig.answers.add_permits(1);
    let shared = rig.processor.shared().unwrap();
    let waiting = shared.in_flight.begin();
    rig.processor.accept(request([span(1, 0)])).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(300), rig.next()).await.is_err());
    // Its sender hangs up, and will retry.
    drop(waiting);
    assert!(tokio::time::timeout(Duration::from_millis(100), rig.next()).await.is_err());
}

#[tokio::test]
async fn a_burst_is_shipped_in_parts_and_a_dead_exporter_of_scores_pins_few_requests() {
    let (memory, telemetry) = (Memory::new(1 << 30), Arc::<Telemetry>::default());
    let mut dispatcher = Dispatcher::new(memory.clone(), telemetry);
    let _dead = dispatcher.outbox("scores", WhenFull::DropNewest);
    let mut traffic = dispatcher.outbox("traffic", WhenFull::Backpressure);
    for trace in 1..=50 {
        let sent =
            request([span(1, 0), span(2, 1).trace(trace).attribute("a", "x".repeat(100_000))]);
        assert!(sent.try_charge(&memory));
        let trace = crate::model::trace::Trace::from_spans(sent.spans().take(1).collect()).unwrap();
        let (stage, time) = (crate::model::shipment::Stage::Final, Time(0));
        let case = crate::model::shipment::ScoredCase {
            trace,
            name: None,
            evaluations: Vec::new(),
            stage,
            time,
        };
        dispatcher.ship_in_parts(Vec::new(), [case].into_iter(), <_>::default);
        traffic.next().await.unwrap().ack();
    }
    assert!(memory.used() < 1_000_000, "{}", memory.used());
    let burst = filler(1, 1 << 19).spans().next().unwrap();
    dispatcher.ship_in_parts(vec![burst; 5], std::iter::empty(), <_>::default);
    for spans in [2, 2, 1] {
        assert_eq!(traffic.next().await.unwrap().span_count(), spans);
    }
}
