//! The compiled report settings of a config, which aggregate cases and build reports.

use std::sync::Arc;

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::summary::MAX_EXAMPLES;
use super::{
    Analyses, Analysis, Dimensions, EvaluatorReport, Example, Objectives, Report, Summary,
    objective, timestamp,
};
use crate::config::ConfigError;
use crate::model::case::Case;
use crate::model::score::{Evaluation, Score, ScoreSpec, ScoreValue};
use crate::model::shipment::ScoredCase;
use crate::redact::{Redaction, SECRETS_AND_CARDS};

/// Turns scored cases into a `Summary`, and summaries into a `Report`. Threads can share one.
#[derive(Default)]
pub struct Reporter {
    specs: Vec<&'static ScoreSpec>,
    dimensions: Dimensions,
    objectives: Objectives,
    analyses: Analyses,
}

impl Reporter {
    /// A reporter on the scores in `specs`, which must include every one that has an objective.
    pub(crate) fn new(
        specs: &[&'static ScoreSpec],
        dimensions: Dimensions,
        objectives: Objectives,
        analyses: Analyses,
    ) -> Result<Self, ConfigError> {
        objective::validate(&objectives, specs)?;
        Ok(Self { specs: specs.to_vec(), dimensions, objectives, analyses })
    }

    /// What scores are broken down by.
    pub(crate) fn dimensions(&self) -> &Dimensions {
        &self.dimensions
    }

    /// The target pass rates.
    pub(crate) fn objectives(&self) -> &Objectives {
        &self.objectives
    }

    /// An empty summary, to record cases in or to merge others into.
    pub(crate) fn summary(&self) -> Summary {
        let services = self.objectives.values().flat_map(|objective| objective.by_service.keys());
        Summary::new(&self.specs, self.dimensions.names(), services.map(String::as_str))
    }

    /// Adds a case, or the late part of one, to `summary`. Its earlier part may be in another summary.
    ///
    /// Secrets and payment cards are masked in what is kept. Analyses still measure the raw case.
    pub(crate) fn record(&self, scored: &ScoredCase, summary: &mut Summary) {
        let masks = &*SECRETS_AND_CARDS;
        let redacted = has_hidden_label(masks, scored).then(|| masks.case(scored));
        self.with_values(scored, masks, |case, values| {
            self.analyses.observe(scored, case, &mut summary.observations);
            summary.add(redacted.as_ref().map_or(scored, |it| it), case, values, MAX_EXAMPLES);
        });
    }

    /// Like [`Reporter::record`], but keeps no example, and leaves redaction to the caller.
    ///
    /// Returns how often the case's rarest failure, error or skip has now occurred among cases with
    /// the same dimension values. The history uses this to prefer rare cases as samples.
    pub(crate) fn count(&self, scored: &ScoredCase, summary: &mut Summary) -> u64 {
        self.with_values(scored, &Redaction::default(), |case, values| {
            self.analyses.observe(scored, case, &mut summary.observations);
            summary.add(scored, case, values, 0)
        })
    }

    /// Whether [`Reporter::count`] may keep some text of `scored` that `redaction` hides.
    pub(crate) fn counts_depend_on(&self, redaction: &Redaction, scored: &ScoredCase) -> bool {
        if redaction.is_off() {
            return false;
        }
        // A value that was cut may end in the start of something that a mask no longer finds.
        let is_hidden =
            |&(name, value): &(&str, &str)| value.ends_with('…') || redaction.masks(name, value);
        redaction.drops_data()
            || !self.analyses.is_empty()
            || redaction.masks("", scored.trace.root().origin().service())
            || has_hidden_label(redaction, scored)
            || self.with_values(scored, &Redaction::default(), |_, it| it.iter().any(is_hidden))
    }

    /// One of the evaluations of `scored`, which is redacted already, as an example.
    pub(crate) fn example(&self, scored: &ScoredCase, evaluation: &Evaluation) -> Example {
        let off = &Redaction::default();
        self.with_values(scored, off, |case, it| Example::new(scored, case, evaluation, it, off))
    }

    fn with_values<T>(
        &self,
        scored: &ScoredCase,
        masks: &Redaction,
        read: impl FnOnce(&Case<'_>, &[(&str, &str)]) -> T,
    ) -> T {
        let case = Case::new(&scored.trace);
        let values = self.dimensions.masked(&case, masks);
        let named = self.dimensions.names().iter().zip(&values);
        let named: SmallVec<[_; 4]> =
            named.filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?))).collect();
        read(&case, &named)
    }

    /// What the report evaluators that read the score called `name` find in `summary`.
    pub(crate) fn analyses_of(&self, name: &str, summary: &Summary) -> Vec<Analysis> {
        self.analyses.analyse(&summary.observations, Some(name))
    }

    /// The report on the cases in `summary`.
    pub(crate) fn report(&self, summary: &Summary) -> Report {
        let (cases, partial_cases) = summary.cases();
        let period = summary.period().map(|(from, to)| (timestamp(from), timestamp(to)));
        let evaluator =
            |evaluator| EvaluatorReport::new(evaluator, summary, self.dimensions.names());
        let objectives = self.objectives.iter();
        Report {
            cases,
            partial_cases,
            from: period.map(|(from, _)| from),
            to: period.map(|(_, to)| to),
            evaluators: summary.evaluators.values().map(evaluator).collect(),
            objectives: objectives.flat_map(|(name, it)| it.check(name, summary)).collect(),
            analyses: self.analyses.analyse(&summary.observations, None),
            ..Report::default()
        }
    }
}

fn has_hidden_label(redaction: &Redaction, scored: &ScoredCase) -> bool {
    scored.evaluations.iter().any(|evaluation| match &evaluation.result {
        Ok(Score { value: ScoreValue::Label(label), .. }) => redaction.masks("", label),
        _ => false,
    })
}

/// The reporter of the config that is running, which a reload replaces.
#[derive(Clone, Default)]
pub(crate) struct CurrentReporter(Arc<RwLock<Arc<Reporter>>>);

impl CurrentReporter {
    /// Uses `reporter` from now on.
    pub(crate) fn replace(&self, reporter: Reporter) {
        *self.0.write() = Arc::new(reporter);
    }

    pub(crate) fn get(&self) -> Arc<Reporter> {
        Arc::clone(&self.0.read())
    }
}
