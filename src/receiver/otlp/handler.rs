//! What both protocols do with a request: check, unpack, validate, hand over and count it.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use prometheus::IntCounterVec;
use strum::VariantArray as _;

use super::config::Port;
use super::rejection::{Reason, Rejection};
use crate::delivery::{Intake, Refusal};
use crate::otlp::compression::{Coding, DecompressError};
use crate::otlp::response::Encoding;
use crate::otlp::{Request, Signal, json};
use crate::telemetry::Telemetry;
use crate::util::memory::{Charge, Memory};

const ACCEPTED: &str = "accepted";

/// Bytes that count against the memory limit.
pub(in crate::receiver) struct Held {
    pub bytes: Vec<u8>,
    pub charge: Charge,
}

/// What the headers say of a body.
pub(in crate::receiver) struct Form {
    pub signal: Signal,
    pub encoding: Encoding,
    pub coding: Option<Coding>,
}

#[derive(Clone)]
pub(in crate::receiver) struct Metrics {
    requests: IntCounterVec,
}

impl Metrics {
    pub(in crate::receiver) fn new(telemetry: &Telemetry) -> Self {
        let help = "Export requests, by how they were answered.";
        let labels = ["protocol", "outcome"];
        Self { requests: telemetry.counters("evalcol_receiver_requests_total", help, &labels) }
    }
}

/// The way in for one protocol.
pub(in crate::receiver) struct RequestHandler {
    pub port: Port,
    intake: Arc<dyn Intake>,
    memory: Memory,
    metrics: Metrics,
}

impl RequestHandler {
    pub(in crate::receiver) fn new(
        port: Port,
        intake: Arc<dyn Intake>,
        memory: Memory,
        metrics: &Metrics,
    ) -> Self {
        for outcome in Reason::VARIANTS.iter().map(Into::into).chain([ACCEPTED]) {
            metrics.requests.with_label_values(&[port.protocol.into(), outcome]);
        }
        Self { port, intake, memory, metrics: metrics.clone() }
    }

    pub(in crate::receiver) fn authenticate(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        let admitted = self.port.auth.as_ref().is_none_or(|auth| auth.admits(headers));
        if admitted { Ok(()) } else { Err(Rejection::Unauthenticated) }
    }

    /// The largest body and the key that limits it. One that could never fit in memory is refused
    /// for good, or its sender would retry without end.
    fn size_limit(&self) -> (usize, &'static str) {
        let by_memory = (self.memory.plan().max_request, "limits.memory_mib");
        std::cmp::min_by_key((self.port.max_bytes, self.port.max_bytes_key), by_memory, |limit| {
            limit.0
        })
    }

    fn too_large(&self) -> Rejection {
        let (bytes, key) = self.size_limit();
        Rejection::TooLarge { bytes, key }
    }

    pub(in crate::receiver) fn check_size(&self, bytes: usize) -> Result<(), Rejection> {
        if bytes > self.size_limit().0 { Err(self.too_large()) } else { Ok(()) }
    }

    pub(in crate::receiver) fn reserve(&self, bytes: usize) -> Result<Charge, Rejection> {
        self.memory.try_charge(bytes).ok_or_else(|| self.no_room(bytes))
    }

    pub(in crate::receiver) fn grow(
        &self,
        charge: &mut Charge,
        bytes: usize,
    ) -> Result<(), Rejection> {
        if charge.try_grow(bytes) { Ok(()) } else { Err(self.no_room(charge.bytes() + bytes)) }
    }

    /// The answer to a request that needs `bytes` at once, which are not free.
    fn no_room(&self, bytes: usize) -> Rejection {
        if bytes > self.memory.limit() {
            return Rejection::TooLarge { bytes: self.memory.limit(), key: "limits.memory_mib" };
        }
        self.intake.note_refusal(bytes);
        Refusal::MemoryFull.into()
    }

    /// Turns a body into a request and hands that to the intake.
    pub(in crate::receiver) async fn admit(&self, form: Form, body: Held) -> Result<(), Rejection> {
        let request = self.decode(form, body)?;
        if request.items() == 0 {
            return Ok(());
        }
        // Charged here, because it may have to wait for the intake.
        if !request.try_charge(&self.memory) {
            return Err(self.no_room(request.footprint()));
        }
        Ok(self.intake.accept(request).await?)
    }

    fn decode(&self, form: Form, mut body: Held) -> Result<Request, Rejection> {
        if let Some(coding) = form.coding.filter(|_| !body.bytes.is_empty()) {
            body = self.decompress(coding, &body)?;
        }
        if form.encoding == Encoding::Json {
            // The wire form is no larger than the text, but for lists of small numbers.
            self.grow(&mut body.charge, body.bytes.len())?;
            body.bytes = json::to_wire(form.signal, &body.bytes)?;
        }
        // The index of a body of nothing but empty spans is many times its size.
        self.grow(&mut body.charge, Request::index_size(form.signal, &body.bytes))?;
        Ok(Request::decode(form.signal, body.bytes.into())?)
    }

    fn decompress(&self, coding: Coding, body: &Held) -> Result<Held, Rejection> {
        let (mut charge, mut wanted) = (self.memory.charge(0), 0);
        let make_room = |size: usize| {
            wanted = size;
            charge.try_grow(size.saturating_sub(charge.bytes()))
        };
        match coding.decompress(&body.bytes, self.size_limit().0, make_room) {
            Ok(bytes) => Ok(Held { bytes, charge }),
            Err(DecompressError::TooLarge(_)) => Err(self.too_large()),
            Err(DecompressError::NoRoom) => Err(self.no_room(body.charge.bytes() + wanted)),
            Err(corrupt @ DecompressError::Corrupt(..)) => Err(Rejection::malformed(corrupt)),
        }
    }

    /// Counts an answer. Rejections are logged ever more rarely, so a bad sender cannot flood the log.
    pub(in crate::receiver) fn count(&self, rejection: Option<&Rejection>) {
        let protocol = self.port.protocol;
        let outcome = rejection.map_or(ACCEPTED, |rejection| Reason::from(rejection).into());
        let counter = self.metrics.requests.with_label_values(&[protocol.into(), outcome]);
        counter.inc();
        if let Some(rejection) = rejection
            && let count = counter.get()
            && count.is_power_of_two()
        {
            tracing::warn!(%protocol, outcome, count, "refused a request: {rejection}");
        }
    }
}

/// Reads a `Content-Encoding` or `grpc-encoding` header.
pub(in crate::receiver) fn coding(
    header: Option<&HeaderValue>,
) -> Result<Option<Coding>, Rejection> {
    match header.map(HeaderValue::to_str) {
        None | Some(Ok("" | "identity")) => Ok(None),
        Some(name) => name
            .ok()
            .and_then(|name| name.parse().ok())
            .map(Some)
            .ok_or(Rejection::UnknownCompression),
    }
}
