mod codec;
mod collector_keys;

use std::io::Write as _;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ::http::HeaderMap;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tonic::Code;
use tonic::codec::CompressionEncoding;
use tonic_types::StatusExt as _;

use self::codec::RawCodec;
use super::OtlpConfig;
use crate::delivery::{Intake, Refusal};
use crate::net::tls::ClientTls;
use crate::otlp::compression::Compression;
use crate::otlp::grpc::export_path;
use crate::otlp::response::{Encoding, status_message};
use crate::otlp::{Request, Signal, json};
use crate::receiver::bind;
use crate::telemetry::Telemetry;
use crate::util::memory::Memory;

const SPANS: &str = r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":"chat"}]}]}]}"#;
const LOGS: &str = r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"eventName":"e"}]}]}]}"#;
const METRICS: &str =
    r#"{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"sum":{"dataPoints":[{}]}}]}]}]}"#;
const SAMPLES: [(Signal, &str); 3] =
    [(Signal::Traces, SPANS), (Signal::Logs, LOGS), (Signal::Metrics, METRICS)];

const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
const JSON: (&str, &str) = ("content-type", "application/json");
const GZIP: (&str, &str) = ("content-encoding", "gzip");
const MIB: usize = 1 << 20;

#[derive(Default)]
struct Recorder {
    accepted: Mutex<Vec<(Signal, Bytes)>>,
    refusal: Mutex<Option<Refusal>>,
    noted_refusals: AtomicUsize,
}

impl Intake for Recorder {
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>> {
        let refusal = *self.refusal.lock();
        if refusal.is_none() {
            self.accepted.lock().push((request.signal(), request.body().clone()));
        }
        Box::pin(async move { refusal.map_or(Ok(()), Err) })
    }

    fn note_refusal(&self, _: usize) {
        self.noted_refusals.fetch_add(1, Relaxed);
    }
}

struct Server {
    grpc: SocketAddr,
    http: SocketAddr,
    intake: Arc<Recorder>,
    memory: Memory,
    telemetry: Telemetry,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Bytes,
}

impl Server {
    /// Limits requests to 1 MiB. `keys` go to both protocols.
    async fn start(keys: &str, memory: usize) -> Self {
        let yaml = format!(
            "otlp:
             protocols:
              grpc: {{endpoint: 'localhost:0', max_recv_msg_size_mib: 1, {keys}}}
              http: {{endpoint: 'localhost:0', max_request_body_size: {MIB}, {keys}}}"
        );
        Self::of(&yaml, memory).await
    }

    async fn of(yaml: &str, memory: usize) -> Self {
        let receiver = bind(&crate::config::from_str(yaml).unwrap()).await.unwrap();
        let (grpc, http) = (receiver.grpc_address().unwrap(), receiver.http_address().unwrap());
        let (intake, memory) = (Arc::new(Recorder::default()), Memory::new(memory));
        let telemetry = Telemetry::default();
        tokio::spawn(receiver.serve(
            intake.clone(),
            memory.clone(),
            &telemetry,
            CancellationToken::new(),
        ));
        Self { grpc, http, intake, memory, telemetry }
    }

    async fn plain() -> Self {
        Self::start("", 64 * MIB).await
    }

    fn take(&self) -> Vec<(Signal, Bytes)> {
        std::mem::take(&mut self.intake.accepted.lock())
    }

    async fn post(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let request = client("{}").build().unwrap().post(format!("http://{}{path}", self.http));
        send(request, headers, body).await
    }

    /// Calls with tonic's client.
    async fn export(
        &self,
        path: &'static str,
        how: Compression,
        body: &[u8],
    ) -> Result<Bytes, tonic::Status> {
        let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", self.grpc));
        let mut client = tonic::client::Grpc::new(endpoint.unwrap().connect().await.unwrap());
        client = match how {
            Compression::None => client,
            Compression::Gzip => client.send_compressed(CompressionEncoding::Gzip),
            Compression::Zstd => client.send_compressed(CompressionEncoding::Zstd),
            other => panic!("tonic has no {other:?}"),
        };
        client.ready().await.unwrap();
        let request = tonic::Request::new(Bytes::copy_from_slice(body));
        Ok(client.unary(request, path.parse().unwrap(), RawCodec).await?.into_inner())
    }

