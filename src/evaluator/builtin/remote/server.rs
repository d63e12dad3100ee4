//! The client of one remote server: its queue, its limits and its protocol.
//!
//! Invariant: evaluators that reach a server in the same way share one queue and one concurrency limit.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use prost::Message;
use reqwest::{Client, Url};
use tonic::Code;
use tonic_types::StatusExt;

use super::RemoteConfig;
use super::messages::{EvaluateRequest, EvaluateResponse, METHOD};
use crate::config::ConfigError;
use crate::model::score::{Reason, Unscored};
use crate::net::client::{self, Answer};
use crate::net::credentials::Credentials;
use crate::net::limiter::{ByteQuota, Limiter, LimiterPool, Policy, TrafficSource};
use crate::net::retry::{Failure, Fault};
use crate::redact::server_message;
use crate::util::clock::Time;

/// The most bytes of a server's error message that are logged and put on spans.
const MAX_MESSAGE: usize = 2000;
/// Results end up on spans, which a much longer one would make undeliverable.
const MAX_ANSWER: usize = 256 << 10;

/// The remote servers of one config.
#[derive(Default)]
pub(crate) struct RemoteServers {
    traffic: TrafficSource,
    limiters: Arc<LimiterPool>,
    servers: Mutex<Vec<Arc<Server>>>,
}

impl RemoteServers {
    pub(crate) fn new(traffic: TrafficSource, limiters: Arc<LimiterPool>) -> Self {
        Self { traffic, limiters, servers: Mutex::default() }
    }

    /// The server that `config` describes. It is built at the first request for it.
    pub(crate) fn server(&self, config: &RemoteConfig) -> Result<Arc<Server>, ConfigError> {
        let mut servers = self.servers.lock();
        if let Some(known) = servers.iter().find(|server| server.config.connects_like(config)) {
            return Ok(Arc::clone(known));
        }
        let server = Server::new(config, self.traffic, &self.limiters);
        let server = Arc::new(server.map_err(|error| config.endpoint.error(error))?);
        servers.push(Arc::clone(&server));
        Ok(server)
    }

    pub(crate) fn queues(&self) -> Vec<Arc<ByteQuota>> {
        self.servers.lock().iter().map(|server| Arc::clone(&server.queue)).collect()
    }
}

pub(crate) struct Server {
    config: RemoteConfig,
    is_grpc: bool,
    url: Url,
    client: Client,
    credentials: Credentials,
    limiter: Arc<Limiter>,
    queue: Arc<ByteQuota>,
}

impl Server {
    fn new(
        config: &RemoteConfig,
        traffic: TrafficSource,
        limiters: &LimiterPool,
    ) -> Result<Self, String> {
        let RemoteConfig { endpoint, headers, tls, .. } = config;
        if config.timeout.0.is_zero() {
            return Err("`timeout` must be more than zero".into());
        }
        let written = endpoint.trim().to_ascii_lowercase();
        let is_grpc = !(written.starts_with("http://") || written.starts_with("https://"));
        let untimed = std::time::Duration::ZERO;
        let (url, client) = if is_grpc {
            let mut url = client::grpc_url(endpoint, tls)
                .ok_or("expected a URL such as `http://localhost:8088`, or `host:port` for gRPC")?;
            url.set_path(METHOD);
            let client = client::for_grpc(&url, headers, tls, untimed)?;
            (url, client.build().map_err(client::describe)?)
        } else {
            let url = client::parse_url(endpoint)?;
            let builder = client::for_http(&url, headers, tls, untimed)?;
            (url, builder.build().map_err(client::describe)?)
        };
        let max_concurrency = usize::from(config.max_concurrency.get());
        let policy = Policy {
            initial_concurrency: max_concurrency,
            max_concurrency,
            max_retries: config.max_retries,
        };
        let destination = (url.clone(), headers.clone(), tls.clone(), config.timeout.0);
        Ok(Self {
            limiter: limiters.get(client::without_credentials(&url), destination, policy),
            queue: ByteQuota::new(usize::from(config.queue_mib.get()) << 20, traffic),
            credentials: Credentials::new([&url], headers, None)?,
            config: config.clone(),
            is_grpc,
            url,
            client,
        })
    }

    /// Where calls go, without secrets.
    pub(super) fn destination(&self) -> String {
        if self.is_grpc {
            format!("gRPC at {}", self.url.origin().ascii_serialization())
        } else {
            client::without_credentials(&self.url)
        }
    }

