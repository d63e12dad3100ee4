//! The `scores` exporter.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::output::{Framing, Output};
use super::rotation::Rotation;
use crate::exporter::helper::content::Content;
use crate::exporter::helper::lane::Lane;
use crate::exporter::{Context, Destination, Exporter};
use crate::redact::Redaction;
use crate::report::ScoreLine;

/// Writes the score file: a line of JSON for each evaluation, as `evalcol compare` reads them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::exporter) struct Scores {
    /// The file. A new one can be read by its owner alone.
    path: PathBuf,
    /// If false, the file is emptied at each start.
    #[serde(default = "crate::config::yes")]
    append: bool,
    /// Sets full files aside. A key with no body turns it on.
    #[serde(default, deserialize_with = "crate::config::present")]
    rotation: Option<Rotation>,
    /// What is masked or removed first.
    #[serde(default)]
    redact: Redaction,
}

impl Exporter for Scores {
    fn check(&self) -> Result<(), String> {
        Output::check(&self.path)
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn redaction(&self) -> Option<&Redaction> {
        Some(&self.redact)
    }

    fn destinations(&self) -> Vec<Destination> {
        let receives = "all evaluations with their dimensions".into();
        vec![Destination { address: self.path.display().to_string(), receives }]
    }

    fn start(&self, context: &mut Context<'_>) -> Result<(), String> {
        let dimensions = context.shared.dimensions.clone();
        let content = Content::Text(Arc::new(move |case, redaction, out| {
            ScoreLine::write_all(&redaction.case(case), &dimensions, out);
        }));
        let sink = Output::open(&self.path, self.append, Framing::Lines, self.rotation)?;
        context.open(Lane::local(content, sink));
        Ok(())
    }
}
