//! The real binary under a random mix of faults: destination errors, token rotation, config changes,
//! stops, kills, refused spans and large values.
//!
//! `EVALCOL_CHAOS_ROUNDS` sets how often each fault happens, and `EVALCOL_SEED` their order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::*;
use crate::support::{CommandOutput, Evalcol, Loopback, evalcol};

const MEMORY_MIB: usize = 192;
/// The destination answers 400 to a request with a span of this name, until the end of the test.
const UNWANTED: &str = "unwanted";
const SCORES: [&str; 3] = ["safe", "IsJson", "polite"];

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// The destination answers with this status. 200 stands for a login page.
    Outage(u16),
    RotateToken,
    Reload,
    RemoveExporterAndRollBack,
    Stop,
    Kill,
    RefusedSpan,
    LargeValue,
}

/// An OTLP backend that wants a token, and that has outages.
#[derive(Default)]
struct Destination {
    token: u32,
    outage: Option<u16>,
    takes_everything: bool,
    /// How many requests it has refused, by status.
    refusals: BTreeMap<u16, usize>,
    spans: BTreeSet<(Vec<u8>, Vec<u8>)>,
}

impl Destination {
    fn answer(&mut self, path: &str, headers: &HeaderMap, body: Bytes) -> Response {
        let traces = (path == "/v1/traces").then(|| TracesData::decode(body).unwrap());
        let resources = traces.unwrap_or_default().resource_spans.into_iter();
        let spans = Vec::from_iter(resources.flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
        let is_unwanted = !self.takes_everything && spans.iter().any(|span| span.name == UNWANTED);
        let refusal = (self.outage)
            .or((headers["authorization"] != format!("Bearer t{}", self.token)).then_some(401))
            .or(is_unwanted.then_some(400));
        let Some(status) = refusal else {
            self.spans.extend(spans.iter().map(key));
            return StatusCode::OK.into_response();
        };
        *self.refusals.entry(status).or_default() += 1;
        (StatusCode::from_u16(status).unwrap(), Html("<!doctype html><h1>Sign in</h1>"))
            .into_response()
    }
}

/// Passes every case. Every other verdict takes longer than `judge.hold`.
fn judge() -> Loopback {
    let rng = Arc::new(Mutex::new(Rng::with_seed(1)));
    Loopback::serve(move |_: Bytes| {
        let delay = Duration::from_millis(if rng.lock().bool() { 150 } else { 0 });
        async move {
            tokio::time::sleep(delay).await;
            let content = json!({"reason": "It is.", "pass": true, "score": 1.0}).to_string();
            axum::Json(json!({"choices": [{"message": {"content": content}}]}))
        }
    })
}

/// One storage directory, the processes that use it in turn, and what they have acknowledged.
struct Run {
    directory: TempDir,
    destination: Arc<Mutex<Destination>>,
    backend: Loopback,
    judge: Loopback,
    process: Option<Evalcol>,
    acknowledged: BTreeSet<(Vec<u8>, Vec<u8>)>,
    /// The number of the last trace. Its root has not been sent yet.
    traces: u64,
}

impl Run {
    fn new() -> Self {
        let destination = Arc::new(Mutex::new(Destination::default()));
        let shared = Arc::clone(&destination);
        let backend = Loopback::serve(move |uri: Uri, headers: HeaderMap, body: Bytes| {
            std::future::ready(shared.lock().answer(uri.path(), &headers, body))
        });
        let (directory, acknowledged) = (TempDir::new().unwrap(), BTreeSet::new());
        let mut run = Self {
            directory,
            destination,
            backend,
            judge: judge(),
            process: None,
            acknowledged,
            traces: 1,
        };
        run.rotate_token();
        run.restart();
        run.send([leaf(1)]);
        run
    }

