//! Measures how near `evalcol eval` and Phoenix come to the rate that a judge allows.
//!
//! Run it with `cargo bench --bench judge -- --help`; `docs/judges.md` has the method.
//!
//! Invariant: a run in which any case lacks its verdict gives an error and no figure.

#[path = "../common/mod.rs"]
mod common;
mod mock;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use common::{Result, quantile, stdout_of};
use mock::{CONCURRENCY, LATENCY, MockJudge};
use serde_json::{Value, json};

const PROMPT: &str =
    "Is the answer right?\n<question>{input}</question>\n<answer>{output}</answer>";

/// Has each subject classify distinct cases with a mock judge, and prints the rates.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench judge --")]
struct Options {
    /// The evalcol binary.
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_evalcol"))]
    evalcol: PathBuf,
    /// How many cases evalcol judges.
    #[arg(long, default_value_t = 20_480)]
    cases: usize,
    /// A Python with arize-phoenix-evals and openai, as tests/peers/install makes. Without it Phoenix is left out.
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// How many cases Phoenix judges.
    #[arg(long, default_value_t = 5120)]
    phoenix_cases: usize,
    /// How often each subject is measured.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, strum::Display)]
enum Subject {
    #[strum(to_string = "`evalcol eval`, `max_concurrency: 256`")]
    Told,
    #[strum(to_string = "`evalcol eval`, finding the concurrency itself")]
    Adaptive,
    #[strum(to_string = "Phoenix `async_evaluate_dataframe`, `concurrency=256`")]
    Phoenix,
}

fn main() -> ExitCode {
    common::main(|| compare(&Options::parse()))
}

fn compare(options: &Options) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let possible = CONCURRENCY as f64 / LATENCY.as_secs_f64();
    println!("The judge allows {possible} calls a second. Medians of {}.\n", options.rounds);
    println!("| Subject | Cases | Verdicts/s | Range | Of the possible |\n|---|--:|--:|--:|--:|");
    let phoenix = options.python.as_ref().map(|_| (Subject::Phoenix, options.phoenix_cases));
    for (subject, cases) in [(Subject::Told, options.cases), (Subject::Adaptive, options.cases)]
        .into_iter()
        .chain(phoenix)
    {
        let mut rates = Vec::new();
        for _ in 0..options.rounds {
            let judge = runtime.block_on(MockJudge::start())?;
            let seconds = match (subject, &options.python) {
                (Subject::Phoenix, Some(python)) => time_phoenix(python, &judge, cases)?,
                _ => {
                    time_evalcol(&options.evalcol, &judge, cases, matches!(subject, Subject::Told))?
                }
            };
            let (answered, refused) = judge.calls();
            if answered != cases {
                return Err(format!("{subject}: {answered} calls for {cases} cases").into());
            }
            eprintln!("  {subject}: {seconds:.2} s, {refused} calls refused");
            rates.push(cases as f64 / seconds);
        }
        let [low, median, high] = [0.0, 0.5, 1.0].map(|share| quantile(rates.clone(), share));
        println!(
            "| {subject} | {cases} | {median:.0} | {low:.0}-{high:.0} | {:.1}% |",
            100.0 * median / possible
        );
    }
    Ok(())
}

/// The whole command is timed: reading, counting the calls, judging, the cache on disk and the report.
fn time_evalcol(evalcol: &Path, judge: &MockJudge, cases: usize, is_told: bool) -> Result<f64> {
    let directory = tempfile::tempdir()?;
    let classifier = json!({"prompt_template": PROMPT, "choices": {"right": 1, "wrong": 0}});
    let mut config =
        json!({"judge": judge.config(), "evaluators": [{"ClassificationEvaluator": classifier}]});
    config["judge"]["cache"] = json!({"directory": "cache"});
    config["judge"]["max_concurrency"] = json!(is_told.then_some(CONCURRENCY));
    fs::write(directory.path().join("config.json"), config.to_string())?;
    let mut traces = BufWriter::new(File::create(directory.path().join("traces.jsonl"))?);
    (1..=cases).try_for_each(|number| writeln!(traces, "{}", trace(number)))?;
    traces.flush()?;

    let mut command = Command::new(std::path::absolute(evalcol)?);
    command
        .args(["eval", "--config", "config.json", "traces.jsonl", "--scores", "-"])
        .current_dir(&directory);
    let start = Instant::now();
    let scores = stdout_of(&mut command)?;
    let seconds = start.elapsed().as_secs_f64();
    match scores.matches(r#""outcome":"pass""#).count() {
        verdicts if verdicts == cases => Ok(seconds),
        verdicts => Err(format!("evalcol gave {verdicts} verdicts for {cases} cases").into()),
    }
}

/// Only the evaluation is timed, not the imports or building the dataframe.
fn time_phoenix(python: &Path, judge: &MockJudge, cases: usize) -> Result<f64> {
    let mut command = Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/judge/with_phoenix.py"));
    command.args([judge.base_url(), cases.to_string(), CONCURRENCY.to_string(), PROMPT.to_owned()]);
    command.envs([("PHOENIX_TELEMETRY_ENABLED", "false"), ("OTEL_SDK_DISABLED", "true")]);
    Ok(stdout_of(&mut command)?.trim().parse()?)
}

fn trace(number: usize) -> Value {
    let text = |key, text: String| json!({"key": key, "value": {"stringValue": text}});
    let span = json!({
        "traceId": format!("{number:032x}"),
        "spanId": format!("{number:016x}"),
        "name": "answer",
        "attributes": [
            text("input.value", format!("What is twice {number}?")),
            text("output.value", format!("It is {}.", 2 * number)),
        ],
    });
    json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
}