    async fn export_spans(&self, body: &[u8]) -> Result<Bytes, tonic::Status> {
        self.export(export_path(Signal::Traces), Compression::None, body).await
    }

    /// Calls with a body framed by hand, and gives the status of a failure.
    async fn raw_export(&self, headers: &[(&str, &str)], body: &[u8]) -> Option<Code> {
        let client = client("{}").http2_prior_knowledge().build().unwrap();
        let request = client.post(format!("http://{}{}", self.grpc, export_path(Signal::Traces)));
        let answer = send(request.header("content-type", "application/grpc"), headers, body).await;
        assert_eq!(answer.status, 200);
        tonic::Status::from_header_map(&answer.headers).map(|status| status.code())
    }
}

fn client(tls: &str) -> reqwest::ClientBuilder {
    let tls = crate::config::from_str::<ClientTls>(tls).unwrap().client_config().unwrap();
    reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls)
}

async fn send(request: reqwest::RequestBuilder, headers: &[(&str, &str)], body: &[u8]) -> Answer {
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let response = request.body(body.to_vec()).send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answer { status, headers, body: response.bytes().await.unwrap() }
}

fn wire(signal: Signal, json: &str) -> Bytes {
    json::to_wire(signal, json.as_bytes()).unwrap().into()
}

/// A request of exactly `size` bytes, which must be over 16 KiB and under 2 MiB.
fn sized(size: usize) -> Bytes {
    wire(Signal::Traces, &SPANS.replace("chat", &"x".repeat(size - 16)))
}

fn gzip(body: &[u8]) -> Vec<u8> {
    Compression::Gzip.compress(body).unwrap().into_owned()
}

fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

async fn status_line(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

#[tokio::test]
async fn every_signal_arrives_in_every_form() {
    let server = Server::plain().await;
    for (signal, json) in SAMPLES {
        let (path, wire) = (format!("/v1/{signal}"), wire(signal, json));
        for how in [Compression::None, Compression::Gzip, Compression::Zstd] {
            let coding = ("content-encoding", how.content_encoding().unwrap_or("identity"));
            for (content_type, body, want_type, want_body) in [
                (PROTOBUF.1, &wire[..], PROTOBUF.1, ""),
                ("Application/JSON; charset=utf-8", json.as_bytes(), JSON.1, "{}"),
            ] {
                let headers = [("content-type", content_type), coding];
                let answer = server.post(&path, &headers, &how.compress(body).unwrap()).await;
                assert_eq!((answer.status, answer.body), (200, want_body.into()));
                assert_eq!(answer.headers["content-type"], want_type);
            }
            assert_eq!(server.export(export_path(signal), how, &wire).await.unwrap(), "");
            assert_eq!(server.take(), vec![(signal, wire.clone()); 3], "{signal}, {how:?}");
        }
    }
    assert_eq!(server.memory.used(), 0);
    let counted = r#"evalcol_receiver_requests_total{outcome="accepted",protocol="http"} 18"#;
    assert!(server.telemetry.render().contains(counted));
}

#[tokio::test]
async fn snappy_and_deflate_are_read() {
    let (server, wire) = (Server::plain().await, wire(Signal::Traces, SPANS));
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&wire).unwrap();
    let snappy = snap::raw::Encoder::new().compress_vec(&wire).unwrap();
    for (name, body) in [("deflate", zlib.finish().unwrap()), ("snappy", snappy)] {
        server.post("/v1/traces", &[PROTOBUF, ("content-encoding", name)], &body).await;
        assert_eq!(server.raw_export(&[("grpc-encoding", name)], &framed(1, &body)).await, None);
        assert_eq!(server.take(), vec![(Signal::Traces, wire.clone()); 2], "{name}");
    }
}

