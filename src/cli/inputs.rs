//! The `FILE...` arguments, for every command that reads recorded traces.

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::CommandError;
use super::streams::print_message;
use crate::receiver::file::{PassOn, ReadOptions, Recording, RecordingSource};
use crate::util::text::printable;

#[derive(clap::Args)]
pub(super) struct Inputs {
    /// Recorded OTLP: JSON or protobuf, plain, gzip or zstd. A directory is every file under it, and `-` is stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How many threads work on traces [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZero<u8>>,
}

impl Inputs {
    /// The sources that the arguments name. The default is stdin, unless that is a terminal.
    pub(super) fn sources(&self) -> Result<Vec<RecordingSource>, CommandError> {
        match (self.files.is_empty(), io::stdin().is_terminal()) {
            (true, true) => Err("name a file of recorded traces, or pipe one in".into()),
            (true, false) => Ok(vec![RecordingSource::Stdin]),
            (false, _) => Ok(RecordingSource::expand(&self.files)?),
        }
    }

    /// Reads `sources` and prints each problem. If there are problems, the caller exits with status 2.
    pub(super) fn read(&self, sources: &[RecordingSource]) -> Result<Recording, CommandError> {
        self.read_and_pass_on(sources, &|_| Ok(()))
    }

    /// Like [`Self::read`], and hands `pass_on` the telemetry that belongs to no trace.
    pub(super) fn read_and_pass_on(
        &self,
        sources: &[RecordingSource],
        pass_on: PassOn<'_>,
    ) -> Result<Recording, CommandError> {
        let mut options = ReadOptions::default();
        options.workers = self.workers.map_or(options.workers, NonZero::from);
        let bar = match sources.iter().map(RecordingSource::size).sum() {
            Some(bytes) => progress("Reading {bar:30} {bytes} of {total_bytes}, {eta} left", bytes),
            None => progress("Reading {spinner} {bytes}", 0),
        };
        let recording = Recording::read(sources, &options, &|bytes| bar.inc(bytes), pass_on)?;
        drop(bar);
        for problem in recording.contents().problems() {
            print_message(format_args!("error: {}", printable(&problem)));
        }
        Ok(recording)
    }
}

/// A progress bar on stderr, which is shown only on a terminal and is cleared when dropped.
pub(super) fn progress(template: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
