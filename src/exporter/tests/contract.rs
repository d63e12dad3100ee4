//! What holds for every exporter, tested through real sockets, files and a journal.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::response::Redirect;
use axum::routing::post;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::*;
use crate::config::{Components, component_types, from_str};
use crate::delivery::journal::{Journal, Settings};
use crate::delivery::storage::{Storage, SyncPolicy};
use crate::delivery::{Intake, Refusal};
use crate::exporter::encode::SpanEncoder;
use crate::exporter::{ExporterConfig, check, destinations};
use crate::model::trace::Trace;
use crate::net::listener::{Endpoint, Listener};
use crate::otlp::response::{Encoding, ExportResponse};
use crate::telemetry::Telemetry;

/// Keeps what it is sent, unless it is down.
#[derive(Default)]
struct Backend {
    is_down: AtomicBool,
    taken: Mutex<Vec<Request>>,
    /// The bodies sent to its API for scores.
    posted: Mutex<String>,
}

impl Backend {
    fn post(&self, body: &str) -> http::StatusCode {
        if self.is_down.load(Ordering::SeqCst) {
            return http::StatusCode::SERVICE_UNAVAILABLE;
        }
        self.posted.lock().push_str(body);
        http::StatusCode::ACCEPTED
    }
}

impl Intake for Backend {
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>> {
        let answer =
            if self.is_down.load(Ordering::SeqCst) { Err(Refusal::MemoryFull) } else { Ok(()) };
        self.taken.lock().extend(answer.is_ok().then_some(request));
        Box::pin(std::future::ready(answer))
    }
}

/// A backend and a directory.
struct Fixture {
    backend: Arc<Backend>,
    grpc: String,
    http: String,
    api: String,
    directory: tempfile::TempDir,
    _stop: DropGuard,
}

impl Fixture {
    async fn new() -> Self {
        let config =
            "otlp: {protocols: {grpc: {endpoint: '127.0.0.1:0'}, http: {endpoint: '127.0.0.1:0'}}}";
        let receivers = crate::receiver::bind(&from_str(config).unwrap()).await.unwrap();
        let [grpc, http] =
            [receivers.grpc_address(), receivers.http_address()].map(|it| it.unwrap().to_string());
        let (backend, stop) = (Arc::new(Backend::default()), CancellationToken::new());
        let memory = Memory::new(1 << 30);
        tokio::spawn(receivers.serve(backend.clone(), memory, &Telemetry::default(), stop.clone()));
        let listener = Listener::bind("test", &Endpoint::localhost(0)).await.unwrap();
        let (api, posts) = (listener.address().to_string(), backend.clone());
        let router = Router::new().fallback(async move |body: String| posts.post(&body));
        tokio::spawn(listener.serve(router, stop.clone()));
        Self {
            backend,
            api,
            grpc,
            http,
            directory: tempfile::tempdir().unwrap(),
            _stop: stop.drop_guard(),
        }
    }

    /// Fills in the addresses and the file in `yaml`.
    fn config(&self, yaml: &str) -> String {
        let file = self.directory.path().join("out");
        yaml.replace("GRPC", &format!("endpoint: '{}', tls: {{insecure: true}}", self.grpc))
            .replace("HTTP", &format!("endpoint: 'http://{}'", self.http))
            .replace(
                "API",
                &format!("endpoint: 'http://{}', headers: {{authorization: a}}", self.api),
            )
            .replace("FILE", &format!("path: '{}'", file.display()))
    }

    /// Everything that arrived, by any way.
    fn received(&self) -> String {
        let file = fs::read_to_string(self.directory.path().join("out")).unwrap_or_default();
        self.backend.taken.lock().iter().fold(file + &self.backend.posted.lock(), |all, request| {
            all + &as_json(request).to_string()
        })
    }

