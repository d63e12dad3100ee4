//! Measures the CPU and memory that evalcol and other collectors spend on each span.
//!
//! Run it with `cargo bench --bench pipeline -- --help`; `docs/performance.md` has the method.

#[path = "../common/mod.rs"]
mod common;
mod kafka;
#[path = "../judge/mock.rs"]
mod mock_judge;
mod outage;
mod paths;
mod protocol;
mod replay;
mod round;
mod sender;
mod sink;
mod subject;
mod table;
mod usage;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgAction, Parser, value_parser};

use common::Result;
use common::workload::{Stream, Workload, WorkloadShape};
use protocol::{Encoding, Protocol, Transport};
use subject::{Programs, Subject};
use table::Series;

#[global_allocator]
static ALLOCATOR: evalcol::Allocator = evalcol::Allocator;

/// Sends a paced load through each subject, checks that it all arrives, and prints what it cost.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench pipeline --", args_override_self = true)]
struct Options {
    /// Run the named paths, or all of them, into one table. Other options override a path's own.
    #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 0.., value_parser = paths::names())]
    paths: Option<Vec<String>>,
    /// Fill a Kafka topic for `--seconds`, then read it with evalcol and the Collector. Needs `--features kafka`.
    #[arg(long)]
    kafka: bool,
    /// The workloads to run.
    #[arg(long, action = ArgAction::Set, value_delimiter = ',', default_value = "agent,service")]
    workload: Vec<Workload>,
    /// The programs to measure.
    #[arg(long, action = ArgAction::Set, value_delimiter = ',', default_value = "evalcol,collector,tail-sampling")]
    subject: Vec<Subject>,
    /// Seconds of steady load that are measured.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// Seconds of load before the measurement starts.
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    warmup: u32,
    /// How often each subject is measured; the subjects take turns.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Spans a second [default: the workload's own].
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pace: Option<u32>,
    #[command(flatten)]
    shape: WorkloadShape,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    programs: Programs,
    /// Measure nothing: write one workload as length-prefixed protobuf, for `evalcol eval`.
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// How many traces `--write` writes.
    #[arg(long, default_value_t = 10_000, requires = "write")]
    traces: usize,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    common::main(|| {
        let options = Options::parse();
        match &options.write {
            Some(path) => write(&options, path),
            None => compare(&options),
        }
    })
}

fn write(options: &Options, path: &Path) -> Result<()> {
    let [workload] = options.workload[..] else {
        return Err("--write needs one --workload".into());
    };
    let mut file = File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut stream = Stream::new(workload, options.shape, options.traces);
    stream.requests().try_for_each(|request| request.write(&mut file))
}

// One thread sends and receives, which leaves the other cores to the subject.
#[tokio::main(flavor = "current_thread")]
async fn compare(options: &Options) -> Result<()> {
    let Protocol { transport, encoding, compression, export_compression, .. } = options.protocol;
    if (transport, encoding) == (Transport::Grpc, Encoding::Json) {
        return Err("gRPC carries only protobuf".into());
    }
    if let Some(names) = &options.paths {
        return paths::run(names).await;
    }
    if options.kafka {
        return kafka::run(options).await;
    }
    if let Some(limit) = options.programs.outage {
        for &workload in &options.workload {
            outage::run(options, workload, limit).await?;
        }
        return Ok(());
    }
    let mut results = Vec::new();
    for &workload in &options.workload {
        results.push((workload, take_turns(options, workload).await?));
    }
    println!(
        "OTLP over {transport}; in: {encoding}, compression {compression}; out: proto, compression \
         {export_compression}. Medians of {} x {} s.\n",
        options.rounds, options.seconds,
    );
    table::print(&results);
    Ok(())
}

/// Interleaves the subjects' rounds, so that a noisy minute falls on all of them.
async fn take_turns(options: &Options, workload: Workload) -> Result<Vec<Series>> {
    let pace = options.pace.unwrap_or(workload.pace());
    let spans = (options.warmup + options.seconds) as usize * pace as usize;
    let traces = spans.div_ceil(options.shape.spans_per_trace());
    let mut stream = Stream::new(workload, options.shape, traces);
    eprintln!("{workload}: {pace} spans a second, {:.0} bytes each", stream.span_size());

    let mut all: Vec<_> =
        options.subject.iter().map(|&subject| Series { subject, rounds: Vec::new() }).collect();
    for number in 1..=options.rounds {
        for Series { subject, rounds } in &mut all {
            let figures = round::run(options, *subject, &mut stream, pace).await?;
            let behind = figures.spans_per_second < 0.95 * f64::from(pace);
            let remark = if behind { " (fell behind the pace)" } else { "" };
            eprintln!("  round {number}, {subject}: {:.2} µs a span{remark}", figures.cpu());
            rounds.push(figures);
        }
    }
    Ok(all)
}
