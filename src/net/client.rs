//! The HTTP client of exporters, judges and remote evaluators. A unary gRPC call is one HTTP/2 request.
//!
//! Invariant: a request goes only to the host that was configured, and no message shows its credentials.

use std::borrow::Cow;
use std::convert::Infallible;
use std::error::Error;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use indexmap::IndexMap;
use reqwest::redirect::Policy;
use reqwest::{Body, Client, ClientBuilder, RequestBuilder, Url};

use super::tls::ClientTls;
use crate::config::Secret;
use crate::otlp::compression::Coding;
use crate::otlp::grpc::PREFIX_BYTES;
use crate::util::clock::Time;
use crate::util::text::without_byte_order_mark;

const MAX_REDIRECTS: usize = 4;

/// Reads an `http` or `https` URL. The error does not repeat it, since it may hold a password.
pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        "expected a URL such as `http://localhost:4318` or `https://host/path`".into()
    })
}

/// `url` without the user, password and query.
pub(crate) fn without_credentials(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

/// `base` with `path` added to its own.
pub(crate) fn join(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    url
}

/// A client for HTTP requests to `url`. A `timeout` of zero is none.
pub(crate) fn for_http(
    url: &Url,
    headers: &IndexMap<String, Secret>,
    tls: &ClientTls,
    timeout: Duration,
) -> Result<ClientBuilder, String> {
    builder(url, headers, tls, &[b"h2", b"http/1.1"], timeout)
}

/// A client for a command that is given nothing but `url`.
pub(crate) fn plain(url: &Url, timeout: Duration) -> Result<ClientBuilder, String> {
    builder(url, &IndexMap::new(), &ClientTls::default(), &[b"http/1.1"], timeout)
}

fn builder(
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

/// Reads a gRPC `endpoint`, which is `host:port`, as the Collector does.
pub(crate) fn grpc_url(endpoint: &str, tls: &ClientTls) -> Option<Url> {
    let endpoint = endpoint.trim();
    let schemes = ["http://", "https://", "dns:///", "dns://"];
    let address = schemes.iter().find_map(|scheme| endpoint.strip_prefix(scheme));
    let address = address.unwrap_or(endpoint).trim_end_matches('/');
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let is_plain = tls.is_off() && !endpoint.starts_with("https://");
    let url = parse_url(&format!("http{}://{address}", if is_plain { "" } else { "s" }));
    url.ok().filter(|url| has_port && url.path() == "/")
}

/// A client for gRPC calls to `url`.
pub(crate) fn for_grpc(
    url: &Url,
    headers: &IndexMap<String, Secret>,
    tls: &ClientTls,
    timeout: Duration,
) -> Result<ClientBuilder, String> {
    let builder = builder(url, headers, tls, &[b"h2"], timeout)?;
    // Proxies are sent plain requests as HTTP/1, which gRPC cannot use.
    let builder = if url.scheme() == "http" { builder.no_proxy() } else { builder };
    Ok(builder.http2_prior_knowledge())
}

/// Makes `post` a gRPC call with `message`, which is compressed with `coding`; `None` if it is over 4 GiB.
pub(crate) fn grpc_request(
    post: RequestBuilder,
    message: Bytes,
    coding: Option<&str>,
) -> Option<RequestBuilder> {
    let length = u32::try_from(message.len()).ok()?;
    let prefix = [&[u8::from(coding.is_some())][..], &length.to_be_bytes()].concat();
    let frames = [prefix.into(), message].map(|part| Ok::<_, Infallible>(Frame::data(part)));
    let request = post
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .body(Body::wrap(StreamBody::new(futures_util::stream::iter(frames))));
    Some(
        coding.into_iter().fold(request, |request, coding| request.header("grpc-encoding", coding)),
    )
}

/// Why a gRPC call to `url` got no answer, with the fix if the server does not speak TLS.
pub(crate) fn with_tls_hint(url: &Url, cause: String) -> String {
    if url.scheme() == "https" && cause.contains("corrupt message") {
        return cause + "; for a server without TLS, set `tls: {insecure: true}`";
    }
    cause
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
        if repeats_body && stays && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

pub(super) fn header_map(headers: &IndexMap<String, Secret>) -> Result<HeaderMap, String> {
    let header = |(name, value): (&String, &Secret)| {
        let key =
            HeaderName::try_from(name).map_err(|_| format!("`{name}` is not a header name"))?;
        // A value read from a file ends in a line break.
        let mut value = HeaderValue::try_from(value.expose().trim())
            .map_err(|_| format!("the value of header `{name}` must be printable ASCII"))?;
        value.set_sensitive(true);
        Ok((key, value))
    };
    headers.iter().map(header).collect()
}

/// A server's answer, with its trailers among the headers.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    /// How long the server asks its client to wait.
    pub(crate) fn retry_after(&self, now: Time) -> Option<Duration> {
        retry_after(&self.headers, now)
    }

    /// Whether the body is a page for a person, such as a proxy's login form.
    pub(crate) fn is_web_page(&self) -> bool {
        let content_type = self.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let text = without_byte_order_mark(&self.body).trim_ascii();
        let begins = |bytes: &[u8], start: &str| {
            bytes.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
        };
        // Some frameworks label every answer as HTML, even an empty one or a bare `OK`.
        let is_html = begins(content_type, "text/html") && text.iter().any(|it| b"< ".contains(it));
        is_html || ["<!doctype", "<html", "<head", "<?xml"].iter().any(|tag| begins(text, tag))
    }

    /// The outcome of a gRPC call, unless a proxy answered or the stream broke before its trailers.
    pub(crate) fn grpc_status(&self) -> Option<tonic::Status> {
        // tonic panics on details that are not base64.
        let mut headers = self.headers.clone();
        let details = headers.remove(tonic::Status::GRPC_STATUS_DETAILS);
        let details = details.and_then(|text| STANDARD_PAD_INDIFFERENT.decode(text).ok());
        let status = tonic::Status::from_header_map(&headers)?;
        let details = details.unwrap_or_default().into();
        Some(tonic::Status::with_details(status.code(), status.message(), details))
    }

    /// The message that answers a gRPC call, if it is valid and at most `max_bytes` once decompressed.
    pub(crate) fn grpc_message(&self, max_bytes: usize) -> Option<Cow<'_, [u8]>> {
        let (prefix, message) = self.body.split_first_chunk::<PREFIX_BYTES>()?;
        if prefix[0] == 0 {
            return Some(message.into());
        }
        let coding: Coding = self.headers.get("grpc-encoding")?.to_str().ok()?.parse().ok()?;
        coding.decompress(message, max_bytes, |_| true).ok().map(Cow::Owned)
    }
}

/// Sends `request`, and stops reading the body once it has `max_bytes` bytes. An error says why no answer came.
pub(crate) async fn exchange(request: RequestBuilder, max_bytes: usize) -> Result<Answer, String> {
    let (head, mut body) =
        http::Response::from(request.send().await.map_err(describe)?).into_parts();
    let mut answer = Answer { status: head.status, headers: head.headers, body: Vec::new() };
    // The status decides the outcome, so a body that breaks off is not an error.
    while answer.body.len() < max_bytes
        && let Some(Ok(frame)) = body.frame().await
    {
        answer.body.extend_from_slice(frame.data_ref().map_or(&[], Bytes::as_ref));
        answer.headers.extend(frame.into_trailers().unwrap_or_default());
    }
    Ok(answer)
}

/// The error with its causes, and without the URL.
pub(crate) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Reads `retry-after-ms`, or else `Retry-After` as seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap, now: Time) -> Option<Duration> {
    let now = SystemTime::UNIX_EPOCH + (now - Time(0));
    let header = |name| headers.get(name)?.to_str().ok();
    let number = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    number("retry-after-ms", 0.001).or_else(|| number("retry-after", 1.0)).or_else(|| {
        httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(now).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_every_form() {
        let now = httpdate::parse_http_date("Fri, 01 Jan 2027 00:00:00 GMT").unwrap();
        let now = Time(0) + now.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        for (name, value, want) in [
            ("retry-after", "3", Some(3000)),
            ("retry-after", "0.25", Some(250)),
            ("retry-after-ms", "1500", Some(1500)),
            ("retry-after", "Fri, 01 Jan 2027 00:00:09 GMT", Some(9000)),
            ("retry-after", "-1", None),
            ("retry-after", "1e99", None),
            ("retry-after", "soon", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now).map(|wait| wait.as_millis()), want, "{value}");
        }
    }
}
