//! Reports as GitHub-flavoured Markdown.

use super::tables::{self, Table, Tone};
use crate::report::Report;
use crate::util::text::printable;

const MAX_EXAMPLES: usize = 5;

pub(super) fn report(report: &Report) -> String {
    let mut page = format!("# {}\n\n", text(report.name.as_deref().unwrap_or("evalcol report")));
    if let Some(verdict) = tables::verdict(report) {
        page += &format!("**{}.** ", verdict.text);
    }
    page += &format!("{}.\n\n", tables::case_count(report));
    for remark in report.problems.iter().chain(&report.notes) {
        page += &format!("> {}\n\n", text(remark));
    }
    page += &table(&tables::evaluators(&report.evaluators, report));
    page += &table(&tables::objectives(report));
    page += &table(&tables::failed_cases(report));
    for evaluator in &report.evaluators {
        let facts = tables::facts(evaluator).into_iter();
        let facts = facts.map(|(name, line)| format!("{name}: {}\n\n", text(&line)));
        let details = [tables::breakdown(evaluator), tables::examples(evaluator, MAX_EXAMPLES)];
        let section: String = facts.chain(details.iter().map(table)).collect();
        if !section.is_empty() {
            page += &format!("## {}\n\n{section}", text(&evaluator.spec.name));
        }
    }
    let mut analyses = String::new();
    for analysis in &report.analyses {
        let title = text(&analysis.title);
        analyses += &match (tables::scalar(analysis), tables::analysis(analysis)) {
            (Some(value), _) => format!("{title}: **{}**\n\n", text(&value.text)),
            (_, Some(rows)) if rows.rows.is_empty() => format!("### {title}\n\nNo cases.\n\n"),
            (_, Some(rows)) => format!("### {title}\n\n{}", table(&rows)),
            (None, None) => continue,
        };
        analyses.extend(analysis.description.iter().map(|note| text(note) + "\n\n"));
    }
    if !analyses.is_empty() {
        page += &format!("## Analyses\n\n{analyses}");
    }
    page.trim_end().to_owned() + "\n"
}

pub(super) fn table(table: &Table) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut lines = line(table.columns.iter().map(|column| text(&column.name)).collect());
    let rule = table.columns.iter().map(|column| if column.numeric { "--:" } else { "---" });
    lines += &line(rule.map(String::from).collect());
    for row in &table.rows {
        let cells = row.iter().map(|cell| match cell.tone {
            Tone::Bad => format!("**{}**", text(&cell.text)),
            _ => text(&cell.text),
        });
        lines += &line(cells.collect());
    }
    lines + "\n"
}

/// Escapes whatever could start markup, a link or a mention.
fn text(text: &str) -> String {
    let line = printable(text);
    let mut escaped = String::with_capacity(line.len());
    for char in line.chars() {
        match char {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '|' => escaped.push_str("&#124;"),
            '\\' | '`' | '*' | '[' | ']' | '~' | '$' | '#' => escaped.extend(['\\', char]),
            // GitHub looks for mentions and issue numbers after it has undone escapes.
            '0'..='9' if escaped.ends_with('#') => {
                escaped.extend(["&#8203;", char.encode_utf8(&mut [0])])
            }
            '@' => escaped.push_str("@&#8203;"),
            '/' if escaped.ends_with(':') => escaped.push_str("\\/"),
            '.' if escaped.ends_with("www") => escaped.push_str("\\."),
            // Within a word, as in `missing_input`, an underscore cannot open emphasis.
            '_' if !escaped.ends_with(char::is_alphanumeric) => escaped.push_str("\\_"),
            other => escaped.push(other),
        }
    }
    escaped
}
