//! The `otlp_grpc` exporter.
//!
//! A unary call is one HTTP/2 request. Making it directly spares a copy of every batch, and lets a
//! batch be compressed once, at the fastest level, however often it is sent.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use reqwest::{Client, Url};
use tonic::Code;
use tonic_types::StatusExt;

use super::MAX_ANSWER;
use super::scrub::ScrubSecrets;
use crate::config::{Duration, Secret};
use crate::exporter::helper::lane::Sink;
use crate::net::client::{self, Answer};
use crate::net::credentials::{Credentials, in_url};
use crate::net::retry::{Failure, Fault};
use crate::otlp::Signal;
use crate::otlp::compression::Compression;
use crate::otlp::grpc::export_path;
use crate::otlp::response::{Encoding, ExportResponse};

otlp_config! {
    /// Sends scored spans, logs and metrics as OTLP over gRPC.
    struct Grpc {
        /// The server, as `host:port`. TLS is used unless `tls.insecure` is true, and always with `https://` or a CA.
        endpoint: String,
        /// Longest wait for one attempt.
        #[serde(default = "default_timeout")]
        timeout: Duration,
        /// Pings the server, to find a dead connection and to keep a quiet one open.
        #[serde(default, deserialize_with = "crate::config::present")]
        keepalive: Option<Keepalive>,
    }
}

#[derive(Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Keepalive {
    /// The silence after which the server is pinged; at least 10s. Go servers allow one ping in 5m unless configured.
    time: Duration,
    /// How long it may take to answer.
    timeout: Duration,
    /// Ping between requests too.
    permit_without_stream: bool,
}

impl Default for Keepalive {
    fn default() -> Self {
        Self {
            time: MIN_PING_INTERVAL,
            timeout: Duration::from_secs(10),
            permit_without_stream: false,
        }
    }
}

/// gRPC clients never ping more often.
const MIN_PING_INTERVAL: Duration = Duration::from_secs(10);

fn default_timeout() -> Duration {
    Duration::from_secs(5)
}

impl Grpc {
    fn url(&self) -> Result<Url, String> {
        client::grpc_url(&self.endpoint, &self.tls)
            .ok_or_else(|| "`endpoint` must be `host:port`, such as `collector:4317`".into())
    }

    fn address(&self, _: Signal) -> String {
        self.url().map_or_else(|_| "nowhere".into(), |url| url.origin().ascii_serialization())
    }

    fn credentials_in_urls(&self) -> Vec<Secret> {
        self.url().iter().flat_map(in_url).map(Secret::from).collect()
    }

    fn encoding(&self) -> Encoding {
        Encoding::Proto
    }

    fn compression(&self) -> Result<Compression, String> {
        match self.compression {
            // What gRPC calls snappy is the framed form.
            Compression::Snappy => Ok(Compression::SnappyFramed),
            known @ (Compression::None | Compression::Gzip | Compression::Zstd) => Ok(known),
            _ => Err("over gRPC, `compression` is `gzip`, `zstd`, `snappy` or `none`".into()),
        }
    }

    fn sink(&self, signal: Signal) -> Result<impl Sink, String> {
        let mut url = self.url()?;
        url.set_path(export_path(signal));
        let mut builder = client::for_grpc(&url, &self.headers.0, &self.tls, self.timeout.0)?;
        if let Some(Keepalive { time, timeout, permit_without_stream }) = self.keepalive {
            builder = builder
                .http2_keep_alive_interval(time.max(MIN_PING_INTERVAL).0)
                .http2_keep_alive_while_idle(permit_without_stream);
            if !timeout.is_zero() {
                builder = builder.http2_keep_alive_timeout(timeout.0);
            }
        }
        let client = builder.build().map_err(client::describe)?;
        let credentials = Arc::new(Credentials::new([&url], &self.headers.0, None)?);
        let sink = GrpcSink { client, credentials, url, signal, compression: self.compression };
        Ok(ScrubSecrets { credentials: Arc::clone(&sink.credentials), sink })
    }
}

struct GrpcSink {
    client: Client,
    credentials: Arc<Credentials>,
    url: Url,
    signal: Signal,
    compression: Compression,
}

