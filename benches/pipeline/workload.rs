//! Turns a workload's traces into a stream of export requests, at almost no cost per request.
//!
//! One cycle of requests is encoded beforehand and sent again and again with new trace ids.
//!
//! Invariant: a stream is the same on every run, and holds only whole traces.
//! Invariant: traces are numbered from 0, and [`trace_number`] recovers the number from the id.

use bytes::{Bytes, BytesMut};
use evalcol::otlp::wire;
use fastrand::Rng;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;

use crate::spans::{SPANS_PER_TRACE, text};
use crate::text::Prose;
use crate::{agent, service};

const SPANS_PER_REQUEST: usize = 512;
const INTERLEAVED_TRACES: usize = 200;
/// Fills 50 requests exactly.
pub const TRACES_PER_CYCLE: usize = 2560;

/// An odd multiplier scatters trace numbers over all ids, and its inverse brings them back.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
const GATHER: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(SCATTER.wrapping_mul(GATHER) == 1);

#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Workload {
    /// GenAI spans of 1.6 KB, 25,000 a second.
    Agent,
    /// Microservice spans of 380 B, 100,000 a second.
    Service,
}

impl Workload {
    /// Spans a second.
    pub fn pace(self) -> u32 {
        match self {
            Self::Agent => 25_000,
            Self::Service => 100_000,
        }
    }

    /// The batch size at which the Collector was measured to be cheapest.
    pub fn best_batch_size(self) -> u32 {
        match self {
            Self::Agent => 512,
            Self::Service => 1024,
        }
    }

    fn services(self) -> &'static [&'static str] {
        match self {
            Self::Agent => agent::SERVICES,
            Self::Service => service::SERVICES,
        }
    }

    fn trace(self, rng: &mut Rng, prose: &Prose) -> Vec<Span> {
        match self {
            Self::Agent => agent::trace(rng, prose),
            Self::Service => service::trace(rng),
        }
    }
}

fn trace_id(number: usize) -> [u8; 16] {
    let high = (number as u64 + 1).wrapping_mul(SCATTER);
    (u128::from(high) << 64 | u128::from(Rng::with_seed(high).u64(..))).to_be_bytes()
}

/// The number of the trace with this id, if a stream could have made the id.
pub fn trace_number(id: &[u8]) -> Option<usize> {
    let high = u64::from_be_bytes(*id.first_chunk()?);
    let number = usize::try_from(high.wrapping_mul(GATHER).checked_sub(1)?).ok()?;
    (trace_id(number) == id).then_some(number)
}

/// Each span of an encoded export request.
pub fn spans(request: &[u8]) -> impl Iterator<Item = &[u8]> {
    wire::repeated(request, 1)
        .flat_map(|resource_spans| wire::repeated(resource_spans, 2))
        .flat_map(|scope_spans| wire::repeated(scope_spans, 2))
}

/// An encoded `ExportTraceServiceRequest`.
pub struct Request {
    pub body: Bytes,
    pub spans: usize,
}

struct Template {
    body: Bytes,
    /// Where each span's trace id is, and the trace's number within the cycle.
    ids: Vec<(usize, usize)>,
}

impl Template {
    fn encode(services: &[&str], batch: Vec<(usize, Span)>) -> Self {
        let mut by_service = vec![Vec::new(); services.len()];
        for (number, span) in batch {
            let trace_id = trace_id(number).into();
            by_service[number % services.len()].push(Span { trace_id, ..span });
        }
        let resource_spans = std::iter::zip(services, by_service)
            .filter(|(_, spans)| !spans.is_empty())
            .map(|(service, spans)| resource_spans(service, spans))
            .collect();
        let body = Bytes::from(ExportTraceServiceRequest { resource_spans }.encode_to_vec());
        let ids = spans(&body)
            .map(|span| wire::single(span, 1))
            .filter_map(|id| Some((id.as_ptr().addr() - body.as_ptr().addr(), trace_number(id)?)))
            .collect();
        Self { body, ids }
    }

    fn stamp(&mut self, first_trace: usize) -> Request {
        // No copy is made unless the previous cycle's request is still in flight.
        let mut body = BytesMut::from(std::mem::take(&mut self.body));
        for &(offset, number) in &self.ids {
            body[offset..offset + 16].copy_from_slice(&trace_id(first_trace + number));
        }
        self.body = body.freeze();
        Request { body: self.body.clone(), spans: self.ids.len() }
    }
}

pub fn resource_spans(service: &str, spans: Vec<Span>) -> ResourceSpans {
    let attributes = vec![
        text("service.name", service),
        text("service.version", "2.14.0"),
        text("deployment.environment.name", "production"),
        text("telemetry.sdk.name", "opentelemetry"),
        text("telemetry.sdk.language", "python"),
    ];
    let scope = InstrumentationScope { name: "shop".into(), ..Default::default() };
    ResourceSpans {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..Default::default() }],
        ..Default::default()
    }
}

/// The requests that carry `traces` whole traces, each span from a random one of those open.
fn cycle(workload: Workload, traces: usize) -> Vec<Template> {
    let (mut rng, prose) = (Rng::with_seed(traces as u64), Prose::new());
    let mut waiting = 0..traces;
    let mut open = Vec::new();
    let mut batch = Vec::new();
    let mut templates = Vec::new();
    for unsent in (0..traces * SPANS_PER_TRACE).rev() {
        for number in waiting.by_ref().take(INTERLEAVED_TRACES - open.len()) {
            open.push((number, workload.trace(&mut rng, &prose).into_iter()));
        }
        let slot = rng.usize(..open.len());
        let (number, spans) = &mut open[slot];
        batch.extend(spans.next().map(|span| (*number, span)));
        if spans.len() == 0 {
            open.swap_remove(slot);
        }
        if batch.len() == SPANS_PER_REQUEST || unsent == 0 {
            templates.push(Template::encode(workload.services(), std::mem::take(&mut batch)));
        }
    }
    templates
}

/// A fixed number of a workload's traces, ready to be sent any number of times.
pub struct Stream {
    pub workload: Workload,
    pub traces: usize,
    full_cycle: Vec<Template>,
    last_cycle: Vec<Template>,
}

impl Stream {
    pub fn new(workload: Workload, traces: usize) -> Self {
        let full = if traces < TRACES_PER_CYCLE { 0 } else { TRACES_PER_CYCLE };
        let last_cycle = cycle(workload, traces % TRACES_PER_CYCLE);
        Self { workload, traces, full_cycle: cycle(workload, full), last_cycle }
    }

    /// The mean size of a span in bytes, with its share of the envelope.
    pub fn span_size(&self) -> f64 {
        let templates = || self.full_cycle.iter().chain(&self.last_cycle);
        let bytes: usize = templates().map(|template| template.body.len()).sum();
        bytes as f64 / templates().map(|template| template.ids.len()).sum::<usize>() as f64
    }

    /// Every request, in the order to send them.
    pub fn requests(&mut self) -> impl Iterator<Item = Request> {
        let Self { traces, full_cycle, last_cycle, .. } = self;
        let (cycles, length) = (*traces / TRACES_PER_CYCLE, full_cycle.len());
        (0..cycles * length)
            .map(move |index| full_cycle[index % length].stamp(index / length * TRACES_PER_CYCLE))
            .chain(last_cycle.iter_mut().map(move |last| last.stamp(cycles * TRACES_PER_CYCLE)))
    }
}
