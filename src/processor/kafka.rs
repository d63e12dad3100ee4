//! What a Kafka consumer needs in order to do a worker's job on its own thread.
//!
//! A consumer bypasses the intake and drives its own assemblers, because it must know which offsets
//! each released trace came from.

use std::sync::Arc;

use super::shared::Shared;
use super::{Processor, Scorer};
use crate::assembler::{Assembler, Released};
use crate::delivery::Dispatcher;
use crate::evaluator::Scoring;
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::otlp::Request;
use crate::util::clock::Time;

impl Processor {
    /// As many scorers as there are workers.
    pub(crate) fn scorers(&self) -> Vec<Scorer> {
        let Some(shared) = self.shared() else { return Vec::new() };
        (0..shared.workers).map(|_| Scorer::new(Arc::clone(&shared))).collect()
    }
}

impl Scorer {
    /// An empty assembler, for a thread that drives `count` of them.
    pub(crate) fn new_assembler(&self, count: usize) -> Assembler {
        self.shared.new_assembler(count)
    }

    /// Where shipments go.
    pub(crate) fn dispatcher(&self) -> &Dispatcher {
        &self.shared.dispatcher
    }

    /// `request` without what has come back to this process in a loop.
    pub(crate) fn drop_looped(&self, request: Request) -> Request {
        self.shared.loops.drop_looped(request, Time::now())
    }

    /// Counts a request as received.
    pub(crate) fn count_request(&self, request: &Request) {
        self.shared.metrics.count_request(request);
    }

    /// Ships logs and metrics.
    pub(crate) fn ship_passthrough(&self, requests: Vec<Request>) {
        self.shared.ship_passthrough(requests);
    }

    /// Ships what an earlier owner of its partition has evaluated and counted, but may not have delivered.
    ///
    /// The spans get the scores that need no outside call. A case that would need one leaves as pending,
    /// because its `eval.failed` does not cover that verdict.
    pub(crate) fn ship_again(&self, mut out: Released, passthrough: Vec<Request>) {
        let Shared { evaluators, dispatcher, loops, .. } = &*self.shared;
        let (engine, time) = (Arc::clone(&evaluators.read().engine), Time::wall());
        out.quarantine(|trace| self.is_quarantined(trace));
        out.traces.iter().for_each(|trace| loops.note_root(trace.root()));
        loops.note_unscored(&out.unscored, Time::now());
        let cases = out.traces.into_iter().map(|trace| {
            let (Scoring { name, evaluations, pending }, _) =
                self.watcher.run(&trace, || engine.score_locally(&trace));
            let stage = if pending.is_some() { Stage::Pending } else { Stage::Final };
            ScoredCase { trace, name, evaluations, stage, time }
        });
        let repeat = || Shipment { is_repeat: true, ..Shipment::default() };
        dispatcher.ship_in_parts(out.unscored, cases, repeat);
        dispatcher.ship(Shipment { is_repeat: true, ..self.shared.with_feedback(passthrough) });
    }

    /// Ships the spans that wait for a result, without that result.
    pub(crate) fn release_holds(&self) {
        self.shared.holds.release_all();
    }
}
