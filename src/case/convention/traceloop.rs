//! OpenLLMetry's spans for workflows, tasks, agents and tools: `traceloop.*`.

use serde_json::Value;

use super::{Convention, Manual, Side, Source};
use crate::case::envelope;
use crate::case::reading::{self, Reading};
use crate::case::role::Kind;
use crate::otlp::Span;

pub(super) struct Traceloop;

impl Convention for Traceloop {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "OpenLLMetry",
            capture: "set TRACELOOP_TRACE_CONTENT=true",
            input: &["traceloop.entity.input"],
            output: &["traceloop.entity.output"],
            tools: &["traceloop.entity.name", "traceloop.entity.input"],
            documents: &["traceloop.entity.output"],
            session: &["traceloop.association.properties.session_id"],
            ..Manual::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        span.str("traceloop.span.kind").map(Kind::named)
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        let keys = ["traceloop.span.kind", "traceloop.workflow.name", "gen_ai.is_streaming"];
        keys.iter().any(|key| span.has_attribute(key))
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        let mut value = reading::json(match side {
            Side::Input => span.attribute("traceloop.entity.input"),
            Side::Output => span.attribute("traceloop.entity.output"),
        })?;
        // LangChain's callbacks put the value beside the settings of the run.
        if value["kwargs"].is_object() && value.get("args").is_none() {
            let keys: &[&str] =
                side.of(&["inputs", "input_str", "query"], &["outputs", "output", "documents"]);
            // A chain that streams learns its input only as it runs, and reports it with its output.
            if side == Side::Input && value["inputs"]["input"] == "" {
                let mut end =
                    reading::json(span.attribute("traceloop.entity.output")).unwrap_or_default();
                if let Some(inputs) = end.pointer_mut("/kwargs/inputs") {
                    return Ok(inputs.take());
                }
            }
            let key = keys.iter().find(|key| !value[key].is_null());
            return key.map(|key| value[key].take()).ok_or(reading::Gap::Absent);
        }
        Ok(if side == Side::Input { envelope::arguments(value) } else { value })
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        let entity = span.str("traceloop.entity.name")?;
        Some(span.str("gen_ai.tool.name").unwrap_or(entity))
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        super::session_under(span, "traceloop.association.properties.")
    }
}
