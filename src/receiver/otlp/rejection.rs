//! Each way that a request can be rejected, and its status in both protocols.

use std::time::Duration;

use http::StatusCode;
use tonic::Code;

use crate::delivery::Refusal;
use crate::otlp::DecodeError;

/// Why a request was not accepted. The message goes to the sender and to the log.
#[derive(Debug, thiserror::Error, strum::EnumDiscriminants)]
#[strum_discriminants(
    name(Reason),
    vis(pub(super)),
    derive(strum::IntoStaticStr, strum::VariantArray)
)]
#[strum_discriminants(strum(serialize_all = "snake_case"))]
pub(super) enum Rejection {
    #[error("a valid token is needed in the header `Authorization: Bearer TOKEN`")]
    Unauthenticated,
    #[error("{0}")]
    UnknownPath(&'static str),
    #[error("the method must be POST")]
    WrongMethod,
    #[error("{0}")]
    WrongContentType(&'static str),
    #[error("the compression is not supported; use gzip, zstd, deflate, snappy, lz4 or none")]
    UnknownCompression,
    #[error("the request passes the limit of {bytes} bytes ({key}); send smaller batches")]
    TooLarge { bytes: usize, key: &'static str },
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error("the body was cut short, or did not arrive within read_timeout")]
    Incomplete,
    #[error(transparent)]
    Busy(#[from] Refusal),
}

impl Rejection {
    pub(super) fn malformed(problem: impl ToString) -> Self {
        Self::Malformed(DecodeError(problem.to_string()))
    }

    /// The HTTP and gRPC statuses. A slow body gets 503, because senders do not retry on 408.
    pub(super) fn status(&self) -> (StatusCode, Code) {
        match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
            Self::UnknownPath(_) => (StatusCode::NOT_FOUND, Code::Unimplemented),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented),
            Self::WrongContentType(_) => {
                (StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::InvalidArgument)
            }
            Self::UnknownCompression => (StatusCode::BAD_REQUEST, Code::Unimplemented),
            Self::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, Code::InvalidArgument),
            Self::Incomplete | Self::Busy(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable)
            }
        }
    }

    /// How long the sender should wait, if it should try again.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        (self.status().1 == Code::Unavailable).then_some(Refusal::RETRY_AFTER)
    }
}
