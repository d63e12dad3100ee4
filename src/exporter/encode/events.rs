//! Scores as `gen_ai.evaluation.result` log records, under the resource of the evaluated span.

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{Value, put_attribute};
use crate::model::case::feedback;
use crate::model::score::Evaluation;
use crate::model::shipment::ScoredCase;
use crate::otlp::wire::{Payload, put_bytes, put_field, put_message};
use crate::otlp::{SCOPE_ATTRIBUTES, Span, log_field};

const INFO: u64 = 9;
const WARN: u64 = 13;

/// A logs request with a record for each score and each error of `cases`.
pub(in crate::exporter) fn score_events<'a>(
    cases: impl Iterator<Item = &'a ScoredCase>,
) -> Vec<u8> {
    let mut resources = IndexMap::new();
    for case in cases {
        let root = case.trace.root();
        let mut by_id: Option<HashMap<u64, &Span>> = None;
        for evaluation in case.results() {
            // A late case may have kept its root alone.
            let span = Some(root).filter(|root| root.id() == evaluation.span_id).or_else(|| {
                let spans = case.trace.spans().iter().map(|span| (span.id().number(), span));
                let by_id = by_id.get_or_insert_with(|| spans.collect());
                by_id.get(&evaluation.span_id.number()).copied()
            });
            let origin = span.unwrap_or(root).origin();
            let (_, records) =
                resources.entry(origin.resource_id()).or_insert_with(|| (origin, Vec::new()));
            put_message(records, 2, |out| put_record(out, case, span, evaluation));
        }
    }
    let mut out = Vec::new();
    for (origin, records) in resources.values() {
        // `ResourceLogs` numbers its fields as `ResourceSpans` does.
        put_message(&mut out, 1, |out| {
            out.extend_from_slice(origin.resource_fields());
            put_message(out, 2, |out| {
                put_message(out, 1, |scope| {
                    put_bytes(scope, 1, env!("CARGO_PKG_NAME").as_bytes());
                    put_bytes(scope, 2, env!("CARGO_PKG_VERSION").as_bytes());
                    let (key, process) = (feedback::PROCESS, feedback::this_process());
                    put_attribute(scope, SCOPE_ATTRIBUTES, key, Value::Text(process));
                });
                out.extend_from_slice(records);
            });
        });
    }
    out
}

fn put_record(out: &mut Vec<u8>, case: &ScoredCase, span: Option<&Span>, evaluation: &Evaluation) {
    let result = evaluation.result.as_ref();
    put_field(out, log_field::TIME, Payload::Fixed64(case.time.0));
    put_field(out, log_field::SEVERITY, Payload::Varint(if result.is_ok() { INFO } else { WARN }));
    let number = result.ok().and_then(|score| score.number());
    let response_id = span.and_then(|span| span.str("gen_ai.response.id"));
    for (key, value) in [
        (feedback::NAME, Some(Value::Text(&evaluation.spec.name))),
        ("gen_ai.evaluation.score.value", number.map(Value::Double)),
        ("gen_ai.evaluation.score.label", evaluation.label().map(Value::Text)),
        ("gen_ai.evaluation.explanation", evaluation.explanation().map(Value::Text)),
        ("gen_ai.response.id", response_id.map(Value::Text)),
        ("error.type", result.err().map(|error| Value::Text(error.reason.into()))),
        (feedback::OUTCOME, Some(Value::Text(evaluation.outcome().into()))),
    ] {
        if let Some(value) = value {
            put_attribute(out, log_field::ATTRIBUTES, key, value);
        }
    }
    put_bytes(out, log_field::TRACE_ID, &case.trace.id().0);
    put_bytes(out, log_field::SPAN_ID, &evaluation.span_id.0);
    put_field(out, log_field::OBSERVED_TIME, Payload::Fixed64(case.time.0));
    put_bytes(out, log_field::EVENT_NAME, feedback::EVENT.as_bytes());
}
