//! The OTLP messages as one static table, which drives validation and both JSON directions.
//!
//! Invariant: a message lists its fields by rising number, all below 32, and has at most one oneof.

use super::Signal;
use FieldType::{Bool, Bytes, Double, Enum, Fixed32, Fixed64, Id, Int32, Int64, Nested};
use FieldType::{Sfixed64, Sint32, Text, Uint32, Uint64};

/// A protobuf message type.
pub(crate) struct Message {
    pub name: &'static str,
    pub fields: &'static [FieldDescriptor],
    /// Whether this is what OTLP counts: a span, a log record or a data point.
    pub is_item: bool,
}

/// One field of a [`Message`].
pub(crate) struct FieldDescriptor {
    pub number: u32,
    /// The name in OTLP/JSON.
    pub name: &'static str,
    pub kind: FieldType,
    pub label: Label,
}

/// A field's type.
#[derive(Clone, Copy)]
pub(crate) enum FieldType {
    Text,
    Bytes,
    /// A trace or span id: bytes that JSON spells in hex.
    Id,
    Bool,
    /// The names of the values, counted from zero.
    Enum(&'static [&'static str]),
    Int32,
    Uint32,
    Sint32,
    Int64,
    Uint64,
    Fixed32,
    Fixed64,
    Sfixed64,
    Double,
    Nested(&'static Message),
}

/// How many values a field holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Label {
    /// One; zero and empty mean the same as absent.
    Plain,
    /// One or none; zero is a value.
    Optional,
    /// As `Optional`, and it displaces the message's other `Oneof` fields.
    Oneof,
    Repeated,
}

impl Message {
    /// The field with this `number`, if this version of OTLP has one.
    #[inline]
    pub(crate) fn field(&self, number: u32) -> Option<&FieldDescriptor> {
        // Numbers rise from 1 with few gaps, so the first or second probe decides.
        let candidates = &self.fields[..self.fields.len().min(number as usize)];
        let nearest = candidates.iter().rfind(|field| field.number <= number)?;
        (nearest.number == number).then_some(nearest)
    }
}

/// The export request of `signal`, which has the same shape as its file form.
pub(crate) fn request(signal: Signal) -> &'static Message {
    match signal {
        Signal::Traces => &TRACES_REQUEST,
        Signal::Logs => &LOGS_REQUEST,
        Signal::Metrics => &METRICS_REQUEST,
    }
}

/// What a scope of `signal` lists.
pub(crate) fn scope_entry(signal: Signal) -> &'static Message {
    match signal {
        Signal::Traces => &SPAN,
        Signal::Logs => &LOG_RECORD,
        Signal::Metrics => &METRIC,
    }
}

/// The export response of `signal`.
pub(crate) fn response(signal: Signal) -> &'static Message {
    match signal {
        Signal::Traces => &TRACES_RESPONSE,
        Signal::Logs => &LOGS_RESPONSE,
        Signal::Metrics => &METRICS_RESPONSE,
    }
}

/// Declares messages as `STATIC = "Name" [item] { number label "jsonName": kind, ... }`.
macro_rules! messages {
    (@is_item) => { false };
    (@is_item item) => { true };
    ($($visibility:vis $id:ident = $name:literal $($item:ident)? {
        $($number:literal $label:ident $field:literal: $kind:expr,)*
    })*) => {$(
        $visibility static $id: Message = Message {
            name: $name,
            fields: &[$(FieldDescriptor { number: $number, name: $field, kind: $kind, label: Label::$label },)*],
            is_item: messages!(@is_item $($item)?),
        };
    )*};
}

