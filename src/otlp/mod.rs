//! OTLP in its wire form: validation, borrowed views, and conversion to and from JSON.

pub mod compression;
mod entry;
pub mod file;
pub mod grpc;
mod id;
mod index;
mod indexed_body;
pub mod json;
mod log;
mod origin;
#[cfg(test)]
mod property_tests;
mod request;
pub(crate) mod response;
pub(crate) mod schema;
mod span;
pub(crate) mod validate;
mod value;
pub mod wire;

pub(crate) use entry::RequestEntry;
pub use id::{SpanId, TraceId};
pub(crate) use indexed_body::ByteFilter;
pub use log::LogRecord;
pub(crate) use log::log_field;
pub use origin::Origin;
pub use request::Request;
pub(crate) use span::{EVAL_PREFIX, SCOPE_ATTRIBUTES, SPAN_ATTRIBUTES};
pub use span::{Event, Span, SpanKind, Status};
pub use value::{AnyValue, Array, Attribute, Attributes};
pub(crate) use value::{COLLECTION_BYTES, ITEM_BYTES};

/// The kind of telemetry in a request.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Signal {
    /// Spans.
    Traces,
    /// Log records.
    Logs,
    /// Metric data points.
    Metrics,
}

/// Why a request cannot be read. The message names the cause and is safe to show to the sender.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub String);

impl From<wire::Malformed> for DecodeError {
    fn from(malformed: wire::Malformed) -> Self {
        Self(format!("not valid OTLP protobuf: {malformed}"))
    }
}
