//! The spans of a Pydantic Evals experiment, which is one trace that holds many cases.
//!
//! ```text
//! evaluate {name}               the harness, which is in no case
//!   case: {case_name}           a root, with the inputs and the output
//!     execute {task}            an attempt; the last one frames the case's tree
//!     evaluator: {name}         the library's own checks, which no evaluator sees
//! ```

use serde_json::Value;

use super::content::{self, Missing, Recorded};
use crate::model::trace::Tree;
use crate::otlp::{AnyValue, Span, Status};

const NAME: &str = "test.case.name";

/// Whether `span` is one case of an experiment.
#[inline]
pub(crate) fn is_case(span: &Span) -> bool {
    span.name_starts_with("case") && span.has_attribute(NAME)
}

/// Whether `span` is the one around an experiment's cases.
#[inline]
pub(crate) fn is_harness(span: &Span) -> bool {
    span.name_starts_with("evaluate ") && span.str("gen_ai.operation.name") == Some("experiment")
}

pub(super) fn name(case: &Span) -> Option<&str> {
    case.str(NAME)
}

/// The spans that the task made in its last attempt, which is what the library's evaluators see.
pub(super) fn task(case: Tree<'_>) -> Option<Tree<'_>> {
    let attempts = case.root().children().filter(|child| child.name().starts_with("execute "));
    Some(attempts.last()?.contents())
}

/// Whether the task ended without an output. The library runs no evaluator then.
pub(super) fn task_raised(case: &Span) -> bool {
    case.status() == Status::Error && !case.has_attribute("output")
}

/// The original value of an attribute. Logfire writes a structured value as JSON text, and records
/// its type in `logfire.json_schema`.
pub(super) fn value(case: &Span, key: &str) -> Recorded<Value> {
    let text = match case.attribute(key).ok_or(Missing::Absent)? {
        AnyValue::Str(text) => content::intact(text)?,
        other => return Ok(other.to_json()),
    };
    let parsed = || crate::model::value::parse(text).map_err(|_| Missing::Unreadable);

    let schema = content::json(case.attribute("logfire.json_schema"));
    match schema.as_ref().map(|schema| schema["properties"][key]["type"].as_str()) {
        Ok(None) => content::copy(text),
        Ok(Some("object" | "array" | "null")) => parsed(),
        // This is a type such as a date or an enum, which may be written with or without quotes.
        Ok(Some("string")) => {
            parsed().ok().filter(Value::is_string).map_or_else(|| content::copy(text), Ok)
        }
        Ok(Some(_)) => parsed().or_else(|_| content::copy(text)),
        Err(_) => content::json_or_text(case.attribute(key)),
    }
}
