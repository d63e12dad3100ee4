use axum::Router;
use axum::routing::get;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::sync::Barrier;
use tokio::task::JoinHandle;

use super::*;

struct Server {
    address: SocketAddr,
    stop: CancellationToken,
    task: JoinHandle<()>,
    /// `/slow` waits here twice: to say that it has begun, and to be let go.
    gate: Arc<Barrier>,
}

async fn start(limits: Limits) -> Server {
    let gate = Arc::new(Barrier::new(2));
    let held = Arc::clone(&gate);
    let slow = move || async move {
        held.wait().await;
        held.wait().await;
    };
    let router = Router::new().route("/", get(|| async {})).route("/slow", get(slow));
    let listener = Listener::bind("test", &Endpoint::localhost(0)).await.unwrap();
    let (address, stop) = (listener.address(), CancellationToken::new());
    let task = tokio::spawn(listener.with_limits(limits).serve(router, stop.clone()));
    Server { address, stop, task, gate }
}

async fn send(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

async fn request(address: SocketAddr, path: &str) -> TcpStream {
    send(address, &format!("GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")).await
}

/// All that arrives before the server closes or resets the connection.
async fn answer(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let read = tokio::time::timeout(Duration::from_secs(60), stream.read_to_string(&mut text));
    let _reset_is_a_close = read.await.expect("the connection stays open");
    text
}

#[tokio::test]
async fn idle_connections_make_way_and_busy_ones_do_not() {
    let server = start(Limits { max_connections: 3, ..Limits::DEFAULT }).await;
    let busy = request(server.address, "/slow").await;
    server.gate.wait().await;
    let mut idle = Vec::new();
    for _ in 0..50 {
        idle.push(send(server.address, "").await);
    }
    assert!(answer(request(server.address, "/").await).await.contains("200 OK"));
    assert_eq!(answer(idle.remove(0)).await, "");
    server.gate.wait().await;
    assert!(answer(busy).await.contains("200 OK"));
}

#[tokio::test]
async fn a_connection_past_a_busy_limit_is_closed() {
    let server = start(Limits { max_connections: 1, ..Limits::DEFAULT }).await;
    let _busy = request(server.address, "/slow").await;
    server.gate.wait().await;
    assert_eq!(answer(send(server.address, "").await).await, "");
}

#[tokio::test]
async fn silent_and_slow_clients_are_closed() {
    let server = start(Limits { idle_timeout: Duration::from_millis(20), ..Limits::DEFAULT }).await;
    for text in ["", "GET / HTTP/1.1\r\nHo"] {
        assert_eq!(answer(send(server.address, text).await).await, "", "{text}");
    }
}

#[tokio::test]
async fn stopping_lets_a_request_finish() {
    let server = start(Limits::DEFAULT).await;
    let idle = send(server.address, "").await;
    let busy = request(server.address, "/slow").await;
    server.gate.wait().await;
    server.stop.cancel();
    assert_eq!(answer(idle).await, "");
    assert!(!server.task.is_finished());
    server.gate.wait().await;
    assert!(answer(busy).await.contains("200 OK"));
    server.task.await.unwrap();
}

#[tokio::test]
async fn localhost_is_both_loopbacks_and_a_port_in_use_names_its_key() {
    let port = start(Limits::DEFAULT).await.address.port();
    if std::net::TcpListener::bind("[::1]:0").is_ok() {
        let v6 = (std::net::Ipv6Addr::LOCALHOST, port).into();
        assert!(answer(request(v6, "/").await).await.contains("200 OK"));
    }
    let error = Listener::bind("a.endpoint", &Endpoint::localhost(port)).await.unwrap_err();
    assert!(
        error.to_string().starts_with(&format!("a.endpoint: cannot listen on localhost:{port}"))
    );
}

#[test]
fn an_endpoint_is_a_host_and_a_port() {
    for (text, valid) in [
        ("0.0.0.0:4317", true),
        (":4317", true),
        ("[::1]:0", true),
        ("4317", false),
        ("localhost:99999", false),
        ("http://localhost:4318", false),
    ] {
        let shown = Endpoint::try_from(text.to_owned()).ok().map(String::from);
        assert_eq!(shown.as_deref(), valid.then_some(text));
    }
}
