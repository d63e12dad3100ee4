//! What the history holds for one selection, ready to be shown.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::PageState;
use super::selection::Selection;
use crate::model::score::Outcome;
use crate::report::{
    Comparison, EvaluatorReport, Example, Figures, OTHER, Report, Reporter, Summary,
};
use crate::store::{Cause, HistoryError, Window};
use crate::util::clock::Time;

const MAX_REPORT_EXAMPLES: usize = 10;
/// A trend has a line for at most this many values of a dimension.
const MAX_LINES: usize = 4;

/// One step of a trend.
#[derive(Debug, Serialize)]
pub(super) struct TrendStep {
    pub start: Timestamp,
    #[serde(flatten)]
    pub figures: Figures,
}

/// One score over time. A step without evaluations is left out.
#[derive(Debug, Default)]
pub(super) struct Trend {
    pub all: Vec<TrendStep>,
    /// The steps of each of [`PageData::split_values`].
    pub lines: [Vec<TrendStep>; MAX_LINES],
}

pub(crate) struct PageData<'a> {
    pub state: &'a PageState,
    pub reporter: Arc<Reporter>,
    pub selection: Selection,
    pub window: Window,
    pub summary: Summary,
    /// It has no examples until [`PageData::with_examples`] adds them.
    pub report: Report,
    /// For each dimension, how many cases have each value before any filter, the most common first.
    pub filter_values: IndexMap<String, IndexMap<String, u64>>,
    /// The start and the summary of each step of the window that had cases.
    steps: Vec<(i64, Summary)>,
}

impl<'a> PageData<'a> {
    pub(crate) fn load(state: &'a PageState, selection: Selection) -> Result<Self, HistoryError> {
        let (reporter, now) = (state.reporter.get(), Time::wall());
        let window = Window::ending(selection.end.unwrap_or(now), selection.range, now);
        let mut filter_values: IndexMap<_, IndexMap<String, u64>> = reporter
            .dimensions()
            .names()
            .iter()
            .map(|name| (name.clone(), <_>::default()))
            .collect();
        let (mut summary, mut steps) = (reporter.summary(), Vec::new());
        state.history.read(window, |start, mut part| {
            for (dimension, counts) in &mut filter_values {
                for (value, cases) in part.cases_by(dimension) {
                    *counts.entry(value.unwrap_or_default().to_owned()).or_default() += cases;
                }
            }
            for (dimension, value) in &selection.filters {
                part.retain(dimension, filter_value(dimension, value));
            }
            summary.merge(&part);
            steps.push((start, part));
        })?;
        filter_values.values_mut().for_each(|counts| counts.sort_by(|_, a, _, b| b.cmp(a)));
        let mut report = reporter.report(&summary);
        if !selection.filters.is_empty() && !report.analyses.is_empty() {
            report.analyses.clear();
            report.notes.push("Analyses are not kept by dimension, so filters hide them.".into());
        }
        Ok(Self { state, reporter, selection, window, summary, report, filter_values, steps })
    }

    /// The values of `dimension` among the selected cases, the most common first.
    pub(super) fn values(&self, dimension: &str) -> Vec<&str> {
        let known = self.summary.cases_by(dimension).into_iter();
        let mut known: Vec<_> = known.filter_map(|(value, cases)| Some((value?, cases))).collect();
        known.retain(|&(value, cases)| cases > 0 && value != OTHER && !value.is_empty());
        known.sort_by_key(|&(value, cases)| (Reverse(cases), value));
        known.into_iter().map(|(value, _)| value).collect()
    }

    /// The dimensions that have several values among the selected cases.
    pub(super) fn varied_dimensions(&self) -> Vec<&str> {
        let names = self.filter_values.keys().map(String::as_str);
        names.filter(|name| self.values(name).len() > 1).collect()
    }

    /// The dimension by which trends are split: the URL's, or else the first that has a few values.
    ///
    /// `service` is tried last, because services are seldom alternatives to each other.
    pub(super) fn split_dimension(&self) -> Option<&str> {
        let mut names: Vec<_> = self.filter_values.keys().map(String::as_str).collect();
        names.sort_by_key(|name| *name == "service");
        names.into_iter().find(|name| match self.selection.get("by") {
            Some(by) => by == *name,
            None => (2..=MAX_LINES).contains(&self.values(name).len()),
        })
    }

