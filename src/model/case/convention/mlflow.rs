//! MLflow Tracing: `mlflow.*`, where every value is JSON text, even a single word.

use serde_json::Value;

use super::{Convention, Manual, Side, Source};
use crate::model::case::envelope;
use crate::model::case::reading::{self, Reading};
use crate::model::case::role::Kind;
use crate::model::case::usage::Usage;
use crate::otlp::Span;

pub(super) struct Mlflow;

impl Convention for Mlflow {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "MLflow",
            input: &["mlflow.spanInputs"],
            output: &["mlflow.spanOutputs"],
            tools: &["spans of type TOOL", "mlflow.chat.tools"],
            documents: &["mlflow.spanOutputs of spans of type RETRIEVER"],
            tokens: &["mlflow.chat.tokenUsage"],
            model: &["mlflow.llm.model"],
            session: &["session.id"],
            ..Manual::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        span.str("mlflow.spanType").map(|word| Kind::named(word.trim_matches('"')))
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        match side {
            Side::Input => {
                reading::json(span.attribute("mlflow.spanInputs")).map(envelope::arguments)
            }
            Side::Output => reading::json(span.attribute("mlflow.spanOutputs")),
        }
    }

    /// The request's own list comes first, since MLflow's copy keeps only part of each schema.
    fn tools(&self, source: Source<'_>) -> Option<Value> {
        let copy = reading::json(source.span.attribute("mlflow.chat.tools")).ok()?;
        let request = self.value(source, Side::Input).ok();
        Some(request.and_then(|mut request| Some(request.get_mut("tools")?.take())).unwrap_or(copy))
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        Usage::from_json(&reading::json(span.attribute("mlflow.chat.tokenUsage")).ok()?)
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        let asked = span.has_attribute("mlflow.spanType").then(|| span.str("model")).flatten();
        Some(asked.or_else(|| span.str("mlflow.llm.model"))?.trim_matches('"'))
    }
}
