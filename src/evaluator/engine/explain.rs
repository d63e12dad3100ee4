//! Runs the evaluators on one trace to say why each ends as it does.
//!
//! Invariant: nothing is sent. An evaluator that would call out gives its preview, and counts as
//! passed for those that require it.

use std::sync::Arc;

use foldhash::HashMap;

use super::{ConfiguredEvaluator, Engine, Job, Pending, Requirement, ScoringState, draw};
use crate::config::Located;
use crate::evaluator::Input;
use crate::model::case::{Case, Field};
use crate::model::score::{Evaluation, Reason};
use crate::model::trace::Trace;
use crate::model::value::text;
use crate::otlp::Span;

/// What became of one score, or of one evaluator that was not called.
pub(crate) struct ScoreExplanation {
    /// The evaluator's kind, and where the config asks for it.
    pub evaluator: Located<String>,
    /// The evaluated span, unless that is the root.
    pub span: Option<Span>,
    pub disposition: Disposition,
    /// Further lines, which may hold any text of the trace.
    pub notes: Vec<String>,
}

pub(crate) enum Disposition {
    Evaluated(Evaluation),
    /// It would send `message`, if it can say what that is.
    NotSent {
        names: String,
        destination: Option<String>,
        message: Option<String>,
    },
}

/// A call that was not made, with its preview.
pub(super) type NotSent = (Job, String);

impl ScoringState {
    pub(super) fn record_not_sent(&mut self, job: Job, message: String) {
        let requirement = Requirement { passed: true, weight: job.weight };
        for spec in job.specs.clone() {
            self.requirements
                .extend([((spec, Some(job.span_id)), requirement), ((spec, None), requirement)]);
        }
        self.not_sent.get_or_insert_default().push((job, message));
    }
}

impl Engine {
    /// Explains every score of `trace`, in the order that the evaluators run.
    pub(crate) fn explain(self: &Arc<Self>, trace: &Trace) -> Vec<ScoreExplanation> {
        let case = Case::new(trace);
        let engine = self.engine_for(trace, &case);
        let mut state = ScoringState { not_sent: Some(Vec::new()), ..ScoringState::default() };
        engine.begin(&case, self.when.as_ref(), &mut state);
        let mut not_sent = state.not_sent.take().unwrap_or_default();
        let pending = Pending { engine: Arc::clone(engine), state: Box::new(state) };
        let mut owners = HashMap::default();
        for (index, configured) in engine.evaluators.iter().enumerate() {
            owners
                .extend(engine.specs[configured.specs.clone()].iter().map(|it| (&it.name, index)));
        }
        let mut evaluations = vec![Vec::new(); engine.evaluators.len()];
        for done in pending.abandon(trace, Reason::Shutdown) {
            evaluations[owners[&done.spec.name]].push(done);
        }

        let below_root = case.tree().nodes().filter(|node| node.id() != case.root().id());
        let nodes: HashMap<_, _> = below_root.map(|node| (node.id(), node)).collect();
        let mut explanations = Vec::new();
        for (configured, evaluations) in engine.evaluators.iter().zip(evaluations) {
            let specs = &engine.specs[configured.specs.clone()];
            let mut add = |span_id, disposition, notes| {
                let span = nodes.get(&span_id).map(|node| node.span().clone());
                explanations.push(ScoreExplanation {
                    evaluator: configured.name.clone(),
                    span,
                    disposition,
                    notes,
                });
            };
            let not_called = |names, message| Disposition::NotSent {
                names,
                destination: configured.profile.destination.clone(),
                message,
            };
            for (job, message) in not_sent.extract_if(.., |(job, _)| job.specs == configured.specs)
            {
                let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
                add(job.span_id, not_called(names.join(", "), Some(message)), Vec::new());
            }
            for done in evaluations {
                if done.result.as_ref().is_err_and(|why| why.reason == Reason::Shutdown) {
                    add(done.span_id, not_called(done.spec.name.clone(), None), Vec::new());
                    continue;
                }
                let part = nodes.get(&done.span_id).map(|&node| case.of_span(node));
                let notes = self.notes(configured, part.as_ref().unwrap_or(&case), &done);
                add(done.span_id, Disposition::Evaluated(done), notes);
            }
        }
        explanations
    }

    fn notes(
        &self,
        configured: &ConfiguredEvaluator,
        case: &Case<'_>,
        done: &Evaluation,
    ) -> Vec<String> {
        let draw = draw(case.root().trace_id());
        let input = Input::new(case, &configured.mapping, draw);
        let read = || {
            let fields = configured.profile.inputs.iter();
            let values = fields.filter_map(|name| Some((name, input.get(name).ok()?)));
            values.map(|(name, value)| format!("{name}: {value}"))
        };
        let Err(unscored) = &done.result else {
            return read().chain(configured.evaluator.explain(&input)).collect();
        };
        match unscored.reason {
            Reason::SampledOut => vec![format!(
                "`sample` takes the traces that draw under {}, and this one draws {draw:.4}",
                configured.sample
            )],
            Reason::Filtered if unscored.detail.is_none() => {
                let whens = [("the top-level", &self.when), ("its", &configured.when)];
                let mut whens =
                    whens.into_iter().filter_map(|(whose, when)| Some((whose, when.as_ref()?)));
                let unmet = whens.find_map(|(whose, when)| {
                    let condition = when.first(case.tree()).err()?.condition;
                    let headline =
                        format!("{whose} `when` matches no span: none gets past {condition}");
                    Some(std::iter::once(headline).chain(when.explain(case.tree())).collect())
                });
                unmet.unwrap_or_default()
            }
            Reason::PartialTrace => {
                vec!["spans are missing, so only checks of the root alone can run".to_owned()]
            }
            Reason::MissingInput if case.is_of_experiment() && case.task_error().is_some() => {
                Vec::from_iter(case.task_error().map(str::to_owned))
            }
            Reason::MissingInput => {
                let said = unscored.detail.as_deref().unwrap_or_default();
                let words = said.split(|char: char| !char.is_alphanumeric() && char != '_');
                let names = words.chain(configured.profile.inputs.iter().map(|name| &**name));
                let mut fields = names.filter_map(|name| name.parse::<Field>().ok());
                let Some(field) = fields.find(|&field| case.get(field).is_none()) else {
                    return Vec::new();
                };
                let mut lines: Vec<_> =
                    case.search(field).to_string().lines().map(Into::into).collect();
                if field == Field::ExpectedOutput {
                    lines.push(self.dataset_note(case));
                }
                lines
            }
            _ => read().collect(),
        }
    }

    fn dataset_note(&self, case: &Case<'_>) -> String {
        match (self.dataset.find(case), case.input()) {
            (Some(listed), _) => format!("looked in `cases`: {} has none", listed.expectation.name),
            _ if self.dataset.cases().is_empty() => "the config has no `cases`".to_owned(),
            (None, None) => "no case of `cases` matches: the trace has no input".to_owned(),
            (None, Some(input)) => {
                format!("no single case of `cases` has the input {}", text(input))
            }
        }
    }
}
