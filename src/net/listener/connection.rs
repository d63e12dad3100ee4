//! The life of one connection, from its first byte to its close.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt as _;

use super::{Handler, Limits};
use crate::net::tls::Acceptor;
use crate::util::clock::{Time, sleep_until};

/// How long requests in progress get to finish once the connection is closing.
const CLOSING_GRACE: Duration = Duration::from_secs(5);

/// How long a closing connection with no request waits for the client to hang up. Idle gRPC
/// clients can take seconds to notice.
const CLOSING_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// Bounds the headers of a request, and the buffer that an idle connection keeps.
const HTTP1_BUFFER_BYTES: usize = 64 << 10;

/// What a listener's connections share.
pub(super) struct ConnectionContext {
    pub tls: Option<Acceptor>,
    pub limits: Limits,
    pub stop: CancellationToken,
}

impl ConnectionContext {
    async fn should_close(&self, activity: &Activity) {
        self.stop.run_until_cancelled(activity.idle_for(self.limits.idle_timeout)).await;
    }

    /// Sleeps for `max_age`, with jitter so that connections made together do not close together.
    async fn max_age_reached(&self) {
        match self.limits.max_age {
            Some(age) => tokio::time::sleep(age.mul_f64(0.9 + fastrand::f64() / 5.0)).await,
            None => std::future::pending().await,
        }
    }
}

/// Tracks whether a connection is idle, and since when.
pub(super) struct Activity(Mutex<ActivityState>);

struct ActivityState {
    in_progress: usize,
    /// When the last request ended or, before the first, when the connection was accepted.
    last_active: Time,
}

/// Marks a request in progress until it is dropped.
struct RequestGuard(Arc<Activity>);

impl Activity {
    pub(super) fn new() -> Self {
        Self(Mutex::new(ActivityState { in_progress: 0, last_active: Time::now() }))
    }

    pub(super) fn idle_since(&self) -> Option<Time> {
        let state = self.0.lock();
        (state.in_progress == 0).then_some(state.last_active)
    }

    fn begin_request(self: &Arc<Self>) -> RequestGuard {
        self.0.lock().in_progress += 1;
        RequestGuard(Arc::clone(self))
    }

    /// Ends once no request has been in progress for `length`.
    async fn idle_for(&self, length: Duration) {
        loop {
            let since = self.idle_since();
            sleep_until(since.unwrap_or_else(Time::now) + length).await;
            if since.is_some() && since == self.idle_since() {
                return;
            }
        }
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.in_progress -= 1;
        state.last_active = Time::now();
    }
}

pub(super) async fn serve(
    stream: TcpStream,
    handler: impl Handler,
    context: Arc<ConnectionContext>,
    activity: Arc<Activity>,
) {
    tokio::select! {
        _ = stream.readable() => {}
        () = context.should_close(&activity) => return,
    }
    // The future is boxed, so that a client that has sent nothing costs only a socket and a small task.
    Box::pin(handshake_and_serve(stream, handler, &context, &activity)).await;
}

async fn handshake_and_serve(
    stream: TcpStream,
    handler: impl Handler,
    context: &ConnectionContext,
    activity: &Arc<Activity>,
) {
    let _best_effort = stream.set_nodelay(true);
    let Some(tls) = &context.tls else {
        return serve_http(stream, handler, context, activity).await;
    };
    let handshake = tokio::select! {
        handshake = Box::pin(tls.accept(stream)) => handshake,
        () = context.should_close(activity) => return,
    };
    match handshake {
        Ok(stream) => Box::pin(serve_http(stream, handler, context, activity)).await,
        Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: impl Handler,
    context: &ConnectionContext,
    activity: &Arc<Activity>,
) {
    let tracked = Arc::clone(activity);
    let service = hyper::service::service_fn(move |request| {
        let (guard, response) = (tracked.begin_request(), handler.clone().oneshot(request));
        async move {
            let _guard = guard;
            response.await
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    let limits = context.limits;
    builder.http1().max_buf_size(HTTP1_BUFFER_BYTES).keep_alive(limits.http1_keep_alive);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(limits.max_streams)
        .keep_alive_interval(limits.ping_after)
        .keep_alive_timeout(limits.ping_timeout);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let grace = tokio::select! {
        _ = connection.as_mut() => return,
        () = context.should_close(activity) => CLOSING_GRACE,
        () = context.max_age_reached() => limits.max_age_grace.unwrap_or(limits.idle_timeout),
    };
    connection.as_mut().graceful_shutdown();
    // The first sleep gives time to a request that has only just arrived, and to an unsent response.
    let quiet = async {
        tokio::time::sleep(CLOSING_IDLE_TIMEOUT).await;
        activity.idle_for(CLOSING_IDLE_TIMEOUT).await;
    };
    tokio::select! {
        _ = connection => {}
        _ = timeout(grace, quiet) => {}
    }
}
