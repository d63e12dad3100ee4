//! Measures the commands: on small and large inputs, on each convention, and as their input grows.
//!
//! Run it with `cargo bench --bench commands -- --help`; `docs/performance.md` has the method.
//!
//! Invariant: a command that fails gives an error and no figure.

#[path = "../common/mod.rs"]
mod common;
mod conventions;
mod growth;
mod pydantic;
mod runner;
mod sizes;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};

use common::Result;
use runner::Runner;

/// Runs evalcol's commands on made-up and recorded traces, and prints what they cost.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench commands --")]
struct Options {
    /// The tables to make.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "start,sizes,conventions,growth,workers,pydantic"
    )]
    table: Vec<Table>,
    /// How often each command is measured.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// The evalcol binary.
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_evalcol"))]
    evalcol: PathBuf,
    /// Write the inputs here and keep them, for a profiler.
    #[arg(long, value_name = "DIRECTORY")]
    keep: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Table {
    /// Commands that read no traces, and `run` until it listens.
    Start,
    /// Commands that read traces or scores, on small and large inputs.
    Sizes,
    /// The recording of each library in the corpus.
    Conventions,
    /// Ten times the traces, spans, depth, text or evaluators.
    Growth,
    /// `eval` with two workers against one.
    Workers,
    /// `eval` against Pydantic Evals.
    Pydantic,
}

fn main() -> ExitCode {
    common::main(|| measure(Options::parse()))
}

fn measure(options: Options) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let directory = options.keep.as_deref().unwrap_or(temporary.path());
    let runner = Runner::new(&options.evalcol, directory, options.rounds)?;
    println!("Medians of {}.", options.rounds);
    for table in options.table {
        println!();
        match table {
            Table::Start => sizes::start(&runner),
            Table::Sizes => sizes::commands(&runner),
            Table::Conventions => conventions::table(&runner),
            Table::Growth => growth::table(&runner),
            Table::Workers => growth::workers(&runner),
            Table::Pydantic => pydantic::table(&runner),
        }?;
    }
    Ok(())
}
