//! The shape that both workloads give a trace, and a short way to write its spans.
//!
//! Invariant: [`position`] recovers a span's position in its trace from its id. The root's is 0.

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status, span::SpanKind};

const ERROR_SHARE: f64 = 0.03;
const EPOCH_NANOS: u64 = 1_790_000_000_000_000_000;
/// Sampled, with a parent that is known to be local.
const FLAGS: u32 = 0x101;

/// The position in its trace of the span with this id.
pub fn position(span_id: [u8; 8]) -> usize {
    let id = u64::from_be_bytes(span_id);
    (id ^ blank_id((id >> 32) as u32)) as usize
}

/// An id that looks random, and whose low half follows from its high one.
fn blank_id(high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(Rng::with_seed(high.into()).u32(..))
}

pub fn text(key: &str, value: impl Into<String>) -> KeyValue {
    attribute(key, Value::StringValue(value.into()))
}

pub fn int(key: &str, value: i64) -> KeyValue {
    attribute(key, Value::IntValue(value))
}

pub fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

/// One of `items`, each as likely as its weight.
pub fn weighted<T: Copy>(rng: &mut Rng, items: &[(u32, T)]) -> T {
    let mut ticket = rng.u32(..items.iter().map(|(weight, _)| weight).sum::<u32>());
    let mut index = 0;
    while ticket >= items[index].0 {
        ticket -= items[index].0;
        index += 1;
    }
    items[index].1
}

/// Records a trace as a tracer would: spans nest, and are listed in the order they end.
pub struct Tracer<'a> {
    pub rng: &'a mut Rng,
    now: u64,
    started: u64,
    open: Vec<Span>,
    ended: Vec<Span>,
}

impl<'a> Tracer<'a> {
    pub fn new(rng: &'a mut Rng) -> Self {
        let now = EPOCH_NANOS + rng.u64(..60_000_000_000);
        Self { rng, now, started: 0, open: Vec::new(), ended: Vec::new() }
    }

    /// Starts a child of the innermost open span.
    pub fn start(&mut self, name: impl Into<String>, kind: SpanKind, attributes: Vec<KeyValue>) {
        let id = blank_id(self.rng.u32(1..)) ^ self.started;
        self.started += 1;
        self.now += self.rng.u64(20_000..200_000);
        self.open.push(Span {
            trace_id: vec![0; 16],
            span_id: id.to_be_bytes().into(),
            parent_span_id: self.open.last().map(|span| span.span_id.clone()).unwrap_or_default(),
            flags: FLAGS,
            name: name.into(),
            kind: kind.into(),
            start_time_unix_nano: self.now,
            attributes,
            ..Default::default()
        });
    }

    /// Ends the innermost open span after work that takes `typical_millis`, with a long tail.
    pub fn end(&mut self, typical_millis: f64) {
        let slowdown = if self.rng.u8(..50) == 0 { 30.0 } else { 1.0 };
        self.now += (typical_millis * (0.25 + 1.5 * self.rng.f64()) * slowdown * 1e6) as u64;
        let mut span = self.open.pop().expect("every end follows a start");
        span.end_time_unix_nano = self.now;
        span.status = (self.rng.f64() < ERROR_SHARE).then(|| Status {
            code: StatusCode::Error.into(),
            message: "deadline exceeded".into(),
        });
        self.ended.push(span);
    }

    /// Ends every open span, and returns all the spans with children before their parents.
    pub fn finish(mut self) -> Vec<Span> {
        while !self.open.is_empty() {
            self.end(2.0);
        }
        self.ended
    }
}
