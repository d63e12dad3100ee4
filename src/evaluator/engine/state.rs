//! How far the scoring of one trace has come, and the results that are still pending.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::inherited::Inherited;
use super::{ConfiguredEvaluator, Engine, explain, panicked};
use crate::evaluator::Results;
use crate::model::case::Case;
use crate::model::score::{Evaluation, Kind, Reason, Unscored};
use crate::model::trace::Trace;
use crate::otlp::SpanId;

/// One evaluator at work on one span.
pub(super) struct Job {
    pub(super) specs: Range<usize>,
    pub(super) span_id: SpanId,
    pub(super) weight: f64,
}

impl Job {
    /// The job for a case that is within the configured's sample.
    pub(super) fn sampled(configured: &ConfiguredEvaluator, case: &Case<'_>) -> Self {
        let weight = if configured.sample > 0.0 { configured.sample.recip() } else { 0.0 };
        Self { specs: configured.specs.clone(), span_id: case.root().id(), weight }
    }
}

/// How a score that another evaluator `requires` ended.
#[derive(Clone, Copy)]
pub(super) struct Requirement {
    pub(super) passed: bool,
    pub(super) weight: f64,
}

/// How far one trace has come.
#[derive(Default)]
pub(super) struct ScoringState {
    /// The finished evaluations that have not been handed over yet.
    pub(super) evaluations: Vec<Evaluation>,
    /// The scores that the case came with.
    pub(super) inherited: Inherited,
    /// How each required spec ended on each span. The entry for `None` covers all spans together.
    pub(super) requirements: HashMap<(usize, Option<SpanId>), Requirement>,
    /// Bindings that wait for a required score.
    pub(super) blocked: Vec<usize>,
    /// The jobs whose results are pending, by their first spec and their span.
    pub(super) jobs: HashMap<JobKey, Job>,
    /// Under `explain`, the calls that were not made.
    pub(super) not_sent: Option<Vec<explain::NotSent>>,
    /// Whether evaluators that send their inputs elsewhere are left pending without being called.
    pub(super) is_local: bool,
    pub(super) running: Option<FuturesUnordered<BoxFuture<'static, Finished>>>,
}

pub(super) type JobKey = (usize, SpanId);
pub(super) type Finished = (JobKey, Result<Results, Unscored>);

impl ScoringState {
    pub(super) fn record_requirement(
        &mut self,
        spec: usize,
        span: SpanId,
        requirement: Requirement,
    ) {
        self.requirements.insert((spec, Some(span)), requirement);
        self.requirements
            .entry((spec, None))
            .and_modify(|all| all.passed &= requirement.passed)
            .or_insert(requirement);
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

/// The evaluations of one trace that have not finished. They advance only while [`Pending::next`] is awaited.
pub struct Pending {
    pub(super) engine: Arc<Engine>,
    pub(super) state: Box<ScoringState>,
}

impl Pending {
    /// Whether every evaluation has been handed over.
    pub(crate) fn is_done(&self) -> bool {
        self.state.jobs.is_empty()
    }

    /// How many evaluators of this `kind` have not run yet, because they require a pending result.
    pub(crate) fn count_blocked(&self, kind: Kind) -> usize {
        let kinds =
            self.state.blocked.iter().map(|&index| self.engine.evaluators[index].profile.kind);
        kinds.filter(|other| *other == kind).count()
    }

    /// The next evaluations to finish, or `None` after the last. Nothing is lost if this is cancelled.
    ///
    /// Evaluators that waited for one of them then run on `trace`.
    pub async fn next(&mut self, trace: &Trace) -> Option<Vec<Evaluation>> {
        let (key, results) = self.state.running.as_mut()?.next().await?;
        let job = self.state.jobs.remove(&key)?;
        self.engine.record(job, results, &mut self.state);
        // Only an evaluator's last span can unblock another, and checking costs a pass over the tree.
        if !self.state.blocked.is_empty() && !self.engine.is_pending(key.0, &self.state) {
            let blocked = std::mem::take(&mut self.state.blocked);
            self.engine.advance(&Case::new(trace), blocked, &mut self.state);
        }
        Some(std::mem::take(&mut self.state.evaluations))
    }

    /// Ends every evaluation that is still pending with `reason`.
    pub(crate) fn abandon(mut self, trace: &Trace, reason: Reason) -> Vec<Evaluation> {
        let case = Case::new(trace);
        let blocked = std::mem::take(&mut self.state.blocked);
        let blocked =
            blocked.into_iter().map(|index| Job::sampled(&self.engine.evaluators[index], &case));
        for job in std::mem::take(&mut self.state.jobs).into_values().chain(blocked) {
            self.engine.record(job, Err(reason.into()), &mut self.state);
        }
        self.state.evaluations
    }
}