    fn config(&self, with_exporter: bool) -> String {
        let otlp = format!(
            "otlp_http: {{endpoint: '{}', compression: none, \
             headers: {{authorization: 'Bearer ${{file:token}}'}}, \
             retry_on_failure: {{initial_interval: 10ms, max_interval: 100ms}}}}",
            self.backend.url
        );
        format!(
            "assembler: {{quiet: 20ms, recovery: 50ms}}\n\
             shutdown_timeout: 2s\n\
             limits: {{memory_mib: {MEMORY_MIB}, workers: 2}}\n\
             exporters: {{scores: {{path: scores.jsonl}}, {}}}\n\
             judge: {{model: 'mock:m', hold: 50ms, providers: {{mock: {{base_url: '{}'}}}}}}\n\
             evaluators:\n\
             - NoMatchingSpan: {{query: {{name_equals: {FORBIDDEN}}}, evaluation_name: safe}}\n\
             - IsJson\n\
             - LLMJudge: {{rubric: It is polite., assertion: {{evaluation_name: polite}}}}",
            if with_exporter { &otlp } else { "" },
            self.judge.url
        )
    }

    fn process(&mut self) -> &mut Evalcol {
        self.process.as_mut().unwrap()
    }

    /// Kills the process if it still runs, and starts another.
    fn restart_with(&mut self, config: &str) {
        self.process = None;
        self.process.insert(Evalcol::start(self.directory.path(), config)).logged("ready");
    }

    fn restart(&mut self) {
        self.restart_with(&self.config(true));
    }

    fn rotate_token(&mut self) {
        let mut destination = self.destination.lock();
        destination.token += 1;
        let [next, token] = ["next", "token"].map(|name| self.directory.path().join(name));
        fs::write(&next, format!("t{}", destination.token)).unwrap();
        fs::rename(next, token).unwrap();
    }

    fn send(&mut self, spans: impl IntoIterator<Item = Span>) {
        let spans = Vec::from_iter(spans);
        let body = request(spans.clone());
        wait_until("an acknowledgement", || self.process().export(&body) == 200);
        self.acknowledged.extend(spans.iter().map(key));
    }

    /// Ends the last trace with this `output`, and begins another, so that one is open at every fault.
    fn next_trace(&mut self, output: String) {
        let value = Some(AnyValue { value: Some(Value::StringValue(output)) });
        let output = KeyValue { key: "output.value".into(), value, ..KeyValue::default() };
        let root = Span { attributes: vec![output], ..root(self.traces) };
        self.traces += 1;
        self.send([root, leaf(self.traces)]);
    }

    fn next_small_trace(&mut self) {
        self.next_trace(json!({"trace": self.traces}).to_string());
    }

    /// Sends traces until the destination has refused one more request with `status`.
    fn send_until_refused(&mut self, status: u16, first: Option<Span>) {
        let destination = Arc::clone(&self.destination);
        let refusals = || destination.lock().refusals.get(&status).copied();
        let before = refusals();
        first.into_iter().for_each(|span| self.send([span]));
        self.next_small_trace();
        wait_until("a refusal", || refusals() > before);
    }

    fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Outage(status) => {
                self.destination.lock().outage = Some(status);
                self.send_until_refused(status, None);
            }
            Fault::RotateToken => self.rotate_token(),
            Fault::Reload => self.process().signal("HUP"),
            Fault::RemoveExporterAndRollBack => {
                // The open trace ends first. A process without the exporter would not owe it to it.
                self.inject(Fault::Outage(503));
                self.send([root(self.traces)]);
                self.traces += 1;
                self.wait_for_outcomes();
                self.restart_with(&self.config(false));
                self.process().stop();
                self.restart();
                self.send([leaf(self.traces)]);
            }
            Fault::Stop => {
                self.process().stop();
                self.restart();
            }
            Fault::Kill => self.restart(),
            Fault::RefusedSpan => {
                self.destination.lock().outage = None;
                self.send_until_refused(400, Some(span(self.traces, 3, UNWANTED, 16)));
            }
            Fault::LargeValue => {
                let rows = vec![json!({"id": self.traces, "tags": [1, 2]}).to_string(); 250_000];
                self.next_trace(format!("[{}]", rows.join(",")));
                self.wait_for_outcomes();
            }
        }
    }

    /// The different lines of the score file, by trace and score. A line that is only sent again is the same.
    fn outcomes(&self) -> BTreeMap<(String, String), BTreeSet<String>> {
        let text = fs::read_to_string(self.directory.path().join("scores.jsonl")).unwrap();
        let mut outcomes = BTreeMap::<_, BTreeSet<_>>::new();
        for line in text.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok()) {
            let [trace, name] = ["trace_id", "name"].map(|it| line[it].as_str().unwrap().into());
            outcomes.entry((trace, name)).or_default().insert(line.to_string());
        }
        outcomes
    }

    fn wait_for_outcomes(&self) {
        let wanted = (self.traces as usize - 1) * SCORES.len();
        wait_until("an outcome of every evaluation", || self.outcomes().len() >= wanted);
    }

    fn backlog(&self, action: &str) {
        let mut command = evalcol(self.directory.path());
        command.env("XDG_STATE_HOME", self.directory.path());
        command.args(["backlog", action, "--config", "ports.yaml", "--config", "config.yaml"]);
        let (status, output) = CommandOutput::run(&mut command).together();
        assert_eq!(status, 0, "{output}");
    }
}

#[test]
fn no_mix_of_faults_loses_a_span_or_an_outcome_or_passes_the_memory_limit() {
    use Fault::*;
    let mut rng = Rng::with_seed(setting("EVALCOL_SEED", 1));
    let others = [RotateToken, Reload, RemoveExporterAndRollBack, Stop, Kill, RefusedSpan];
    let outages = [200, 401, 403, 404, 408, 429, 500, 503].map(Outage);
    let round = [&others[..], &others, &outages, &[LargeValue]].concat();
    let mut faults = round.repeat(setting("EVALCOL_CHAOS_ROUNDS", 1) as usize);
    rng.shuffle(&mut faults);

    let mut run = Run::new();
    for fault in faults {
        println!("{fault:?} at trace {}", run.traces);
        run.inject(fault);
        (0..rng.u8(1..4)).for_each(|_| run.next_small_trace());
        sleep(Duration::from_millis(rng.u64(..150)));
        #[cfg(target_os = "linux")]
        assert!(run.process().peak_resident_bytes() <= MEMORY_MIB << 20);
        // An outage may go on through the next faults.
        run.destination.lock().outage.take_if(|_| rng.u8(..3) == 0);
    }
    run.destination.lock().outage = None;
    run.next_small_trace();
    run.wait_for_outcomes();

    // Only a request that was refused for its data may be missing, and it has been set aside.
    run.restart_with(&run.config(true).replace("shutdown_timeout: 2s", "shutdown_timeout: 1m"));
    run.process().stop();
    let delivered = run.destination.lock().spans.len();
    assert!(delivered < run.acknowledged.len(), "nothing was set aside");
    run.destination.lock().takes_everything = true;
    run.backlog("resend");
    let delivered = run.destination.lock().spans.clone();
    let lost_or_invented = Vec::from_iter(delivered.symmetric_difference(&run.acknowledged));
    assert!(lost_or_invented.is_empty(), "{lost_or_invented:?}");

    let outcomes = run.outcomes();
    assert_eq!(outcomes.len(), (run.traces as usize - 1) * SCORES.len());
    for ((_, name), lines) in outcomes {
        assert_eq!(lines.len(), 1, "{lines:#?}");
        // The forbidden leaf came before the fault, and the root after it.
        let failed = lines.iter().all(|line| line.contains(r#""outcome":"fail""#));
        assert!(name != "safe" || failed, "{lines:?}");
    }
}
