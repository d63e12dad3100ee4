//! Start-up, and each command on a small and a large input.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use crate::common::workload::WorkloadShape;
use crate::common::{Result, quantile};
use crate::runner::Runner;

const SMALL: usize = 10;
const LARGE: usize = 10_000;

const LOOPBACK: &str = "
receivers: {otlp: {protocols: {http: {endpoint: '127.0.0.1:0'}, grpc: {endpoint: '127.0.0.1:0'}}}}
exporters: {prometheus: {endpoint: '127.0.0.1:0'}}";

pub fn start(runner: &Runner) -> Result<()> {
    let many = runner.evaluators(500)?;
    println!("| Command | Wall ms | CPU ms |\n|---|--:|--:|");
    for arguments in [
        "--version",
        "schema",
        "components",
        "validate --config evaluators.yaml",
        &format!("validate --config {many}"),
        "alerts --config evaluators.yaml",
    ] {
        let [cost] = runner.medians([arguments.into()])?;
        println!("| `{arguments}` | {:.1} | {:.1} |", cost.wall * 1e3, cost.cpu * 1e3);
    }
    std::fs::write(runner.directory.join("loopback.yaml"), LOOPBACK)?;
    for config in ["evaluators.yaml", &many] {
        let times = (0..runner.rounds).map(|_| seconds_until_ready(runner, config));
        let millis = quantile(times.collect::<Result<Vec<_>>>()?, 0.5) * 1e3;
        println!("| `run --config {config}`, until it listens | {millis:.1} | |");
    }
    Ok(())
}

fn seconds_until_ready(runner: &Runner, config: &str) -> Result<f64> {
    let state = tempfile::tempdir()?;
    let mut command = runner.command(&format!("run --config loopback.yaml --config {config}"));
    let start = Instant::now();
    let mut child = command.env("XDG_STATE_HOME", state.path()).stderr(Stdio::piped()).spawn()?;
    let mut log = BufReader::new(child.stderr.take().ok_or("stderr is piped")?).lines();
    let is_ready = log.any(|line| line.is_ok_and(|line| line.ends_with("ready")));
    let seconds = start.elapsed().as_secs_f64();
    child.kill()?;
    child.wait()?;
    if is_ready { Ok(seconds) } else { Err("`run` did not start".into()) }
}

pub fn commands(runner: &Runner) -> Result<()> {
    println!(
        "| Command | Input | {SMALL} traces, CPU ms | {LARGE} traces, CPU ms | Wall ms | CPU µs/span \
         |\n|---|---|--:|--:|--:|--:|"
    );
    let eval = "eval --config evaluators.yaml FILE";
    for (command, extension) in [
        (eval, "pb"),
        (eval, "jsonl"),
        (&format!("{eval} --scores FILE.scores"), "pb"),
        (&format!("{eval} --report r.json --report r.html --report r.xml"), "pb"),
        ("eval --config expressions.yaml FILE", "pb"),
        ("eval --config no_pii.yaml FILE", "pb"),
        ("inspect FILE", "pb"),
        ("inspect --json FILE", "pb"),
        ("explain --config evaluators.yaml FILE", "pb"),
        ("explain --config evaluators.yaml FILE --trace 9e3779b97f", "pb"),
        ("compare FILE.scores FILE.scores", "pb"),
    ] {
        let on = |traces| -> Result<String> {
            Ok(command.replace("FILE", &runner.traces(traces, WorkloadShape::DEFAULT, extension)?))
        };
        let [small, large] = runner.medians([on(SMALL)?, on(LARGE)?])?;
        println!(
            "| `{command}` | {extension} | {:.1} | {:.0} | {:.0} | {:.2} |",
            small.cpu * 1e3,
            large.cpu * 1e3,
            large.wall * 1e3,
            large.cpu * 1e6 / (LARGE * WorkloadShape::DEFAULT.spans_per_trace()) as f64,
        );
    }
    Ok(())
}
