//! The small interface through which the stages meet: receivers hand requests to an [`Intake`], and
//! each exporter takes [`Shipment`]s from its own [`Outbox`].
//!
//! Invariant: a case travels whole, in one shipment, so delivery settles by case and not by request.
//! Invariant: a parcel that is dropped without being settled has not been delivered.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use crate::clock::Time;
use crate::memory::{Charge, Memory};
use crate::otlp::{Request, Span};
use crate::score::Evaluation;
use crate::telemetry::Telemetry;
use crate::trace::Trace;

/// Where receivers put what they receive.
pub trait Intake: Send + Sync + 'static {
    /// Takes the whole request or none of it. `Ok` is the sender's acknowledgement.
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>>;

    /// Notes that a receiver itself told a sender to try again, so spans of open traces may be yet to come.
    fn note_refusal(&self) {}
}

/// Why a request cannot be taken now. The sender should try again.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    /// The memory limit has been reached.
    #[error("evalcol is at its memory limit (limits.memory_mib)")]
    MemoryFull,
    /// The process is stopping.
    #[error("evalcol is shutting down")]
    ShuttingDown,
}

impl Refusal {
    /// How long senders are asked to wait. SDKs drop a batch rather than wait past their 10 s timeout.
    pub const RETRY_AFTER: Duration = Duration::from_secs(1);
}

/// Which part of a case's evaluations a [`ScoredCase`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// All of them. The spans are to be exported.
    Final,
    /// Those known so far; a verdict is still out. The spans are to be exported.
    Pending,
    /// Some that missed their spans, which have been exported already and are here only to be read.
    Late,
}

/// A case with its evaluations.
#[derive(Debug, Clone)]
pub struct ScoredCase {
    /// The spans.
    pub trace: Trace,
    /// The case's name, if it has one.
    pub name: Option<Arc<str>>,
    /// The evaluations, each of which names the span it belongs on.
    pub evaluations: Vec<Evaluation>,
    /// Whether more evaluations follow, or these are the ones that followed.
    pub stage: Stage,
    /// When the evaluations were made.
    pub time: Time,
}

/// What leaves the processor together.
#[derive(Debug, Default)]
pub struct Shipment {
    /// Spans that belong to no case: rootless, late, repeated or unusable. They go first.
    pub unscored: Vec<Span>,
    /// Cases.
    pub cases: Vec<ScoredCase>,
    /// Logs and metrics, to be passed on as they came.
    pub passthrough: Vec<Request>,
}

impl Shipment {
    /// Whether there is nothing in it.
    pub fn is_empty(&self) -> bool {
        self.cases.is_empty() && self.unscored.is_empty() && self.passthrough.is_empty()
    }

    /// The cases whose spans are to be exported.
    pub fn departing_cases(&self) -> impl Iterator<Item = &ScoredCase> {
        self.cases.iter().filter(|case| case.stage != Stage::Late)
    }

    /// How many spans are to be exported.
    pub fn span_count(&self) -> usize {
        self.unscored.len()
            + self.departing_cases().map(|case| case.trace.spans().len()).sum::<usize>()
    }

    /// How many evaluations it holds.
    pub fn evaluation_count(&self) -> usize {
        self.cases.iter().map(|case| case.evaluations.len()).sum()
    }

    /// Roughly the bytes it holds besides those of its requests, which are counted where they are received.
    fn overhead(&self) -> usize {
        const EXPLANATION: usize = 32;
        self.evaluation_count() * (size_of::<Evaluation>() + EXPLANATION)
            + self.cases.len() * size_of::<ScoredCase>()
            + self.span_count() * 2 * size_of::<Span>()
    }

    /// Roughly the bytes it keeps allocated.
    fn footprint(&self) -> usize {
        let cases = self.cases.iter().map(|case| case.trace.footprint());
        let spans = self.unscored.iter().map(Span::footprint);
        self.overhead()
            + cases
                .chain(spans)
                .chain(self.passthrough.iter().map(Request::footprint))
                .sum::<usize>()
    }
}

/// What happens when an exporter falls behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backlog {
    /// Shipments wait for it, and senders are refused once there is no more room. For exporters of traffic.
    Keep,
    /// Past a small queue, shipments are dropped and counted. For exporters that carry only scores.
    Shed,
}

struct Cargo {
    shipment: Shipment,
    _charge: Charge,
}

/// One exporter's hold on a shipment.
pub struct Parcel {
    cargo: Arc<Cargo>,
    _place_in_queue: Option<Charge>,
}

impl Parcel {
    /// Says that everything in it was delivered, or was refused for good and counted.
    pub fn settle(self) {}
}

impl Deref for Parcel {
    type Target = Shipment;

    fn deref(&self) -> &Shipment {
        &self.cargo.shipment
    }
}

/// The shipments that wait for one exporter, oldest first.
pub struct Outbox(mpsc::UnboundedReceiver<Parcel>);

impl Outbox {
    /// The next shipment, or `None` once the pipeline has drained. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Option<Parcel> {
        self.0.recv().await
    }
}

struct Lane {
    exporter: String,
    /// Unbounded in count because the bytes are bounded: by the memory limit, or by `shed_above`.
    sender: mpsc::UnboundedSender<Parcel>,
    shed_above: Option<Memory>,
}

/// Hands each shipment to every exporter. Outboxes end when it is dropped.
pub struct Dispatcher {
    lanes: Vec<Lane>,
    memory: Memory,
    telemetry: Arc<Telemetry>,
}

impl Dispatcher {
    /// A dispatcher with no exporters yet.
    pub fn new(memory: Memory, telemetry: Arc<Telemetry>) -> Self {
        Self { lanes: Vec::new(), memory, telemetry }
    }

    /// Opens the outbox of the exporter with this id.
    pub fn outbox(&mut self, exporter: &str, backlog: Backlog) -> Outbox {
        let (sender, receiver) = mpsc::unbounded_channel();
        let shed_above = (backlog == Backlog::Shed).then(|| Memory::new(self.memory.limit() / 8));
        self.lanes.push(Lane { exporter: exporter.to_owned(), sender, shed_above });
        Outbox(receiver)
    }

    /// Counts the shipment's evaluations and queues it for every exporter, without waiting.
    pub fn ship(&self, shipment: Shipment) {
        if shipment.is_empty() {
            return;
        }
        self.telemetry.count_evaluations(
            shipment.cases.iter().map(|case| (&case.trace, &case.evaluations[..])),
        );
        let cargo = Arc::new(Cargo { _charge: self.memory.charge(shipment.overhead()), shipment });
        for lane in &self.lanes {
            let place = match &lane.shed_above {
                Some(queue) if queue.used() >= queue.limit() => {
                    self.telemetry.count_shed(&lane.exporter, cargo.shipment.evaluation_count());
                    continue;
                }
                queue => queue.as_ref().map(|queue| queue.charge(cargo.shipment.footprint())),
            };
            // An exporter that has stopped leaves its parcels unsettled.
            let _ = lane.sender.send(Parcel { cargo: Arc::clone(&cargo), _place_in_queue: place });
        }
    }
}