    /// Runs exporters over the journal until `shipments` are acked or, if `gives_up`, until they retry.
    async fn run(&self, yaml: &str, shipments: Vec<Shipment>, gives_up: bool) -> ServiceHandles {
        let (shared, storage) = (ServiceHandles::default(), self.directory.path().join("state"));
        let (dispatcher, storage) = (dispatcher(&shared), Storage::open(storage).unwrap());
        let settings = Settings {
            max_bytes: 64 << 20,
            sync: SyncPolicy::Interval,
            usual_wait: Duration::ZERO,
        };
        let (journal, _) =
            Journal::open(&storage, settings, dispatcher.memory(), &shared.telemetry).unwrap();
        let mut dispatcher = dispatcher.with_journal(Some(journal.clone()));
        let mut running = start(&self.config(yaml), &mut dispatcher, &shared).await;
        for mut shipment in shipments {
            shipment
                .passthrough
                .iter()
                .for_each(|request| journal.record_request(request, &[]).unwrap());
            for case in shipment.cases.iter_mut().filter(|case| case.stage != Stage::Late) {
                let spans = case.trace.spans().iter();
                let (body, _) =
                    SpanEncoder::default().encode(spans, [].iter(), usize::MAX).remove(0);
                let request = Request::decode(Signal::Traces, body).unwrap();
                journal.record_request(&request, &[]).unwrap();
                case.trace = Trace::from_spans(request.spans().collect()).unwrap();
            }
            dispatcher.ship(shipment);
        }
        drop(dispatcher);
        while gives_up && metric(&shared, "export_retries") == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        if gives_up {
            running.lanes.shutdown().await;
        }
        tokio::time::timeout(Duration::from_secs(60), running.drained()).await.unwrap();
        journal.close(false);
        shared
    }
}

/// A scored case with an address in its text, a log record and a data point.
fn traffic() -> Vec<Shipment> {
    let spans =
        [span(1, 0).name("ask").attribute("input.value", "I am ann@example.com"), span(2, 1)];
    let failure = Score::from(false).because("rude to ann@example.com");
    let logs = passthrough(Signal::Logs, &["ann@example.com"]);
    vec![
        of_cases([case(spans, [evaluation("polite", 1, Ok(failure))])]),
        logs,
        passthrough(Signal::Metrics, &["a"]),
    ]
}

/// The types that only answer requests, and have tests of their own.
const SERVERS: [&str; 2] = ["prometheus", "report"];

/// A config of each type that sends, with the spans and scores that it exports of [`traffic`].
const SENDERS: [(&str, u64, u64); 11] = [
    ("otlp_grpc: {GRPC, MORE}", 2, 0),
    ("otlp_grpc/zstd: {GRPC, compression: zstd, score_events: all, MORE}", 2, 1),
    ("otlp_grpc/scores: {GRPC, compression: none, signals: [], score_events: all, MORE}", 0, 1),
    ("otlp_http: {HTTP, MORE}", 2, 0),
    ("otlp_http/json: {HTTP, encoding: json, compression: zstd, MORE}", 2, 0),
    ("otlp_http/plain: {HTTP, compression: none, signals: [traces], MORE}", 2, 0),
    ("phoenix: {API, MORE}", 0, 1),
    ("langfuse: {API, MORE}", 0, 1),
    ("file: {FILE, MORE}", 2, 0),
    ("scores: {FILE, MORE}", 0, 1),
    ("debug: {MORE}", 0, 1),
];

#[tokio::test]
async fn every_exporter_delivers_counts_redacts_and_acks() {
    let schema = Components::<ExporterConfig>::json_schema(&mut Default::default()).to_value();
    for (kind, _) in component_types(&schema).filter(|(kind, _)| !SERVERS.contains(kind)) {
        assert!(SENDERS.iter().any(|(yaml, ..)| yaml.starts_with(kind)), "{kind} has no row");
    }
    for (yaml, spans, scores) in SENDERS {
        for (redact, address) in [("none", "ann@example.com"), ("{mask: [email]}", "[EMAIL]")] {
            let (fixture, yaml) =
                (Fixture::new().await, yaml.replace("MORE", &format!("redact: {redact}")));
            let configs = from_str(&fixture.config(&yaml)).unwrap();
            assert!(
                destinations(&configs)
                    .all(|(_, to)| to.receives.contains("email") == (redact != "none"))
            );

            let first = fixture.run(&yaml, traffic(), false).await;
            assert_eq!(metric(&first, "_dropped_total"), 0, "{yaml}");
            for (series, want) in [("spans_exported", spans), ("scores_exported", scores)] {
                assert!(want == 0 || metric(&first, series) == want, "{series} of {yaml}");
            }
            let received = fixture.received();
            if !yaml.starts_with("debug") {
                assert!(
                    received.contains("polite") && received.contains(&format!("rude to {address}")),
                    "{yaml}"
                );
                assert_eq!(received.contains("ann@"), redact == "none", "{yaml}");
            }

            let restarted = fixture.run(&yaml, Vec::new(), false).await;
            assert_eq!(metric(&restarted, "_exported_total"), 0, "{yaml} did not ack");
            assert_eq!(fixture.received(), received);
        }
    }
}