impl Sink for GrpcSink {
    fn send(&self, message: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        Box::pin(async move {
            let post = self.credentials.apply(self.client.post(self.url.clone()));
            let request = client::grpc_request(post, message, self.compression.content_encoding());
            let request =
                request.ok_or_else(|| Fault::Unsupported.because("too large for gRPC"))?;
            let answer = client::exchange(request, MAX_ANSWER).await.map_err(|cause| {
                Fault::Unavailable.because(client::with_tls_hint(&self.url, cause))
            })?;
            read(&answer, self.signal)
        })
    }
}

fn read(answer: &Answer, signal: Signal) -> Result<ExportResponse, Failure> {
    let Some(status) = answer.grpc_status() else {
        let fault = match answer.status.as_u16() {
            // Reading stopped before the trailers. Only a call that succeeded has a message, so a
            // retry would send the data twice.
            200 if answer.body.len() >= MAX_ANSWER => {
                let message = "the answer is too long to tell whether some were rejected".into();
                return Ok(ExportResponse { rejected: 0, message });
            }
            200 => Fault::Unavailable,
            _ => Fault::of_otlp_status(answer.status),
        };
        let failure = fault.because(format!("HTTP {} without a gRPC status", answer.status));
        return Err(failure.with_status(answer.status));
    };
    let retry_info = status.get_details_retry_info();
    let fault = match status.code() {
        Code::Ok => return Ok(response(answer, signal).unwrap_or_default()),
        Code::ResourceExhausted if retry_info.is_none() && is_about_size(&status) => {
            Fault::Unsupported
        }
        // This is how tonic servers refuse a message over their limit.
        Code::OutOfRange if status.message().contains("length too large") => Fault::Unsupported,
        Code::ResourceExhausted => Fault::Throttled,
        Code::Internal if says_any(&status, &MALFORMED) => Fault::Rejected,
        Code::DeadlineExceeded => Fault::Timeout,
        Code::Cancelled | Code::Aborted | Code::OutOfRange | Code::Unavailable | Code::DataLoss => {
            Fault::Unavailable
        }
        Code::InvalidArgument | Code::AlreadyExists | Code::FailedPrecondition => Fault::Rejected,
        _ => Fault::Denied,
    };
    let failure = fault.because(format!("gRPC {:?}: {}", status.code(), status.message()));
    let failure = Failure { is_unimplemented: status.code() == Code::Unimplemented, ..failure };
    Err(failure.with_retry_after(retry_info.and_then(|info| info.retry_delay)))
}

/// How a `RESOURCE_EXHAUSTED` says that one message is too large. Rate limits have the same code.
const TOO_LARGE: [&str; 6] =
    ["larger than", "too large", "too big", "maximum size", "message size", "smaller batches"];

/// How an `INTERNAL` says that a message cannot be decoded, as the Collector does for a malformed id.
const MALFORMED: [&str; 2] = ["grpc: failed to unmarshal", "grpc: error unmarshalling request"];

/// A rate or a queue can be "too large" as well, and then no smaller request would pass.
fn is_about_size(status: &tonic::Status) -> bool {
    const LOAD: [&str; 5] = ["rate", "quota", "queue", "backlog", "throughput"];
    let mut words = status.message().split(|it: char| !it.is_alphabetic());
    says_any(status, &TOO_LARGE)
        && !words.any(|word| LOAD.iter().any(|load| load.eq_ignore_ascii_case(word)))
}

