//! Runs a config's evaluators on a trace. Live traffic and files both come through here.
//!
//! Invariant: every evaluator ends in exactly one evaluation for each of its results and each span
//! that it applies to, whatever it does; a panic is its own error. Only an inherited score has none.
//! Invariant: an evaluator that was refused memory for a value is skipped, whatever it returned.

mod explain;
mod inherited;
mod state;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::explain::{Disposition, ScoreExplanation};
pub use self::state::Pending;
use self::state::{Job, Requirement, ScoringState};
use super::dataset::Dataset;
use super::mapping::Mapping;
use super::{Evaluator, Input, Profile, Reply, Results};
use crate::config::Located;
use crate::model::case::Case;
use crate::model::score::{Evaluation, Outcome, Reason, Score, ScoreSpec, ScoreValue, Unscored};
use crate::model::shipment::ShippedScore;
use crate::model::trace::Trace;
use crate::net::limiter::ByteQuota;
use crate::otlp::{Span, TraceId};
use crate::query::{Query, SpanSet};
use crate::util::memory::allowance;
use crate::util::panic::contain;

/// The most spans that the subtrees of one evaluator with `scope: span` may add up to in one case. In a
/// chain that sum is quadratic, and would hold up every other trace of the worker.
const MAX_SUBTREE_SPANS: usize = 64_000_000;

/// What an evaluator scores.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    /// Each root, with its tree.
    #[default]
    Trace,
    /// Each span that `when` matches, with its subtree as the tree.
    Span,
}

/// An evaluator with the keys that every evaluator takes.
pub(crate) struct ConfiguredEvaluator {
    /// The evaluator's kind, and where the config asks for it.
    pub name: Located<String>,
    pub evaluator: Box<dyn Evaluator>,
    pub profile: Profile,
    pub mapping: Mapping,
    /// Its results, as indexes into the engine's specs.
    pub specs: Range<usize>,
    pub scope: Scope,
    pub when: Option<Query>,
    pub sample: f64,
    /// Indexes into the engine's specs.
    pub requires: Vec<usize>,
}

/// A config's evaluators, ready to run.
#[derive(Default)]
pub struct Engine {
    when: Option<Query>,
    pub(super) specs: Vec<&'static ScoreSpec>,
    evaluators: Vec<Arc<ConfiguredEvaluator>>,
    pub(super) dataset: Dataset,
    /// For each spec, whether some evaluator requires it.
    is_required: Vec<bool>,
    /// For each score name, the indexes of its spec and its configured.
    by_name: HashMap<String, (usize, usize)>,
    /// The evaluators' queues of outside calls.
    pub(super) queues: Vec<Arc<ByteQuota>>,
    pub(super) feedback: super::feedback::FeedbackScores,
}

/// The evaluations of one trace.
pub struct Scoring {
    /// The case's name, if it has one.
    pub name: Option<Arc<str>>,
    /// Those that are known now.
    pub evaluations: Vec<Evaluation>,
    /// Those that come later, if any.
    pub pending: Option<Pending>,
}

impl Engine {
    /// Each of `evaluators` must come after those whose results it requires.
    pub(crate) fn new(
        when: Option<Query>,
        specs: Vec<&'static ScoreSpec>,
        evaluators: Vec<Arc<ConfiguredEvaluator>>,
    ) -> Self {
        let mut is_required = vec![false; specs.len()];
        for &spec in evaluators.iter().flat_map(|configured| &configured.requires) {
            is_required[spec] = true;
        }
        let mut by_name = HashMap::default();
        for (index, configured) in evaluators.iter().enumerate() {
            by_name.extend(
                configured.specs.clone().map(|spec| (specs[spec].name.clone(), (spec, index))),
            );
        }
        Self { when, specs, evaluators, is_required, by_name, ..Self::default() }
    }

    /// Blocks the thread while an evaluator's queue of outside calls is full. The calls of recorded
    /// traces are never shed, so their reader must call this before it scores each trace.
    pub(crate) fn wait_for_capacity(&self) {
        self.queues.iter().for_each(|queue| queue.wait_for_capacity());
    }

    /// Every score that the engine gives, in the config's order, then those of a dataset's cases, and then feedback.
    pub fn specs(&self) -> &[&'static ScoreSpec] {
        &self.specs
    }

