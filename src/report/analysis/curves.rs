//! How well a score tells two classes apart: precision-recall, ROC and Kolmogorov-Smirnov.
//!
//! Invariant: each area and statistic uses every distinct score. `n_thresholds` only limits the
//! points that are drawn.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Analysis, Curve, Finding, Observations, Point, PrecisionRecallCurve, PrecisionRecallPoint,
    ReportEvaluator, Subject,
};
use crate::model::case::Case;
use crate::model::score::ScoreValue;
use crate::otlp::Span;

const POSITIVE: &str = "positive";
const NEGATIVE: &str = "negative";

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum PositiveFrom {
    ExpectedOutput,
    Assertions,
    Labels,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum ScoreFrom {
    #[default]
    Scores,
    Metrics,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The name of a numeric score, or of a metric.
    score_key: String,
    /// What says that a case is positive. False, zero and empty values are negative.
    positive_from: PositiveFrom,
    /// The name of the assertion or the label.
    positive_key: Option<String>,
    /// `metrics` sums over model calls: `requests`, `cost`, or `X` for `gen_ai.usage.X`.
    #[serde(default)]
    #[schemars(extend("default" = "scores"))]
    score_from: ScoreFrom,
    /// The heading.
    title: Option<String>,
    /// The most points that are drawn.
    #[serde(default = "n_thresholds")]
    n_thresholds: usize,
}

fn n_thresholds() -> usize {
    100
}

/// Validated [`Arguments`], which the three evaluators share.
#[derive(Deserialize)]
#[serde(try_from = "Arguments")]
struct CurveSettings(Arguments);

impl TryFrom<Arguments> for CurveSettings {
    type Error = &'static str;

    fn try_from(arguments: Arguments) -> Result<Self, &'static str> {
        if arguments.positive_from != PositiveFrom::ExpectedOutput
            && arguments.positive_key.is_none()
        {
            return Err("with this `positive_from`, name the score in `positive_key`");
        }
        Ok(Self(arguments))
    }
}

/// The weight of each class among the cases that have at least this score.
#[derive(Clone, Copy)]
struct Threshold {
    score: f64,
    positives: f64,
    negatives: f64,
}

impl CurveSettings {
    fn scores(&self) -> Vec<&str> {
        let Arguments { score_key, score_from, positive_from, positive_key, .. } = &self.0;
        let score = (*score_from == ScoreFrom::Scores).then_some(score_key.as_str());
        let truth =
            positive_key.as_deref().filter(|_| *positive_from != PositiveFrom::ExpectedOutput);
        score.into_iter().chain(truth).collect()
    }

    fn score(&self, subject: &Subject<'_>) -> Option<f64> {
        match self.0.score_from {
            ScoreFrom::Metrics => metric(subject.case(), &self.0.score_key),
            ScoreFrom::Scores => subject
                .score(&self.0.score_key)
                .filter(|score| !matches!(score.value, ScoreValue::Bool(_)))?
                .number(),
        }
    }

