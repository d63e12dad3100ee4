//! MLflow Tracing: `mlflow.*`, where every value is JSON text, even a single word.

use serde_json::Value;

use super::{Convention, ConventionHelp, Side, SpanWithLogs, Usage};
use crate::model::case::content::{self, Recorded};
use crate::model::case::envelope;
use crate::model::case::kind::GenAiKind;
use crate::otlp::Span;

pub(super) struct Mlflow;

impl Convention for Mlflow {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "MLflow",
            input: &["mlflow.spanInputs"],
            output: &["mlflow.spanOutputs"],
            tools: &["spans of type TOOL", "mlflow.chat.tools"],
            documents: &["mlflow.spanOutputs of spans of type RETRIEVER"],
            tokens: &["mlflow.chat.tokenUsage"],
            model: &["mlflow.llm.model"],
            session: &["session.id"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        span.str("mlflow.spanType").map(|word| GenAiKind::named(word.trim_matches('"')))
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        match side {
            Side::Input => {
                content::json(span.attribute("mlflow.spanInputs")).map(envelope::arguments)
            }
            Side::Output => content::json(span.attribute("mlflow.spanOutputs")),
        }
    }

    /// The request's own list comes first, since MLflow's copy keeps only part of each schema.
    fn tools(&self, source: SpanWithLogs<'_>) -> Option<Value> {
        let copy = content::json(source.span.attribute("mlflow.chat.tools")).ok()?;
        let request = self.value(source, Side::Input).ok();
        Some(request.and_then(|mut request| Some(request.get_mut("tools")?.take())).unwrap_or(copy))
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        Usage::from_json(&content::json(span.attribute("mlflow.chat.tokenUsage")).ok()?)
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        let asked = span.has_attribute("mlflow.spanType").then(|| span.str("model")).flatten();
        Some(asked.or_else(|| span.str("mlflow.llm.model"))?.trim_matches('"'))
    }
}