messages! {
    // Shared by all signals.
    pub(crate) ANY_VALUE = "AnyValue" {
        1 Oneof "stringValue": Text,
        2 Oneof "boolValue": Bool,
        3 Oneof "intValue": Int64,
        4 Oneof "doubleValue": Double,
        5 Oneof "arrayValue": Nested(&ARRAY_VALUE),
        6 Oneof "kvlistValue": Nested(&KEY_VALUE_LIST),
        7 Oneof "bytesValue": Bytes,
        8 Oneof "stringValueStrindex": Int32,
    }
    ARRAY_VALUE = "ArrayValue" {
        1 Repeated "values": Nested(&ANY_VALUE),
    }
    KEY_VALUE_LIST = "KeyValueList" {
        1 Repeated "values": Nested(&KEY_VALUE),
    }
    KEY_VALUE = "KeyValue" {
        1 Plain "key": Text,
        2 Optional "value": Nested(&ANY_VALUE),
        3 Plain "keyStrindex": Int32,
    }
    INSTRUMENTATION_SCOPE = "InstrumentationScope" {
        1 Plain "name": Text,
        2 Plain "version": Text,
        3 Repeated "attributes": Nested(&KEY_VALUE),
        4 Plain "droppedAttributesCount": Uint32,
    }
    ENTITY_REF = "EntityRef" {
        1 Plain "schemaUrl": Text,
        2 Plain "type": Text,
        3 Repeated "idKeys": Text,
        4 Repeated "descriptionKeys": Text,
    }
    RESOURCE = "Resource" {
        1 Repeated "attributes": Nested(&KEY_VALUE),
        2 Plain "droppedAttributesCount": Uint32,
        3 Repeated "entityRefs": Nested(&ENTITY_REF),
    }

    // Traces.
    TRACES_REQUEST = "ExportTraceServiceRequest" {
        1 Repeated "resourceSpans": Nested(&RESOURCE_SPANS),
    }
    TRACES_RESPONSE = "ExportTraceServiceResponse" {
        1 Optional "partialSuccess": Nested(&TRACES_PARTIAL_SUCCESS),
    }
    TRACES_PARTIAL_SUCCESS = "ExportTracePartialSuccess" {
        1 Plain "rejectedSpans": Int64,
        2 Plain "errorMessage": Text,
    }
    pub(crate) RESOURCE_SPANS = "ResourceSpans" {
        1 Optional "resource": Nested(&RESOURCE),
        2 Repeated "scopeSpans": Nested(&SCOPE_SPANS),
        3 Plain "schemaUrl": Text,
    }
    pub(crate) SCOPE_SPANS = "ScopeSpans" {
        1 Optional "scope": Nested(&INSTRUMENTATION_SCOPE),
        2 Repeated "spans": Nested(&SPAN),
        3 Plain "schemaUrl": Text,
    }
    pub(crate) SPAN = "Span" item {
        1 Plain "traceId": Id,
        2 Plain "spanId": Id,
        3 Plain "traceState": Text,
        4 Plain "parentSpanId": Id,
        5 Plain "name": Text,
        6 Plain "kind": Enum(SPAN_KINDS),
        7 Plain "startTimeUnixNano": Fixed64,
        8 Plain "endTimeUnixNano": Fixed64,
        9 Repeated "attributes": Nested(&KEY_VALUE),
        10 Plain "droppedAttributesCount": Uint32,
        11 Repeated "events": Nested(&EVENT),
        12 Plain "droppedEventsCount": Uint32,
        13 Repeated "links": Nested(&LINK),
        14 Plain "droppedLinksCount": Uint32,
        15 Optional "status": Nested(&STATUS),
        16 Plain "flags": Fixed32,
    }
    EVENT = "Event" {
        1 Plain "timeUnixNano": Fixed64,
        2 Plain "name": Text,
        3 Repeated "attributes": Nested(&KEY_VALUE),
        4 Plain "droppedAttributesCount": Uint32,
    }
    LINK = "Link" {
        1 Plain "traceId": Id,
        2 Plain "spanId": Id,
        3 Plain "traceState": Text,
        4 Repeated "attributes": Nested(&KEY_VALUE),
        5 Plain "droppedAttributesCount": Uint32,
        6 Plain "flags": Fixed32,
    }
    STATUS = "Status" {
        2 Plain "message": Text,
        3 Plain "code": Enum(STATUS_CODES),
    }

    // Logs.
    LOGS_REQUEST = "ExportLogsServiceRequest" {
        1 Repeated "resourceLogs": Nested(&RESOURCE_LOGS),
    }
    LOGS_RESPONSE = "ExportLogsServiceResponse" {
        1 Optional "partialSuccess": Nested(&LOGS_PARTIAL_SUCCESS),
    }
    LOGS_PARTIAL_SUCCESS = "ExportLogsPartialSuccess" {
        1 Plain "rejectedLogRecords": Int64,
        2 Plain "errorMessage": Text,
    }
    RESOURCE_LOGS = "ResourceLogs" {
        1 Optional "resource": Nested(&RESOURCE),
        2 Repeated "scopeLogs": Nested(&SCOPE_LOGS),
        3 Plain "schemaUrl": Text,
    }
    SCOPE_LOGS = "ScopeLogs" {
        1 Optional "scope": Nested(&INSTRUMENTATION_SCOPE),
        2 Repeated "logRecords": Nested(&LOG_RECORD),
        3 Plain "schemaUrl": Text,
    }
    LOG_RECORD = "LogRecord" item {
        1 Plain "timeUnixNano": Fixed64,
        2 Plain "severityNumber": Enum(SEVERITIES),
        3 Plain "severityText": Text,
        5 Optional "body": Nested(&ANY_VALUE),
        6 Repeated "attributes": Nested(&KEY_VALUE),
        7 Plain "droppedAttributesCount": Uint32,
        8 Plain "flags": Fixed32,
        9 Plain "traceId": Id,
        10 Plain "spanId": Id,
        11 Plain "observedTimeUnixNano": Fixed64,
        12 Plain "eventName": Text,
    }

    // Metrics.
    METRICS_REQUEST = "ExportMetricsServiceRequest" {
        1 Repeated "resourceMetrics": Nested(&RESOURCE_METRICS),
    }
    METRICS_RESPONSE = "ExportMetricsServiceResponse" {
        1 Optional "partialSuccess": Nested(&METRICS_PARTIAL_SUCCESS),
    }
    METRICS_PARTIAL_SUCCESS = "ExportMetricsPartialSuccess" {
        1 Plain "rejectedDataPoints": Int64,
        2 Plain "errorMessage": Text,
    }
    RESOURCE_METRICS = "ResourceMetrics" {
        1 Optional "resource": Nested(&RESOURCE),
        2 Repeated "scopeMetrics": Nested(&SCOPE_METRICS),
        3 Plain "schemaUrl": Text,
    }
    SCOPE_METRICS = "ScopeMetrics" {
        1 Optional "scope": Nested(&INSTRUMENTATION_SCOPE),
        2 Repeated "metrics": Nested(&METRIC),
        3 Plain "schemaUrl": Text,
    }
    METRIC = "Metric" {
        1 Plain "name": Text,
        2 Plain "description": Text,
        3 Plain "unit": Text,
        5 Oneof "gauge": Nested(&GAUGE),
        7 Oneof "sum": Nested(&SUM),
        9 Oneof "histogram": Nested(&HISTOGRAM),
        10 Oneof "exponentialHistogram": Nested(&EXPONENTIAL_HISTOGRAM),
        11 Oneof "summary": Nested(&SUMMARY),
        12 Repeated "metadata": Nested(&KEY_VALUE),
    }
    GAUGE = "Gauge" {
        1 Repeated "dataPoints": Nested(&NUMBER_DATA_POINT),
    }
    SUM = "Sum" {
        1 Repeated "dataPoints": Nested(&NUMBER_DATA_POINT),
        2 Plain "aggregationTemporality": Enum(TEMPORALITIES),
        3 Plain "isMonotonic": Bool,
    }
    HISTOGRAM = "Histogram" {
        1 Repeated "dataPoints": Nested(&HISTOGRAM_DATA_POINT),
        2 Plain "aggregationTemporality": Enum(TEMPORALITIES),
    }
    EXPONENTIAL_HISTOGRAM = "ExponentialHistogram" {
        1 Repeated "dataPoints": Nested(&EXPONENTIAL_HISTOGRAM_DATA_POINT),
        2 Plain "aggregationTemporality": Enum(TEMPORALITIES),
    }
    SUMMARY = "Summary" {
        1 Repeated "dataPoints": Nested(&SUMMARY_DATA_POINT),
    }
    NUMBER_DATA_POINT = "NumberDataPoint" item {
        2 Plain "startTimeUnixNano": Fixed64,
        3 Plain "timeUnixNano": Fixed64,
        4 Oneof "asDouble": Double,
        5 Repeated "exemplars": Nested(&EXEMPLAR),
        6 Oneof "asInt": Sfixed64,
        7 Repeated "attributes": Nested(&KEY_VALUE),
        8 Plain "flags": Uint32,
    }
    HISTOGRAM_DATA_POINT = "HistogramDataPoint" item {
        2 Plain "startTimeUnixNano": Fixed64,
        3 Plain "timeUnixNano": Fixed64,
        4 Plain "count": Fixed64,
        5 Optional "sum": Double,
        6 Repeated "bucketCounts": Fixed64,
        7 Repeated "explicitBounds": Double,
        8 Repeated "exemplars": Nested(&EXEMPLAR),
        9 Repeated "attributes": Nested(&KEY_VALUE),
        10 Plain "flags": Uint32,
        11 Optional "min": Double,
        12 Optional "max": Double,
    }
    EXPONENTIAL_HISTOGRAM_DATA_POINT = "ExponentialHistogramDataPoint" item {
        1 Repeated "attributes": Nested(&KEY_VALUE),
        2 Plain "startTimeUnixNano": Fixed64,
        3 Plain "timeUnixNano": Fixed64,
        4 Plain "count": Fixed64,
        5 Optional "sum": Double,
        6 Plain "scale": Sint32,
        7 Plain "zeroCount": Fixed64,
        8 Optional "positive": Nested(&BUCKETS),
        9 Optional "negative": Nested(&BUCKETS),
        10 Plain "flags": Uint32,
        11 Repeated "exemplars": Nested(&EXEMPLAR),
        12 Optional "min": Double,
        13 Optional "max": Double,
        14 Plain "zeroThreshold": Double,
    }
    BUCKETS = "Buckets" {
        1 Plain "offset": Sint32,
        2 Repeated "bucketCounts": Uint64,
    }
    SUMMARY_DATA_POINT = "SummaryDataPoint" item {
        2 Plain "startTimeUnixNano": Fixed64,
        3 Plain "timeUnixNano": Fixed64,
        4 Plain "count": Fixed64,
        5 Plain "sum": Double,
        6 Repeated "quantileValues": Nested(&VALUE_AT_QUANTILE),
        7 Repeated "attributes": Nested(&KEY_VALUE),
        8 Plain "flags": Uint32,
    }
    VALUE_AT_QUANTILE = "ValueAtQuantile" {
        1 Plain "quantile": Double,
        2 Plain "value": Double,
    }
    EXEMPLAR = "Exemplar" {
        2 Plain "timeUnixNano": Fixed64,
        3 Oneof "asDouble": Double,
        4 Plain "spanId": Id,
        5 Plain "traceId": Id,
        6 Oneof "asInt": Sfixed64,
        7 Repeated "filteredAttributes": Nested(&KEY_VALUE),
    }

    // The body of an HTTP error. Its `details` are not read.
    pub(crate) RPC_STATUS = "google.rpc.Status" {
        1 Plain "code": Int32,
        2 Plain "message": Text,
    }
}

