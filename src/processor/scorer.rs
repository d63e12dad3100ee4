//! Scores and ships what leaves an assembler, on the thread that drives it.

use std::sync::Arc;

use super::Shared;
use crate::assembler::{Assembler, Released};
use crate::delivery::{DeliveryToken, Dispatcher};
use crate::evaluator::Scoring;
use crate::model::shipment::{ScoredCase, Stage};
use crate::otlp::{Request, TraceId};
use crate::util::clock::Time;
use crate::util::memory::Charge;

/// One thread's way into the processor, past assembly. Exporters run until the last is dropped.
///
/// A worker has one. So has a receiver that assembles traces itself, because it can read them again.
pub(crate) struct Scorer {
    pub(super) shared: Arc<Shared>,
    /// This thread's part of the gauges: open traces, and their bytes.
    pub(super) published: (usize, usize),
    /// For what its assemblers hold besides spans.
    charge: Charge,
}

impl Scorer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { charge: shared.memory.charge(0), shared, published: (0, 0) }
    }

    /// Scores the cases and ships everything, except the cases that it lists, which wait for a result.
    pub(crate) fn ship(&self, out: Released) -> Vec<(TraceId, DeliveryToken)> {
        let Shared { rules, dispatcher, holds, counters, loops, .. } = &*self.shared;
        let mut held = Vec::new();
        if let (Some(journal), lost @ [_, ..]) = (dispatcher.journal(), &out.lost()[..]) {
            journal.record_lost(lost);
        }
        if !(out.traces.is_empty() && out.strays.is_empty()) {
            counters.count_departures(&out);
            let (rules, time) = (rules.read().clone(), Time::now());
            out.traces.iter().for_each(|trace| loops.note_root(trace.root()));
            loops.note_strays(&out.strays, time);
            let cases = out.traces.into_iter().filter_map(|trace| {
                let (Scoring { name, evaluations, pending }, inherited) =
                    rules.engine.score_missing(&trace);
                if inherited > 0 {
                    counters.inherited.inc_by(inherited as u64);
                }
                let case = ScoredCase { trace, name, evaluations, stage: Stage::Final, time };
                let Some(pending) = pending else { return Some(case) };
                held.push((case.trace.id(), holds.hold(case, pending, rules.hold)));
                None
            });
            dispatcher.ship_in_parts(out.strays, cases);
        }
        held
    }

    /// Brings the gauges and the memory account up to date with all of this thread's assemblers.
    pub(crate) fn measure<'a>(&mut self, assemblers: impl IntoIterator<Item = &'a Assembler>) {
        let (mut traces, mut bytes, mut besides_spans) = (0, 0, 0);
        for assembler in assemblers {
            traces += assembler.open_traces();
            bytes += assembler.held_bytes();
            besides_spans += assembler.bytes_besides_spans();
        }
        self.charge.resize(besides_spans);
        let before = std::mem::replace(&mut self.published, (traces, bytes));
        self.shared.counters.open_traces.add(traces as i64 - before.0 as i64);
        self.shared.counters.open_bytes.add(bytes as i64 - before.1 as i64);
        if traces == 0 && before.0 > 0 {
            self.shared.emptied.notify_waiters();
        }
    }
}

/// What a receiver needs to take a worker's place.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
impl Scorer {
    /// An empty assembler, for a thread that drives `count` of them.
    pub(crate) fn assembler(&self, count: usize) -> Assembler {
        self.shared.assembler(count)
    }

    /// Where shipments go.
    pub(crate) fn dispatcher(&self) -> &Dispatcher {
        &self.shared.dispatcher
    }

    /// `request` without what has come back to this process in a loop.
    pub(crate) fn screen(&self, request: Request) -> Request {
        self.shared.loops.screen(request, Time::now())
    }

    /// Counts a request as received.
    pub(crate) fn count(&self, request: &Request) {
        self.shared.counters.count_request(request);
    }

    /// Ships logs and metrics.
    pub(crate) fn pass_on(&self, requests: Vec<Request>) {
        self.shared.pass_on(requests);
    }

    /// The bytes of every thread's open traces, when they were last measured.
    pub(crate) fn open_bytes(&self) -> usize {
        self.shared.counters.open_bytes.get().try_into().unwrap_or_default()
    }

    /// Lets the spans that wait for a result go without it.
    pub(crate) fn release_holds(&self) {
        self.shared.holds.release_for_room();
    }
}

impl Drop for Scorer {
    fn drop(&mut self) {
        self.measure([]);
    }
}
