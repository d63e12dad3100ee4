//! Turns a workload's traces into a stream of export requests, at almost no cost per request.
//!
//! One cycle of requests is encoded beforehand and sent again and again with new trace ids.
//!
//! Invariant: a stream is the same on every run, and holds only whole traces.
//! Invariant: traces are numbered from 0, and [`locate`] recovers the number from a span.

use std::io::Write;

use bytes::{Bytes, BytesMut};
use evalcol::otlp::{Signal, json, wire};
use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::logs::v1::{LogsData, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;

use super::prose::Prose;
use super::spans::{position, text};
use super::{Result, agent, logs, service};

const INTERLEAVED_TRACES: usize = 200;
/// In the default shape, this fills 50 requests exactly.
const TRACES_PER_CYCLE: usize = 2560;

const SPAN_TRACE_ID: u32 = 1;
const SPAN_ID: u32 = 2;
const LOG_TRACE_ID: u32 = 9;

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

    fn trace(self, rng: &mut Rng, prose: &Prose, shape: WorkloadShape) -> Vec<Span> {
        match self {
            Self::Agent => agent::trace(rng, prose, shape),
            Self::Service => service::trace(rng, shape),
        }
    }
}

/// The sizes of a workload's traces and requests.
#[derive(Clone, Copy, clap::Args)]
pub struct WorkloadShape {
    /// Spans in a request.
    #[arg(long, value_name = "SPANS", default_value_t = Self::DEFAULT.request_spans)]
    pub request_spans: usize,
    /// Steps in a trace, which has a root and three spans for each.
    #[arg(long, default_value_t = Self::DEFAULT.steps)]
    pub steps: usize,
    /// Put each step inside the one before it.
    #[arg(long)]
    pub nested: bool,
    /// The mean size of an `agent` span's messages.
    #[arg(long, value_name = "BYTES", default_value_t = Self::DEFAULT.prompt_bytes)]
    pub prompt_bytes: usize,
    /// Send messages as log records, and not on spans.
    #[arg(long)]
    pub content_in_logs: bool,
}

impl WorkloadShape {
    pub const DEFAULT: Self = Self {
        request_spans: 512,
        steps: 3,
        nested: false,
        prompt_bytes: 2500,
        content_in_logs: false,
    };

    pub fn spans_per_trace(self) -> usize {
        1 + 3 * self.steps
    }

    /// Fewer for larger traces, so that a cycle is of about the same size in any shape.
    pub fn traces_per_cycle(self) -> usize {
        let size = |shape: Self| shape.spans_per_trace() * shape.prompt_bytes;
        (TRACES_PER_CYCLE * size(Self::DEFAULT)).div_ceil(size(self))
    }
}

fn trace_id(number: usize) -> [u8; 16] {
    let high = (number as u64 + 1).wrapping_mul(SCATTER);
    (u128::from(high) << 64 | u128::from(Rng::with_seed(high).u64(..))).to_be_bytes()
}

/// The number of the trace with this id, if a stream could have made the id.
fn trace_number(id: &[u8]) -> Option<usize> {
    let high = u64::from_be_bytes(*id.first_chunk()?);
    let number = usize::try_from(high.wrapping_mul(GATHER).checked_sub(1)?).ok()?;
    (trace_id(number) == id).then_some(number)
}

/// The number of an encoded span's trace, and the span's position in that trace.
pub fn locate(span: &[u8]) -> Option<(usize, usize)> {
    let trace = trace_number(wire::repeated(span, SPAN_TRACE_ID).next()?)?;
    Some((trace, position(wire::repeated(span, SPAN_ID).next()?.try_into().ok()?)))
}

/// Each span or log record of an encoded export request.
pub fn items(request: &[u8]) -> impl Iterator<Item = &[u8]> {
    wire::repeated(request, 1)
        .flat_map(|of_resource| wire::repeated(of_resource, 2))
        .flat_map(|of_scope| wire::repeated(of_scope, 2))
}

/// An encoded export request.
#[derive(Clone)]
pub struct Request {
    pub signal: Signal,
    pub body: Bytes,
    pub spans: usize,
    pub logs: usize,
    /// The numbers of the traces whose last span is here.
    pub completes: Vec<usize>,
}

impl Request {
    pub fn new(signal: Signal, body: Bytes) -> Self {
        let (count, mut completes) = (items(&body).count(), Vec::new());
        let (spans, logs) = if signal == Signal::Traces { (count, 0) } else { (0, count) };
        let located = items(&body).take(spans).filter_map(locate);
        completes.extend(located.filter(|(_, position)| *position == 0).map(|(trace, _)| trace));
        Self { signal, body, spans, logs, completes }
    }

    pub fn json(&self) -> Vec<u8> {
        let mut text = Vec::new();
        json::from_wire(self.signal, &self.body, &mut text);
        text
    }

    /// Writes the layout of the Collector's file exporter with `format: proto`.
    pub fn write(&self, file: &mut impl Write) -> Result<()> {
        file.write_all(&u32::try_from(self.body.len())?.to_be_bytes())?;
        Ok(file.write_all(&self.body)?)
    }
}

/// A request whose traces can be given other ids.
pub struct Template {
    request: Request,
    /// Where each trace id is, and the trace's number within the cycle.
    ids: Vec<(usize, usize)>,
}