const SPAN_KINDS: &[&str] = &[
    "SPAN_KIND_UNSPECIFIED",
    "SPAN_KIND_INTERNAL",
    "SPAN_KIND_SERVER",
    "SPAN_KIND_CLIENT",
    "SPAN_KIND_PRODUCER",
    "SPAN_KIND_CONSUMER",
];
const STATUS_CODES: &[&str] = &["STATUS_CODE_UNSET", "STATUS_CODE_OK", "STATUS_CODE_ERROR"];
const SEVERITIES: &[&str] = &[
    "SEVERITY_NUMBER_UNSPECIFIED",
    "SEVERITY_NUMBER_TRACE",
    "SEVERITY_NUMBER_TRACE2",
    "SEVERITY_NUMBER_TRACE3",
    "SEVERITY_NUMBER_TRACE4",
    "SEVERITY_NUMBER_DEBUG",
    "SEVERITY_NUMBER_DEBUG2",
    "SEVERITY_NUMBER_DEBUG3",
    "SEVERITY_NUMBER_DEBUG4",
    "SEVERITY_NUMBER_INFO",
    "SEVERITY_NUMBER_INFO2",
    "SEVERITY_NUMBER_INFO3",
    "SEVERITY_NUMBER_INFO4",
    "SEVERITY_NUMBER_WARN",
    "SEVERITY_NUMBER_WARN2",
    "SEVERITY_NUMBER_WARN3",
    "SEVERITY_NUMBER_WARN4",
    "SEVERITY_NUMBER_ERROR",
    "SEVERITY_NUMBER_ERROR2",
    "SEVERITY_NUMBER_ERROR3",
    "SEVERITY_NUMBER_ERROR4",
    "SEVERITY_NUMBER_FATAL",
    "SEVERITY_NUMBER_FATAL2",
    "SEVERITY_NUMBER_FATAL3",
    "SEVERITY_NUMBER_FATAL4",
];
const TEMPORALITIES: &[&str] = &[
    "AGGREGATION_TEMPORALITY_UNSPECIFIED",
    "AGGREGATION_TEMPORALITY_DELTA",
    "AGGREGATION_TEMPORALITY_CUMULATIVE",
];
