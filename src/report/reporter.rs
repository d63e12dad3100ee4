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
use crate::redact::Redaction;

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
    pub(crate) fn record(&self, scored: &ScoredCase, summary: &mut Summary) {
        self.add(scored, summary, MAX_EXAMPLES);
    }

    /// Like [`Reporter::record`], but keeps no example.
    ///
    /// Returns how often the case's rarest failure, error or skip has now occurred among cases with
    /// the same dimension values. The history uses this to prefer rare cases as samples.
    pub(crate) fn count(&self, scored: &ScoredCase, summary: &mut Summary) -> u64 {
        self.add(scored, summary, 0)
    }

    /// Whether [`Reporter::count`] may keep some text of `scored` that `redaction` hides.
    pub(crate) fn counts_depend_on(&self, redaction: &Redaction, scored: &ScoredCase) -> bool {
        if redaction.is_off() {
            return false;
        }
        let has_hidden_label = |evaluation: &Evaluation| match &evaluation.result {
            Ok(Score { value: ScoreValue::Label(label), .. }) => redaction.masks("", label),
            _ => false,
        };
        // A value that was cut may end in the start of something that a mask no longer finds.
        let is_hidden =
            |&(name, value): &(&str, &str)| value.ends_with('…') || redaction.masks(name, value);
        redaction.drops_data()
            || !self.analyses.is_empty()
            || redaction.masks("", scored.trace.root().origin().service())
            || scored.evaluations.iter().any(has_hidden_label)
            || self.with_values(scored, |_, values| values.iter().any(is_hidden))
    }

    fn add(&self, scored: &ScoredCase, summary: &mut Summary, max_examples: usize) -> u64 {
        self.with_values(scored, |case, values| {
            self.analyses.observe(scored, case, &mut summary.observations);
            summary.add(scored, case, values, max_examples)
        })
    }

    /// One of the evaluations of `scored`, as an example.
    pub(crate) fn example(&self, scored: &ScoredCase, evaluation: &Evaluation) -> Example {
        self.with_values(scored, |case, values| Example::new(scored, case, evaluation, values))
    }

    fn with_values<T>(
        &self,
        scored: &ScoredCase,
        read: impl FnOnce(&Case<'_>, &[(&str, &str)]) -> T,
    ) -> T {
        let case = Case::new(&scored.trace);
        let values = self.dimensions.of(&case);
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