    /// Queues a call, which is made when it is awaited. A call that is shed does not build its request.
    pub(super) fn ask(
        self: &Arc<Self>,
        build: &dyn Fn() -> Result<EvaluateRequest, Unscored>,
    ) -> Result<impl Future<Output = Result<EvaluateResponse, Unscored>> + use<>, Unscored> {
        if self.queue.must_shed() {
            return Err(Reason::Overload.because("the remote evaluator's `queue_mib` is full"));
        }
        let request = build()?;
        let body = if self.is_grpc { request.encode_to_vec() } else { request.to_json() };
        let (permit, body, server) =
            (self.queue.acquire(body.len()), Bytes::from(body), Arc::clone(self));
        Ok(async move {
            let answer =
                server.limiter.run_with(&server.credentials, || server.attempt(body.clone())).await;
            drop(permit);
            answer.map_err(|Failure { fault, message, .. }| {
                let timed_out = fault == Fault::Timeout;
                if timed_out { Reason::Timeout } else { Reason::EvaluatorError }.because(message)
            })
        })
    }

    async fn attempt(&self, body: Bytes) -> Result<EvaluateResponse, Failure> {
        let post = self.credentials.apply(self.client.post(self.url.clone()));
        let timeout = self.config.timeout.0;
        let request = if self.is_grpc {
            let deadline = format!("{}m", timeout.as_millis().clamp(1, 99_999_999));
            let request = client::grpc_request(post.header("grpc-timeout", deadline), body, None);
            request.ok_or_else(|| Fault::Unsent.because("the case is too large for gRPC"))?
        } else {
            post.header(CONTENT_TYPE, "application/json").body(body)
        };
        let answer = tokio::time::timeout(timeout, client::exchange(request, MAX_ANSWER)).await;
        let answer = answer
            .map_err(|_| Fault::Timeout.because(format!("no answer within {timeout:?}")))?
            .map_err(|cause| {
                if self.is_grpc {
                    Fault::Unavailable.because(client::with_tls_hint(&self.url, cause))
                } else {
                    Fault::Unavailable.because(cause)
                }
            })?;
        if answer.body.len() >= MAX_ANSWER {
            let limit = MAX_ANSWER >> 10;
            return Err(Fault::Rejected.because(format!("the answer is over {limit} KiB")));
        }
        let read = if self.is_grpc { read_grpc(&answer) } else { read_json(&answer) };
        // The server's words end up on spans.
        read.map_err(|failure| {
            let message = self.credentials.scrub(failure.message);
            Failure { message: server_message(&message, MAX_MESSAGE), ..failure }
        })
    }
}

fn read_json(answer: &Answer) -> Result<EvaluateResponse, Failure> {
    if !answer.status.is_success() {
        return Err(http_failure(answer));
    }
    serde_json::from_slice(&answer.body).map_err(unreadable)
}

/// The body is left out, since an error page often repeats the request.
fn http_failure(answer: &Answer) -> Failure {
    let fault = match answer.status.as_u16() {
        429 => Fault::Throttled,
        408 | 502..=504 => Fault::Unavailable,
        401 | 403 => Fault::Denied,
        _ => Fault::Rejected,
    };
    let retry_after = answer.retry_after(Time::wall());
    Failure { retry_after, ..fault.because(format!("HTTP {}", answer.status)) }
}

fn read_grpc(answer: &Answer) -> Result<EvaluateResponse, Failure> {
    let Some(status) = answer.grpc_status() else {
        return Err(if answer.status.is_success() {
            Fault::Unavailable.because("the answer has no gRPC status")
        } else {
            http_failure(answer)
        });
    };
    let fault = match (status.code(), answer.grpc_message(MAX_ANSWER)) {
        (Code::Ok, Some(message)) => {
            return EvaluateResponse::decode(&*message).map_err(unreadable);
        }
        (Code::Ok, _) => return Err(unreadable("it is missing, damaged or too large")),
        // How servers refuse a message over their size limit, which waiting does not change.
        (Code::ResourceExhausted, _) if status.message().contains("larger than") => Fault::Rejected,
        (Code::ResourceExhausted, _) => Fault::Throttled,
        (Code::DeadlineExceeded | Code::Cancelled, _) => Fault::Timeout,
        (Code::Unavailable | Code::Aborted, _) => Fault::Unavailable,
        (Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented, _) => Fault::Denied,
        _ => Fault::Rejected,
    };
    let retry_after = status.get_details_retry_info().and_then(|info| info.retry_delay);
    let message = format!("gRPC {:?}: {}", status.code(), status.message());
    Err(Failure { retry_after, ..fault.because(message) })
}

fn unreadable(cause: impl std::fmt::Display) -> Failure {
    Fault::Rejected.because(format!("the answer is not an EvaluateResponse: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::otlp::compression::Compression;

    #[test]
    fn a_compressed_answer_is_read() {
        // One result, whose `boolean` is true.
        let message = Compression::Gzip.compress(b"\x0a\x02\x10\x01").unwrap();
        let body = [&[1, 0, 0, 0, message.len() as u8][..], &message].concat();
        let mut answer = Answer { body, ..Answer::default() };
        answer.headers.insert("grpc-status", 0.into());
        assert!(read_grpc(&answer).is_err(), "the coding is not named");
        answer.headers.insert("grpc-encoding", "gzip".parse().unwrap());
        assert_eq!(read_grpc(&answer).unwrap().results.len(), 1);
    }
}