/// With other words, a request that is at fault is found out when it fails while others succeed.
fn says_any(status: &tonic::Status, phrases: &[&str]) -> bool {
    let message = status.message().to_ascii_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

fn response(answer: &Answer, signal: Signal) -> Option<ExportResponse> {
    ExportResponse::decode(signal, Encoding::Proto, &answer.grpc_message(MAX_ANSWER)?).ok()
}

#[cfg(test)]
mod tests {
    use tonic::Status;
    use tonic_types::ErrorDetails;

    use super::*;

    #[test]
    fn the_code_decides_the_fault() {
        let failure = |answer: &Answer| {
            let failure = read(answer, Signal::Traces).unwrap_err();
            assert_eq!(failure.is_unimplemented, failure.message.contains("Unimplemented"));
            (failure.fault, failure.retry_after)
        };
        let delay = Some(std::time::Duration::from_millis(1500));
        let hinted =
            |code| Status::with_error_details(code, "", ErrorDetails::with_retry_info(delay));
        for (status, want) in [
            (Status::unavailable("down"), (Fault::Unavailable, None)),
            (hinted(Code::Unavailable), (Fault::Unavailable, delay)),
            (hinted(Code::ResourceExhausted), (Fault::Throttled, delay)),
            (Status::resource_exhausted("larger than max"), (Fault::Unsupported, None)),
            (
                Status::out_of_range("Error, decoded message length too large"),
                (Fault::Unsupported, None),
            ),
            (
                Status::resource_exhausted("gRPC message exceeds maximum size 4194304: 5000000"),
                (Fault::Unsupported, None),
            ),
            (Status::resource_exhausted("rate limit exceeded"), (Fault::Throttled, None)),
            (Status::resource_exhausted("Request rate is too large"), (Fault::Throttled, None)),
            (Status::resource_exhausted("usage is larger than quota"), (Fault::Throttled, None)),
            (Status::resource_exhausted("too large; separate it"), (Fault::Unsupported, None)),
            (Status::resource_exhausted(""), (Fault::Throttled, None)),
            (Status::unauthenticated(""), (Fault::Denied, None)),
            (Status::out_of_range(""), (Fault::Unavailable, None)),
            (Status::deadline_exceeded(""), (Fault::Timeout, None)),
            (Status::invalid_argument("bad"), (Fault::Rejected, None)),
            (Status::internal("grpc: failed to unmarshal the message"), (Fault::Rejected, None)),
            (Status::unimplemented(""), (Fault::Denied, None)),
            (hinted(Code::Internal), (Fault::Denied, None)),
        ] {
            let mut answer = Answer::default();
            status.add_header(&mut answer.headers).unwrap();
            assert_eq!(failure(&answer), want, "{status}");
        }
        let mut garbled = Answer::default();
        Status::unavailable("").add_header(&mut garbled.headers).unwrap();
        garbled.headers.insert("grpc-status-details-bin", "not base64!".parse().unwrap());
        assert_eq!(failure(&garbled), (Fault::Unavailable, None));
        assert_eq!(failure(&Answer::default()), (Fault::Unavailable, None), "cut short");
    }

    #[test]
    fn a_request_is_not_sent_again_for_the_length_of_its_answer() {
        let endless = Answer { body: vec![0; MAX_ANSWER], ..Answer::default() };
        assert!(read(&endless, Signal::Traces).unwrap().message.contains("too long"));
    }

    #[test]
    fn a_compressed_partial_success_is_read() {
        let sent = ExportResponse { rejected: 2, message: "too old".into() };
        let message = sent.encode(Signal::Logs, Encoding::Proto);
        let message = Compression::Gzip.compress(&message).unwrap();
        let body = [&[1, 0, 0, 0, message.len() as u8][..], &message].concat();
        let mut answer = Answer { body, ..Answer::default() };
        answer.headers.insert("grpc-status", 0.into());
        answer.headers.insert("grpc-encoding", "gzip".parse().unwrap());
        assert_eq!(read(&answer, Signal::Logs), Ok(sent));
    }

    #[test]
    fn endpoints_read_as_in_the_collector() {
        for (endpoint, insecure, want) in [
            ("collector:4317", "true, ca_file: ca.crt", "https://collector:4317"),
            ("collector:4317", "true", "http://collector:4317"),
            ("collector:4317", "false", "https://collector:4317"),
            ("http://collector:4317/", "false", "https://collector:4317"),
            ("https://collector:4317", "true", "https://collector:4317"),
            ("dns:///collector:4317", "true", "http://collector:4317"),
            ("[::1]:4317", "true", "http://[::1]:4317"),
            ("collector", "true", "nowhere"),
            ("collector:4317/v1/traces", "true", "nowhere"),
        ] {
            let config = format!("{{endpoint: '{endpoint}', tls: {{insecure: {insecure}}}}}");
            let grpc: Grpc = crate::config::from_str(&config).unwrap();
            assert_eq!(grpc.address(Signal::Traces), want, "{endpoint}");
        }
    }
}
