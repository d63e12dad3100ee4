use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::*;
use crate::delivery::{Backlog, Outbox};
use crate::evaluator::{Context, Engine, Evaluator, Input, Registry, Reply};
use crate::score::Unscored;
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
        let outbox = dispatcher.outbox("test", Backlog::Keep);
        let settings = Settings {
            assembler: crate::config::from_str(assembler).unwrap(),
            spans_per_trace: 1000,
            bytes_per_trace: 1 << 20,
            workers: NonZeroUsize::new(2).unwrap(),
        };
        let (mut registry, permits) = (Registry::default(), Arc::clone(&answers));
        registry.add_with("Slow", move |NoArguments {}, _| Ok(Slow(Arc::clone(&permits))));
        let entries: Vec<_> = crate::config::from_str("[Slow]").unwrap();
        let rules = Rules {
            engine: Engine::load(&entries, None, &registry, &Context::default()).unwrap().into(),
            hold,
        };
        let processor = Processor::start(
            &settings,
            rules,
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
        let parcel = self.outbox.next().await?;
        let cases = parcel.cases.iter().map(|case| {
            let ends = case.evaluations.iter().map(|evaluation| match &evaluation.result {
                Ok(_) => format!(" {}", evaluation.outcome()),
                Err(unscored) => format!(" {}", unscored.reason),
            });
            format!(" {:?}{}", case.stage, ends.collect::<String>())
        });
        Some(format!("{}{}", parcel.span_count(), cases.collect::<String>()))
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
    assert!(rig.processor.is_busy());
    rig.processor.close(async {}).await;
    assert_eq!(rig.next().await.unwrap(), "2 Final partial_trace");
}

#[tokio::test]
async fn a_request_that_does_not_fit_is_refused_whole() {
    let mut rig = Rig::new("quiet: 1ms", NEVER);
    let large = request([span(1, 0), span(2, 1).attribute("prompt", "x".repeat(100_000))]);
    assert_eq!(rig.processor.accept(large).await, Err(Refusal::MemoryFull));
    rig.processor.close(async {}).await;
    assert_eq!(rig.next().await, None);
}
