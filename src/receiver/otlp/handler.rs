//! What both protocols do with a request: authenticate, limit, decode, submit and count it.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use prometheus::IntCounterVec;
use strum::VariantArray as _;

use super::port::PortSettings;
use super::rejection::{Reason, Rejection};
use crate::delivery::{Intake, Refusal};
use crate::otlp::compression::{Coding, DecompressError};
use crate::otlp::response::Encoding;
use crate::otlp::{Request, Signal, json};
use crate::telemetry::Telemetry;
use crate::util::memory::{Charge, Memory};

const ACCEPTED: &str = "accepted";

/// A body whose bytes count against the memory limit.
pub(super) struct ChargedBody {
    pub bytes: Vec<u8>,
    pub charge: Charge,
}

/// What the headers say about a body.
pub(super) struct BodyFormat {
    pub signal: Signal,
    pub encoding: Encoding,
    pub coding: Option<Coding>,
}

#[derive(Clone)]
pub(super) struct RequestMetrics {
    requests: IntCounterVec,
}

impl RequestMetrics {
    pub(super) fn new(telemetry: &Telemetry) -> Self {
        let help = "Export requests, by how they were answered.";
        let labels = ["protocol", "outcome"];
        Self { requests: telemetry.counters("evalcol_receiver_requests_total", help, &labels) }
    }
}

/// Handles the requests of one port.
pub(super) struct RequestHandler {
    pub port: PortSettings,
    intake: Arc<dyn Intake>,
    memory: Memory,
    metrics: RequestMetrics,
}

impl RequestHandler {
    pub(super) fn new(
        port: PortSettings,
        intake: Arc<dyn Intake>,
        memory: Memory,
        metrics: &RequestMetrics,
    ) -> Self {
        for outcome in Reason::VARIANTS.iter().map(Into::into).chain([ACCEPTED]) {
            metrics.requests.with_label_values(&[port.protocol.into(), outcome]);
        }
        Self { port, intake, memory, metrics: metrics.clone() }
    }

    pub(super) fn authenticate(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        let admitted = self.port.auth.as_ref().is_none_or(|auth| auth.has_bearer_token(headers));
        if admitted { Ok(()) } else { Err(Rejection::Unauthenticated) }
    }

    /// The largest allowed body, and the config key that sets it. A body that could never fit in
    /// memory is rejected permanently, or else its sender would retry forever.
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

    pub(super) fn check_size(&self, bytes: usize) -> Result<(), Rejection> {
        if bytes > self.size_limit().0 { Err(self.too_large()) } else { Ok(()) }
    }

    pub(super) fn reserve(&self, bytes: usize) -> Result<Charge, Rejection> {
        self.memory.try_charge(bytes).ok_or_else(|| self.out_of_memory(bytes))
    }

    pub(super) fn grow(&self, charge: &mut Charge, bytes: usize) -> Result<(), Rejection> {
        if charge.try_grow(bytes) {
            Ok(())
        } else {
            Err(self.out_of_memory(charge.bytes() + bytes))
        }
    }

    /// The rejection for a request that needs `bytes` of memory, when that much is not free.
    fn out_of_memory(&self, bytes: usize) -> Rejection {
        if bytes > self.memory.limit() {
            return Rejection::TooLarge { bytes: self.memory.limit(), key: "limits.memory_mib" };
        }
        self.intake.note_refusal(bytes);
        Refusal::MemoryFull.into()
    }

    /// Decodes a body into a request, and passes that to [`Intake::accept`].
    pub(super) async fn decode_and_submit(
        &self,
        format: BodyFormat,
        body: ChargedBody,
    ) -> Result<(), Rejection> {
        let request = self.decode(format, body)?;
        if request.items() == 0 {
            return Ok(());
        }
        // The request is charged now, because it may have to wait for the intake.
        if !request.try_charge(&self.memory) {
            return Err(self.out_of_memory(request.footprint()));
        }
        Ok(self.intake.accept(request).await?)
    }

    fn decode(&self, format: BodyFormat, mut body: ChargedBody) -> Result<Request, Rejection> {
        if let Some(coding) = format.coding.filter(|_| !body.bytes.is_empty()) {
            body = self.decompress(coding, &body)?;
        }
        if format.encoding == Encoding::Json {
            // The wire form is no larger than the text, except for lists of small numbers.
            self.grow(&mut body.charge, body.bytes.len())?;
            body.bytes = json::to_wire(format.signal, &body.bytes)?;
        }
        // The index is charged before it is built: for empty spans it is many times the body's size.
        self.grow(&mut body.charge, Request::index_size(format.signal, &body.bytes))?;
        Ok(Request::decode(format.signal, body.bytes.into())?)
    }

    fn decompress(&self, coding: Coding, body: &ChargedBody) -> Result<ChargedBody, Rejection> {
        let (mut charge, mut needed) = (self.memory.charge(0), 0);
        let try_reserve = |size: usize| {
            needed = size;
            charge.try_grow(size.saturating_sub(charge.bytes()))
        };
        match coding.decompress(&body.bytes, self.size_limit().0, try_reserve) {
            Ok(bytes) => Ok(ChargedBody { bytes, charge }),
            Err(DecompressError::TooLarge(_)) => Err(self.too_large()),
            Err(DecompressError::NoRoom) => Err(self.out_of_memory(body.charge.bytes() + needed)),
            Err(corrupt @ DecompressError::Corrupt(..)) => Err(Rejection::malformed(corrupt)),
        }
    }

    /// Counts a response. Only the 1st, 2nd, 4th, 8th... rejection of each kind is logged, so that a
    /// bad sender cannot flood the log.
    pub(super) fn record_outcome(&self, rejection: Option<&Rejection>) {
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
pub(super) fn parse_coding(header: Option<&HeaderValue>) -> Result<Option<Coding>, Rejection> {
    match header.map(HeaderValue::to_str) {
        None | Some(Ok("" | "identity")) => Ok(None),
        Some(name) => name
            .ok()
            .and_then(|name| name.parse().ok())
            .map(Some)
            .ok_or(Rejection::UnknownCompression),
    }
}
