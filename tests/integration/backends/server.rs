//! A server that stores scores as Phoenix and Langfuse say they do, and answers as a test tells it to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::support::Loopback;

type Reply = (u16, Value);

#[derive(Default)]
pub struct State {
    /// The records, by what makes one replace another.
    pub records: BTreeMap<String, Value>,
    /// The path and query of each request.
    pub calls: Vec<String>,
    /// The last `authorization` header.
    pub authorization: String,
    /// The replies to the next requests, which store nothing.
    pub script: VecDeque<Reply>,
    /// The paths that answer 503.
    pub down: Vec<&'static str>,
    /// Whether it is a Langfuse from before arrays of scores.
    pub is_older: bool,
}

impl State {
    fn receive(&mut self, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Reply {
        self.calls.push(uri.to_string());
        let authorization = headers.get("authorization");
        self.authorization = authorization.map_or("", |it| it.to_str().unwrap()).into();
        if self.down.contains(&uri.path()) {
            return (503, Value::Null);
        }
        if let Some(reply) = self.script.pop_front() {
            return reply;
        }
        let json = || serde_json::from_slice::<Value>(body).unwrap();
        let annotation = ["span_id", "trace_id", "name", "identifier"];
        match uri.path() {
            "/v1/traces" => (200, json!({})),
            "/v1/span_annotations" | "/v1/trace_annotations" => {
                let data = &json()["data"];
                if data.as_array().unwrap().iter().any(|item| item["name"] == "note") {
                    return (400, json!("The name 'note' is reserved"));
                }
                self.store(data, &annotation);
                (200, json!({"data": []}))
            }
            "/api/public/scores" if body.len() > 1_000_000 => panic!("{} bytes", body.len()),
            "/api/public/scores" if self.is_older => {
                (400, json!({"message": "Invalid request data"}))
            }
            "/api/public/scores" => {
                self.store(&json(), &["id", "timestamp"]);
                (202, json!({"message": "Accepted"}))
            }
            "/api/public/ingestion" if self.is_older => {
                let score = |event: &Value| {
                    assert_eq!(event["type"], "score-create");
                    let mut score = event["body"].clone();
                    score["timestamp"] = event["timestamp"].clone();
                    score
                };
                let scores = json()["batch"].as_array().unwrap().iter().map(score).collect();
                self.store(&scores, &["id", "timestamp"]);
                (207, json!({"successes": [], "errors": []}))
            }
            _ => (404, Value::Null),
        }
    }

    fn store(&mut self, records: &Value, identity: &[&str]) {
        for record in records.as_array().unwrap() {
            let key = identity.iter().map(|field| record[field].to_string()).collect();
            self.records.insert(key, record.clone());
        }
    }
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: Loopback,
}

impl Server {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let receive = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let (status, reply) = shared.lock().receive(&uri, &headers, &body);
            (StatusCode::from_u16(status).unwrap(), axum::Json(reply))
        };
        let server = Loopback::serve(receive);
        Self { url: server.url.clone(), state, _server: server }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The records with this name.
    pub fn named(&self, name: &str) -> Vec<Value> {
        self.state().records.values().filter(|record| record["name"] == name).cloned().collect()
    }

    /// The keys of an exporter that sends here and retries soon.
    pub fn keys(&self) -> String {
        let retry = "retry_on_failure: {initial_interval: 10ms, max_interval: 50ms}";
        format!("endpoint: '{}', {retry}", self.url)
    }
}
