//! The HTTP server behind every mock backend and mock judge.

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

/// An HTTP server on a free port and a thread of its own, until it is dropped.
pub struct Loopback {
    pub url: String,
    _runtime: Runtime,
}

impl Loopback {
    /// `handler` answers every request, of any size.
    pub fn serve<T: 'static>(handler: impl Handler<T, ()>) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, _runtime: runtime }
    }
}
