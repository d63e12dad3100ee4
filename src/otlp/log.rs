//! A borrowed view of a log record.

use std::sync::Arc;

use super::origin::resource_attributes;
use super::span::time_field;
use super::value::text;
use super::{AnyValue, Attributes, SpanId, TraceId, wire};
use crate::util::clock::Time;

/// The numbers of the fields of `LogRecord`.
pub(crate) mod log_field {
    pub(crate) const TIME: u32 = 1;
    pub(crate) const SEVERITY: u32 = 2;
    pub(crate) const BODY: u32 = 5;
    pub(crate) const ATTRIBUTES: u32 = 6;
    pub(crate) const TRACE_ID: u32 = 9;
    pub(crate) const SPAN_ID: u32 = 10;
    pub(crate) const OBSERVED_TIME: u32 = 11;
    pub(crate) const EVENT_NAME: u32 = 12;
}

/// A validated `LogRecord` message, borrowed from its request or, as `LogRecord<Arc<[u8]>>`, copied out of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LogRecord<B = Arc<[u8]>>(pub B);

impl<B: AsRef<[u8]>> LogRecord<B> {
    /// The encoded message.
    pub fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    /// The bytes that holding a copy costs.
    pub(crate) fn footprint(&self) -> usize {
        self.bytes().len() + 2 * size_of::<LogRecord>()
    }

    /// A copy that outlives the request.
    pub fn detached(&self) -> LogRecord {
        LogRecord(self.bytes().into())
    }

    /// The trace during which the record was written.
    pub fn trace_id(&self) -> Option<TraceId> {
        TraceId::from_slice(wire::single(self.bytes(), log_field::TRACE_ID))
            .filter(|id| !id.is_none())
    }

    /// The span during which the record was written.
    pub fn span_id(&self) -> Option<SpanId> {
        SpanId::from_slice(wire::single(self.bytes(), log_field::SPAN_ID))
            .filter(|id| !id.is_none())
    }

    /// When the event happened or, failing that, when it was observed.
    pub fn time(&self) -> Time {
        match time_field(self.bytes(), log_field::TIME) {
            Time(0) => time_field(self.bytes(), log_field::OBSERVED_TIME),
            time => time,
        }
    }

    /// The event's name, which senders before OTLP 1.5 put in an attribute; empty for a plain log line.
    pub fn event_name(&self) -> &str {
        match text(wire::single(self.bytes(), log_field::EVENT_NAME)) {
            "" => self.attributes().str("event.name").unwrap_or_default(),
            name => name,
        }
    }

    /// The body.
    pub fn body(&self) -> AnyValue<'_> {
        AnyValue::read(wire::single(self.bytes(), log_field::BODY))
    }

    /// The attributes.
    pub fn attributes(&self) -> Attributes<'_> {
        Attributes::new(self.bytes(), log_field::ATTRIBUTES)
    }
}

/// Each record of a validated logs request, with the attributes of its resource.
pub(super) fn records(body: &[u8]) -> impl Iterator<Item = (Attributes<'_>, LogRecord<&[u8]>)> {
    wire::repeated(body, 1).flat_map(|resource_logs| {
        let resource = resource_attributes(resource_logs);
        wire::repeated(resource_logs, 2)
            .flat_map(|scope_logs| wire::repeated(scope_logs, 2))
            .map(move |record| (resource, LogRecord(record)))
    })
}
