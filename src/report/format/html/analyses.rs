//! What report evaluators found, as tiles, tables and charts.

use serde_json::Value;

use super::{card, chart, empty, table, tile};
use crate::report::format::tables;
use crate::report::format::words::{integer, markup, percent};
use crate::report::{Analysis, Curve, Finding, Point, PrecisionRecallCurve};

/// A tile for each number, and then a panel for everything else.
pub(crate) fn analyses(analyses: &[Analysis]) -> String {
    let (mut tiles, mut cards) = (String::new(), String::new());
    for analysis in analyses {
        let note = analysis.description.as_deref().unwrap_or_default();
        match tables::scalar(analysis) {
            Some(value) => tiles += &tile(&analysis.title, &value, note),
            None => {
                let content =
                    drawing(analysis).unwrap_or_else(|| empty("No case has what this needs."));
                let note = format!(r#"<p class="muted">{}</p>"#, markup(note));
                let class = if is_wide(&analysis.finding) { "wide" } else { "narrow" };
                let card = card(&analysis.title, &(content + &note));
                cards += &format!(r#"<div class="{class}">{card}</div>"#);
            }
        }
    }
    format!(r#"<div class="tiles">{tiles}</div><div class="cards">{cards}</div>"#)
}

/// Whether it needs the whole width of the page.
fn is_wide(finding: &Finding) -> bool {
    const NARROW: usize = 40;
    match finding {
        Finding::ConfusionMatrix { class_labels, .. } => class_labels.len() > 4,
        Finding::Table { columns, rows } => {
            let width = |row: &Vec<Value>| {
                row.iter().map(|cell| cell.as_str().map_or(6, str::len) + 3).sum::<usize>()
            };
            columns.len() > 4 || rows.iter().any(|row| width(row) > NARROW)
        }
        _ => false,
    }
}

fn drawing(analysis: &Analysis) -> Option<String> {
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
fn heat_map(classes: &[String], matrix: &[Vec<u64>]) -> String {
    let names: Vec<_> = classes.iter().map(|class| markup(class)).collect();
    let mut html = String::from(
        r#"<div class="scroll"><table class="matrix"><thead><tr><th>expected ↓ predicted →</th>"#,
    );
    html.extend(names.iter().map(|name| format!(r#"<th title="{name}">{name}</th>"#)));
    html += "</tr></thead><tbody>";
    for (row, (name, counts)) in names.iter().zip(matrix).enumerate() {
        let total = counts.iter().sum::<u64>() as f64;
        html += &format!("\n<tr><th title=\"{name}\">{name}</th>");
        for (column, &count) in counts.iter().enumerate() {
            if count == 0 {
                html += "<td>0</td>";
                continue;
            }
            let (class, share) = (if row == column { "good" } else { "bad" }, count as f64 / total);
            html += &format!(
                r#"<td class="{class}" style="--shade:{:.0}%" title="{} of the row">{}</td>"#,
                10.0 + 45.0 * share,
                percent(share),
                integer(count)
            );
        }
        html += "</tr>";
    }
    html + "</tbody></table></div>"
}
