//! What the benchmarks share: made-up traffic, running programs, and medians.

#![allow(dead_code, reason = "each benchmark uses its own part")]

mod agent;
pub mod evaluators;
mod logs;
mod prose;
mod service;
pub mod spans;
pub mod workload;

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The `main` of a benchmark.
pub fn main(measure: impl FnOnce() -> Result<()>) -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, with arguments meant for tests.
    if !env::args_os().any(|argument| argument == "--bench") {
        eprintln!("nothing is measured without --bench, which `cargo bench` passes");
    } else if let Err(error) = measure() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// The path of a file that `tests/peers/install` installs.
pub fn peer(file: &str) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("EVALCOL_PEERS")
        .or_else(|| Some(cache?.join("evalcol-peers")))
        .map(|peers| peers.join(file))
        .filter(|path| path.exists())
        .ok_or_else(|| format!("{file} is not installed: run tests/peers/install").into())
}

/// What `command` prints, if it succeeds.
pub fn stdout_of(command: &mut Command) -> Result<String> {
    command.env("NO_PROXY", "127.0.0.1").stdin(Stdio::null()).stdout(Stdio::piped());
    let output = command.output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// The value that `share` of `values` are below: 0 is the least, 0.5 the median and 1 the greatest.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = share * (values.len() - 1) as f64;
    f64::midpoint(values[rank.floor() as usize], values[rank.ceil() as usize])
}

/// A table's cell for whether a target was met.
pub fn yes_or_no(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "**no**" }
}