#[tokio::test]
async fn what_an_outage_left_unacked_is_sent_after_a_restart() {
    for yaml in ["otlp_grpc: {GRPC}", "otlp_http: {HTTP}"] {
        let fixture = Fixture::new().await;
        fixture.backend.is_down.store(true, Ordering::SeqCst);
        fixture.run(yaml, traffic(), true).await;
        assert_eq!(fixture.received(), "");
        fixture.backend.is_down.store(false, Ordering::SeqCst);
        let restarted = fixture.run(yaml, Vec::new(), false).await;
        let counts = ["spans", "log_records", "metric_points"]
            .map(|items| metric(&restarted, &format!("{items}_exported")));
        assert_eq!(counts, [2, 1, 1], "{yaml}");
    }
}

#[tokio::test]
async fn scores_that_a_backend_missed_are_sent_after_a_restart() {
    for yaml in ["phoenix: {API}", "langfuse: {API}"] {
        let fixture = Fixture::new().await;
        fixture.backend.is_down.store(true, Ordering::SeqCst);
        fixture.run(yaml, traffic(), true).await;
        fixture.backend.is_down.store(false, Ordering::SeqCst);
        let restarted = fixture.run(yaml, Vec::new(), false).await;
        assert_eq!(metric(&restarted, "scores_exported"), 1, "{yaml}");
        assert_eq!(fixture.received().matches("polite").count(), 1, "{yaml}");
    }
}

#[tokio::test]
async fn score_events_follow_the_setting() {
    for (setting, want) in
        [("", 1), ("signals: [traces]", 0), ("score_events: none", 0), ("score_events: all", 2)]
    {
        let fixture = Fixture::new().await;
        let late = ScoredCase { stage: Stage::Late, ..sized_case(2, 1, 0) };
        fixture
            .run(
                &format!("file: {{FILE, {setting}}}"),
                vec![of_cases([sized_case(1, 1, 0), late])],
                false,
            )
            .await;
        let received = fixture.received();
        assert_eq!(received.matches("gen_ai.evaluation.result").count(), want, "{setting}");
        assert_eq!(received.matches("span 1").count(), 1, "a late score resends no span");
    }
}

#[tokio::test]
async fn a_file_is_private_and_keeps_what_it_had() {
    let fixture = Fixture::new().await;
    let path = fixture.directory.path().join("out");
    fixture.run("scores: {FILE}", traffic(), false).await;
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    for (yaml, lines) in [("scores: {FILE}", 2), ("scores: {FILE, append: false}", 1)] {
        fs::write(&path, "{\"torn").unwrap();
        fixture.run(yaml, traffic(), false).await;
        let text = fixture.received();
        assert_eq!(text.lines().count(), lines);
        serde_json::from_str::<crate::report::ScoreLine<'_>>(text.lines().last().unwrap()).unwrap();
    }
}

#[tokio::test]
async fn headers_are_sent_and_redirects_stay_on_the_host() {
    let fixture = Fixture::new().await;
    let elsewhere = format!("http://{}/v1/traces", fixture.http);
    let check_key = async |headers: http::HeaderMap| match headers.get("x-key") {
        Some(key) if key == "word" => http::StatusCode::OK,
        _ => http::StatusCode::UNAUTHORIZED,
    };
    let router = Router::new()
        .route("/away/v1/traces", post(async move || Redirect::temporary(&elsewhere)))
        .route("/near/v1/traces", post(async || Redirect::temporary("/here")))
        .route("/get/v1/traces", post(async || Redirect::to("/here")))
        .route("/here", axum::routing::any(check_key));
    let listener = Listener::bind("test", &Endpoint::localhost(0)).await.unwrap();
    let address = listener.address();
    tokio::spawn(listener.serve(router, CancellationToken::new()));
    for (path, exported) in [("near", 2), ("away", 0), ("get", 0)] {
        let yaml = format!(
            r#"otlp_http: {{endpoint: 'http://{address}/{path}', signals: [traces], headers: {{x-key: "word\n"}}}}"#
        );
        let shared = fixture.run(&yaml, traffic(), exported == 0).await;
        let counts = ["spans_exported", "spans_dropped"].map(|name| metric(&shared, name));
        assert_eq!(counts, [exported, 0]);
    }
    assert_eq!(fixture.received(), "");
}