#[tokio::test]
async fn an_empty_request_succeeds_and_goes_no_further() {
    let server = Server::plain().await;
    for (headers, body) in [(&[PROTOBUF][..], ""), (&[PROTOBUF, GZIP], ""), (&[JSON], "{}")] {
        assert_eq!(server.post("/v1/logs", headers, body.as_bytes()).await.status, 200);
    }
    server.export_spans(b"").await.unwrap();
    assert_eq!(server.take(), []);
}

#[tokio::test]
async fn http_errors_have_the_specified_status_and_body() {
    let server = Server::plain().await;
    let base64_id = SPANS.replace(r#""name":"chat""#, r#""spanId":"APBnqgupArc=""#);
    for (path, headers, body, status, want) in [
        ("/v1/traces", &[PROTOBUF][..], &b"\x0a\x05"[..], 400, "not valid OTLP protobuf"),
        ("/v1/traces", &[JSON], b"{", 400, "not valid OTLP/JSON"),
        ("/v1/traces", &[JSON], base64_id.as_bytes(), 400, "the id is base64"),
        ("/v1/traces", &[JSON, GZIP], SPANS.as_bytes(), 400, "not valid gzip"),
        (
            "/v1/traces",
            &[JSON, ("content-encoding", "br")],
            b"x",
            400,
            "compression is not supported",
        ),
        ("/v1/spans", &[JSON], b"{}", 404, "/v1/traces"),
        ("/v1/traces", &[PROTOBUF], &sized(MIB + 1), 413, "1048576 bytes (max_request_body_size)"),
        ("/v1/traces", &[PROTOBUF], &vec![0; 16 * MIB], 413, "send smaller batches"),
        ("/v1/traces", &[PROTOBUF, GZIP], &gzip(&sized(MIB + 1)), 413, "send smaller batches"),
    ] {
        let answer = server.post(path, headers, body).await;
        assert_eq!(answer.headers["content-type"], headers[0].1);
        let message =
            status_message(Encoding::from_content_type(headers[0].1).unwrap(), &answer.body);
        assert!(answer.status == status && message.as_ref().unwrap().contains(want), "{message:?}");
        assert!(!answer.headers.contains_key("retry-after"));
    }
    let client = client("{}").build().unwrap();
    for (request, headers, status) in [
        (client.get(format!("http://{}/v1/traces", server.http)), &[JSON][..], 405),
        (
            client.post(format!("http://{}/v1/traces", server.http)),
            &[("content-type", "text/xml")],
            415,
        ),
        (client.post(format!("http://{}/v1/traces", server.http)), &[], 415),
        (client.post(format!("http://{}/v1/traces", server.grpc)), &[JSON], 415),
    ] {
        let answer = send(request, headers, b"{}").await;
        assert_eq!(answer.status, status);
        assert_eq!(answer.headers["content-type"], "text/plain; charset=utf-8");
    }
    assert_eq!((server.take(), server.memory.used()), (vec![], 0));
}

#[tokio::test]
async fn grpc_errors_have_the_specified_code() {
    let (server, traces) = (Server::plain().await, export_path(Signal::Traces));
    for (path, how, body, want) in [
        (traces, Compression::None, Bytes::from("\x0a\x05"), Code::InvalidArgument),
        ("/other.Service/Call", Compression::None, Bytes::new(), Code::Unimplemented),
        (traces, Compression::None, sized(MIB + 1), Code::ResourceExhausted),
        (traces, Compression::None, vec![0; 16 * MIB].into(), Code::ResourceExhausted),
        (traces, Compression::Zstd, sized(MIB + 1), Code::ResourceExhausted),
    ] {
        let status = server.export(path, how, &body).await.unwrap_err();
        assert_eq!((status.code(), status.details()), (want, &[][..]), "{status}");
    }
    let message = framed(0, &wire(Signal::Traces, SPANS));
    for (headers, body, want) in [
        (&[("grpc-encoding", "br")][..], &message[..], Code::Unimplemented),
        (&[], &framed(1, b"x"), Code::InvalidArgument),
        (&[], &message[..3], Code::InvalidArgument),
        (&[], &message[..9], Code::InvalidArgument),
        (&[], &message.repeat(2), Code::InvalidArgument),
    ] {
        assert_eq!(server.raw_export(headers, body).await, Some(want), "{body:?}");
    }
    assert_eq!(server.take(), []);
}

#[tokio::test]
async fn a_request_at_the_limit_is_taken() {
    let (server, body) = (Server::plain().await, sized(MIB));
    assert_eq!(body.len(), MIB);
    server.post("/v1/traces", &[PROTOBUF], &body).await;
    server.post("/v1/traces", &[PROTOBUF, GZIP], &gzip(&body)).await;
    server.export_spans(&body).await.unwrap();
    assert!(server.take() == vec![(Signal::Traces, body); 3]);
}

#[tokio::test]
async fn a_busy_pipeline_asks_for_a_retry() {
    let (server, body) = (Server::plain().await, wire(Signal::Traces, SPANS));
    *server.intake.refusal.lock() = Some(Refusal::ShuttingDown);
    let answer = server.post("/v1/traces", &[PROTOBUF], &body).await;
    assert_eq!((answer.status, answer.headers["retry-after"].as_bytes()), (503, &b"1"[..]));
    let status = server.export_spans(&body).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(status.get_details_retry_info().unwrap().retry_delay, Some(Duration::from_secs(1)));
}

#[tokio::test]
async fn a_full_memory_asks_for_a_retry_unless_the_request_can_never_fit() {
    let server = Server::start("", MIB).await;
    let (fits, never_fits) = (sized(MIB / 4), sized(MIB / 2 + 1));
    let taken = server.memory.charge(MIB - MIB / 8);
    assert_eq!(server.post("/v1/traces", &[PROTOBUF], &fits).await.status, 503);
    assert_eq!(server.post("/v1/traces", &[PROTOBUF, GZIP], &gzip(&fits)).await.status, 503);
    assert_eq!(server.export_spans(&fits).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(server.post("/v1/traces", &[PROTOBUF, GZIP], &gzip(&never_fits)).await.status, 413);
    assert_eq!(server.intake.noted_refusals.load(Relaxed), 3);
    drop(taken);
    let empty_spans = SPANS.replace(r#"{"name":"chat"}"#, &["{}"; 30_000].join(","));
    assert_eq!(server.post("/v1/traces", &[JSON], empty_spans.as_bytes()).await.status, 413);
    assert_eq!(server.post("/v1/traces", &[PROTOBUF], &fits).await.status, 200);
    assert_eq!(server.memory.used(), 0);
}

#[tokio::test]
async fn slow_overstated_and_chunked_bodies() {
    let (short_timeout, long_timeout) =
        (Server::start("read_timeout: 20ms", 64 * MIB).await, Server::plain().await);
    let chunks = |data: &str| {
        format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{data}\r\n0\r\n\r\n", data.len())
    };
    for (server, rest, want) in [
        (&short_timeout, "Content-Length: 100\r\n\r\n{".to_owned(), "HTTP/1.1 503"),
        (&long_timeout, "Content-Length: 99999999999\r\n\r\n".to_owned(), "HTTP/1.1 413"),
        (&long_timeout, chunks(SPANS), "HTTP/1.1 200"),
        (&long_timeout, chunks(&" ".repeat(MIB + 1)), "HTTP/1.1 413"),
    ] {
        let mut stream = TcpStream::connect(server.http).await.unwrap();
        let text = format!(
            "POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n{rest}"
        );
        stream.write_all(text.as_bytes()).await.unwrap();
        assert_eq!(status_line(&mut stream).await, want);
    }
}

#[tokio::test]
async fn only_a_listed_token_is_admitted() {
    let server = Server::start(r#"auth: {bearer_tokens: [old, "new\n"]}"#, 64 * MIB).await;
    let message = framed(0, &wire(Signal::Traces, SPANS));
    for (header, admitted) in [
        (("authorization", "Bearer old"), true),
        (("authorization", "bearer new"), true),
        (("authorization", "Bearer ne"), false),
        (("authorization", "Bearer "), false),
        (("authorization", "Digest old"), false),
        (("other", "Bearer old"), false),
    ] {
        let status = server.post("/v1/traces", &[JSON, header], SPANS.as_bytes()).await.status;
        let code = server.raw_export(&[header], &message).await;
        let want = if admitted { (200, None, 2) } else { (401, Some(Code::Unauthenticated), 0) };
        assert_eq!((status, code, server.take().len()), want, "{header:?}");
    }
}

#[tokio::test]
async fn mutual_tls_guards_both_ports() {
    let identity = "cert_file: tests/data/tls/a.crt, key_file: tests/data/tls/a.key";
    let ca = "ca_file: tests/data/tls/a-ca.crt";
    let server = Server::start(&format!("tls: {{{identity}, client_{ca}}}"), 64 * MIB).await;
    let body = wire(Signal::Traces, SPANS);
    for (scheme, tls, want) in [
        ("https", format!("{{{ca}, {identity}}}"), 2),
        ("https", format!("{{{ca}}}"), 0),
        ("http", "{}".into(), 0),
    ] {
        let client = client(&tls).build().unwrap();
        for (address, path, content_type, body) in [
            (server.http, "/v1/traces", PROTOBUF.1, body.to_vec()),
            (server.grpc, export_path(Signal::Traces), "application/grpc", framed(0, &body)),
        ] {
            let request = client
                .post(format!("{scheme}://{address}{path}"))
                .header("content-type", content_type);
            assert_eq!(request.body(body).send().await.is_ok(), want > 0, "{scheme} {tls}");
        }
        assert_eq!(server.take().len(), want);
    }
}

#[test]
fn a_protocol_is_on_when_its_key_is_there() {
    for (yaml, want) in [
        ("{}", vec!["localhost:4317", "localhost:4318"]),
        ("protocols:\n  grpc:\n", vec!["localhost:4317"]),
        ("protocols: {http: {endpoint: '0.0.0.0:80'}}", vec!["0.0.0.0:80"]),
    ] {
        let config: OtlpConfig = crate::config::from_str(yaml).unwrap();
        assert_eq!(config.ports().map(|port| port.endpoint.to_string()).collect::<Vec<_>>(), want);
        assert!(config.ports().all(|port| port.max_bytes == 64 * MIB));
    }
}

#[test]
fn config_mistakes_are_named() {
    for (yaml, want) in [
        ("protocols: {}", "no protocol is on"),
        ("protocols: {grpc: {endpoint: 4317}}", "write host:port"),
        ("protocols: {grpc: {read_timeout: 0s}}", "longer than zero"),
        ("protocols: {http: {auth: {bearer_tokens: ['']}}}", "missing or empty"),
        ("protocols: {http: {auth: }}", "bearer_tokens"),
    ] {
        let error = crate::config::from_str::<OtlpConfig>(yaml).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    }
}

#[tokio::test]
async fn a_port_in_use_names_its_key() {
    let taken = Server::plain().await.http;
    let config = crate::config::from_str(&format!(
        "otlp/b: {{protocols: {{http: {{endpoint: '{taken}'}}}}}}"
    ));
    let error = bind(&config.unwrap()).await.unwrap_err().to_string();
    assert!(
        error.starts_with("receivers.otlp/b.protocols.http.endpoint: cannot listen"),
        "{error}"
    );
}
