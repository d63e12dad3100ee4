//! Receives what the subject exports, and records the arrival of every span.
//!
//! Invariant: only ids, and the attribute keys of roots, are read: the sink shares the subject's
//! cores and must stay cheap.

use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evalcol::internals::ServerTls;
use evalcol::otlp::{Signal, grpc, wire};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::common::Result;
use crate::common::workload::{self, Stream};
use crate::protocol::{self, GRPC_PREFIX, Protocol, Transport};
use crate::subject::Subject;

const ATTRIBUTES: u32 = 9;
const KEY: u32 = 1;
/// Spans are lost once nothing has arrived for this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

/// What has arrived so far.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// Spans that were sent, each counted once.
    pub spans: usize,
    /// Second copies, and spans that were never sent.
    pub extra: usize,
    pub logs: usize,
    pub scored_roots: usize,
    pub scores: usize,
    pub is_last_trace_scored: bool,
    /// Request bodies as they were on the wire.
    pub bytes: usize,
}

impl Counts {
    /// An error unless every span of `stream` came once, and every root from evalcol is scored.
    pub fn check(&self, stream: &Stream, subject: Subject) -> Result<()> {
        let (sent, extra, traces) = (stream.spans(), self.extra, stream.traces);
        let (lost, unscored) = (sent - self.spans, traces - self.scored_roots);
        if lost > 0 || extra > 0 {
            return Err(format!("of {sent} spans {lost} were lost, and {extra} extra came").into());
        }
        if subject.is_evalcol() && unscored > 0 {
            return Err(format!("{unscored} of {traces} roots have no score").into());
        }
        Ok(())
    }
}

struct Arrivals {
    /// For each trace, whether each position has arrived.
    arrived: Vec<Vec<bool>>,
    /// For each trace, when its root arrived.
    root_times: Vec<Option<Instant>>,
    counts: Counts,
    is_down: bool,
}

impl Arrivals {
    fn record(&mut self, span: &[u8]) {
        let Some((trace, position)) = self.first_arrival(span) else {
            self.counts.extra += 1;
            return;
        };
        self.counts.spans += 1;
        if position == 0 {
            self.root_times[trace] = Some(Instant::now());
            let scores = wire::repeated(span, ATTRIBUTES)
                .map(|attribute| wire::single(attribute, KEY))
                .filter(|key| key.starts_with(b"eval.") && key.ends_with(b".score"))
                .count();
            self.counts.scores += scores;
            self.counts.scored_roots += usize::from(scores > 0);
            self.counts.is_last_trace_scored |= scores > 0 && trace + 1 == self.arrived.len();
        }
    }

    /// Marks `span` as arrived and gives its trace and position, unless it was not expected.
    fn first_arrival(&mut self, span: &[u8]) -> Option<(usize, usize)> {
        let (trace, position) = workload::locate(span)?;
        let arrived = self.arrived.get_mut(trace)?.get_mut(position)?;
        (!std::mem::replace(arrived, true)).then_some((trace, position))
    }
}

/// An OTLP server on a free loopback port.
pub struct Sink {
    pub address: SocketAddr,
    arrivals: Arc<Mutex<Arrivals>>,
    _server: AbortOnDropHandle<Result<()>>,
}

impl Sink {
    /// Starts to expect the traces of `stream`.
    pub async fn start(stream: &Stream, protocol: Protocol) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let arrivals = Arrivals {
            arrived: vec![vec![false; stream.shape.spans_per_trace()]; stream.traces],
            root_times: vec![None; stream.traces],
            counts: Counts::default(),
            is_down: false,
        };
        let arrivals = Arc::new(Mutex::new(arrivals));
        let server = tokio::spawn(serve(listener, arrivals.clone(), protocol));
        Ok(Self { address, arrivals, _server: AbortOnDropHandle::new(server) })
    }

    /// While it is down, it hangs up on every request.
    pub fn set_down(&self, is_down: bool) {
        self.arrivals.lock().is_down = is_down;
    }

    pub fn counts(&self) -> Counts {
        self.arrivals.lock().counts
    }

    /// When each trace's root arrived.
    pub fn root_times(&self) -> Vec<Option<Instant>> {
        self.arrivals.lock().root_times.clone()
    }

    /// Waits until `spans` spans and `logs` log records have arrived, or nothing more does.
    pub async fn drain(&self, spans: usize, logs: usize) -> Counts {
        let (mut counts, mut deadline) = (self.counts(), Instant::now() + DRAIN_TIMEOUT);
        while (counts.spans < spans || counts.logs < logs) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(50)).await;
            if std::mem::replace(&mut counts, self.counts()).spans < counts.spans {
                deadline = Instant::now() + DRAIN_TIMEOUT;
            }
        }
        counts
    }
}

async fn serve(
    listener: TcpListener,
    arrivals: Arc<Mutex<Arrivals>>,
    protocol: Protocol,
) -> Result<()> {
    let tls = serde_json::from_value::<ServerTls>(protocol::server_tls())?.acceptor()?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (arrivals, tls) = (arrivals.clone(), tls.clone());
        let service =
            hyper::service::service_fn(move |request| receive(request, arrivals.clone(), protocol));
        tokio::spawn(async move {
            let stream = match protocol.tls {
                true => Either::Left(tls.accept(stream).await?),
                false => Either::Right(stream),
            };
            let mut server = auto::Builder::new(TokioExecutor::new());
            server.http2().adaptive_window(true);
            server.serve_connection(TokioIo::new(stream), service).await
        });
    }
}

async fn receive(
    request: Request<Incoming>,
    arrivals: Arc<Mutex<Arrivals>>,
    protocol: Protocol,
) -> Result<Response<BoxBody<Bytes, std::convert::Infallible>>> {
    if arrivals.lock().is_down {
        return Err("the sink is down".into());
    }
    let path = request.uri().path();
    let signal = [Signal::Traces, Signal::Logs]
        .into_iter()
        .find(|&signal| path == format!("/v1/{signal}") || path == grpc::export_path(signal));
    let body = request.into_body().collect().await?.to_bytes();
    if let Some(signal) = signal {
        let prefix = if protocol.transport == Transport::Grpc { GRPC_PREFIX } else { 0 };
        let message = body.get(prefix..).ok_or("a gRPC message has no prefix")?;
        let message = protocol.export_compression.decompress(message)?;
        let mut arrivals = arrivals.lock();
        arrivals.counts.bytes += body.len();
        match signal {
            Signal::Traces => workload::items(&message).for_each(|span| arrivals.record(span)),
            _ => arrivals.counts.logs += workload::items(&message).count(),
        }
    }

    let (content_type, answer) = match protocol.transport {
        Transport::Http => ("application/x-protobuf", Full::default().boxed()),
        Transport::Grpc => {
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", HeaderValue::from_static("0"));
            let empty_message = Full::new(Bytes::from_static(&[0; GRPC_PREFIX]));
            ("application/grpc", empty_message.with_trailers(ready(Some(Ok(trailers)))).boxed())
        }
    };
    Ok(Response::builder().header("content-type", content_type).body(answer)?)
}