    /// The values of [`PageData::split_dimension`] that have a line of their own.
    pub(super) fn split_values(&self) -> Vec<&str> {
        let values = self.split_dimension().map(|dimension| self.values(dimension));
        values.into_iter().flatten().take(MAX_LINES).collect()
    }

    /// The trend of each of `names`.
    pub(super) fn trends<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> HashMap<&'n str, Trend> {
        let (split, lines) = (self.split_dimension(), self.split_values());
        let trend = |name| {
            let mut trend = Trend::default();
            for (start, part) in &self.steps {
                let step = |figures| TrendStep { start: timestamp_at(*start), figures };
                trend.all.extend(part.figures(name, None).into_values().map(step));
                let by = part.figures(name, split);
                for (line, value) in trend.lines.iter_mut().zip(&lines) {
                    line.extend(by.get(&Some(*value)).cloned().map(step));
                }
            }
            (name, trend)
        };
        names.map(trend).collect()
    }

    /// How the cases whose `dimension` is `candidate` differ from those where it is `baseline`.
    pub(super) fn compare(&self, dimension: &str, baseline: &str, candidate: &str) -> Comparison {
        let [baseline, candidate] = [baseline, candidate].map(|value| {
            let mut side = self.summary.clone();
            side.retain(dimension, filter_value(dimension, value));
            side
        });
        Comparison::of_summaries(&baseline, &candidate, self.selection.tolerance)
    }

    /// The latest sampled evaluations of the score called `name` that had `cause`.
    pub(super) fn examples(
        &self,
        name: &str,
        cause: Cause,
        limit: usize,
    ) -> Result<Vec<Example>, HistoryError> {
        let filters = &self.selection.filters;
        let cases = self.state.history.samples(name, cause, self.window, filters, limit)?;
        let examples = cases.iter().filter_map(|case| {
            let mut all = case.evaluations.iter();
            let found = all.find(|it| it.spec.name == name && Cause::of(it) == Some(cause))?;
            Some(self.reporter.example(case, found))
        });
        Ok(examples.collect())
    }

    /// `evaluator` with its latest failures and errors.
    pub(super) fn with_examples(
        &self,
        evaluator: &EvaluatorReport,
        limit: usize,
    ) -> Result<EvaluatorReport, HistoryError> {
        let name = &evaluator.spec.name;
        let (failures, mut errors) = (self.examples(name, Cause::Fail, limit)?, Vec::new());
        for &reason in evaluator.unscored.keys().filter(|it| it.outcome() == Outcome::Error) {
            errors.extend(self.examples(name, Cause::Unscored(reason), limit)?);
        }
        errors.sort_by_key(|example| Reverse(example.time));
        errors.truncate(limit);
        Ok(EvaluatorReport { failures, errors, ..evaluator.clone() })
    }

    /// The report, with the examples of every evaluator.
    pub(crate) fn full_report(&self) -> Result<Report, HistoryError> {
        let evaluators =
            self.report.evaluators.iter().map(|it| self.with_examples(it, MAX_REPORT_EXAMPLES));
        Ok(Report { evaluators: evaluators.collect::<Result<_, _>>()?, ..self.report.clone() })
    }

    /// The objective's distinct targets, for the services on which the score gave verdicts.
    pub(super) fn targets(&self, name: &str) -> Vec<f64> {
        let objective = self.reporter.objectives().get(name);
        let services = self.summary.figures(name, Some("service")).into_iter();
        let judged = services.filter(|(_, figures)| figures.pass_rate.is_some());
        let mut targets: Vec<_> =
            judged.filter_map(|(service, _)| objective?.target(service?)).collect();
        targets.sort_by(f64::total_cmp);
        targets.dedup();
        targets
    }
}

/// An empty filter asks for cases with no value, except that every case has a service.
fn filter_value<'v>(dimension: &str, value: &'v str) -> Option<&'v str> {
    (!value.is_empty() || dimension == "service").then_some(value)
}

pub(super) fn timestamp_at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_default()
}
