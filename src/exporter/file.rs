//! The `file` exporter.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::lane::Lane;
use super::otlp::{ScoreEvents, Selection, all_signals};
use super::output::Lines;
use super::{Context, Destination, Exporter};
use crate::otlp::Signal;
use crate::otlp::response::Encoding;
use crate::redact::Redaction;

/// Writes scored spans, logs and metrics as lines of OTLP/JSON, which `evalcol eval` can read again.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    /// The file. A new one can be read by its owner alone.
    path: PathBuf,
    /// If false, the file is emptied at each start.
    #[serde(default = "yes")]
    append: bool,
    /// The traffic to write.
    #[serde(default = "all_signals")]
    signals: Vec<Signal>,
    /// Which scores are also written as log records. By default `late` if `signals` has `logs`, else `none`.
    score_events: Option<ScoreEvents>,
    /// What is masked or removed first.
    #[serde(default)]
    redact: Redaction,
}

pub(super) fn yes() -> bool {
    true
}

impl File {
    fn selection(&self) -> Selection<'_> {
        Selection { signals: &self.signals, score_events: self.score_events }
    }
}

impl Exporter for File {
    fn check(&self) -> Result<(), String> {
        self.selection().check().and_then(|()| Lines::check(&self.path))
    }

    fn redaction(&self) -> Option<&Redaction> {
        Some(&self.redact)
    }

    fn destinations(&self) -> Vec<Destination> {
        self.selection().destinations(|_| self.path.display().to_string())
    }

    fn start(&self, context: &mut Context<'_>) -> Result<(), String> {
        let sink = Lines::open(&self.path, self.append)?;
        for (content, _) in self.selection().contents() {
            let backlog = self.selection().backlog();
            let lane = Lane::local(content, sink.clone());
            context.open(Lane { encoding: Encoding::Json, backlog, ..lane });
        }
        Ok(())
    }
}