    fn class(&self, subject: &Subject<'_>) -> Option<&'static str> {
        let of_bool = |is_positive| if is_positive { POSITIVE } else { NEGATIVE };
        // An attribute with no MIME type is text, so that is how a stated `false` often arrives.
        let of_text = |text: &str| of_bool(!matches!(text, "" | "0" | "false" | "False" | "FALSE"));
        if self.0.positive_from == PositiveFrom::ExpectedOutput {
            return Some(match subject.case().expected_output()? {
                Value::Null => return None,
                Value::Bool(boolean) => of_bool(*boolean),
                Value::Number(number) => of_bool(number.as_f64() != Some(0.0)),
                Value::String(text) => of_text(text),
                Value::Array(items) => of_bool(!items.is_empty()),
                Value::Object(fields) => of_bool(!fields.is_empty()),
            });
        }
        match (self.0.positive_from, &subject.score(self.0.positive_key.as_ref()?)?.value) {
            (PositiveFrom::Assertions, ScoreValue::Bool(boolean)) => Some(of_bool(*boolean)),
            (PositiveFrom::Labels, ScoreValue::Label(label)) => Some(of_text(label)),
            _ => None,
        }
    }

    fn observe(&self, subject: &Subject<'_>, seen: &mut Observations) {
        if let Some(score) = self.score(subject)
            && let Some(class) = self.class(subject)
            && let Some(mut group) = seen.count(&[class])
        {
            group.measure(score, subject.weight());
        }
    }

    /// At most `n_thresholds` of `points`, evenly spread, with the first and the last.
    fn downsample<T: Copy>(&self, points: &[T]) -> Vec<T> {
        let max_points = self.0.n_thresholds.max(2);
        if points.len() <= max_points {
            return points.to_vec();
        }
        (0..max_points).map(|index| points[index * (points.len() - 1) / (max_points - 1)]).collect()
    }

    fn curve(&self, name: &str, points: &[Point]) -> Curve {
        Curve { name: name.into(), points: self.downsample(points), dashed: false, step: false }
    }

    /// The chart, followed by the number that summarises it.
    fn analyses(
        &self,
        seen: &Observations,
        (default_title, number_name): (&str, &str),
        chart: Finding,
        number: Option<f64>,
    ) -> Vec<Analysis> {
        let title = self.0.title.as_deref().unwrap_or(default_title);
        let note = (!seen.iter().all(|(_, group)| group.values.is_exact()))
            .then(|| "Close scores were joined, so this is approximate.".to_owned());
        let prefix = self.0.title.as_ref().map_or(String::new(), |title| format!("{title}: "));
        let number = Analysis::scalar(prefix + number_name, number);
        vec![Analysis::new(title, chart), number.noting(note)]
    }
}

/// A sum over the spans that name a model; `None` if it is zero.
fn metric(case: &Case<'_>, name: &str) -> Option<f64> {
    let of_span = |span: &Span| match name {
        "requests" => 1.0,
        "cost" => span.attribute("operation.cost").and_then(|cost| cost.as_f64()).unwrap_or(0.0),
        _ => span
            .attributes()
            .under("gen_ai.usage.")
            .filter(|(key, _)| key.strip_prefix("details.").unwrap_or(key) == name)
            .filter_map(|(_, value)| value.as_f64())
            .sum(),
    };
    let calls =
        case.tree().spans().iter().filter(|span| span.has_attribute("gen_ai.request.model"));
    Some(calls.map(of_span).sum()).filter(|&sum| sum != 0.0)
}

/// A threshold for each distinct score, from the highest down.
fn thresholds(seen: &Observations) -> Vec<Threshold> {
    let mut scores: Vec<_> = seen
        .iter()
        .flat_map(|(key, group)| {
            group.values.iter().map(move |(score, weight)| (score, weight, key == [POSITIVE]))
        })
        .collect();
    scores.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut positives, mut negatives) = (0.0, 0.0);
    let threshold = |tied: &[(f64, f64, bool)]| {
        for &(_, weight, is_positive) in tied {
            *if is_positive { &mut positives } else { &mut negatives } += weight;
        }
        Threshold { score: tied[0].0, positives, negatives }
    };
    scores.chunk_by(|a, b| a.0 == b.0).map(threshold).collect()
}

/// The lowest threshold, which has the total weights, if both classes have cases.
fn totals(thresholds: &[Threshold]) -> Option<Threshold> {
    thresholds.last().copied().filter(|all| all.positives > 0.0 && all.negatives > 0.0)
}

fn area(points: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let trapezoids = points.clone().zip(points.skip(1));
    trapezoids.fold(0.0, |sum, ((x0, y0), (x1, y1))| sum + (x1 - x0) * (y0 + y1) / 2.0)
}

fn precision_recall(settings: &CurveSettings, seen: &Observations) -> Vec<Analysis> {
    let thresholds = thresholds(seen);
    let curve = thresholds.first().zip(thresholds.last()).map(|(highest, all)| {
        let start = PrecisionRecallPoint { threshold: highest.score, precision: 1.0, recall: 0.0 };
        let point = |threshold: &Threshold| PrecisionRecallPoint {
            threshold: threshold.score,
            precision: threshold.positives / (threshold.positives + threshold.negatives),
            recall: if all.positives > 0.0 { threshold.positives / all.positives } else { 0.0 },
        };
        let points: Vec<_> = std::iter::once(start).chain(thresholds.iter().map(point)).collect();
        let auc = area(points.iter().map(|point| (point.recall, point.precision)));
        let name = settings.0.score_key.clone();
        PrecisionRecallCurve { name, points: settings.downsample(&points), auc }
    });
    let auc = curve.as_ref().map(|curve| curve.auc);
    let chart = Finding::PrecisionRecall { curves: curve.into_iter().collect() };
    settings.analyses(seen, ("Precision-Recall Curve", "Precision-Recall AUC"), chart, auc)
}

