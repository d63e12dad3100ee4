//! `evalcol eval`, from the file to the summary, against Pydantic Evals' `evaluate()` alone.
//!
//! Invariant: it is an error if the two do not pass the same number of evaluations.

use std::process::Command;

use crate::common::workload::WorkloadShape;
use crate::common::{Result, peer, quantile, stdout_of, yes_or_no};
use crate::runner::Runner;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/commands/with_pydantic.py");
const MAX_SHARE_OF_PYDANTIC: f64 = 0.05;

pub fn table(runner: &Runner) -> Result<()> {
    println!(
        "| Traces | `eval`, CPU µs/trace | Pydantic Evals | Ratio | At most {MAX_SHARE_OF_PYDANTIC} \
         |\n|--:|--:|--:|--:|---|"
    );
    // The first fits in memory, and the second is spilled to disk.
    for traces in [2500, 10_000] {
        let file = runner.traces(traces, WorkloadShape::DEFAULT, "pb")?;
        let eval = format!("eval --config evaluators.yaml {file}");
        let scores = stdout_of(&mut runner.command(&format!("{eval} --scores -")))?;
        let passes = scores.matches(r#""outcome":"pass""#).count();

        let (mut own, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..runner.rounds {
            own.push(runner.run(&eval)?.cpu);
            theirs.push(pydantic_seconds(runner, &file, passes)?);
        }
        let [own, theirs] = [own, theirs].map(|all| quantile(all, 0.5) * 1e6 / traces as f64);
        let met = yes_or_no(own <= MAX_SHARE_OF_PYDANTIC * theirs);
        println!("| {traces} | {own:.1} | {theirs:.0} | {:.3} | {met} |", own / theirs);
    }
    Ok(())
}

fn pydantic_seconds(runner: &Runner, file: &str, passes: usize) -> Result<f64> {
    let mut command = Command::new(peer("venv/bin/python")?);
    command.args([SCRIPT, "evaluators.yaml", file]).current_dir(&runner.directory);
    command.env("OTEL_SDK_DISABLED", "true");
    let (seconds, passed): (f64, usize) = serde_json::from_str(&stdout_of(&mut command)?)?;
    if passed != passes {
        return Err(format!("evalcol passed {passes} evaluations, and Pydantic {passed}").into());
    }
    Ok(seconds)
}
