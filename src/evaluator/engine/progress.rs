//! How far the scoring of one trace has come, and the results that are still out.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::inherited::Inherited;
use super::{Binding, Engine, explain, panicked};
use crate::evaluator::Results;
use crate::model::case::Case;
use crate::model::score::{Evaluation, Reason, Unscored};
use crate::model::trace::Trace;
use crate::otlp::SpanId;

/// One evaluator at work on one span.
pub(super) struct Job {
    pub(super) specs: Range<usize>,
    pub(super) span_id: SpanId,
    pub(super) weight: f64,
}

impl Job {
    /// The job for a case that is within the binding's sample.
    pub(super) fn sampled(binding: &Binding, case: &Case<'_>) -> Self {
        let weight = if binding.sample > 0.0 { binding.sample.recip() } else { 0.0 };
        Self { specs: binding.specs.clone(), span_id: case.root().id(), weight }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub(super) passed: bool,
    pub(super) weight: f64,
}

/// How far one trace has come.
#[derive(Default)]
pub(super) struct Progress {
    /// Not handed over yet.
    pub(super) evaluations: Vec<Evaluation>,
    /// The scores that the case came with.
    pub(super) inherited: Inherited,
    /// How required scores ended: on each span, and under `None` on all of them.
    pub(super) gates: HashMap<(usize, Option<SpanId>), Gate>,
    /// Bindings that wait for a required score.
    pub(super) blocked: Vec<usize>,
    /// The jobs whose results are out, by their first spec and their span.
    pub(super) jobs: HashMap<JobKey, Job>,
    /// Under `explain`, the calls that were not made.
    pub(super) withheld: Option<Vec<explain::Withheld>>,
    pub(super) running: Option<FuturesUnordered<BoxFuture<'static, Finished>>>,
}

pub(super) type JobKey = (usize, SpanId);
pub(super) type Finished = (JobKey, Result<Results, Unscored>);

impl Progress {
    pub(super) fn set_gate(&mut self, spec: usize, span: SpanId, gate: Gate) {
        self.gates.insert((spec, Some(span)), gate);
        self.gates.entry((spec, None)).and_modify(|all| all.passed &= gate.passed).or_insert(gate);
    }

    pub(super) fn start(
        &mut self,
        job: Job,
        results: BoxFuture<'static, Result<Results, Unscored>>,
    ) {
        let key = (job.specs.start, job.span_id);
        let guarded = AssertUnwindSafe(results).catch_unwind();
        let finished =
            guarded.map(move |results| (key, results.unwrap_or_else(|_| Err(panicked()))));
        self.running.get_or_insert_default().push(finished.boxed());
        self.jobs.insert(key, job);
    }
}

/// The evaluations of one trace that are still out. They advance only while [`Pending::next`] is awaited.
pub struct Pending {
    pub(super) engine: Arc<Engine>,
    pub(super) progress: Box<Progress>,
}

impl Pending {
    /// Whether every evaluation has been handed over.
    pub(crate) fn is_done(&self) -> bool {
        self.progress.jobs.is_empty()
    }

    /// How many judges have not been asked yet, because they require a result that is still out.
    pub(crate) fn judges_waiting(&self) -> usize {
        let kinds =
            self.progress.blocked.iter().map(|&index| self.engine.bindings[index].profile.kind);
        kinds.filter(|kind| *kind == crate::model::score::Kind::Llm).count()
    }

    /// The next evaluations to finish, or `None` after the last. Nothing is lost if this is cancelled.
    ///
    /// Evaluators that waited for one of them then run on `trace`.
    pub async fn next(&mut self, trace: &Trace) -> Option<Vec<Evaluation>> {
        let (key, results) = self.progress.running.as_mut()?.next().await?;
        let job = self.progress.jobs.remove(&key)?;
        self.engine.record(job, results, &mut self.progress);
        // Only an evaluator's last span can free another, and looking costs a pass over the tree.
        if !self.progress.blocked.is_empty() && !self.engine.is_out(key.0, &self.progress) {
            let blocked = std::mem::take(&mut self.progress.blocked);
            self.engine.advance(&Case::new(trace), blocked, &mut self.progress);
        }
        Some(std::mem::take(&mut self.progress.evaluations))
    }

    /// Ends every evaluation that is still out with `reason`.
    pub(crate) fn abandon(mut self, trace: &Trace, reason: Reason) -> Vec<Evaluation> {
        let case = Case::new(trace);
        let blocked = std::mem::take(&mut self.progress.blocked);
        let blocked =
            blocked.into_iter().map(|index| Job::sampled(&self.engine.bindings[index], &case));
        for job in std::mem::take(&mut self.progress.jobs).into_values().chain(blocked) {
            self.engine.record(job, Err(reason.into()), &mut self.progress);
        }
        self.progress.evaluations
    }
}