fn roc(settings: &CurveSettings, seen: &Observations) -> Vec<Analysis> {
    let (thresholds, mut curves) = (thresholds(seen), Vec::new());
    let auc = totals(&thresholds).map(|all| {
        let corners = [0.0, 1.0].map(|both| Point { x: both, y: both });
        let point = |threshold: &Threshold| Point {
            x: threshold.negatives / all.negatives,
            y: threshold.positives / all.positives,
        };
        let points: Vec<_> =
            std::iter::once(corners[0]).chain(thresholds.iter().map(point)).collect();
        curves.push(settings.curve(&settings.0.score_key, &points));
        curves.push(Curve { dashed: true, ..settings.curve("chance", &corners) });
        area(points.iter().map(|point| (point.x, point.y)))
    });
    let (x_label, y_label) = ("False positive rate".into(), "True positive rate".into());
    settings.analyses(
        seen,
        ("ROC Curve", "ROC AUC"),
        Finding::LinePlot { x_label, y_label, curves },
        auc,
    )
}

fn kolmogorov_smirnov(settings: &CurveSettings, seen: &Observations) -> Vec<Analysis> {
    let (thresholds, mut curves) = (thresholds(seen), Vec::new());
    let statistic = totals(&thresholds).map(|all| {
        let mut draw = |name, weight: fn(&Threshold) -> f64| {
            // The weight above a score is the weight at the previous, higher threshold.
            let above = std::iter::once(0.0).chain(thresholds.iter().map(weight));
            let point = |(threshold, above): (&Threshold, f64)| Point {
                x: threshold.score,
                y: 1.0 - above / weight(&all),
            };
            let mut points: Vec<_> = thresholds.iter().zip(above).map(point).collect();
            points.push(Point { x: all.score, y: 0.0 });
            points.reverse();
            curves.push(Curve { step: true, ..settings.curve(name, &points) });
        };
        draw(POSITIVE, |threshold| threshold.positives);
        draw(NEGATIVE, |threshold| threshold.negatives);
        let gap = |threshold: &Threshold| {
            threshold.positives / all.positives - threshold.negatives / all.negatives
        };
        thresholds.iter().map(|threshold| gap(threshold).abs()).fold(0.0, f64::max)
    });
    let (x_label, y_label) = (settings.0.score_key.clone(), "Cumulative share".into());
    let chart = Finding::LinePlot { x_label, y_label, curves };
    settings.analyses(seen, ("KS Plot", "KS Statistic"), chart, statistic)
}

macro_rules! curve_evaluator {
    ($name:ident, $analyse:ident, $description:literal) => {
        #[doc = $description]
        #[derive(Deserialize)]
        #[serde(transparent)]
        pub(super) struct $name(CurveSettings);

        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let mut schema = Arguments::json_schema(generator);
                schema.insert("description".into(), $description.into());
                schema
            }
        }

        impl ReportEvaluator for $name {
            fn scores(&self) -> Vec<&str> {
                self.0.scores()
            }

            fn observe(&self, subject: &Subject<'_>, seen: &mut Observations) {
                self.0.observe(subject, seen);
            }

            fn analyse(&self, seen: &Observations) -> Vec<Analysis> {
                $analyse(&self.0, seen)
            }
        }
    };
}

curve_evaluator!(
    PrecisionRecall,
    precision_recall,
    "Draws precision against recall for each threshold of a score, and gives the area under it."
);
curve_evaluator!(RocAuc, roc, "Draws the ROC curve of a score, and gives the area under it.");
curve_evaluator!(
    KolmogorovSmirnov,
    kolmogorov_smirnov,
    "Draws how a score is spread in each class, and gives the largest gap between the two."
);
