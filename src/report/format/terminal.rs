//! Reports for a terminal.

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};

use super::tables::{self, Cell, Table, Tone, plain};
use crate::report::{EvaluatorReport, Report};
use crate::util::text::printable;

const MAX_EXAMPLES: usize = 3;
const MAX_CELL_WIDTH: usize = 100;
const MAX_COLUMNS: usize = 16;
const MAX_ROWS: usize = 40;

/// Builds the text for a terminal.
#[derive(Debug, Default)]
pub(crate) struct TextBuilder {
    text: String,
    colour: bool,
}

impl TextBuilder {
    pub(crate) fn new(colour: bool) -> Self {
        Self { text: String::new(), colour }
    }

    /// Starts a section.
    pub(crate) fn heading(&mut self, heading: &Cell) {
        self.gap();
        let style = self.style(heading.tone).bold();
        self.text += &format!("{}\n", style.apply_to(printable(&heading.text)));
    }

    /// Adds an indented line.
    pub(crate) fn line(&mut self, cell: &Cell) {
        self.text += &format!("  {}\n", self.style(cell.tone).apply_to(printable(&cell.text)));
    }

    /// Leaves one blank line, unless there is one or nothing came before.
    pub(crate) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Adds a table, unless it has no rows.
    pub(crate) fn table(&mut self, table: &Table) {
        if table.rows.is_empty() {
            return;
        }
        let header: Vec<_> = table.columns.iter().map(|column| plain(&column.name)).collect();
        let fit =
            |cell: &Cell| cell.tone.of(truncate_str(&printable(&cell.text), MAX_CELL_WIDTH, "…"));
        let rows = std::iter::once(&header).chain(&table.rows);
        let mut rows: Vec<Vec<_>> = rows.map(|row| row.iter().map(fit).collect()).collect();
        let width =
            |index: usize| rows.iter().map(|row| measure_text_width(&row[index].text)).max();
        let widths: Vec<_> = (0..header.len()).filter_map(width).collect();
        rows.insert(1, widths.iter().map(|&width| Tone::Muted.of("─".repeat(width))).collect());
        for row in rows {
            let mut line = String::new();
            for ((cell, column), &width) in row.iter().zip(&table.columns).zip(&widths) {
                let side = if column.numeric { Alignment::Right } else { Alignment::Left };
                let text = self.style(cell.tone).apply_to(&cell.text).to_string();
                line = line + "  " + &pad_str(&text, width, side, None);
            }
            self.text += line.trim_end();
            self.text.push('\n');
        }
    }

    pub(crate) fn into_text(self) -> String {
        self.text
    }

    fn style(&self, tone: Tone) -> Style {
        let style = Style::new().force_styling(self.colour);
        match tone {
            Tone::Plain => style,
            Tone::Muted => style.dim(),
            Tone::Good => style.green(),
            Tone::Warning => style.yellow(),
            Tone::Bad => style.red(),
        }
    }
}

/// The details come first and the totals last, so the totals are in view when the command ends.
pub(crate) fn report(report: &Report, colour: bool) -> String {
    let mut out = TextBuilder::new(colour);
    report.evaluators.iter().for_each(|evaluator| details(evaluator, &mut out));
    for analysis in &report.analyses {
        if let Some(value) = tables::scalar(analysis) {
            out.heading(&plain(format!("{}: {}", analysis.title, value.text)));
        } else if let Some(mut table) = tables::analysis(analysis) {
            out.heading(&plain(&analysis.title));
            let too_wide = table.columns.len() > MAX_COLUMNS;
            let hidden =
                table.rows.split_off(if too_wide { 0 } else { table.rows.len().min(MAX_ROWS) });
            out.table(&table);
            if !hidden.is_empty() {
                out.line(&Tone::Muted.of("Too large to show in full; see --report."));
            } else if table.rows.is_empty() {
                out.line(&Tone::Muted.of("No cases."));
            }
        } else {
            continue;
        }
        analysis.description.iter().for_each(|note| out.line(&Tone::Muted.of(note)));
    }
    let name = report.name.as_ref().map_or(String::new(), |name| format!("{name}: "));
    out.heading(&plain(name + &tables::case_count(report)));
    report.notes.iter().for_each(|note| out.line(&Tone::Warning.of(note)));
    for table in [
        tables::evaluators(&report.evaluators, report),
        tables::objectives(report),
        tables::failed_cases(report),
    ] {
        if !table.rows.is_empty() {
            out.gap();
            out.table(&table);
        }
    }
    tables::verdict(report).iter().for_each(|verdict| out.heading(verdict));
    report.problems.iter().for_each(|problem| out.line(&Tone::Bad.of(problem)));
    out.into_text()
}

fn details(evaluator: &EvaluatorReport, out: &mut TextBuilder) {
    let facts = tables::facts(evaluator);
    let examples = tables::examples(evaluator, MAX_EXAMPLES);
    if facts.is_empty() && examples.rows.is_empty() {
        return;
    }
    out.heading(&plain(&evaluator.spec.name));
    facts.iter().for_each(|(name, line)| out.line(&plain(format!("{name}: {line}"))));
    let has_results = evaluator.figures.counts.fail + evaluator.figures.counts.measured > 0;
    let breakdown = has_results.then(|| tables::breakdown(evaluator));
    let mut is_first = facts.is_empty();
    for table in breakdown.into_iter().chain([examples]).filter(|table| !table.rows.is_empty()) {
        if !std::mem::take(&mut is_first) {
            out.gap();
        }
        out.table(&table);
    }
}
