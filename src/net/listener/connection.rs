//! The life of one connection, from its first byte to its close.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt as _;

use super::{Handler, Limits};
use crate::net::tls::Acceptor;

/// How long requests in progress get to finish once the connection is closing.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

/// How long a closing connection with no request waits for the client to hang up. Idle gRPC
/// clients can take seconds to notice.
const CLOSING_IDLE: Duration = Duration::from_millis(250);

/// Bounds the headers of a request, and the buffer that an idle connection keeps.
const HTTP1_BUFFER_BYTES: usize = 64 << 10;

/// What a listener's connections share.
pub(super) struct Settings {
    pub tls: Option<Acceptor>,
    pub limits: Limits,
    pub stop: CancellationToken,
}

impl Settings {
    async fn should_close(&self, activity: &Activity) {
        self.stop.run_until_cancelled(activity.idle_for(self.limits.idle_timeout)).await;
    }

    /// Ends when a new connection has grown too old. Those made together do not all end together.
    async fn outlived(&self) {
        match self.limits.max_age {
            Some(age) => tokio::time::sleep(age.mul_f64(0.9 + fastrand::f64() / 5.0)).await,
            None => std::future::pending().await,
        }
    }
}

/// How many requests a connection has in progress, and when the last one ended.
pub(super) struct Activity(Mutex<(usize, Instant)>);

/// Marks a request in progress until it is dropped.
struct Busy(Arc<Activity>);

impl Activity {
    pub(super) fn new() -> Self {
        Self(Mutex::new((0, Instant::now())))
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        let (requests, since) = *self.0.lock();
        (requests == 0).then_some(since)
    }

    fn begin(self: &Arc<Self>) -> Busy {
        self.0.lock().0 += 1;
        Busy(Arc::clone(self))
    }

    /// Ends once no request has been in progress for `length`.
    async fn idle_for(&self, length: Duration) {
        loop {
            let since = self.idle_since();
            sleep_until(since.unwrap_or_else(Instant::now) + length).await;
            if since.is_some() && since == self.idle_since() {
                return;
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        *state = (state.0 - 1, Instant::now());
    }
}

pub(super) async fn serve(
    stream: TcpStream,
    handler: impl Handler,
    settings: Arc<Settings>,
    activity: Arc<Activity>,
) {
    tokio::select! {
        _ = stream.readable() => {}
        () = settings.should_close(&activity) => return,
    }
    // Boxed, so that until the client speaks it costs only a socket and a small task.
    Box::pin(converse(stream, handler, &settings, &activity)).await;
}

async fn converse(
    stream: TcpStream,
    handler: impl Handler,
    settings: &Settings,
    activity: &Arc<Activity>,
) {
    let _best_effort = stream.set_nodelay(true);
    let Some(tls) = &settings.tls else {
        return serve_http(stream, handler, settings, activity).await;
    };
    let handshake = tokio::select! {
        handshake = Box::pin(tls.accept(stream)) => handshake,
        () = settings.should_close(activity) => return,
    };
    match handshake {
        Ok(stream) => Box::pin(serve_http(stream, handler, settings, activity)).await,
        Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: impl Handler,
    settings: &Settings,
    activity: &Arc<Activity>,
) {
    let tracked = Arc::clone(activity);
    let service = hyper::service::service_fn(move |request| {
        let (busy, response) = (tracked.begin(), handler.clone().oneshot(request));
        async move {
            let _busy = busy;
            response.await
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    let limits = settings.limits;
    builder.http1().max_buf_size(HTTP1_BUFFER_BYTES).keep_alive(limits.reuses_http1);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(limits.max_streams)
        .keep_alive_interval(limits.ping_after)
        .keep_alive_timeout(limits.ping_timeout);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let grace = tokio::select! {
        _ = connection.as_mut() => return,
        () = settings.should_close(activity) => CLOSING_GRACE,
        () = settings.outlived() => limits.max_age_grace.unwrap_or(limits.idle_timeout),
    };
    connection.as_mut().graceful_shutdown();
    // A request that has only just arrived, and an answer not yet sent, get a moment too.
    let quiet = async {
        tokio::time::sleep(CLOSING_IDLE).await;
        activity.idle_for(CLOSING_IDLE).await;
    };
    tokio::select! {
        _ = connection => {}
        _ = timeout(grace, quiet) => {}
    }
}
