//! The state that the intake, the workers and their scorers share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::holds::Holds;
use super::in_flight::{InFlightRequests, Shortfall};
use super::loop_detector::LoopDetector;
use super::metrics::ProcessorMetrics;
use super::restart::{LearnedQuiet, Quarantine};
use crate::assembler::{Assembler, AssemblerConfig, AssemblerLimits};
use crate::delivery::Dispatcher;
use crate::evaluator::Engine;
use crate::model::case::feedback;
use crate::model::shipment::Shipment;
use crate::otlp::Request;
use crate::util::clock::Time;
use crate::util::memory::Memory;

/// What a reload may replace.
#[derive(Clone)]
pub(crate) struct ActiveEvaluators {
    /// The evaluators.
    pub engine: Arc<Engine>,
    /// How long a case's spans wait for results that come later.
    pub hold: Duration,
}

pub(super) struct Shared {
    pub assembler: AssemblerConfig,
    /// The limits for all of one thread's assemblers together.
    pub limits: AssemblerLimits,
    pub learned_quiet: LearnedQuiet,
    pub quarantine: Arc<Quarantine>,
    pub workers: usize,
    pub evaluators: RwLock<ActiveEvaluators>,
    pub dispatcher: Arc<Dispatcher>,
    pub holds: Holds,
    pub memory: Memory,
    /// The most bytes that the open traces of all workers may hold.
    pub max_open_bytes: usize,
    pub metrics: ProcessorMetrics,
    pub loops: LoopDetector,
    pub in_flight: InFlightRequests,
    pub feedback: Mutex<feedback::SeenEvents>,
    /// Notified when a thread releases its last open trace.
    pub emptied: Notify,
}

impl Shared {
    /// An empty assembler, for a thread that drives `count` of them.
    pub(super) fn new_assembler(&self, count: usize) -> Assembler {
        let history_bytes = self.limits.history_bytes / count.max(1);
        let limits = AssemblerLimits { history_bytes, ..self.limits };
        Assembler::new(self.assembler.clone(), limits, Arc::clone(&self.learned_quiet.periods))
    }

    pub(super) fn note_refusal(&self, shortfall: Shortfall) {
        self.in_flight.note_refusal(shortfall);
        self.holds.release_all();
    }

    /// Ships logs and metrics, with the scores of any feedback events among them. They go in one
    /// shipment, so that the journal records them together.
    pub(super) fn ship_passthrough(&self, passthrough: Vec<Request>) {
        self.dispatcher.ship(self.with_feedback(passthrough));
    }

    /// A shipment of logs and metrics, and of the scores of the feedback events among them.
    pub(super) fn with_feedback(&self, passthrough: Vec<Request>) -> Shipment {
        let (engine, now) = (Arc::clone(&self.evaluators.read().engine), Time::now());
        passthrough.iter().for_each(|request| self.loops.note_request(request, now));
        let events = passthrough.iter().flat_map(|request| engine.feedback_in(request));
        let events = events.filter(|event| self.feedback.lock().insert(event));
        let cases = events.filter_map(|event| engine.score_feedback(event, Time::wall())).collect();
        Shipment { cases, passthrough, ..Shipment::default() }
    }
}
