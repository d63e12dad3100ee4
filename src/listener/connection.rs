//! The life of one connection, from its first byte to its close.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt as _;

use super::Handler;
use crate::tls::Acceptor;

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
    pub idle_timeout: Duration,
    pub stop: CancellationToken,
}

/// How many requests a connection has in progress, and when the last one ended.
pub(super) struct Activity(Mutex<(usize, Instant)>);

/// Marks a request in progress until it is dropped.
struct Busy(Arc<Activity>);

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new((0, Instant::now())))
    }

    pub fn idle_since(&self) -> Option<Instant> {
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
    let should_close = || async {
        tokio::select! {
            () = settings.stop.cancelled() => {}
            () = activity.idle_for(settings.idle_timeout) => {}
        }
    };
    // Until the client speaks, it costs a socket and this task: what follows is boxed.
    tokio::select! {
        _ = stream.readable() => {}
        () = should_close() => return,
    }
    let _best_effort = stream.set_nodelay(true);
    let Some(tls) = &settings.tls else {
        return Box::pin(serve_http(stream, handler, &activity, should_close())).await;
    };
    let secured = async {
        tokio::select! {
            handshake = tls.accept(stream) => match handshake {
                Ok(stream) => serve_http(stream, handler, &activity, should_close()).await,
                Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
            },
            () = should_close() => {}
        }
    };
    Box::pin(secured).await;
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: impl Handler,
    activity: &Arc<Activity>,
    should_close: impl Future<Output = ()>,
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
    builder.http1().max_buf_size(HTTP1_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = should_close => connection.as_mut().graceful_shutdown(),
    }
    // A request that has only just arrived, and an answer not yet sent, get a moment too.
    let quiet = async {
        tokio::time::sleep(CLOSING_IDLE).await;
        activity.idle_for(CLOSING_IDLE).await;
    };
    tokio::select! {
        _ = connection => {}
        _ = timeout(CLOSING_GRACE, quiet) => {}
    }
}
