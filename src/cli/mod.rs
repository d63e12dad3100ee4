//! The command line, with one file for each command. Results go to stdout; logs and progress go to stderr.

// These macros panic on a closed pipe; `streams` does not.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod alerts;
mod backlog;
mod compare;
mod completions;
mod components;
mod config_files;
mod demo;
mod eval;
mod explain;
mod health;
mod help;
mod inputs;
mod inspect;
mod outputs;
mod run;
mod schema;
mod streams;
mod validate;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::evaluator::Registry;

/// Scores production traces with span queries, code checks and LLM judges.
#[derive(Parser)]
#[command(name = "evalcol", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Receive traces, score them and pass them on
    Run(run::Arguments),
    /// Watch a made-up agent's traffic being scored; needs no key and no network
    Demo(demo::Arguments),
    /// Score recorded traces, and hold the results against the objectives
    Eval(eval::Arguments),
    /// Show each recorded span tree, and the question, answer, tools and documents found in it
    Inspect(inspect::Arguments),
    /// Say why each evaluator passed, failed or was skipped, and show judge prompts without sending them
    Explain(explain::Arguments),
    /// Say what changed between two score files, and whether it is more than chance
    Compare(compare::Arguments),
    /// Check a config, and list each outside destination with what it will receive
    Validate(validate::Arguments),
    /// Print Prometheus alerting rules for a config's objectives and its pipeline
    Alerts(alerts::Arguments),
    /// Ask a running evalcol whether it is ready; the status is 0 if so, and 1 if not
    Health(health::Arguments),
    /// Show, send again or delete refused data, and the backlogs of removed exporters
    Backlog(backlog::Arguments),
    /// Print the JSON Schema of the config
    Schema,
    /// List the receivers, evaluators and exporters that a config can name
    Components(components::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

/// A command's exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// All is well.
    Success = 0,
    /// An objective was missed, a regression found or a health check failed.
    Missed = 1,
    /// Bad usage, config or input.
    Invalid = 2,
    /// There was too little data to tell.
    Inconclusive = 3,
}

/// An error that stops a command. It is printed, and the exit status is [`Exit::Invalid`].
type CommandError = Box<dyn std::error::Error + Send + Sync>;

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    main_with(&Registry::builtin())
}

/// Like [`main`], but every command uses the evaluators of `registry`.
pub fn main_with(registry: &Registry) -> ExitCode {
    crate::util::allocator::keep_buffers();
    let Arguments { command } = Arguments::from_arg_matches(&help::command().get_matches())
        .unwrap_or_else(|error| error.exit());
    start_logging();
    let exit = dispatch(command, registry).unwrap_or_else(|failure| {
        streams::print_message(format_args!("error: {failure}"));
        Exit::Invalid
    });
    ExitCode::from(exit as u8)
}

fn dispatch(command: Command, registry: &Registry) -> Result<Exit, CommandError> {
    match command {
        Command::Run(arguments) => run::run(&arguments, registry),
        Command::Demo(arguments) => demo::run(&arguments, registry),
        Command::Eval(arguments) => eval::run(&arguments, registry),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments, registry),
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Validate(arguments) => validate::run(&arguments, registry),
        Command::Alerts(arguments) => alerts::run(&arguments, registry),
        Command::Health(arguments) => health::run(&arguments),
        Command::Backlog(arguments) => backlog::run(&arguments),
        Command::Schema => schema::run(registry),
        Command::Components(arguments) => components::run(&arguments, registry),
        Command::Completions(arguments) => completions::run(&arguments),
    }
}

fn start_logging() {
    let filter = EnvFilter::try_from_env("EVALCOL_LOG")
        .unwrap_or_else(|_| EnvFilter::new("warn,evalcol=info"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Otherwise the subscriber reports a closed or full stderr on stderr, which panics.
        .log_internal_errors(false)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
}