    /// Every evaluator with its scores: the shared ones in the order that they run, then each case's own.
    pub(crate) fn evaluators(
        &self,
    ) -> impl Iterator<Item = (&ConfiguredEvaluator, &[&'static ScoreSpec])> {
        let of_cases = self.dataset.cases().iter().filter_map(|case| case.engine.as_deref());
        let shared_scores = self.is_required.len();
        let engines = std::iter::once((self, 0)).chain(of_cases.map(move |it| (it, shared_scores)));
        engines.flat_map(|(engine, first_own)| {
            let own = engine
                .evaluators
                .iter()
                .filter(move |configured| configured.specs.start >= first_own);
            own.map(|configured| (&**configured, &engine.specs[configured.specs.clone()]))
        })
    }

    /// The `cases` of the config.
    pub(crate) fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// Runs every evaluator on `trace`, whatever scores it has.
    pub fn score(self: &Arc<Self>, trace: &Trace) -> Scoring {
        self.score_except(trace, &[], &[], false).0
    }

    /// Adds to the scores that `trace` came with. Also says how many of those were taken as they are.
    pub(crate) fn score_unless_inherited(self: &Arc<Self>, trace: &Trace) -> (Scoring, usize) {
        self.score_except(trace, trace.spans(), &[], false)
    }

    /// As [`Self::score_unless_inherited`], without calling a judge or a remote evaluator. Their results stay
    /// pending, and never come.
    #[cfg(feature = "kafka")]
    pub(crate) fn score_locally(self: &Arc<Self>, trace: &Trace) -> Scoring {
        self.score_except(trace, trace.spans(), &[], true).0
    }

    /// Goes on scoring a trace after a restart. The evaluations that were `shipped` are not made again.
    pub(crate) fn resume(self: &Arc<Self>, trace: &Trace, shipped: &[ShippedScore]) -> Scoring {
        self.score_except(trace, trace.spans(), shipped, false).0
    }

    /// Gives every score that is neither on one of the `trusted` spans nor `shipped`.
    fn score_except(
        self: &Arc<Self>,
        trace: &Trace,
        trusted: &[Span],
        shipped: &[ShippedScore],
        is_local: bool,
    ) -> (Scoring, usize) {
        let case = Case::new(trace);
        let engine = self.engine_for(trace, &case);
        let mut state = ScoringState {
            evaluations: Vec::with_capacity(engine.specs.len()),
            is_local,
            ..ScoringState::default()
        };
        engine.inherit(&case, trusted, shipped, &mut state);
        let inherited = state.inherited.len();
        engine.begin(&case, self.when.as_ref(), &mut state);
        case.remember_model();
        let evaluations = std::mem::take(&mut state.evaluations);
        let pending = (!state.jobs.is_empty())
            .then(|| Pending { engine: Arc::clone(engine), state: Box::new(state) });
        (Scoring { name: name(trace, &case), evaluations, pending }, inherited)
    }

    /// The name that scoring would give the case of `trace`.
    pub(crate) fn name_of(self: &Arc<Self>, trace: &Trace) -> Option<Arc<str>> {
        let case = Case::new(trace);
        self.engine_for(trace, &case);
        name(trace, &case)
    }

    /// Gives `trace` what its case in the dataset expects, and returns the engine for that case.
    fn engine_for<'a>(self: &'a Arc<Self>, trace: &Trace, case: &Case<'_>) -> &'a Arc<Self> {
        let Some(listed) = self.dataset.find(case) else { return self };
        trace.set_expectation(&listed.expectation);
        listed.engine.as_ref().unwrap_or(self)
    }

    /// Runs every evaluator that needs to wait for no other, unless the whole case is to be skipped.
    fn begin(&self, case: &Case<'_>, when: Option<&Query>, state: &mut ScoringState) {
        let admitted = within_allowance(|| {
            if case.is_of_experiment() && case.task_error().is_some() {
                Err(Reason::MissingInput.because("the task raised an error"))
            } else if when.is_some_and(|when| !when.matches_any(case.tree())) {
                Err(unmatched(case))
            } else {
                Ok(())
            }
        });
        let Err(skip) = admitted else {
            return self.advance(case, 0..self.evaluators.len(), state);
        };
        for configured in &self.evaluators {
            let job = Job { weight: 1.0, ..Job::sampled(configured, case) };
            self.skip_case(&job, &skip, state);
        }
    }

    /// Ends an evaluator's work on a whole case, except for the scores that an earlier hop gave.
    fn skip_case(&self, job: &Job, why: &Unscored, state: &mut ScoringState) {
        for spec in job.specs.clone() {
            if !state.inherited.has_anywhere(spec) {
                self.record_one(job, spec, Err(why.clone()), state);
            }
        }
    }

    /// Runs each of `evaluators`, or sets it aside if it requires a result that is still pending.
    fn advance(
        &self,
        case: &Case<'_>,
        evaluators: impl IntoIterator<Item = usize>,
        state: &mut ScoringState,
    ) {
        let draw = draw(case.root().trace_id());
        for index in evaluators {
            let configured = &self.evaluators[index];
            if configured.scope == Scope::Trace
                && state.inherited.covers(configured, case.root().id())
            {
                continue;
            }
            let waits =
                configured.requires.iter().any(|required| self.is_pending(*required, state));
            match admit(configured, case, draw) {
                Err(skip) => self.skip_case(&Job::sampled(configured, case), &skip, state),
                Ok(_) if waits => state.blocked.push(index),
                Ok(None) => self.run(configured, case, draw, state),
                Ok(Some(spans)) => {
                    for span in spans.iter() {
                        self.run(configured, &case.of_span(case.tree().node(span)), draw, state);
                    }
                }
            }
        }
    }

    fn is_pending(&self, spec: usize, state: &ScoringState) -> bool {
        state.jobs.values().any(|job| job.specs.contains(&spec))
            || state.blocked.iter().any(|&blocked| self.evaluators[blocked].specs.contains(&spec))
    }

    fn run(
        &self,
        configured: &ConfiguredEvaluator,
        case: &Case<'_>,
        draw: f64,
        state: &mut ScoringState,
    ) {
        let mut job = Job::sampled(configured, case);
        if state.inherited.covers(configured, job.span_id) {
            return;
        }
        for &required in &configured.requires {
            let own_span = (configured.scope == Scope::Span).then_some(job.span_id);
            let requirement = state
                .requirements
                .get(&(required, own_span))
                .or_else(|| state.requirements.get(&(required, None)));
            let Requirement { passed, weight } =
                requirement.copied().unwrap_or(Requirement { passed: false, weight: 1.0 });
            // All evaluators share one draw, so the chance of getting here is the smallest sample
            // rate along `requires`. The weight is its inverse.
            job.weight = if weight == 0.0 { 0.0 } else { job.weight.max(weight) };
            if !passed {
                let skip = Reason::RequirementFailed
                    .because(format!("{} did not pass", self.specs[required].name));
                return self.record(job, Err(skip), state);
            }
        }
        if state.is_local && configured.profile.destination.is_some() {
            return state.start(job, Box::pin(std::future::pending()));
        }
        let input = Input::new(case, &configured.mapping, draw * job.weight);
        let preview = || within_allowance(|| configured.evaluator.preview(&input).transpose());
        match state.not_sent.as_ref().and_then(|_| preview().transpose()) {
            Some(Ok(message)) => return state.record_not_sent(job, message),
            Some(Err(unscored)) => return self.record(job, Err(unscored), state),
            None => {}
        }
        let evaluate = || configured.evaluator.evaluate(&input);
        match within_allowance(|| contain(evaluate).unwrap_or_else(|| Err(panicked()))) {
            Ok(Reply::One(score)) if job.specs.len() == 1 => {
                self.record_one(&job, job.specs.start, Ok(score), state)
            }
            Ok(Reply::One(score)) => self.record(job, Ok(vec![Ok(score)]), state),
            Ok(Reply::Several(results)) => self.record(job, Ok(results), state),
            Ok(Reply::Later { probability, results }) => {
                state.start(Job { weight: job.weight / probability, ..job }, results)
            }
            Err(unscored) => self.record(job, Err(unscored), state),
        }
    }

    fn record(&self, job: Job, results: Result<Results, Unscored>, state: &mut ScoringState) {
        match results {
            Ok(results) if results.len() == job.specs.len() => {
                job.specs
                    .clone()
                    .zip(results)
                    .for_each(|(spec, result)| self.record_one(&job, spec, result, state));
            }
            Ok(results) => {
                let detail =
                    format!("gave {} results for {} names", results.len(), job.specs.len());
                self.record(job, Err(Reason::EvaluatorError.because(detail)), state);
            }
            Err(unscored) => {
                for (spec, unscored) in
                    job.specs.clone().zip(std::iter::repeat_n(unscored, job.specs.len()))
                {
                    self.record_one(&job, spec, Err(unscored), state);
                }
            }
        }
    }

    fn record_one(
        &self,
        job: &Job,
        spec: usize,
        result: Result<Score, Unscored>,
        state: &mut ScoringState,
    ) {
        if state.inherited.has(spec, job.span_id) {
            return;
        }
        let (weight, result) = match result {
            Ok(Score { value: ScoreValue::Number(number), .. }) if !number.is_finite() => (
                job.weight,
                Err(Reason::EvaluatorError.because("the score is not a finite number")),
            ),
            // The weights of the sampled cases already account for these.
            Err(Unscored { reason: Reason::SampledOut | Reason::Budget, .. }) => (0.0, result),
            result => (job.weight, result),
        };
        let evaluation =
            Evaluation { spec: self.specs[spec], span_id: job.span_id, weight, result };
        if self.is_required[spec] {
            let requirement = Requirement { passed: evaluation.outcome() == Outcome::Pass, weight };
            state.record_requirement(spec, job.span_id, requirement);
        }
        state.evaluations.push(evaluation);
    }
}

/// The spans to score, or `None` for just the root. An `Err` says why the case is skipped.
fn admit(
    configured: &ConfiguredEvaluator,
    case: &Case<'_>,
    draw: f64,
) -> Result<Option<SpanSet>, Unscored> {
    if draw >= configured.sample {
        return Err(Reason::SampledOut.into());
    }
    let matches = |when: &Query| allowance::attempt(|| when.matches(case.tree()));
    let matching = configured.when.as_ref().map(matches).transpose()?;
    if matching.as_ref().is_some_and(SpanSet::is_empty) {
        return Err(unmatched(case));
    }
    match configured.scope {
        Scope::Trace if case.is_complete() || configured.profile.runs_on_partial => Ok(None),
        Scope::Span if case.is_complete() => {
            let spans = matching.unwrap_or_else(|| SpanSet::all(case.tree()));
            let below = |span| case.tree().node(span).descendant_count();
            let total: usize = spans.iter().map(below).sum();
            if total > MAX_SUBTREE_SPANS && !configured.profile.reads_no_subtree {
                let detail = "the spans to score are nested too deeply; select fewer with `when`";
                return Err(Reason::InvalidInput.because(detail));
            }
            allowance::keep(
                spans.iter().count() * configured.specs.len() * size_of::<Evaluation>(),
            )?;
            Ok(Some(spans))
        }
        _ => Err(Reason::PartialTrace.into()),
    }
}

/// The result of `work`, or a skip if it needed a value that was too large.
#[inline]
fn within_allowance<T>(work: impl FnOnce() -> Result<T, Unscored>) -> Result<T, Unscored> {
    allowance::attempt(work)?
}

/// In a partial trace, the span that `when` asks for may be among the missing.
fn unmatched(case: &Case<'_>) -> Unscored {
    if case.is_complete() { Reason::Filtered } else { Reason::PartialTrace }.into()
}

/// The dataset's name for a case wins over the application's.
fn name(trace: &Trace, case: &Case<'_>) -> Option<Arc<str>> {
    let listed = trace.expectation().map(|expectation| Arc::clone(&expectation.name));
    listed.or_else(|| case.name().map(Arc::from))
}

fn panicked() -> Unscored {
    Reason::EvaluatorError.because("the evaluator panicked")
}

/// A trace's sampling draw, from 0 up to 1. The id's bits are mixed, since upstream samplers use them
/// as they are. This function must never change, because instances of any version have to agree.
fn draw(trace_id: TraceId) -> f64 {
    use crate::util::splitmix::{GAMMA, finalise as mix};
    let id = trace_id.number();
    (mix(mix((id >> 64) as u64 ^ GAMMA) ^ id as u64) >> 11) as f64 / (1_u64 << 53) as f64
}
