//! The `file` exporter.

pub(super) mod output;
mod rotation;
pub(super) mod scores;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use self::output::{Framing, Output};
use self::rotation::Rotation;
use super::helper::lane::Lane;
use super::otlp::{ScoreEvents, Selection, all_signals};
use super::{Context, Destination, Exporter};
use crate::config::Duration;
use crate::otlp::Signal;
use crate::otlp::compression::Compression;
use crate::otlp::response::Encoding;
use crate::redact::Redaction;

/// Writes scored spans, logs and metrics in the Collector's file formats, which `evalcol eval` can read again.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    /// The file. A new one can be read by its owner alone.
    path: PathBuf,
    /// If false, the file is emptied at each start.
    #[serde(default = "crate::config::yes")]
    append: bool,
    /// `json` is a request a line; with `proto`, each request follows its length.
    #[serde(default = "json")]
    format: Encoding,
    /// Compresses each request, which then follows its length whatever the format.
    compression: Option<FileCompression>,
    /// Sets full files aside. A key with no body turns it on.
    #[serde(default, deserialize_with = "crate::config::present")]
    rotation: Option<Rotation>,
    /// Creates the file's directory, for its owner alone.
    #[serde(default)]
    create_directory: bool,
    /// The longest that a request may stay in a buffer. Any value holds, since none is buffered.
    #[serde(rename = "flush_interval")]
    _flush_interval: Option<Duration>,
    /// The traffic to write.
    #[serde(default = "all_signals")]
    signals: Vec<Signal>,
    /// Which scores are also written as log records. By default `late` if `signals` has `logs`, else `none`.
    score_events: Option<ScoreEvents>,
    /// What is masked or removed first.
    #[serde(default)]
    redact: Redaction,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FileCompression {
    Zstd,
}

fn json() -> Encoding {
    Encoding::Json
}

impl File {
    fn selection(&self) -> Selection<'_> {
        Selection { signals: &self.signals, score_events: self.score_events }
    }
}

impl Exporter for File {
    fn check(&self) -> Result<(), String> {
        self.selection().check()?;
        if self.create_directory && !self.path.exists() {
            Ok(())
        } else {
            Output::check(&self.path)
        }
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn redaction(&self) -> Option<&Redaction> {
        Some(&self.redact)
    }

    fn destinations(&self) -> Vec<Destination> {
        self.selection().destinations(|_| self.path.display().to_string())
    }

    fn start(&self, context: &mut Context<'_>) -> Result<(), String> {
        if let Some(directory) =
            self.path.parent().filter(|it| self.create_directory && !it.exists())
        {
            crate::util::fs::create_private_directory(directory)
                .map_err(|error| format!("cannot create {}: {error}", directory.display()))?;
        }
        let (compression, framing) = match (&self.compression, self.format) {
            (None, Encoding::Json) => (Compression::None, Framing::Lines),
            (None, Encoding::Proto) => (Compression::None, Framing::Lengths),
            (Some(FileCompression::Zstd), _) => (Compression::Zstd, Framing::Lengths),
        };
        let sink = Output::open(&self.path, self.append, framing, self.rotation)?;
        for (content, _) in self.selection().contents() {
            let when_full = self.selection().when_full();
            let lane = Lane::local(content, sink.clone());
            context.open(Lane { encoding: self.format, compression, when_full, ..lane });
        }
        Ok(())
    }
}