#[tokio::test]
async fn a_partial_success_is_read_however_much_it_explains() {
    let response = ExportResponse { rejected: 1, message: "too old; ".repeat(20_000) };
    let message = response.encode(Signal::Traces, Encoding::Proto).to_vec();
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let router = Router::new()
        .route("/v1/traces", axum::routing::post(message))
        .fallback(([("grpc-status", "0")], framed));
    let listener = Listener::bind("test", &Endpoint::localhost(0)).await.unwrap();
    let (address, stop) = (listener.address().to_string(), CancellationToken::new());
    tokio::spawn(listener.serve(router, stop));
    for exporter in ["otlp_grpc: {GRPC}", "otlp_http: {HTTP}"] {
        let fixture =
            Fixture { grpc: address.clone(), http: address.clone(), ..Fixture::new().await };
        let shared = fixture.run(exporter, vec![of_cases([sized_case(1, 3, 10)])], false).await;
        let counts = ["spans_exported", "rejected"].map(|name| metric(&shared, name));
        assert_eq!(counts, [2, 1], "{exporter}");
    }
}

#[tokio::test]
async fn the_collectors_settings_deliver() {
    for yaml in [
        "otlp_grpc: {GRPC, compression: snappy, keepalive: {time: 30s, permit_without_stream: true}}",
        "otlp_grpc: {GRPC, compression: '', sending_queue: {enabled: true, queue_size: 5000}}",
        "otlp_http: {HTTP, compression: lz4, keepalive: {enabled: false}}",
    ] {
        let fixture = Fixture::new().await;
        assert_eq!(
            metric(&fixture.run(yaml, traffic(), false).await, "spans_exported"),
            2,
            "{yaml}"
        );
    }
}

#[tokio::test]
async fn a_proxy_gets_the_request_with_its_listed_headers() {
    let fixture = Fixture::new().await;
    let (seen, mut requests) = tokio::sync::mpsc::channel(1);
    let note = async move |uri: http::Uri, headers: http::HeaderMap| {
        let values = ["x-key", "proxy-authorization"].map(|name| headers[name].to_str().unwrap());
        seen.send(format!("{uri} {}", values.join(" "))).await.unwrap();
    };
    let proxy = Listener::bind("test", &Endpoint::localhost(0)).await.unwrap();
    let yaml = format!(
        "otlp_http: {{HTTP, proxy_url: 'http://a:b@{}', signals: [traces], headers: [{{name: x-key, value: 7}}]}}",
        proxy.address()
    );
    tokio::spawn(proxy.serve(Router::new().fallback(note), CancellationToken::new()));
    fixture.run(&yaml, traffic(), false).await;
    assert_eq!(fixture.received(), "");
    assert_eq!(
        requests.try_recv().unwrap(),
        format!("http://{}/v1/traces 7 Basic YTpi", fixture.http)
    );
}

