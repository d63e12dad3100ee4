//! What report evaluators found, as tiles, tables and charts.

use maud::{Markup, html};
use serde_json::Value;

use super::chart;
use super::components::{grid_card, placeholder, table, tile};
use crate::report::format::{Text, integer, percent, tables};
use crate::report::{Analysis, Curve, Finding, Point, PrecisionRecallCurve};

/// A heading, a tile for each number, and a card for each other finding. Empty if there are none.
pub(crate) fn analyses(analyses: &[Analysis]) -> Markup {
    let (mut tiles, mut cards) = (Vec::new(), Vec::new());
    for analysis in analyses {
        let note = analysis.description.as_deref().unwrap_or_default();
        if let Some(value) = tables::scalar(analysis) {
            tiles.push(tile(&analysis.title, &value, note));
        } else {
            let content = html! {
                (figure(analysis).unwrap_or_else(|| placeholder("No case has what this needs.")))
                p.muted { (Text(note)) }
            };
            cards.push(grid_card(&analysis.title, is_wide(&analysis.finding), content));
        }
    }
    html! {
        @if !analyses.is_empty() {
            h2 { "Analyses" }
            div.tiles { @for tile in tiles { (tile) } }
            div.cards { @for card in cards { (card) } }
        }
    }
}

/// Whether a finding needs the whole width of the page.
fn is_wide(finding: &Finding) -> bool {
    const MAX_NARROW_CHARS: usize = 40;
    match finding {
        Finding::ConfusionMatrix { class_labels, .. } => class_labels.len() > 4,
        Finding::Table { columns, rows } => {
            let width = |row: &Vec<Value>| {
                row.iter().map(|cell| cell.as_str().map_or(6, str::len) + 3).sum::<usize>()
            };
            columns.len() > 4 || rows.iter().any(|row| width(row) > MAX_NARROW_CHARS)
        }
        _ => false,
    }
}

/// The chart or table of an analysis, unless it has no data.
fn figure(analysis: &Analysis) -> Option<Markup> {
    match &analysis.finding {
        Finding::ConfusionMatrix { class_labels, matrix } => {
            (!class_labels.is_empty()).then(|| heat_map(class_labels, matrix))
        }
        Finding::LinePlot { x_label, y_label, curves } => {
            (!curves.is_empty()).then(|| chart::curves(x_label, y_label, curves, &[]))
        }
        Finding::PrecisionRecall { curves } => {
            let line = |curve: &PrecisionRecallCurve| {
                let points = curve.points.iter().map(|it| Point { x: it.recall, y: it.precision });
                Curve {
                    name: curve.name.clone(),
                    points: points.collect(),
                    dashed: false,
                    step: false,
                }
            };
            let lines: Vec<_> = curves.iter().map(line).collect();
            (!lines.is_empty()).then(|| chart::curves("Recall", "Precision", &lines, &[0.0, 1.0]))
        }
        Finding::Table { .. } | Finding::Scalar { .. } => {
            tables::analysis(analysis).filter(|found| !found.rows.is_empty()).as_ref().map(table)
        }
    }
}

/// Each cell is shaded by its share of its row.
fn heat_map(classes: &[String], matrix: &[Vec<u64>]) -> Markup {
    let heading = |class: &str| html! { th title=(Text(class)) { (Text(class)) } };
    let cell = |count: u64, row_total: u64, is_correct: bool| {
        if count == 0 {
            return html! { td { "0" } };
        }
        let share = count as f64 / row_total as f64;
        let tone = if is_correct { "good" } else { "bad" };
        let shade = format!("--shade:{:.0}%", 10.0 + 45.0 * share);
        let tooltip = format!("{} of the row", percent(share));
        html! { td.(tone) style=(shade) title=(tooltip) { (integer(count)) } }
    };
    html! {
        div.scroll { table.matrix {
            thead { tr {
                th { "expected ↓ predicted →" }
                @for class in classes { (heading(class)) }
            } }
            tbody {
                @for (row, (class, counts)) in classes.iter().zip(matrix).enumerate() {
                    @let total = counts.iter().sum::<u64>();
                    tr {
                        (heading(class))
                        @for (column, &count) in counts.iter().enumerate() {
                            (cell(count, total, row == column))
                        }
                    }
                }
            }
        } }
    }
}
