//! An OTLP/HTTP backend that keeps what it is sent, and fails as often as a test says.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{StatusCode, Uri};
use bytes::Bytes;
use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use prost::Message;

use super::Loopback;

/// Every copy of each span, by trace id and span id.
pub type Spans = BTreeMap<(Vec<u8>, Vec<u8>), Vec<Span>>;

struct State {
    spans: Spans,
    failing_percent: u8,
    rng: fastrand::Rng,
}

impl State {
    fn receive(&mut self, path: &str, body: Bytes) -> StatusCode {
        let mut fails = || self.rng.u8(..100) < self.failing_percent;
        if fails() {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        let loses_its_answer = fails();
        if path == "/v1/traces" {
            let resources = TracesData::decode(body).unwrap().resource_spans.into_iter();
            for span in resources.flat_map(|one| one.scope_spans).flat_map(|one| one.spans) {
                let key = (span.trace_id.clone(), span.span_id.clone());
                self.spans.entry(key).or_default().push(span);
            }
        }
        if loses_its_answer { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::OK }
    }
}

pub struct Sink {
    url: String,
    state: Arc<Mutex<State>>,
    _server: Loopback,
}

impl Sink {
    pub fn start() -> Self {
        let rng = fastrand::Rng::with_seed(1);
        let state = Arc::new(Mutex::new(State { spans: Spans::new(), failing_percent: 0, rng }));
        let shared = Arc::clone(&state);
        let receive = move |uri: Uri, body: Bytes| {
            std::future::ready(shared.lock().receive(uri.path(), body))
        };
        let server = Loopback::serve(receive);
        Self { url: server.url.clone(), state, _server: server }
    }

    /// A sink that refuses every request until [`Sink::fail`] is called.
    pub fn down() -> Self {
        let sink = Self::start();
        sink.fail(100);
        sink
    }

    /// From now on, refuses this share of requests with a retryable error. The same share of the
    /// rest is kept but still gets an error, as if the response were lost.
    pub fn fail(&self, percent: u8) {
        self.state.lock().failing_percent = percent;
    }

    /// The keys of an `otlp_http` exporter that sends here and retries soon.
    pub fn keys(&self) -> String {
        let retry = "retry_on_failure: {initial_interval: 10ms, max_interval: 100ms}";
        format!("endpoint: '{}', compression: none, {retry}", self.url)
    }

    pub fn spans(&self) -> MappedMutexGuard<'_, Spans> {
        MutexGuard::map(self.state.lock(), |state| &mut state.spans)
    }
}
