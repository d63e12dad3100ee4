//! The `otlp_http` exporter.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use reqwest::{Client, ClientBuilder, Proxy, Url};

use super::scrub::ScrubSecrets;
use crate::config::{Duration, Secret};
use crate::exporter::helper::lane::Sink;
use crate::net::client::{self, Answer};
use crate::net::credentials::{Credentials, in_url};
use crate::net::retry::{Failure, Fault};
use crate::otlp::Signal;
use crate::otlp::compression::Compression;
use crate::otlp::response::{Encoding, ExportResponse, status_message};
use crate::util::clock::Time;

otlp_config! {
    /// Sends scored spans, logs and metrics as OTLP over HTTP.
    struct Http {
        /// The base URL, to which `/v1/traces`, `/v1/logs` and `/v1/metrics` are added.
        endpoint: Option<Endpoint>,
        /// The whole URL for spans, in place of `endpoint`.
        traces_endpoint: Option<Endpoint>,
        /// The whole URL for logs and score events, in place of `endpoint`.
        logs_endpoint: Option<Endpoint>,
        /// The whole URL for metrics, in place of `endpoint`.
        metrics_endpoint: Option<Endpoint>,
        /// How request bodies are written.
        #[serde(default)]
        encoding: Encoding,
        /// Longest wait for one attempt.
        #[serde(default = "default_timeout")]
        timeout: Duration,
        /// The HTTP proxy to send through, in place of what `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` say.
        proxy_url: Option<Endpoint>,
        /// How connections are kept between requests.
        #[serde(default)]
        keepalive: Keepalive,
    }
}

#[derive(Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Keepalive {
    /// If false, each request has a connection of its own.
    enabled: bool,
    /// How long an unused connection is kept; 0 is for ever.
    idle_conn_timeout: Duration,
    /// Most unused connections for each signal; 0 is no limit.
    max_idle_conns: usize,
    /// The same, since there is one host. The lower holds.
    max_idle_conns_per_host: usize,
}

impl Default for Keepalive {
    fn default() -> Self {
        let idle_conn_timeout = Duration::from_secs(90);
        Self { enabled: true, idle_conn_timeout, max_idle_conns: 100, max_idle_conns_per_host: 0 }
    }
}

impl Keepalive {
    fn applied_to(&self, builder: ClientBuilder) -> ClientBuilder {
        let limits = [self.max_idle_conns, self.max_idle_conns_per_host];
        let max_idle = limits.into_iter().filter(|&limit| limit > 0).min().unwrap_or(usize::MAX);
        builder
            .pool_max_idle_per_host(if self.enabled { max_idle } else { 0 })
            .pool_idle_timeout(Some(self.idle_conn_timeout.0).filter(|time| !time.is_zero()))
    }
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
struct Endpoint(#[schemars(with = "String")] Url);

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        client::parse_url(&text).map(Self)
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&client::without_credentials(&self.0))
    }
}

impl Http {
    fn url(&self, signal: Signal) -> Result<Url, String> {
        let own = match signal {
            Signal::Traces => &self.traces_endpoint,
            Signal::Logs => &self.logs_endpoint,
            Signal::Metrics => &self.metrics_endpoint,
        };
        match (own, &self.endpoint) {
            (Some(Endpoint(url)), _) => Ok(url.clone()),
            (None, Some(Endpoint(base))) if base.path().ends_with("/v1/traces") => {
                Err("`/v1/traces` is added to `endpoint`; leave it out, or use `traces_endpoint`"
                    .into())
            }
            (None, Some(Endpoint(base))) => Ok(client::join(base, &format!("/v1/{signal}"))),
            (None, None) => Err(format!(
                "{signal} have nowhere to go; set `endpoint` or `{signal}_endpoint`, \
                 or list the others in `signals`"
            )),
        }
    }

    fn address(&self, signal: Signal) -> String {
        let Ok(url) = self.url(signal) else { return "nowhere".into() };
        let proxy = self.proxy_url.as_ref().map(|proxy| format!(" through {proxy:?}"));
        client::without_credentials(&url) + &proxy.unwrap_or_default()
    }

    fn credentials_in_urls(&self) -> Vec<Secret> {
        let all =
            [&self.endpoint, &self.traces_endpoint, &self.logs_endpoint, &self.metrics_endpoint];
        all.into_iter().flatten().flat_map(|Endpoint(url)| in_url(url)).map(Secret::from).collect()
    }

    fn compression(&self) -> Result<Compression, String> {
        Ok(self.compression)
    }

    fn encoding(&self) -> Encoding {
        self.encoding
    }

