//! Builds reporters and scored cases for unit tests.

use serde::Deserialize;

use super::{Dimensions, Objectives, Report, ReportEntry, ReportRegistry, Reporter, Summary};
use crate::config::{self, ConfigError};
use crate::model::score::{Evaluation, Rank, Score, ScoreSpec, ScoreValue, Unscored};
use crate::model::shipment::{ScoredCase, Stage};
use crate::testing::{SpanBuilder, trace};

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    dimensions: Dimensions,
    objectives: Objectives,
    report_evaluators: Vec<ReportEntry>,
}

fn spec(name: &str) -> &'static ScoreSpec {
    let threshold = (name == "graded").then_some(0.5);
    ScoreSpec { name: name.into(), threshold, ..ScoreSpec::default() }.intern()
}

/// The reporter of a config whose scores are `a`, `b` and `graded`, which passes from 0.5.
pub(crate) fn reporter(yaml: &str) -> Result<Reporter, ConfigError> {
    let (file, specs): (File, _) = (config::from_str(yaml)?, ["a", "b", "graded"].map(spec));
    let analyses = ReportRegistry::builtin().load(&file.report_evaluators, &specs)?;
    Reporter::new(&specs, file.dimensions, file.objectives, analyses)
}

/// A case of `root` alone.
pub(crate) fn case<'a>(
    root: SpanBuilder,
    results: impl IntoIterator<Item = (&'a str, Result<Score, Unscored>)>,
) -> ScoredCase {
    let trace = trace([root]);
    let (span_id, time) = (trace.root().id(), trace.root().end());
    let evaluation = |(name, result)| Evaluation { spec: spec(name), span_id, weight: 1.0, result };
    let evaluations = results.into_iter().map(evaluation).collect();
    ScoredCase { trace, name: None, evaluations, stage: Stage::Final, time }
}

/// A classifier's result, of which `good` is the best.
pub(crate) fn label(label: &str) -> Score {
    let good = label == "good";
    let rank = Rank { score: good.into(), highest: good, lowest: !good };
    Score { rank: Some(rank), ..ScoreValue::Label(label.into()).into() }
}

pub(crate) fn summarise(reporter: &Reporter, cases: &[ScoredCase]) -> Summary {
    let mut summary = reporter.summary();
    cases.iter().for_each(|case| reporter.record(case, &mut summary));
    summary
}

pub(crate) fn report(yaml: &str, cases: &[ScoredCase]) -> Report {
    let reporter = reporter(yaml).unwrap();
    reporter.report(&summarise(&reporter, cases))
}
