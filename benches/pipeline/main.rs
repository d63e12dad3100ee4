//! Measures the CPU and memory that evalcol and the OpenTelemetry Collector spend on each span.
//!
//! Run it with `cargo bench --bench pipeline -- --help`; `docs/performance.md` has the method.

mod agent;
mod meter;
#[path = "../judge/mock.rs"]
mod mock_judge;
mod outage;
mod protocol;
mod round;
mod sender;
mod service;
mod sink;
mod spans;
mod subject;
mod table;
mod text;
mod workload;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, value_parser};

use protocol::{Encoding, Protocol, Transport};
use spans::SPANS_PER_TRACE;
use subject::{Programs, Subject};
use table::Series;
use workload::{Stream, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Sends a paced load through each subject, checks that it all arrives, and prints what it cost.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench pipeline --")]
struct Options {
    /// The workloads to run.
    #[arg(long, value_delimiter = ',', default_value = "agent,service")]
    workload: Vec<Workload>,
    /// The programs to measure.
    #[arg(long, value_delimiter = ',', default_value = "evalcol,collector,tail-sampling")]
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
    // `cargo test --all-targets` runs this program too, with arguments meant for tests.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        eprintln!("nothing is measured without --bench, which `cargo bench` passes");
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    let outcome = match &options.write {
        Some(path) => write(&options, path),
        None => compare(&options),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Writes the layout of the Collector's file exporter with `format: proto`.
fn write(options: &Options, path: &Path) -> Result<()> {
    let [workload] = options.workload[..] else {
        return Err("--write needs one --workload".into());
    };
    let mut file = File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
    for request in Stream::new(workload, options.traces).requests() {
        file.write_all(&u32::try_from(request.body.len())?.to_be_bytes())?;
        file.write_all(&request.body)?;
    }
    Ok(())
}

// One thread sends and receives, which leaves the other cores to the subject.
#[tokio::main(flavor = "current_thread")]
async fn compare(options: &Options) -> Result<()> {
    let Protocol { transport, encoding, compression, export_compression } = options.protocol;
    if (transport, encoding) == (Transport::Grpc, Encoding::Json) {
        return Err("gRPC carries only protobuf".into());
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
    let mut stream = Stream::new(workload, spans.div_ceil(SPANS_PER_TRACE));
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
