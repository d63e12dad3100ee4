//! Reports for a terminal.

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};

use super::tables::{self, Cell, Table, Tone, plain};
use crate::report::{EvaluatorReport, Report};
use crate::util::text::printable;

const EXAMPLES: usize = 3;
const WIDEST_CELL: usize = 100;
const MAX_COLUMNS: usize = 16;
const MAX_ROWS: usize = 40;

/// Text for a terminal, in the making.
#[derive(Debug, Default)]
pub(crate) struct Screen {
    text: String,
    colour: bool,
}

impl Screen {
    /// An empty screen, which uses colour if told to.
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
            |cell: &Cell| cell.tone.of(truncate_str(&printable(&cell.text), WIDEST_CELL, "…"));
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

    /// Everything that was added.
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

/// The details first and the totals last, where the eye is when a command ends.
pub(crate) fn report(report: &Report, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    report.evaluators.iter().for_each(|evaluator| details(evaluator, &mut screen));
    for analysis in &report.analyses {
        if let Some(value) = tables::scalar(analysis) {
            screen.heading(&plain(format!("{}: {}", analysis.title, value.text)));
        } else if let Some(mut table) = tables::analysis(analysis) {
            screen.heading(&plain(&analysis.title));
            let too_wide = table.columns.len() > MAX_COLUMNS;
            let hidden =
                table.rows.split_off(if too_wide { 0 } else { table.rows.len().min(MAX_ROWS) });
            screen.table(&table);
            if !hidden.is_empty() {
                screen.line(&Tone::Muted.of("Too large to show in full; see --report."));
            } else if table.rows.is_empty() {
                screen.line(&Tone::Muted.of("No cases."));
            }
        } else {
            continue;
        }
        analysis.description.iter().for_each(|note| screen.line(&Tone::Muted.of(note)));
    }
    let name = report.name.as_ref().map_or(String::new(), |name| format!("{name}: "));
    screen.heading(&plain(name + &tables::extent(report)));
    report.notes.iter().for_each(|note| screen.line(&Tone::Warning.of(note)));
    for table in [
        tables::evaluators(&report.evaluators, report),
        tables::objectives(report),
        tables::failed_cases(report),
    ] {
        if !table.rows.is_empty() {
            screen.gap();
            screen.table(&table);
        }
    }
    tables::verdict(report).iter().for_each(|verdict| screen.heading(verdict));
    report.problems.iter().for_each(|problem| screen.line(&Tone::Bad.of(problem)));
    screen.into_text()
}

fn details(evaluator: &EvaluatorReport, screen: &mut Screen) {
    let facts = tables::facts(evaluator);
    let examples = tables::examples(evaluator, EXAMPLES);
    if facts.is_empty() && examples.rows.is_empty() {
        return;
    }
    screen.heading(&plain(&evaluator.spec.name));
    facts.iter().for_each(|(name, line)| screen.line(&plain(format!("{name}: {line}"))));
    let has_results = evaluator.figures.counts.fail + evaluator.figures.counts.measured > 0;
    let breakdown = has_results.then(|| tables::breakdown(evaluator));
    let mut is_first = facts.is_empty();
    for table in breakdown.into_iter().chain([examples]).filter(|table| !table.rows.is_empty()) {
        if !std::mem::take(&mut is_first) {
            screen.gap();
        }
        screen.table(&table);
    }
}
