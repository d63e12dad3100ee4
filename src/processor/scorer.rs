//! Scores and ships what an assembler releases, on the thread that drives the assembler.

use std::sync::Arc;

use super::pressure::{Pressure, Usage};
use super::restart::{Watch, Watcher};
use super::shared::Shared;
use crate::assembler::{Assembler, Released};
use crate::delivery::DeliveryToken;
use crate::evaluator::Scoring;
use crate::model::shipment::{Keep, PendingCase, ScoredCase, Shipment, Stage};
use crate::model::trace::Trace;
use crate::otlp::TraceId;
use crate::util::clock::Time;
use crate::util::memory::Charge;

/// Scores and ships the traces of one thread. Exporters run until the last scorer is dropped.
///
/// Each worker has one, and so has each Kafka consumer.
pub(crate) struct Scorer {
    pub(super) shared: Arc<Shared>,
    /// What this thread has added to the gauge of open traces.
    reported_traces: usize,
    /// What this thread has added to the gauge of their bytes.
    reported_bytes: usize,
    /// The charge for what the thread's assemblers hold besides spans.
    charge: Charge,
    pub(super) watcher: Watcher,
}

impl Scorer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let (charge, watcher) = (shared.memory.charge(0), shared.quarantine.watcher());
        Self { charge, watcher, shared, reported_traces: 0, reported_bytes: 0 }
    }

    /// Scores the released traces and ships them with the unscored spans. Cases that wait for a result
    /// are held instead, and a token for each of those is returned.
    pub(crate) fn score_and_ship(&self, mut out: Released) -> Vec<(TraceId, DeliveryToken)> {
        let Shared { evaluators, dispatcher, holds, metrics, loops, .. } = &*self.shared;
        self.shared.learned_quiet.save_changes();
        let mut held = Vec::new();
        if let (Some(journal), lost @ [_, ..]) = (dispatcher.journal(), &out.lost()[..]) {
            journal.record_lost(lost);
        }
        if !(out.traces.is_empty() && out.unscored.is_empty()) {
            out.quarantine(|trace| self.is_quarantined(trace));
            metrics.count_released(&out);
            let (evaluators, time) = (evaluators.read().clone(), Time::wall());
            out.traces.iter().for_each(|trace| loops.note_root(trace.root()));
            if let Some(journal) = dispatcher.journal().filter(|it| it.has_unfinished_cases()) {
                let begun = journal.extract_unfinished(&mut out.traces);
                begun.into_iter().for_each(|case| self.resume(case));
                journal.forget_unfinished(out.distinct_spans());
            }
            let sent = Vec::from_iter(out.unscored.extract_if(.., |span| span.is_sent));
            if let (Some(journal), [_, ..]) = (dispatcher.journal(), &sent[..]) {
                journal.discard_sent(&sent);
            }
            loops.note_unscored(&out.unscored, Time::now());
            let cases = out.traces.into_iter().filter_map(|trace| {
                let ((Scoring { name, evaluations, pending }, inherited), watch) =
                    self.watcher.run(&trace, || evaluators.engine.score_unless_inherited(&trace));
                if inherited > 0 {
                    metrics.inherited.inc_by(inherited as u64);
                }
                let case = ScoredCase { trace, name, evaluations, stage: Stage::Final, time };
                let Some(pending) = pending else { return Some(case) };
                held.push((case.trace.id(), holds.hold(case, pending, watch, evaluators.hold)));
                None
            });
            dispatcher.ship_in_parts(out.unscored, cases, Shipment::default);
        }
        held
    }

    /// Empties `assembler` at a stop. The storage may not outlive the process, so the spans are forwarded
    /// with the verdicts that their roots alone allow. The journal keeps them for the other evaluations,
    /// in case it does. Without a journal, traces are partial.
    pub(super) fn forward_unfinished(&self, assembler: &mut Assembler, out: &mut Released) {
        let dispatcher = &self.shared.dispatcher;
        let Some(journal) = dispatcher.journal() else { return assembler.evict_to(0, out) };
        let (traces, mut spans, evidence) = assembler.take_unfinished();
        journal.keep_evidence(evidence);
        if !traces.is_empty() {
            tracing::info!(
                "{} cases are unfinished, and are scored in full only if the next start has this storage",
                traces.len()
            );
        }
        let engine = Arc::clone(&self.shared.evaluators.read().engine);
        let mut awaited = Vec::new();
        let mut score = |trace: &Trace| {
            if !journal.may_score_unfinished(trace) || self.shared.quarantine.contains(trace) {
                return None;
            }
            let ((Scoring { name, evaluations, pending }, _), watch) =
                self.watcher.run(trace, || engine.score_unless_inherited(trace));
            let (trace, stage, time) = (trace.clone(), Stage::Pending, Time::wall());
            let mut case = ScoredCase { trace, name, evaluations, stage, time };
            case.keep_only_verdicts();
            let Some(pending) = pending else {
                return (!case.evaluations.is_empty()).then_some(case);
            };
            awaited.push((ScoredCase { evaluations: Vec::new(), ..case.clone() }, pending, watch));
            Some(case)
        };
        let cases = traces.into_iter().filter_map(|trace| {
            score(&trace).or_else(|| {
                spans.extend_from_slice(trace.spans());
                None
            })
        });
        let kept = || Shipment { keep: Keep::Unfinished, ..Shipment::default() };
        dispatcher.ship_in_parts(Vec::new(), cases, kept);
        spans.retain(|span| !span.is_sent);
        dispatcher.ship_in_parts(spans, std::iter::empty(), kept);
        for (case, pending, watch) in awaited {
            self.shared.holds.follow_unfinished(case, pending, watch);
        }
    }

    /// Makes the evaluations of a case that the last process shipped without them.
    pub(super) fn resume(&self, PendingCase { trace, shipped }: PendingCase) {
        let engine = Arc::clone(&self.shared.evaluators.read().engine);
        let (Scoring { name, evaluations, pending }, watch) = if self.is_quarantined(&trace) {
            (Scoring { name: None, evaluations: Vec::new(), pending: None }, Watch::default())
        } else {
            self.watcher.run(&trace, || engine.resume(&trace, &shipped))
        };
        let case = ScoredCase { trace, name, evaluations, stage: Stage::Late, time: Time::wall() };
        self.shared.holds.resume(case, pending, watch);
    }

    /// Whether `trace` must not be scored. If so, this logs and counts it.
    pub(super) fn is_quarantined(&self, trace: &Trace) -> bool {
        let is_quarantined = self.shared.quarantine.contains(trace);
        if is_quarantined {
            self.shared.metrics.quarantined.inc();
            tracing::error!(
                trace_id = %trace.id(),
                "evalcol died twice while scoring this trace, so it is forwarded unscored"
            );
        }
        is_quarantined
    }

    /// Brings the gauges and the memory account up to date with all of this thread's assemblers.
    pub(crate) fn report_usage<'a>(&mut self, assemblers: impl IntoIterator<Item = &'a Assembler>) {
        let (mut traces, mut bytes, mut besides_spans) = (0, 0, 0);
        for assembler in assemblers {
            traces += assembler.open_traces();
            bytes += assembler.open_bytes();
            besides_spans += assembler.bytes_besides_spans();
        }
        self.charge.resize(besides_spans);
        self.shared.metrics.open_traces.add(traces as i64 - self.reported_traces as i64);
        self.shared.metrics.open_bytes.add(bytes as i64 - self.reported_bytes as i64);
        if traces == 0 && self.reported_traces > 0 {
            self.shared.emptied.notify_waiters();
        }
        (self.reported_traces, self.reported_bytes) = (traces, bytes);
    }

    /// Releases the holds if `pressure` calls for that. If `assembler` must also evict traces, this
    /// returns the most bytes that it may keep.
    ///
    /// It reads the gauges, so call [`Scorer::report_usage`] first.
    pub(crate) fn relieve(&self, pressure: Pressure, assembler: &Assembler) -> Option<usize> {
        let Shared { memory, holds, metrics, .. } = &*self.shared;
        let usage = Usage {
            limit: memory.limit(),
            used: memory.used(),
            uncharged: memory.uncharged(),
            all_open: metrics.open_bytes.get().try_into().unwrap_or_default(),
            own_open: assembler.open_bytes(),
            threads: self.shared.workers,
        };
        let relief = pressure.relief(usage, memory.plan());
        if relief.release_holds {
            holds.release_all();
        }
        relief.evict_to
    }
}

impl Drop for Scorer {
    fn drop(&mut self) {
        self.report_usage([]);
    }
}