impl Template {
    /// `number` gives a trace's number within the cycle, from its id.
    pub fn new(
        signal: Signal,
        body: Bytes,
        mut number: impl FnMut(&[u8]) -> Option<usize>,
    ) -> Self {
        let field = if signal == Signal::Traces { SPAN_TRACE_ID } else { LOG_TRACE_ID };
        let ids = items(&body)
            .filter_map(|item| wire::repeated(item, field).next())
            .filter_map(|id| Some((id.as_ptr().addr() - body.as_ptr().addr(), number(id)?)))
            .collect();
        Self { request: Request::new(signal, body), ids }
    }

    /// The request with its traces numbered from `first_trace`.
    pub fn stamp(&mut self, first_trace: usize) -> Request {
        // No copy is made unless the previous cycle's request is still in flight.
        let mut body = BytesMut::from(std::mem::take(&mut self.request.body));
        for &(offset, number) in &self.ids {
            body[offset..offset + 16].copy_from_slice(&trace_id(first_trace + number));
        }
        self.request.body = body.freeze();
        let mut request = self.request.clone();
        request.completes.iter_mut().for_each(|number| *number += first_trace);
        request
    }
}

/// The request for `batch`, after the one for its logs if it has any.
fn encode(services: &[&str], shape: WorkloadShape, batch: Vec<(usize, Span)>) -> Vec<Template> {
    let mut by_service = vec![(Vec::new(), Vec::new()); services.len()];
    for (number, mut span) in batch {
        let (spans, logs) = &mut by_service[number % services.len()];
        span.trace_id = trace_id(number).into();
        if shape.content_in_logs {
            logs.extend(logs::take_from(&mut span));
        }
        spans.push(span);
    }
    let (mut traces, mut logs) = (TracesData::default(), LogsData::default());
    for (service, (spans, log_records)) in std::iter::zip(services, by_service) {
        if !log_records.is_empty() {
            let scope_logs = vec![ScopeLogs { log_records, ..Default::default() }];
            let resource = Some(resource(service));
            logs.resource_logs.push(ResourceLogs { resource, scope_logs, ..Default::default() });
        }
        if !spans.is_empty() {
            traces.resource_spans.push(resource_spans(service, spans));
        }
    }
    [(Signal::Logs, logs.encode_to_vec()), (Signal::Traces, traces.encode_to_vec())]
        .into_iter()
        .filter(|(_, body)| !body.is_empty())
        .map(|(signal, body)| Template::new(signal, body.into(), trace_number))
        .collect()
}

fn resource(service: &str) -> Resource {
    let attributes = vec![
        text("service.name", service),
        text("service.version", "2.14.0"),
        text("deployment.environment.name", "production"),
        text("telemetry.sdk.name", "opentelemetry"),
        text("telemetry.sdk.language", "python"),
    ];
    Resource { attributes, ..Default::default() }
}

pub fn resource_spans(service: &str, spans: Vec<Span>) -> ResourceSpans {
    let scope = InstrumentationScope { name: "shop".into(), ..Default::default() };
    ResourceSpans {
        resource: Some(resource(service)),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..Default::default() }],
        ..Default::default()
    }
}

/// The requests that carry `traces` whole traces. Each next span is taken from a random open trace.
fn cycle(workload: Workload, shape: WorkloadShape, traces: usize) -> Vec<Template> {
    let (mut rng, prose) = (Rng::with_seed(traces as u64), Prose::new());
    let mut waiting = 0..traces;
    let mut open = Vec::new();
    let mut batch = Vec::new();
    let mut templates = Vec::new();
    for unsent in (0..traces * shape.spans_per_trace()).rev() {
        for number in waiting.by_ref().take(INTERLEAVED_TRACES - open.len()) {
            open.push((number, workload.trace(&mut rng, &prose, shape).into_iter()));
        }
        let slot = rng.usize(..open.len());
        let (number, spans) = &mut open[slot];
        batch.extend(spans.next().map(|span| (*number, span)));
        if spans.len() == 0 {
            open.swap_remove(slot);
        }
        if batch.len() == shape.request_spans || unsent == 0 {
            templates.extend(encode(workload.services(), shape, std::mem::take(&mut batch)));
        }
    }
    templates
}

/// A fixed number of a workload's traces, ready to be sent any number of times.
pub struct Stream {
    pub workload: Workload,
    pub shape: WorkloadShape,
    pub traces: usize,
    full_cycle: Vec<Template>,
    last_cycle: Vec<Template>,
}

impl Stream {
    pub fn new(workload: Workload, shape: WorkloadShape, traces: usize) -> Self {
        let per_cycle = shape.traces_per_cycle();
        let full_cycle = cycle(workload, shape, if traces < per_cycle { 0 } else { per_cycle });
        let last_cycle = cycle(workload, shape, traces % per_cycle);
        Self { workload, shape, traces, full_cycle, last_cycle }
    }

    pub fn spans(&self) -> usize {
        self.traces * self.shape.spans_per_trace()
    }

    /// The mean size of a span in bytes, with its logs and its share of the envelope.
    pub fn span_size(&self) -> f64 {
        let all = || self.full_cycle.iter().chain(&self.last_cycle).map(|one| &one.request);
        let bytes: usize = all().map(|request| request.body.len()).sum();
        bytes as f64 / all().map(|request| request.spans).sum::<usize>() as f64
    }

    /// Every request, in the order to send them.
    pub fn requests(&mut self) -> impl Iterator<Item = Request> {
        let Self { traces, shape, full_cycle, last_cycle, .. } = self;
        let per_cycle = shape.traces_per_cycle();
        let (cycles, length) = (*traces / per_cycle, full_cycle.len());
        (0..cycles * length)
            .map(move |index| full_cycle[index % length].stamp(index / length * per_cycle))
            .chain(last_cycle.iter_mut().map(move |last| last.stamp(cycles * per_cycle)))
    }
}
