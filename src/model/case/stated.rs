//! Fields that an application states outright, in attributes of the root.

use serde_json::Value;

use super::content::{self, Recorded};
use super::convention::Side;
use super::experiment;
use crate::model::value::unparsed::{Collection, Unparsed};
use crate::otlp::{ITEM_BYTES, Span};
use crate::util::memory::allowance;

/// The input or output that the root states, or `None` if it states none.
///
/// An OpenInference span has the same keys, but they hold a library's envelope and so do not count.
pub(super) fn value(root: &Span, side: Side) -> Option<Recorded<Value>> {
    if experiment::is_case(root) {
        return Some(experiment::value(
            root,
            if side == Side::Input { "inputs" } else { "output" },
        ));
    }
    let value = match side {
        Side::Input => root.attribute("input.value").map(|value| (value, "input.mime_type")),
        Side::Output => root.attribute("output.value").map(|value| (value, "output.mime_type")),
    };
    let (value, mime_key) = value.filter(|_| !root.has_attribute("openinference.span.kind"))?;
    Some(content::by_mime_type(root, value, mime_key))
}

/// The output that [`value`] would parse, if the root states it as text.
pub(super) fn unparsed_output(root: &Span) -> Option<Unparsed<'_>> {
    if experiment::is_case(root) || root.has_attribute("openinference.span.kind") {
        return None;
    }
    let text = root.str("output.value")?;
    match root.str("output.mime_type") {
        Some("application/json") => Collection::new(text).map(Unparsed::Json),
        _ => Some(Unparsed::Text(text)),
    }
}

pub(super) fn expected_output(root: &Span) -> Option<Value> {
    if experiment::is_case(root) {
        return experiment::value(root, "expected_output").ok().filter(|value| !value.is_null());
    }
    content::by_mime_type(
        root,
        root.attribute("eval.expected_output")?,
        "eval.expected_output.mime_type",
    )
    .ok()
}

pub(super) fn metadata(root: &Span) -> Value {
    if experiment::is_case(root)
        && let Some(metadata) = experiment::value(root, "metadata").ok().filter(|it| !it.is_null())
    {
        return metadata;
    }
    let entries = root.attributes().under("eval.metadata.");
    let fitting =
        entries.take_while(|(key, _)| allowance::take(2 * ITEM_BYTES + key.len()).is_ok());
    fitting.map(|(key, value)| (key, value.to_json())).collect()
}
