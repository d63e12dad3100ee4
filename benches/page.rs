//! Measures how long the live page takes to answer over a week of history.
//!
//! Run it with `cargo bench --bench page -- --help`; `docs/live-page.md` has the method.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use evalcol::evaluator::{Engine, Registry};
use evalcol::internals::{
    ClientTls, History, Retention, ScoredCase, Stage, StorageChoice, Time, WriteBuffer,
};
use evalcol::otlp::{Request, Signal, json};
use evalcol::report::Reporter;
use evalcol::service::{Config, Service};
use evalcol::trace::Trace;
use fastrand::Rng;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: evalcol::Allocator = evalcol::Allocator;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PORTS: &str = "
receivers: {otlp: {protocols: {http: {endpoint: '127.0.0.1:0'}}}}
exporters: {report: {endpoint: '127.0.0.1:0'}}";
const MINUTE: u64 = 60_000_000_000;
const TRACES_PER_COMBINATION: usize = 20;

/// Writes a history, serves it, and times each view.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench page --")]
struct Options {
    /// Days of history.
    #[arg(long, default_value_t = 7)]
    days: u64,
    /// Services, each of which has two versions and three models.
    #[arg(long, default_value_t = 5)]
    services: usize,
    /// How often each view is asked for.
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    // `cargo test --all-targets` runs this program too, with arguments meant for tests.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let (options, storage, registry) =
        (Options::parse(), tempfile::tempdir()?, Registry::builtin());
    let mut config = Config::parse("bench", &[include_str!("evaluators.yaml"), PORTS].concat())?;
    config.storage = StorageChoice::at(storage.path());
    let engine = Arc::new(config.engine(&registry)?);
    let reporter = config.reporter(&engine, &Registry::builtin())?;
    let mut cases = cases(&engine, 6 * options.services)?;
    let file = storage.path().join("report.sqlite");
    write_history(&file, &reporter, &mut cases, options.days)?;
    println!(
        "{} days, {} scores, {} combinations of dimensions in every step, {} MiB on disk.\n",
        options.days,
        engine.specs().len(),
        6 * options.services,
        file.metadata()?.len() >> 20
    );

    let service = Service::start(config, &registry).await?;
    let (_, address) = service.exporter_addresses()[0];
    let tls = ClientTls::default().client_config()?;
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build()?;
    println!("| Address | Median | Slowest | Size |\n|---|--:|--:|--:|");
    let week =
        ["?", "?where.version=2&", "evaluator?name=says_ok&", "compare?", "skips?", "api/report?"];
    let week = week.map(|view| format!("{view}range={}d", options.days));
    for view in week.into_iter().chain(["?range=24h", "?range=1h"].map(String::from)) {
        let (mut times, mut size) = (Vec::new(), 0);
        for _ in 0..options.rounds {
            let (request, start) = (client.get(format!("http://{address}/{view}")), Time::now());
            size = request.send().await?.error_for_status()?.bytes().await?.len() >> 10;
            times.push(Time::now() - start);
        }
        times.sort();
        let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
        println!("| `/{view}` | {median:.0?} | {slowest:.0?} | {size} KiB |");
    }
    service.stop(std::future::pending()).await;
    Ok(())
}

/// Scored agent runs, with each combination in turn.
fn cases(engine: &Arc<Engine>, combinations: usize) -> Result<Vec<ScoredCase>> {
    let mut rng = Rng::with_seed(1);
    let text = |key: &str, value: &str| json!({"key": key, "value": {"stringValue": value}});
    let mut case = |index: usize| -> Result<ScoredCase> {
        let (combination, id) = (index % combinations, format!("{:032x}", rng.u128(1..)));
        let span = |number: usize, operation: &str, key: &str, name: &str, answer: &str| {
            let messages =
                json!([{"role": "assistant", "parts": [{"type": "text", "content": answer}]}]);
            let attributes = [
                text("gen_ai.operation.name", operation),
                text(key, name),
                text("gen_ai.output.messages", &messages.to_string()),
            ];
            json!({
                "traceId": id, "spanId": format!("{number:016x}"), "name": format!("{operation} {name}"),
                "parentSpanId": if number == 1 { "" } else { "0000000000000001" },
                "startTimeUnixNano": number, "endTimeUnixNano": MINUTE / 60, "attributes": attributes,
            })
        };
        let answer = ["Thanks, your refund for #12345 is on its way. ", "ok "][rng.usize(..2)];
        let (answer, model) = (answer.repeat(40), format!("gpt-4.{}", combination % 3));
        let mut spans = vec![span(1, "invoke_agent", "gen_ai.agent.name", "support", &answer)];
        for step in 1..rng.usize(2..7) {
            let tool = ["lookup_order", "search_policy", "issue_refund"][rng.usize(..3)];
            spans.push(span(2 * step, "execute_tool", "gen_ai.tool.name", tool, ""));
            spans.push(span(2 * step + 1, "chat", "gen_ai.request.model", &model, &answer));
        }
        let resource = [
            text("service.name", &format!("service-{}", combination / 6)),
            text("service.version", &(1 + combination % 2).to_string()),
        ];
        let request = json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"spans": spans}]}]});
        let wire = json::to_wire(Signal::Traces, request.to_string().as_bytes())?;
        let spans = Request::decode(Signal::Traces, wire.into())?.spans().collect();
        let trace = Trace::from_spans(spans).ok_or("a trace has spans")?;
        let evaluations = engine.score(&trace).evaluations;
        Ok(ScoredCase { trace, name: None, evaluations, stage: Stage::Final, time: Time(0) })
    };
    (0..combinations * TRACES_PER_COMBINATION).map(&mut case).collect()
}

/// Gives every minute a quarter of `cases`. A row's size depends on its combinations, not on its count.
fn write_history(
    file: &Path,
    reporter: &Reporter,
    cases: &mut [ScoredCase],
    days: u64,
) -> Result<()> {
    let retention = Retention { age: Duration::from_secs(days * 86_400), ..Retention::default() };
    let (history, now) = (History::open(Some(file), retention)?, Time::now());
    let quarter = cases.len() / 4;
    for hour in (0..days * 24).rev() {
        let mut buffer = WriteBuffer::default();
        for minute in (60 * hour..60 * (hour + 1)).rev() {
            for case in &mut cases[minute as usize % 4 * quarter..][..quarter] {
                case.time = Time(now.0 - minute * MINUTE);
                buffer.add(reporter, case);
            }
        }
        history.write(&buffer, now)?;
    }
    Ok(())
}
