//! The accept loop behind every port: HTTP/1.1 and HTTP/2, TLS, connection limits, graceful stop.
//!
//! Invariant: idle connections never keep a new one out; at the limit, the one idle longest is closed.
//! Invariant: listeners leave file descriptors for the journal and the exporters.

mod auth;
mod connection;
mod endpoint;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::response::Response;
use futures_util::{StreamExt as _, stream};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::task::{self, AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use self::connection::{Activity, ConnectionContext};
use crate::net::tls::Acceptor;

pub(crate) use auth::Auth;
pub(crate) use endpoint::Endpoint;

/// How long to wait after a failed accept, which would otherwise fail again at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// One listener may use a fifth of the file descriptors that the process may open. The
/// soft limit, often 1,024, is raised first.
static MAX_CONNECTIONS_BY_RLIMIT: LazyLock<usize> = LazyLock::new(|| {
    rlimit::increase_nofile_limit(1 << 20).map_or(usize::MAX, |files| (files / 5) as usize)
});

/// What answers requests: an `axum::Router`, or any other such service.
pub(crate) trait Handler:
    tower::Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Handler for S where
    S: tower::Service<
            http::Request<Incoming>,
            Response = Response,
            Error = Infallible,
            Future: Send,
        > + Clone
        + Send
        + Sync
        + 'static
{
}

/// Limits on a listener's connections.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// How many may be open.
    pub max_connections: usize,
    /// How long one may stay open with no request in progress. Handshakes and unfinished headers count as idle.
    pub idle_timeout: Duration,
    /// A connection is closed gracefully at about this age, even if it is busy.
    pub max_age: Option<Duration>,
    /// How long its requests then get to finish. The default is `idle_timeout`.
    pub max_age_grace: Option<Duration>,
    /// An HTTP/2 client that has been silent for this long is pinged.
    pub ping_after: Option<Duration>,
    /// How long the client may take to answer a ping.
    pub ping_timeout: Duration,
    /// How many requests one HTTP/2 connection may have in progress.
    pub max_streams: u32,
    /// Whether an HTTP/1.1 connection serves more than one request.
    pub http1_keep_alive: bool,
}

impl Limits {
    /// Enough for a large fleet of senders, and for senders that export only every few minutes.
    pub(crate) const DEFAULT: Self = Self {
        max_connections: 2048,
        idle_timeout: Duration::from_secs(300),
        max_age: None,
        max_age_grace: None,
        ping_after: None,
        ping_timeout: Duration::from_secs(20),
        max_streams: 200,
        http1_keep_alive: true,
    };
}

/// Why a port could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("{key}: cannot listen on {endpoint}: {cause}{}", advice(.cause))]
pub struct BindError {
    key: String,
    endpoint: Endpoint,
    cause: io::Error,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "; stop the program that has this port, or choose another",
        _ => "",
    }
}

/// An open port. Connections queue until it is served.
#[derive(Debug)]
pub(crate) struct Listener {
    sockets: Vec<TcpListener>,
    address: SocketAddr,
    tls: Option<Acceptor>,
    limits: Limits,
}

impl Listener {
    /// Opens `endpoint`. An error names `key`, the config key that it came from.
    pub(crate) async fn bind(key: &str, endpoint: &Endpoint) -> Result<Self, BindError> {
        let fail = |cause| BindError { key: key.into(), endpoint: endpoint.clone(), cause };
        let sockets = endpoint.bind().await.map_err(fail)?;
        let address = sockets[0].local_addr().map_err(fail)?;
        Ok(Self { sockets, address, tls: None, limits: Limits::DEFAULT })
    }

    /// Serves TLS, if `tls` is given.
    pub(crate) fn with_tls(self, tls: Option<Acceptor>) -> Self {
        Self { tls, ..self }
    }

    /// Replaces the default limits.
    pub(crate) fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The address and port that were bound; for `localhost`, the IPv4 one.
    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then closes the port and gives requests in progress a few seconds to finish.
    pub(crate) async fn serve(self, handler: impl Handler, stop: CancellationToken) {
        let Self { sockets, address, tls, limits } = self;
        let max = limits.max_connections.min(*MAX_CONNECTIONS_BY_RLIMIT);
        let context = Arc::new(ConnectionContext { tls, limits, stop: stop.clone() });
        let mut incoming =
            stream::select_all(sockets.into_iter().map(|socket| {
                stream::poll_fn(move |context| socket.poll_accept(context).map(Some))
            }));
        let mut open = Connections::default();
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(ended) = open.tasks.join_next_with_id() => {
                    open.by_task.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                Some(accepted) = incoming.next() => match accepted {
                    Ok((stream, _)) if open.by_task.len() < max || open.close_longest_idle() => {
                        let activity = Arc::new(Activity::new());
                        let serve = connection::serve(stream, handler.clone(), Arc::clone(&context), Arc::clone(&activity));
                        let task = open.tasks.spawn(serve);
                        open.by_task.insert(task.id(), (activity, task));
                    }
                    Ok((_, peer)) => tracing::debug!("{address}: turned {peer} away: {max} connections are busy"),
                    Err(error) => {
                        tracing::debug!("{address}: cannot accept a connection: {error}");
                        tokio::time::sleep(ACCEPT_BACKOFF).await;
                    }
                },
            }
        }
        drop(incoming);
        while open.tasks.join_next().await.is_some() {}
    }
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    by_task: HashMap<task::Id, (Arc<Activity>, AbortHandle)>,
}

impl Connections {
    /// Closes the connection that has been idle longest. Returns false if all are busy.
    fn close_longest_idle(&mut self) -> bool {
        let idle = self
            .by_task
            .iter()
            .filter_map(|(&id, (activity, _))| Some((activity.idle_since()?, id)));
        let longest =
            idle.min_by_key(|&(since, _)| since).and_then(|(_, id)| self.by_task.remove(&id));
        longest.map(|(_, task)| task.abort()).is_some()
    }
}
