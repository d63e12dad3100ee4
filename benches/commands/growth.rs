//! How cost grows with the input, and how speed grows with workers.

use crate::common::workload::WorkloadShape;
use crate::common::{Result, yes_or_no};
use crate::runner::Runner;

const MAX_GROWTH: f64 = 12.0;
/// Two workers should be close to twice as fast as one.
const MIN_SPEED_UP: f64 = 1.7;

const COMMANDS: [&str; 6] = [
    "eval --config evaluators.yaml",
    "eval --config expressions.yaml",
    "eval --config no_pii.yaml",
    "inspect",
    "inspect --json",
    "explain --config evaluators.yaml",
];

/// What grows, and the number and shape of the traces at 1 and at 10 times the size.
type Axis = (&'static str, fn(usize) -> (usize, WorkloadShape));

const AXES: [Axis; 4] = [
    ("1,000 traces", |times| (1000 * times, WorkloadShape::DEFAULT)),
    ("1,000 spans in a trace", |times| {
        (8, WorkloadShape { steps: 333 * times, ..WorkloadShape::DEFAULT })
    }),
    ("A depth of 300", |times| {
        (8, WorkloadShape { steps: 300 * times, nested: true, ..WorkloadShape::DEFAULT })
    }),
    ("100 KB of messages", |times| {
        (
            40,
            WorkloadShape {
                prompt_bytes: 100_000 * times,
                request_spans: 10,
                ..WorkloadShape::DEFAULT
            },
        )
    }),
];

pub fn table(runner: &Runner) -> Result<()> {
    println!(
        "| From | Command | CPU ms | At 10 times that | Ratio | At most {MAX_GROWTH} \
         |\n|---|---|--:|--:|--:|---|"
    );
    for (axis, input) in AXES {
        let [small, large] =
            [1, 10].map(input).map(|(traces, shape)| runner.traces(traces, shape, "pb"));
        let files = [small?, large?];
        for command in COMMANDS {
            row(runner, axis, command, files.each_ref().map(|file| format!("{command} {file}")))?;
        }
    }
    let file = runner.traces(1000, WorkloadShape::DEFAULT, "pb")?;
    for (command, from, input) in
        [("eval", 50, &*file), ("explain", 50, &*file), ("validate", 500, "")]
    {
        let configs = [runner.evaluators(from)?, runner.evaluators(10 * from)?];
        let commands = configs.map(|config| format!("{command} --config {config} {input}"));
        row(runner, &format!("{from} evaluators"), command, commands)?;
    }
    Ok(())
}

fn row(runner: &Runner, axis: &str, name: &str, commands: [String; 2]) -> Result<()> {
    let [small, large] = runner.medians(commands)?.map(|cost| cost.cpu * 1e3);
    let (ratio, met) = (large / small, yes_or_no(large <= MAX_GROWTH * small));
    println!("| {axis} | `{name}` | {small:.0} | {large:.0} | {ratio:.1} | {met} |");
    Ok(())
}

pub fn workers(runner: &Runner) -> Result<()> {
    println!(
        "| `eval` on | Wall ms, 1 worker | CPU ms | Wall ms, 2 workers | CPU ms | Speed-up | At least \
         {MIN_SPEED_UP} |\n|---|--:|--:|--:|--:|--:|---|"
    );
    for (traces, extension, more) in [
        (2500, "pb", ""),
        (25_000, "pb", ""),
        (25_000, "pb", "--scores /dev/null"),
        (25_000, "jsonl", ""),
    ] {
        let file = runner.traces(traces, WorkloadShape::DEFAULT, extension)?;
        let eval =
            |workers| format!("eval --config evaluators.yaml {file} {more} --workers {workers}");
        let [one, two] = runner.medians([1, 2].map(eval))?;
        let [before, after] =
            [one, two].map(|it| format!("{:.0} | {:.0}", it.wall * 1e3, it.cpu * 1e3));
        let speed_up = one.wall / two.wall;
        let met = yes_or_no(speed_up >= MIN_SPEED_UP);
        println!(
            "| {traces} traces, {extension} {more} | {before} | {after} | {speed_up:.2} | {met} |"
        );
    }
    Ok(())
}
