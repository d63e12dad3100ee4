//! The score file: a line of JSON for each evaluation.

use std::borrow::Cow;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Dimensions, timestamp};
use crate::model::case::Case;
use crate::model::score::{Direction, Kind, Outcome, Reason, ScoreValue};
use crate::model::shipment::ScoredCase;
use crate::otlp::{SpanId, TraceId};

/// One evaluation, as a score file holds it. What is unknown is left out.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct ScoreLine<'a> {
    /// The trace.
    pub trace_id: TraceId,
    /// The evaluated span.
    pub span_id: SpanId,
    /// When the case was scored or, for a recording, when its root ended.
    #[serde(default)]
    pub time: Timestamp,
    /// The root's service.
    #[serde(default)]
    pub service: Cow<'a, str>,
    /// The name that the application gave the case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<Cow<'a, str>>,
    /// The case's value for each dimension that it has.
    #[serde(default)]
    pub dimensions: Cow<'a, IndexMap<Cow<'a, str>, Cow<'a, str>>>,
    /// The score's name.
    pub name: Cow<'a, str>,
    /// How the evaluation ended.
    pub outcome: Outcome,
    /// The result: a boolean, a number or a label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Cow<'a, ScoreValue>>,
    /// What produced it.
    #[serde(default)]
    pub kind: Kind,
    /// Which results are good.
    #[serde(default)]
    pub direction: Direction,
    /// The result as a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// The class, or else `pass` or `fail`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Cow<'a, str>>,
    /// The reason for the result, or the details of a skip or an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Cow<'a, str>>,
    /// Anything else that the evaluator reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Cow<'a, Map<String, Value>>>,
    /// How many cases this one stands for.
    #[serde(default = "one")]
    pub weight: f64,
    /// The cause of a skip or an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
}

fn one() -> f64 {
    1.0
}

impl ScoreLine<'_> {
    /// Calls `visit` with the line of each evaluation of `scored`.
    pub(crate) fn each(
        scored: &ScoredCase,
        dimensions: &Dimensions,
        mut visit: impl FnMut(ScoreLine<'_>),
    ) {
        if scored.evaluations.is_empty() {
            return;
        }
        let case = Case::new(&scored.trace);
        let values = dimensions.known(&case).map(|(name, value)| (name.into(), value)).collect();
        let time = timestamp(scored.time);
        for evaluation in &scored.evaluations {
            let score = evaluation.result.as_ref().ok();
            visit(ScoreLine {
                trace_id: scored.trace.id(),
                span_id: evaluation.span_id,
                time,
                service: case.root().origin().service().into(),
                case: scored.name.as_deref().map(Cow::from),
                dimensions: Cow::Borrowed(&values),
                name: evaluation.spec.name.as_str().into(),
                outcome: evaluation.outcome(),
                value: score.map(|score| Cow::Borrowed(&score.value)),
                kind: evaluation.spec.kind,
                direction: evaluation.spec.direction,
                score: score.and_then(|score| score.number()),
                label: evaluation.label().map(Cow::from),
                explanation: evaluation.explanation().map(Cow::from),
                metadata: score.and_then(|score| score.metadata.as_deref()).map(Cow::Borrowed),
                weight: evaluation.weight,
                reason: evaluation.result.as_ref().err().map(|unscored| unscored.reason),
            });
        }
    }

    /// Appends the lines of `scored` to `out`.
    pub(crate) fn write_all(scored: &ScoredCase, dimensions: &Dimensions, out: &mut Vec<u8>) {
        ScoreLine::each(scored, dimensions, |line| line.write(out));
    }

    /// Appends this line, with its line break, to `out`.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let _never_fails = serde_json::to_writer(&mut *out, self);
        out.push(b'\n');
    }
}
