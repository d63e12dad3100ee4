//! Tests of whole exporters, and the rig that they share.

mod contract;
mod delivery;
mod encoding;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Running, ServiceHandles};
use crate::delivery::Dispatcher;
use crate::model::score::{Evaluation, Score, ScoreSpec, Unscored};
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::otlp::{Request, Signal, SpanId, json};
use crate::testing::{SpanBuilder, span, trace};
use crate::util::clock::Time;
use crate::util::memory::Memory;

pub(super) fn evaluation(name: &str, span: u64, result: Result<Score, Unscored>) -> Evaluation {
    let spec = ScoreSpec { name: name.into(), ..ScoreSpec::default() }.intern();
    Evaluation { spec, span_id: SpanId(span.to_be_bytes()), weight: 1.0, result }
}

pub(super) fn case(
    spans: impl IntoIterator<Item = SpanBuilder>,
    evaluations: impl Into<Vec<Evaluation>>,
) -> ScoredCase {
    let evaluations = evaluations.into();
    ScoredCase { trace: trace(spans), name: None, evaluations, stage: Stage::Final, time: Time(7) }
}

/// A scored case of trace `id` with `spans` spans of about `bytes` each.
fn sized_case(id: u128, spans: u64, bytes: usize) -> ScoredCase {
    let member = |n| span(n, u64::from(n > 1)).trace(id).attribute("text", "x".repeat(bytes));
    case((1..=spans).map(member), [evaluation("ok", 1, Ok(true.into()))])
}

fn of_cases(cases: impl IntoIterator<Item = ScoredCase>) -> Shipment {
    Shipment { cases: cases.into_iter().collect(), ..Shipment::default() }
}

/// Logs or metrics with an item for each text.
fn passthrough(signal: Signal, texts: &[&str]) -> Shipment {
    let item = |text| json!({"attributes": [{"key": "text", "value": {"stringValue": text}}]});
    let items: Vec<_> = texts.iter().map(item).collect();
    let metric = json!({"name": "load", "sum": {"dataPoints": items, "isMonotonic": true}});
    let body = match signal {
        Signal::Logs => json!({"resourceLogs": [{"scopeLogs": [{"logRecords": items}]}]}),
        _ => json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}),
    };
    let body = json::to_wire(signal, body.to_string().as_bytes()).unwrap();
    Shipment {
        passthrough: vec![Request::decode(signal, body.into()).unwrap()],
        ..Shipment::default()
    }
}

fn as_json(request: &Request) -> Value {
    let mut text = Vec::new();
    json::from_wire(request.signal(), request.body(), &mut text);
    serde_json::from_slice(&text).unwrap()
}

/// The sum of the series whose lines contain `series`.
fn metric(shared: &ServiceHandles, series: &str) -> u64 {
    let page = shared.telemetry.render();
    let lines = page.lines().filter(|line| !line.starts_with('#') && line.contains(series));
    let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {series} in {page}"))
}

fn dispatcher(shared: &ServiceHandles) -> Dispatcher {
    Dispatcher::new(Memory::new(1 << 30), Arc::clone(&shared.telemetry))
}

async fn start(yaml: &str, dispatcher: &mut Dispatcher, shared: &ServiceHandles) -> Running {
    super::start(&crate::config::from_str(yaml).unwrap(), dispatcher, shared).await.unwrap()
}
