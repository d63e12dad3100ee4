//! Receives what the subject exports, and keeps a ledger of every span.
//!
//! Invariant: only ids, and the attribute keys of roots, are read: the sink shares the subject's
//! cores and must stay cheap.

use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use evalcol::otlp::wire;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::{GRPC_PREFIX, Protocol, Transport};
use crate::spans::position;
use crate::{Result, workload};

const TRACE_ID: u32 = 1;
const SPAN_ID: u32 = 2;
const ATTRIBUTES: u32 = 9;
const KEY: u32 = 1;

/// What has arrived so far.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// Spans that were sent, each counted once.
    pub spans: usize,
    /// Second copies, and spans that were never sent.
    pub surplus: usize,
    pub scored_roots: usize,
    pub scores: usize,
    pub is_last_trace_scored: bool,
    /// Request bodies as they were on the wire.
    pub bytes: usize,
}

struct Ledger {
    /// For each trace, a bit for each position that has arrived.
    arrived: Vec<u16>,
    tally: Tally,
    is_down: bool,
}

impl Ledger {
    fn record(&mut self, span: &[u8]) {
        let Some((trace, position)) = self.first_arrival(span) else {
            self.tally.surplus += 1;
            return;
        };
        self.tally.spans += 1;
        if position == 0 {
            let scores = wire::repeated(span, ATTRIBUTES)
                .map(|attribute| wire::single(attribute, KEY))
                .filter(|key| key.starts_with(b"eval.") && key.ends_with(b".score"))
                .count();
            self.tally.scores += scores;
            self.tally.scored_roots += usize::from(scores > 0);
            self.tally.is_last_trace_scored |= scores > 0 && trace + 1 == self.arrived.len();
        }
    }

    /// Marks `span` as arrived and gives its trace and position, unless it was not expected.
    fn first_arrival(&mut self, span: &[u8]) -> Option<(usize, u8)> {
        let trace = workload::trace_number(wire::repeated(span, TRACE_ID).next()?)?;
        let position = position(wire::repeated(span, SPAN_ID).next()?.try_into().ok()?);
        let arrived = self.arrived.get_mut(trace)?;
        let before = std::mem::replace(arrived, *arrived | 1 << position);
        (before != *arrived).then_some((trace, position))
    }
}

/// An OTLP server on a free loopback port.
pub struct Sink {
    pub address: SocketAddr,
    ledger: Arc<Mutex<Ledger>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Sink {
    /// Starts to expect the first `traces` traces of a stream.
    pub async fn start(traces: usize, protocol: Protocol) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let ledger = Ledger { arrived: vec![0; traces], tally: Tally::default(), is_down: false };
        let ledger = Arc::new(Mutex::new(ledger));
        let server = tokio::spawn(serve(listener, ledger.clone(), protocol));
        Ok(Self { address, ledger, _server: AbortOnDropHandle::new(server) })
    }

    /// While it is down, it hangs up on every request.
    pub fn set_down(&self, is_down: bool) {
        self.ledger.lock().is_down = is_down;
    }

    pub fn tally(&self) -> Tally {
        self.ledger.lock().tally
    }
}

async fn serve(
    listener: TcpListener,
    ledger: Arc<Mutex<Ledger>>,
    protocol: Protocol,
) -> std::io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let ledger = ledger.clone();
        let service =
            hyper::service::service_fn(move |request| receive(request, ledger.clone(), protocol));
        tokio::spawn(async move {
            let mut server = auto::Builder::new(TokioExecutor::new());
            server.http2().adaptive_window(true);
            server.serve_connection(TokioIo::new(stream), service).await
        });
    }
}

async fn receive(
    request: Request<Incoming>,
    ledger: Arc<Mutex<Ledger>>,
    protocol: Protocol,
) -> Result<Response<BoxBody<Bytes, std::convert::Infallible>>> {
    if ledger.lock().is_down {
        return Err("the sink is down".into());
    }
    let carries_spans = ["/v1/traces", "TraceService/Export"]
        .iter()
        .any(|path| request.uri().path().ends_with(path));
    let body = request.into_body().collect().await?.to_bytes();
    if carries_spans {
        let prefix = if protocol.transport == Transport::Grpc { GRPC_PREFIX } else { 0 };
        let message = body.get(prefix..).ok_or("a gRPC message has no prefix")?;
        let message = protocol.export_compression.decompress(message)?;
        let mut ledger = ledger.lock();
        ledger.tally.bytes += body.len();
        workload::spans(&message).for_each(|span| ledger.record(span));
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
