//! OTLP over HTTP: `POST /v1/traces`, `/v1/logs` and `/v1/metrics`, in protobuf or JSON.

use axum::response::{IntoResponse as _, Response};
use http::header::{ALLOW, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Version};
use hyper::body::Incoming;

use super::body::BodyReader;
use super::handler::{BodyFormat, RequestHandler, parse_coding};
use super::rejection::Rejection;
use crate::otlp::response::{Encoding, ExportResponse, encode_status};

const PATHS: &str = "OTLP/HTTP is served at /v1/traces, /v1/logs and /v1/metrics, unless `*_url_path` moves them; \
     gRPC has its own port";
const CONTENT_TYPES: &str = "the content type must be application/x-protobuf or application/json";

pub(super) async fn handle(handler: &RequestHandler, request: Request<Incoming>) -> Response {
    match &handler.port.cors {
        Some(cors) => cors.handle(request, |request| export(handler, request)).await,
        None => export(handler, request).await,
    }
}

async fn export(handler: &RequestHandler, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let mut body = BodyReader::new(body, handler.port.read_timeout);
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|header| header.to_str().ok());
    let encoding = content_type.and_then(Encoding::from_content_type);
    let received = receive(handler, &head, encoding, &mut body).await;
    handler.record_outcome(received.as_ref().err());
    received.unwrap_or_else(|rejection| {
        if head.version < Version::HTTP_2 {
            body.discard();
        }
        error_response(&rejection, encoding)
    })
}

async fn receive(
    handler: &RequestHandler,
    head: &Parts,
    encoding: Option<Encoding>,
    body: &mut BodyReader,
) -> Result<Response, Rejection> {
    handler.authenticate(&head.headers)?;
    let signal = handler.port.signal_at(head.uri.path()).ok_or(Rejection::UnknownPath(PATHS))?;
    if head.method != Method::POST {
        return Err(Rejection::WrongMethod);
    }
    let encoding = encoding.ok_or(Rejection::WrongContentType(CONTENT_TYPES))?;
    let coding = parse_coding(head.headers.get(CONTENT_ENCODING))?;
    let content = body.read_to_end(body.content_length(), handler).await?;
    handler.decode_and_submit(BodyFormat { signal, encoding, coding }, content).await?;
    Ok(encoded(encoding, ExportResponse::default().encode(signal, encoding)))
}

fn encoded(encoding: Encoding, body: Vec<u8>) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static(encoding.content_type()))], body).into_response()
}

/// A `google.rpc.Status` in the request's encoding, or plain text if the request is not OTLP.
pub(super) fn error_response(rejection: &Rejection, encoding: Option<Encoding>) -> Response {
    let ((status, code), message) = (rejection.status(), rejection.to_string());
    let mut response = match encoding.filter(|_| !matches!(rejection, Rejection::WrongMethod)) {
        Some(encoding) => encoded(encoding, encode_status(code, &message, encoding)),
        None => message.into_response(),
    };
    *response.status_mut() = status;
    response.headers_mut().extend(match rejection {
        Rejection::Unauthenticated => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        Rejection::WrongMethod => Some((ALLOW, HeaderValue::from_static("POST"))),
        _ => rejection.retry_after().map(|delay| (RETRY_AFTER, delay.as_secs().into())),
    });
    response
}
