//! A failure or an error, with enough of its case to see what went wrong.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::timestamp;
use crate::model::case::Case;
use crate::model::score::{Evaluation, Reason, ScoreValue};
use crate::model::shipment::ScoredCase;
use crate::model::value;
use crate::otlp::{SpanId, TraceId};
use crate::redact::Redaction;
use crate::util::text::shorten;

const MAX_TEXT_BYTES: usize = 400;

/// One evaluation that failed or ended in an error. Its texts are truncated to 400 bytes.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Example {
    /// The trace.
    pub trace_id: TraceId,
    /// The evaluated span.
    pub span_id: SpanId,
    /// The time of its score line.
    pub time: Timestamp,
    /// The root's service.
    pub service: String,
    /// The name that the application gave the case.
    pub case: Option<String>,
    /// The case's value for each dimension that it has.
    pub dimensions: IndexMap<String, String>,
    /// The result.
    pub value: Option<ScoreValue>,
    /// The cause of an error.
    pub reason: Option<Reason>,
    /// Why it failed, or the details of the error.
    pub explanation: Option<String>,
    /// The span that the explanation blames.
    pub culprit: Option<SpanId>,
    /// The question.
    pub input: Option<String>,
    /// The answer.
    pub output: Option<String>,
}

impl Example {
    pub(super) fn new(
        scored: &ScoredCase,
        root_case: &Case<'_>,
        evaluation: &Evaluation,
        dimensions: &[(&str, &str)],
        masks: &Redaction,
    ) -> Self {
        let truncate = |text: &str| shorten(&masks.mask(text), MAX_TEXT_BYTES).into_owned();
        let mut spans = root_case.tree().root().descendants();
        let span_case =
            spans.find(|node| node.id() == evaluation.span_id).map(|node| root_case.of_span(node));
        let texts = |case: &Case<'_>| {
            [case.input(), case.output()].map(|field| field.map(|it| truncate(&value::text(it))))
        };
        let [input, output] = span_case.as_ref().map_or_else(|| texts(root_case), texts);
        let score = evaluation.result.as_ref().ok();
        Self {
            trace_id: scored.trace.id(),
            span_id: evaluation.span_id,
            time: timestamp(scored.time),
            service: truncate(root_case.root().origin().service()),
            case: scored.name.as_deref().map(truncate),
            dimensions: dimensions.iter().map(|&(name, it)| (name.into(), it.into())).collect(),
            value: score.map(|score| match &score.value {
                ScoreValue::Label(label) => ScoreValue::Label(truncate(label).into()),
                other => other.clone(),
            }),
            reason: evaluation.result.as_ref().err().map(|unscored| unscored.reason),
            explanation: evaluation.explanation().map(truncate),
            culprit: score.and_then(|score| score.culprit),
            input,
            output,
        }
    }

    pub(super) fn dimension(&self, name: &str) -> Option<&str> {
        if name == "service" { Some(&self.service) } else { self.dimensions.get(name) }
            .map(String::as_str)
    }
}
