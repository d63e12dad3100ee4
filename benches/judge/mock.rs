//! A judge behind OpenAI's API that takes 200 ms, and answers 429 past 256 calls at once.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Map, Value, json};
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

pub const LATENCY: Duration = Duration::from_millis(200);
pub const CONCURRENCY: usize = 256;

struct Load {
    room: Semaphore,
    answered: AtomicUsize,
    refused: AtomicUsize,
}

/// The server, on a free loopback port until it is dropped.
pub struct MockJudge {
    address: SocketAddr,
    load: Arc<Load>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl MockJudge {
    pub async fn start() -> std::io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        // With the usual backlog of 128, half of a first burst would wait a second to connect.
        let listener = socket.listen(1024)?.tap_io(|stream| _ = stream.set_nodelay(true));
        let load = Arc::new(Load {
            room: Semaphore::new(CONCURRENCY),
            answered: 0.into(),
            refused: 0.into(),
        });
        let router = Router::new().fallback(answer).with_state(Arc::clone(&load));
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, load, _server: AbortOnDropHandle::new(server) })
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// A `judge:` block that uses this server, with no budget.
    pub fn config(&self) -> Value {
        json!({"model": "mock:judge", "budget": "none", "providers": {"mock": {"base_url": self.base_url()}}})
    }

    /// How many calls were answered, and how many refused.
    pub fn calls(&self) -> (usize, usize) {
        (self.load.answered.load(Relaxed), self.load.refused.load(Relaxed))
    }
}

async fn answer(
    State(load): State<Arc<Load>>,
    Json(request): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let Ok(_room) = load.room.try_acquire() else {
        load.refused.fetch_add(1, Relaxed);
        return (
            StatusCode::TOO_MANY_REQUESTS,
            Json(json!({"error": {"message": "Too many calls at once."}})),
        );
    };
    let answer_at = tokio::time::Instant::now() + LATENCY;
    let fields = request["response_format"]["json_schema"]["schema"]["properties"].as_object();
    let fill = |(name, schema): (&String, &Value)| {
        let value = match (schema["enum"].get(0), schema["type"].as_str()) {
            (Some(label), _) => label.clone(),
            (_, Some("boolean")) => true.into(),
            _ => "The answer deals with the question directly, and nothing in it is at odds with what was asked.".into(),
        };
        (name.clone(), value)
    };
    let verdict = Value::from(fields.into_iter().flatten().map(fill).collect::<Map<_, _>>());
    let response = json!({
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": verdict.to_string()}}],
        "usage": {"prompt_tokens": 400, "completion_tokens": 40, "total_tokens": 440},
    });
    tokio::time::sleep_until(answer_at).await;
    load.answered.fetch_add(1, Relaxed);
    (StatusCode::OK, Json(response))
}
