//! An export request that has been validated and, if it holds spans, indexed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::indexed_body::{IndexedBody, OriginHeader, SpanHeader};
use super::validate::{Validated, validate};
use super::{Attributes, DecodeError, LogRecord, Signal, Span, index, log, wire};
use crate::util::memory::Memory;

/// A valid OTLP export request in wire form. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Request {
    signal: Signal,
    items: usize,
    repaired: usize,
    indexed: Arc<IndexedBody>,
}

impl Request {
    /// Validates a protobuf `body`, repairing any string that is not UTF-8.
    pub fn decode(signal: Signal, body: Bytes) -> Result<Self, DecodeError> {
        if u32::try_from(body.len()).is_err() {
            return Err(DecodeError("the request is larger than 4 GiB".into()));
        }
        if signal == Signal::Traces
            && let Some(indexed) = index::check_and_index(&body)
        {
            return Ok(Self::of_spans(indexed));
        }
        let Validated { body, items, repaired } = validate(signal, body)?;
        if signal == Signal::Traces {
            return Ok(Self { repaired, ..Self::of_valid_spans(body)? });
        }
        Ok(Self {
            signal,
            items,
            repaired,
            indexed: Arc::new(IndexedBody { body, ..IndexedBody::default() }),
        })
    }

    /// A trace request of under 4 GiB whose spans have been validated before.
    pub(crate) fn of_valid_spans(body: Bytes) -> Result<Self, DecodeError> {
        let indexed = u32::try_from(body.len()).ok().and_then(|_| index::index_validated(&body));
        indexed
            .map(Self::of_spans)
            .ok_or_else(|| DecodeError("the spans are damaged or pass 4 GiB".into()))
    }

    fn of_spans(indexed: IndexedBody) -> Self {
        Self {
            signal: Signal::Traces,
            items: indexed.headers.len(),
            repaired: 0,
            indexed: Arc::new(indexed),
        }
    }

    /// Roughly what [`Request::decode`] will allocate for the spans and scopes of `body`.
    pub(crate) fn index_size(signal: Signal, body: &[u8]) -> usize {
        if signal != Signal::Traces {
            return 0;
        }
        let scopes = wire::repeated(body, 1).flat_map(|resource| wire::repeated(resource, 2));
        scopes
            .map(|scope| {
                size_of::<OriginHeader>()
                    + wire::repeated(scope, 2).count() * size_of::<SpanHeader>()
            })
            .sum()
    }

    /// What the request holds.
    pub fn signal(&self) -> Signal {
        self.signal
    }

    /// The encoded request.
    pub fn body(&self) -> &Bytes {
        &self.indexed.body
    }

    /// How many spans, log records or data points it holds.
    pub fn items(&self) -> usize {
        self.items
    }

    /// How many strings were not UTF-8.
    pub fn repaired(&self) -> usize {
        self.repaired
    }

    /// The bytes that stay allocated while the request or any of its spans is held.
    pub(crate) fn footprint(&self) -> usize {
        self.indexed.footprint()
    }

    /// Counts the request against `memory` for as long as it or any of its spans is held; false if it does not fit.
    /// It is counted only once.
    #[must_use]
    pub(crate) fn try_charge(&self, memory: &Memory) -> bool {
        self.indexed.charge.get().is_some()
            || memory
                .try_charge(self.footprint())
                .is_some_and(|charge| self.indexed.charge.set(charge).is_ok())
    }

    /// As [`Request::try_charge`], for a request that must be held whether or not it fits.
    pub(crate) fn charge(&self, memory: &Memory) {
        self.indexed.charge.get_or_init(|| memory.charge(self.footprint()));
    }

    /// Numbers the spans with serials that count up from `first`; see [`Span::serial`].
    pub(crate) fn set_first_serial(&self, first: u64) {
        self.indexed.first_serial.store(first, Relaxed);
    }

    /// The serial of a request that is passed on whole.
    pub(crate) fn serial(&self) -> u64 {
        self.indexed.first_serial.load(Relaxed)
    }

    /// The span at `index` of [`Request::spans`].
    pub fn span(&self, index: usize) -> Option<Span> {
        (index < self.indexed.headers.len()).then(|| Span::new(&self.indexed, index as u32))
    }

    /// The spans, in the order sent; none for other signals.
    pub fn spans(&self) -> impl ExactSizeIterator<Item = Span> {
        (0..self.indexed.headers.len() as u32).map(|index| Span::new(&self.indexed, index))
    }

    /// The log records, each with the attributes of its resource; none for other signals.
    pub fn log_records(&self) -> impl Iterator<Item = (Attributes<'_>, LogRecord<&[u8]>)> {
        log::records(if self.signal == Signal::Logs { self.body() } else { &[] })
    }
}