#[tokio::test]
async fn prometheus_serves_metrics_and_health() {
    let shared = ServiceHandles::default();
    let mut dispatcher = dispatcher(&shared);
    let running = start("prometheus: {endpoint: '127.0.0.1:0'}", &mut dispatcher, &shared).await;
    let tls = crate::net::tls::ClientTls::default().client_config().unwrap();
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap();
    let get = async |path| {
        let response =
            client.get(format!("http://{}/{path}", running.addresses()[0].1)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    assert_eq!((get("healthz").await.0, get("readyz").await.0), (200, 503));
    shared.readiness.set_probe(|| Ok(()));
    assert_eq!(get("readyz").await.0, 200);
    shared.readiness.set_probe(|| Err("the disk is full".into()));
    assert_eq!(get("readyz").await, (503, "the disk is full\n".into()));

    dispatcher.ship(of_cases([sized_case(1, 1, 0)]));
    let (_, page) = get("metrics").await;
    assert!(
        page.contains("evalcol_evaluations_total{") && page.contains("evalcol_build_info{"),
        "{page}"
    );
    assert_eq!(page.contains("\nprocess_cpu_seconds_total "), cfg!(target_os = "linux"));
}

#[test]
fn mistakes_are_named_without_secrets() {
    for (yaml, want) in [
        ("otlp_http: {endpoint: 'user:hunter2@host:4318'}", "expected a URL"),
        ("otlp_http: {endpoint: 'http://host/v1/traces'}", "traces_endpoint"),
        ("otlp_http: {traces_endpoint: 'http://host'}", "logs have nowhere to go"),
        ("otlp_http: {endpoint: 'http://host', headers: {a: \"hunter2\\nb\"}}", "header `a`"),
        ("otlp_http: {endpoint: 'http://host', signals: []}", "would send nothing"),
        (
            "otlp_http: {endpoint: 'http://a', headers: [{name: a, value: hunter2}, {name: a, value: b}]}",
            "headers[1]: `a` is listed twice",
        ),
        ("otlp_http: {endpoint: 'http://a', proxy_url: 'socks5://me:hunter2@b'}", "expected a URL"),
        ("otlp_http: {endpoint: 'http://a', auth: {authenticator: b}}", "`headers: {authorization"),
        ("otlp_grpc: {endpoint: 'a:1', compression: lz4}", "over gRPC"),
        ("otlp_grpc: {endpoint: 'a:1', sending_queue: {enabled: false}}", "cannot be turned off"),
        ("otlp_grpc: {endpoint: 'a:1', sending_queue: {storage: b}}", "top-level `storage`"),
        ("otlp_grpc: {endpoint: host}", "host:port"),
        ("otlp_grpc: {endpoint: 'a:1', sending_queue: {batch: {max_size: 8192}}}", "sizer: bytes"),
        ("otlp_grpc: {endpoint: 'a:1', retry_on_failure: {multiplier: -1}}", "multiplier"),
        ("otlp_grpc: {endpoint: 'a:1', tls: {ca_file: absent.crt}}", "absent.crt"),
        ("phoenix: {endpoint: 'user:hunter2@host'}", "`endpoint`: expected a URL"),
        ("phoenix: {api_key: \"hunter2\\nb\"}", "header `authorization`"),
        ("langfuse: {endpoint: ''}", "say where Langfuse is"),
        ("langfuse: {endpoint: 'http://host', environment: 'a b'}", "`environment` must be"),
        ("file: {path: absent/spans.jsonl}", "no directory absent"),
        ("debug: {redact: {mask: [emial]}}", "email"),
        ("debug: {redact: true}", "expected `none`"),
    ] {
        let error = from_str(yaml).and_then(|configs| check(&configs)).unwrap_err().to_string();
        assert!(
            error.starts_with("config:1") && error.contains(want) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

/// Metric names are literals, so the source says which there are, however seldom one appears.
#[test]
fn every_metric_is_in_the_manual() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = fs::read_to_string(root.join("docs/metrics.md")).unwrap();
    let literal = regex::Regex::new(r#""(evalcol_[a-z_]+[a-z])""#).unwrap();
    let (mut paths, mut source) = (vec![root.join("src")], String::new());
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) if path.to_string_lossy().rsplit("/src/").next().unwrap().contains("tests") => {}
            Err(_) => {
                source += fs::read_to_string(path)
                    .unwrap_or_default()
                    .split("\nmod tests {")
                    .next()
                    .unwrap()
            }
        }
    }
    let names: Vec<_> = literal.captures_iter(&source).map(|found| found[1].to_owned()).collect();
    let missing: Vec<_> =
        names.iter().filter(|name| !manual.contains(&format!("`{name}`"))).collect();
    assert!(names.len() > 30 && missing.is_empty(), "add {missing:?} to docs/metrics.md");
}
