//! Reports as text: for a terminal, as JSON, Markdown, JUnit XML or one HTML file.
//!
//! Invariant: text from traces stays text. HTML and XML are built with maud and take such text as
//! [`Text`], and each other format escapes at the one place where it writes a string.

pub(crate) mod changes;
pub(crate) mod comparison;
pub(crate) mod html;
mod junit;
mod markdown;
mod numbers;
pub(crate) mod tables;
pub(crate) mod terminal;
mod text;

use std::path::Path;

pub(crate) use self::numbers::{count, exact_percent, integer, number, percent, round_percent};
pub(crate) use self::text::{Text, multiline};
use super::Report;

/// A form in which a report is written to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// What a terminal shows, without colour.
    Text,
    /// [`Report`], field for field.
    Json,
    /// For a pull request or a CI job's summary.
    Markdown,
    /// For CI systems that show test results.
    Junit,
    /// One file with charts, which needs no network.
    Html,
}

impl Format {
    /// The format that a file's extension asks for.
    pub(crate) fn of(path: &Path) -> Result<Self, String> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("txt") => Ok(Self::Text),
            Some("json") => Ok(Self::Json),
            Some("md" | "markdown") => Ok(Self::Markdown),
            Some("html" | "htm") => Ok(Self::Html),
            Some("xml") => Ok(Self::Junit),
            _ => Err(format!(
                "{}: a report's name must end in .json, .md, .html, .xml or .txt",
                path.display()
            )),
        }
    }

    /// The content of a file in this format.
    pub(crate) fn render(self, report: &Report) -> String {
        match self {
            Self::Text => terminal::report(report, false),
            Self::Json => format!("{:#}\n", serde_json::json!(report)),
            Self::Markdown => markdown::report(report),
            Self::Html => html::file::report(report).into_string(),
            Self::Junit => junit::report(report),
        }
    }
}
