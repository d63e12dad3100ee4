//! The HTTP client under both OTLP exporters.
//!
//! Invariant: a request goes only to the host that was configured, and no message shows its credentials.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use indexmap::IndexMap;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, RequestBuilder, Url};

use crate::config::Secret;
use crate::exporter::lane::{Failure, Remedy};
use crate::tls::ClientTls;

/// As much of an answer as the Collector reads.
const LONGEST_ANSWER: usize = 64 << 10;
const MOST_REDIRECTS: usize = 4;

/// Reads an `http` or `https` URL. The error does not repeat it, since it may hold a password.
pub(super) fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        "expected a URL such as `http://localhost:4318` or `https://host/path`".into()
    })
}

/// `url` without the user, password and query.
pub(super) fn without_credentials(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

/// A client for `url`, set up as both protocols need. A `timeout` of zero is none.
pub(super) fn builder(
    url: &Url,
    headers: &IndexMap<String, Secret>,
    tls: &ClientTls,
    protocols: &[&[u8]],
    timeout: Duration,
) -> Result<ClientBuilder, String> {
    let mut tls = tls.client_config().map_err(|error| error.to_string())?;
    tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("evalcol/", env!("CARGO_PKG_VERSION")))
        .default_headers(header_map(headers)?)
        .redirect(within_origin())
        // Finds a connection that died in silence, which every later request would wait on.
        .http2_keep_alive_interval(Duration::from_secs(300));
    if !timeout.is_zero() {
        builder = builder.timeout(timeout);
    }
    Ok(if is_loopback(url) { builder.no_proxy() } else { builder })
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Only 307 and 308 repeat the body; after the others a GET would look like a delivery.
fn within_origin() -> Policy {
    Policy::custom(|attempt| {
        let repeats_body = matches!(attempt.status().as_u16(), 307 | 308);
        let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
        if repeats_body && stays && attempt.previous().len() <= MOST_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

fn header_map(headers: &IndexMap<String, Secret>) -> Result<HeaderMap, String> {
    let header = |(name, value): (&String, &Secret)| {
        let key =
            HeaderName::try_from(name).map_err(|_| format!("`{name}` is not a header name"))?;
        // A value read from a file ends in a line break.
        let mut value = HeaderValue::try_from(value.expose().trim())
            .map_err(|_| format!("the value of header `{name}` has a control character"))?;
        value.set_sensitive(true);
        Ok((key, value))
    };
    headers.iter().map(header).collect()
}

/// A server's answer, with its trailers among the headers.
#[derive(Debug, Default)]
pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Sends `request`. Getting no answer is always worth another attempt.
pub(super) async fn exchange(request: RequestBuilder) -> Result<Answer, Failure> {
    let unanswered = |error: reqwest::Error| Remedy::Retry(None).because(describe(error));
    let (head, mut body) =
        http::Response::from(request.send().await.map_err(unanswered)?).into_parts();
    let mut answer = Answer { status: head.status, headers: head.headers, body: Vec::new() };
    // The status is the verdict, so a body that breaks off does not undo it.
    while answer.body.len() < LONGEST_ANSWER
        && let Some(Ok(frame)) = body.frame().await
    {
        answer.body.extend_from_slice(frame.data_ref().map_or(&[], Bytes::as_ref));
        answer.headers.extend(frame.into_trailers().unwrap_or_default());
    }
    Ok(answer)
}

/// The error with its causes, and without the URL.
pub(super) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
