//! OTLP over gRPC: the three unary `Export` methods.
//!
//! This module reads a call's message itself. tonic's decoder allocates whatever length the sender
//! declares, cannot be charged to the memory limit, and reports an oversized message as retryable.

use std::future::ready;

use axum::response::Response;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::{BodyExt as _, Full};
use hyper::body::Incoming;
use tonic::Status;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic_types::{ErrorDetails, StatusExt as _};

use super::body::BodyReader;
use super::handler::{BodyFormat, RequestHandler, parse_coding};
use super::rejection::Rejection;
use crate::otlp::grpc::PREFIX_BYTES;
use crate::otlp::response::Encoding;

const NOT_GRPC: &str = "this port serves OTLP over gRPC; OTLP/HTTP has its own port, usually 4318";
const METHODS: &str = "only the Export methods of OTLP traces, logs and metrics are served";

pub(super) async fn handle(handler: &RequestHandler, request: http::Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let mut body = BodyReader::new(body, handler.port.read_timeout);
    let received = receive(handler, &head, &mut body).await;
    handler.record_outcome(received.as_ref().err());
    let mut response = match received {
        Ok(()) => success(),
        // The sender does not speak gRPC, and would read a gRPC status as 200 OK.
        Err(rejection @ (Rejection::WrongContentType(_) | Rejection::WrongMethod)) => {
            body.discard();
            return super::http::error_response(&rejection, None);
        }
        Err(rejection) => status(&rejection).into_http(),
    };
    let accepted = HeaderValue::from_static("gzip,zstd,deflate,snappy,identity");
    response.headers_mut().insert("grpc-accept-encoding", accepted);
    response
}

async fn receive(
    handler: &RequestHandler,
    head: &Parts,
    body: &mut BodyReader,
) -> Result<(), Rejection> {
    let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let content_type = content_type.and_then(|text| text.split(|&byte| byte == b';').next());
    if !matches!(content_type, Some(b"application/grpc" | b"application/grpc+proto")) {
        return Err(Rejection::WrongContentType(NOT_GRPC));
    }
    if head.method != Method::POST {
        return Err(Rejection::WrongMethod);
    }
    handler.authenticate(&head.headers)?;
    let signal = handler.port.signal_at(head.uri.path()).ok_or(Rejection::UnknownPath(METHODS))?;
    let named_coding = parse_coding(head.headers.get("grpc-encoding"))?;

    let not_one_message =
        || Rejection::malformed("the call does not hold exactly one gRPC message");
    let [flag, length @ ..] =
        body.read_prefix::<PREFIX_BYTES>().await?.ok_or_else(not_one_message)?;
    let coding = match (flag, named_coding) {
        (0, _) => None,
        (1, Some(coding)) => Some(coding),
        _ => {
            return Err(Rejection::malformed(
                "the message is compressed, but grpc-encoding does not say how",
            ));
        }
    };
    let length = u32::from_be_bytes(length) as usize;
    let message = body.read_to_end(Some(length), handler).await?;
    if message.bytes.len() != length {
        return Err(not_one_message());
    }
    handler
        .decode_and_submit(BodyFormat { signal, encoding: Encoding::Proto, coding }, message)
        .await
}

/// An empty export response, then the status OK.
fn success() -> Response {
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let message = Full::new(Bytes::from_static(&[0; PREFIX_BYTES]));
    let mut response =
        Response::new(axum::body::Body::new(message.with_trailers(ready(Some(Ok(trailers))))));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

fn status(rejection: &Rejection) -> Status {
    let (code, message) = (rejection.status().1, rejection.to_string());
    match rejection.retry_after() {
        Some(delay) => {
            Status::with_error_details(code, message, ErrorDetails::with_retry_info(Some(delay)))
        }
        None => Status::new(code, message),
    }
}
