//! A [`Comparison`] in each [`Format`].

use super::changes::{LEGEND, table, verdict};
use super::tables::Tone;
use super::terminal::TextBuilder;
use super::{Format, html, junit, markdown};
use crate::report::Comparison;

/// The text for a terminal.
pub(crate) fn terminal(comparison: &Comparison, colour: bool) -> String {
    let mut out = TextBuilder::new(colour);
    out.table(&table(comparison));
    out.gap();
    out.line(&Tone::Muted.of(LEGEND));
    out.heading(&verdict(comparison));
    out.into_text()
}

/// The content of a file in `format`.
pub(crate) fn render(comparison: &Comparison, format: Format) -> String {
    match format {
        Format::Text => terminal(comparison, false),
        Format::Json => {
            let mut json = serde_json::json!(comparison);
            json["verdict"] = serde_json::json!(comparison.verdict());
            format!("{json:#}\n")
        }
        Format::Markdown => {
            let (verdict, table) = (verdict(comparison).text, markdown::table(&table(comparison)));
            format!("**{verdict}.**\n\n{table}{LEGEND}\n")
        }
        Format::Junit => junit::comparison(comparison),
        Format::Html => html::file::comparison(comparison).into_string(),
    }
}
