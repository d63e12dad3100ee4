//! An HTTP server on loopback that records its requests and answers as a test says.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::Loopback;

#[derive(Clone)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    /// The path and the query, as they were sent.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The last message of a Chat Completions request.
    pub fn prompt(&self) -> &str {
        self.body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap()
    }
}

#[derive(Debug, Default)]
pub struct Response {
    pub status: u16,
    pub header: Option<(&'static str, String)>,
    pub body: Box<Value>,
    /// It is not sent until this is cancelled.
    pub hold: Option<CancellationToken>,
}

impl Response {
    pub fn ok(body: Value) -> Self {
        Self { status: 200, body: body.into(), ..Self::default() }
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self { status, ..Self::ok(json!({"error": {"message": message}})) }
    }

    pub fn with_header(self, name: &'static str, value: &str) -> Self {
        Self { header: Some((name, value.to_owned())), ..self }
    }

    pub fn hanging(self) -> Self {
        Self { hold: Some(CancellationToken::new()), ..self }
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: Loopback,
}

impl Server {
    pub fn start(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let (requests, respond) = (Arc::new(Mutex::new(Vec::new())), Arc::new(respond));
        let seen = Arc::clone(&requests);
        let handle = move |uri: Uri, headers: HeaderMap, axum::Json(body): axum::Json<Value>| {
            let mut seen = seen.lock();
            let request = Request { number: seen.len(), target: uri.to_string(), headers, body };
            let Response { status, header, body, hold } = respond(&request);
            seen.push(request);
            async move {
                if let Some(hold) = hold {
                    hold.cancelled().await;
                }
                let header = axum::response::AppendHeaders(header);
                (StatusCode::from_u16(status).unwrap(), header, axum::Json(body)).into_response()
            }
        };
        let server = Loopback::serve(handle);
        Self { url: server.url.clone(), requests, _server: server }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}