    fn sink(&self, signal: Signal) -> Result<impl Sink, String> {
        let url = self.url(signal)?;
        let builder = client::for_http(&url, &self.headers.0, &self.tls, self.timeout.0)?;
        let mut builder = self.keepalive.applied_to(builder);
        if let Some(Endpoint(proxy)) = &self.proxy_url {
            builder = builder.proxy(Proxy::all(proxy.clone()).map_err(client::describe)?);
        }
        let client = builder.build().map_err(client::describe)?;
        let urls = [&url].into_iter().chain(self.proxy_url.as_ref().map(|proxy| &proxy.0));
        let credentials = Arc::new(Credentials::new(urls, &self.headers.0, None)?);
        let Self { encoding, compression, .. } = *self;
        let sink = HttpSink { client, credentials, url, signal, encoding, compression };
        Ok(ScrubSecrets { credentials: Arc::clone(&sink.credentials), sink })
    }
}

struct HttpSink {
    client: Client,
    credentials: Arc<Credentials>,
    url: Url,
    signal: Signal,
    encoding: Encoding,
    compression: Compression,
}

impl Sink for HttpSink {
    fn send(&self, body: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        let mut request = self.credentials.apply(self.client.post(self.url.clone())).body(body);
        request = request.header(CONTENT_TYPE, self.encoding.content_type());
        if let Some(coding) = self.compression.content_encoding() {
            request = request.header(CONTENT_ENCODING, coding);
        }
        Box::pin(async move {
            let answer = client::exchange(request, super::MAX_ANSWER).await;
            let answer = answer.map_err(|cause| Fault::Unavailable.because(cause))?;
            read(&answer, self.signal, self.encoding, Time::wall())
        })
    }
}

fn read(
    answer: &Answer,
    signal: Signal,
    sent_as: Encoding,
    now: Time,
) -> Result<ExportResponse, Failure> {
    let Answer { status, headers, body } = answer;
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let encoding = header(CONTENT_TYPE).and_then(Encoding::from_content_type).unwrap_or(sent_as);
    if status.is_success() && answer.is_web_page() {
        let message = format!("HTTP {status} with a web page; check the endpoint and credentials");
        return Err(Fault::Denied.because(message));
    }
    if status.is_success() {
        return Ok(ExportResponse::decode(signal, encoding, body).unwrap_or_else(|_| {
            let message = format!("HTTP {status} with a body that is not OTLP; check the endpoint");
            ExportResponse { rejected: 0, message }
        }));
    }
    let message =
        status_message(encoding, body).unwrap_or_else(|| String::from_utf8_lossy(body).into());
    // The Collector answers an oversized body with 400 and the text of Go's `MaxBytesError`.
    let is_too_large = *status == 400 && message.contains("request body too large");
    let fault = if is_too_large { Fault::Unsupported } else { Fault::of_otlp_status(*status) };
    let failure = fault.because(format!("HTTP {status}: {message}").trim_end_matches([':', ' ']));
    Err(failure.with_status(*status).with_retry_after(answer.retry_after(now)))
}

#[cfg(test)]
mod tests {
    use std::time;

    use http::header::RETRY_AFTER;

    use super::*;

    #[test]
    fn the_status_decides_the_fault() {
        for (status, retry_after, body, fault, seconds) in [
            (429, "7", "", Fault::Throttled, Some(7)),
            (503, "Thu, 01 Jan 1970 00:01:40 GMT", "", Fault::Unavailable, Some(90)),
            (503, "Thu, 01 Jan 1970 00:00:01 GMT", "", Fault::Unavailable, None),
            (502, "soon", "", Fault::Unavailable, None),
            (504, "", "", Fault::Unavailable, None),
            (413, "", "", Fault::Unsupported, None),
            (400, "", "http: request body too large", Fault::Unsupported, None),
            (400, "", "invalid length for ID", Fault::Rejected, None),
            (200, "", "\n<!DOCTYPE html><title>Sign in</title>", Fault::Denied, None),
            (302, "", "", Fault::Denied, None),
            (408, "", "", Fault::Denied, None),
            (500, "7", "", Fault::Denied, None),
        ] {
            let answer = Answer {
                status: status.try_into().unwrap(),
                headers: [(RETRY_AFTER, retry_after.parse().unwrap())].into_iter().collect(),
                body: body.into(),
            };
            let now = Time(0) + time::Duration::from_secs(10);
            let failure = read(&answer, Signal::Traces, Encoding::Proto, now).unwrap_err();
            let want = (fault, seconds.map(time::Duration::from_secs));
            assert_eq!((failure.fault, failure.retry_after), want, "{status} {retry_after} {body}");
            assert!(failure.message.contains(if status == 200 { "a web page" } else { body }));
        }
    }

    #[test]
    fn endpoints_read_as_in_the_collector() {
        for (config, want) in [
            ("endpoint: http://host:6006", "http://host:6006/v1/traces"),
            ("endpoint: https://host/api/otel/", "https://host/api/otel/v1/traces"),
            ("endpoint: https://user:word@host/?key=1", "https://host/v1/traces"),
            (
                "{endpoint: 'http://a', proxy_url: 'http://me:word@b'}",
                "http://a/v1/traces through http://b/",
            ),
            ("{endpoint: 'http://a', traces_endpoint: 'http://b/spans'}", "http://b/spans"),
        ] {
            let http: Http = crate::config::from_str(config).unwrap();
            assert_eq!(http.address(Signal::Traces), want);
        }
    }
}
