//! The bodies that answer an export request, in both encodings.

use super::schema::{self, Message};
use super::wire::{self, Payload, Reader};
use super::{DecodeError, Signal, json, validate};

/// How an OTLP/HTTP body is written. gRPC is always protobuf.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoding {
    /// Binary protobuf.
    #[default]
    Proto,
    /// OTLP/JSON.
    Json,
}

impl Encoding {
    /// The value for a `Content-Type` header.
    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Proto => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    /// Reads a `Content-Type` header, ignoring case and parameters such as `charset`.
    pub(crate) fn from_content_type(header: &str) -> Option<Self> {
        let media_type = header.split(';').next()?.trim();
        let encodings = [Self::Proto, Self::Json];
        encodings.into_iter().find(|known| known.content_type().eq_ignore_ascii_case(media_type))
    }

    fn encode(self, message: &Message, wire: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Proto => wire,
            Self::Json => {
                let mut out = Vec::new();
                json::write_message(message, &wire, &mut out);
                out
            }
        }
    }

    fn decode(self, message: &Message, body: &[u8]) -> Result<Vec<u8>, DecodeError> {
        match self {
            Self::Proto => validate::check_message(message, body).map(|_| body.to_vec()),
            Self::Json => Ok(json::read_message(message, body)?),
        }
    }
}

/// A successful answer. The default says that everything was accepted.
///
/// Rejected items must not be sent again; a message with nothing rejected is a warning.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ExportResponse {
    /// How many spans, log records or data points the receiver refused.
    pub rejected: u64,
    /// The receiver's reason or warning.
    pub message: String,
}

impl ExportResponse {
    /// Writes the body of the answer.
    pub(crate) fn encode(&self, signal: Signal, encoding: Encoding) -> Vec<u8> {
        let mut out = Vec::new();
        if *self != Self::default() {
            wire::put_bytes(&mut out, 1, &number_and_text(self.rejected, &self.message));
        }
        encoding.encode(schema::response(signal), out)
    }

    /// Reads the body of an answer. An empty body is full success in either encoding.
    pub(crate) fn decode(
        signal: Signal,
        encoding: Encoding,
        body: &[u8],
    ) -> Result<Self, DecodeError> {
        let response = encoding.decode(schema::response(signal), body)?;
        let partial_success = wire::single(&response, 1);
        let rejected = Reader::new(partial_success).fold(0, |rejected, field| match field {
            (1, Payload::Varint(count)) => count.cast_signed().try_into().unwrap_or(0),
            _ => rejected,
        });
        Ok(Self { rejected, message: text(partial_success) })
    }
}

/// Writes the `google.rpc.Status` that is the body of an HTTP error.
pub(crate) fn encode_status(code: tonic::Code, message: &str, encoding: Encoding) -> Vec<u8> {
    encoding.encode(&schema::RPC_STATUS, number_and_text(code as u64, message))
}

/// The message in the body of an HTTP error, if that is a `google.rpc.Status` and has one.
pub(crate) fn status_message(encoding: Encoding, body: &[u8]) -> Option<String> {
    let status = encoding.decode(&schema::RPC_STATUS, body).ok()?;
    Some(text(&status)).filter(|message| !message.is_empty())
}

/// A partial success and a status have the same shape.
fn number_and_text(number: u64, text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    wire::put_field(&mut out, 1, Payload::Varint(number));
    wire::put_bytes(&mut out, 2, text.as_bytes());
    out
}

fn text(number_and_text: &[u8]) -> String {
    String::from_utf8_lossy(wire::single(number_and_text, 2)).into_owned()
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
    use prost::Message as _;

    use super::*;

    #[test]
    fn a_partial_success_has_the_standard_form() {
        let partial = ExportResponse { rejected: 3, message: "too old".into() };
        for (signal, key) in [
            (Signal::Traces, "rejectedSpans"),
            (Signal::Logs, "rejectedLogRecords"),
            (Signal::Metrics, "rejectedDataPoints"),
        ] {
            let json = format!(r#"{{"partialSuccess":{{"{key}":"3","errorMessage":"too old"}}}}"#);
            assert_eq!(partial.encode(signal, Encoding::Json), json.as_bytes());
            for encoding in [Encoding::Proto, Encoding::Json] {
                let body = partial.encode(signal, encoding);
                assert_eq!(ExportResponse::decode(signal, encoding, &body).unwrap(), partial);
            }
        }
        let body = partial.encode(Signal::Logs, Encoding::Proto);
        let read = ExportLogsServiceResponse::decode(&body[..]).unwrap().partial_success.unwrap();
        assert_eq!((read.rejected_log_records, &*read.error_message), (3, "too old"));
    }

    #[test]
    fn full_success_is_read_in_every_spelling() {
        let decode =
            |body: &str| ExportResponse::decode(Signal::Traces, Encoding::Json, body.as_bytes());
        for body in ["", "{}", r#"{"partialSuccess":null}"#, r#"{"partial_success":{}}"#] {
            assert_eq!(decode(body), Ok(ExportResponse::default()), "{body}");
        }
        assert!(decode("<html>").is_err());
    }

    #[test]
    fn a_status_carries_its_message() {
        for encoding in [Encoding::Proto, Encoding::Json] {
            let body = encode_status(tonic::Code::Unavailable, "busy", encoding);
            assert_eq!(status_message(encoding, &body).as_deref(), Some("busy"));
            assert_eq!(status_message(encoding, b"Bad Gateway"), None);
        }
    }
}
