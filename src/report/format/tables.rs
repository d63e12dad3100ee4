//! A report's content as tables and sentences, which each format but JSON then renders.
//!
//! Invariant: nothing here is escaped.

use serde_json::Value;

use super::numbers::{
    UNDEFINED, count, exact_percent, integer, number, percent, percent_beside, percent_range,
};
use crate::model::score::ScoreValue;
use crate::model::value;
use crate::report::{
    Analysis, EvaluatorReport, Example, Figures, Finding, ObjectiveCheck, ObjectiveStatus, Report,
};

/// The meaning that the colour of a text conveys. In HTML, its name is a CSS class.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Tone {
    #[default]
    Plain,
    Muted,
    Good,
    Warning,
    Bad,
}

/// A piece of text with its tone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Cell {
    pub text: String,
    pub tone: Tone,
}

impl Tone {
    /// `text` in this tone.
    pub(crate) fn of(self, text: impl Into<String>) -> Cell {
        Cell { text: text.into(), tone: self }
    }
}

/// A column's heading, and whether it holds numbers and so is aligned right.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Column {
    pub name: String,
    pub numeric: bool,
}

/// Rows with a cell for each column.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A table of `items` with no column yet.
    pub(crate) fn of<T>(items: &[T]) -> TableBuilder<'_, T> {
        TableBuilder {
            items,
            table: Self { columns: Vec::new(), rows: vec![Vec::new(); items.len()] },
        }
    }
}

/// Adds columns to a table. A column in which no row has a cell is left out.
pub(crate) struct TableBuilder<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<T> TableBuilder<'_, T> {
    /// Adds a column of words.
    #[must_use]
    pub(crate) fn text(self, name: &str, cell: impl Fn(&T) -> Option<Cell>) -> Self {
        self.column(Column { name: name.into(), numeric: false }, cell)
    }

    /// Adds a column of numbers.
    #[must_use]
    pub(crate) fn numbers(self, name: &str, cell: impl Fn(&T) -> Option<Cell>) -> Self {
        self.column(Column { name: name.into(), numeric: true }, cell)
    }

    pub(crate) fn build(self) -> Table {
        self.table
    }

    fn column(mut self, column: Column, cell: impl Fn(&T) -> Option<Cell>) -> Self {
        let cells: Vec<_> = self.items.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            let blank = Tone::Muted.of(if column.numeric { UNDEFINED } else { "" });
            for (row, cell) in self.table.rows.iter_mut().zip(cells) {
                row.push(cell.unwrap_or_else(|| blank.clone()));
            }
            self.table.columns.push(column);
        }
        self
    }

    /// Adds the counts, the pass rate, and the mean unless it repeats the pass rate.
    ///
    /// `figures` also says whether the score is a boolean.
    fn figures(
        self,
        figures: impl Fn(&T) -> (&Figures, bool),
        pass_rate: impl Fn(&T) -> Option<String>,
    ) -> Self {
        let nonzero = |tone: Tone, count: u64| (count > 0).then(|| tone.of(integer(count)));
        let of = |item: &T| figures(item).0.clone();
        let mean = |item: &T| {
            let (Figures { mean, pass_rate, .. }, is_boolean) = figures(item);
            mean.filter(|_| !is_boolean || pass_rate.is_none()).map(number).map(plain)
        };
        self.numbers("Pass", |item| nonzero(Tone::Plain, of(item).counts.pass))
            .numbers("Fail", |item| nonzero(Tone::Bad, of(item).counts.fail))
            .numbers("Measured", |item| nonzero(Tone::Plain, of(item).counts.measured))
            .numbers("Skipped", |item| nonzero(Tone::Muted, of(item).counts.skipped))
            .numbers("Error", |item| nonzero(Tone::Warning, of(item).counts.error))
            .numbers("Scored", |item| of(item).scored_share.map(percent).map(plain))
            .numbers("Pass rate", |item| pass_rate(item).map(plain))
            .numbers("95% interval", |item| Some(Tone::Muted.of(percent_range(of(item).interval?))))
            .numbers("Mean", mean)
    }
}

pub(super) fn plain(text: impl Into<String>) -> Cell {
    Tone::Plain.of(text)
}

/// The report in a sentence.
pub(crate) fn verdict(report: &Report) -> Option<Cell> {
    let with = |status| report.objectives.iter().filter(|it| it.status == status).count() as u64;
    let all = count(report.objectives.len() as u64 - with(ObjectiveStatus::NoTraffic), "objective");
    let failed = count(report.failed_cases.len() as u64, "case") + " gave no output";
    Some(match report.worst_status() {
        Some(ObjectiveStatus::Missed) if !report.failed_cases.is_empty() => {
            Tone::Bad.of(format!("{} of {all} missed, and {failed}", with(ObjectiveStatus::Missed)))
        }
        _ if !report.failed_cases.is_empty() => Tone::Bad.of(failed),
        Some(ObjectiveStatus::Missed) => {
            Tone::Bad.of(format!("{} of {all} missed", with(ObjectiveStatus::Missed)))
        }
        _ if !report.problems.is_empty() => Tone::Bad.of("Some input could not be read"),
        _ if report.cases == 0 => Tone::Warning.of("There was no trace to score"),
        Some(ObjectiveStatus::NoVerdicts) => Tone::Warning
            .of(format!("{} of {all} had no verdict", with(ObjectiveStatus::NoVerdicts))),
        Some(_) => Tone::Good.of(format!("{} of {all} met", with(ObjectiveStatus::Met))),
        None => return None,
    })
}

/// A row for each of the first failed cases, and then one for the rest.
pub(super) fn failed_cases(report: &Report) -> Table {
    const MAX_ROWS: usize = 20;
    let (shown, rest) = report.failed_cases.split_at(report.failed_cases.len().min(MAX_ROWS));
    let mut table = Table::of(shown)
        .text("Case", |it| Some(Tone::Bad.of(&it.case)))
        .text("Why it has no output", |it| Some(plain(&it.explanation)))
        .build();
    if !rest.is_empty() {
        table
            .rows
            .push(vec![plain(format!("and {} more", rest.len())), plain("see the JSON report")]);
    }
    table
}

/// How many cases there were.
pub(super) fn case_count(report: &Report) -> String {
    match report.partial_cases {
        0 => count(report.cases, "case"),
        partial => format!("{} ({} partial)", count(report.cases, "case"), integer(partial)),
    }
}

/// An evaluator's pass rate, with enough decimals to compare it with its objective.
pub(crate) fn pass_rate(evaluator: &EvaluatorReport, report: &Report) -> Option<String> {
    Some(percent_beside(evaluator.figures.pass_rate?, report.single_target(&evaluator.spec.name)))
}

/// A row for each of some evaluators of `report`.
pub(super) fn evaluators(evaluators: &[EvaluatorReport], report: &Report) -> Table {
    Table::of(evaluators)
        .text("Evaluator", |it| Some(plain(&it.spec.name)))
        .figures(|it| (&it.figures, it.boolean), |it| pass_rate(it, report))
        .build()
}

/// The status of an objective in a word or two.
pub(super) fn status(status: ObjectiveStatus) -> Cell {
    match status {
        ObjectiveStatus::Met => Tone::Good.of("met"),
        ObjectiveStatus::Missed => Tone::Bad.of("missed"),
        ObjectiveStatus::NoVerdicts => Tone::Warning.of("no verdicts"),
        ObjectiveStatus::NoTraffic => Tone::Muted.of("no traffic"),
    }
}

/// A row for each objective.
pub(crate) fn objectives(report: &Report) -> Table {
    let service = |check: &ObjectiveCheck| match &check.service {
        Some(service) => Some(plain(service)),
        None => {
            (report.objectives_of(&check.name).count() > 1).then(|| Tone::Muted.of("all others"))
        }
    };
    Table::of(&report.objectives)
        .text("Objective", |it| Some(plain(&it.name)))
        .text("Service", service)
        .numbers("Target", |it| Some(plain(exact_percent(it.target))))
        .numbers("Pass rate", |it| {
            Some(plain(percent_beside(it.figures.pass_rate?, Some(it.target))))
        })
        .numbers("95% interval", |it| Some(Tone::Muted.of(percent_range(it.figures.interval?))))
        .text("Status", |it| Some(status(it.status)))
        .build()
}

/// A row for each value of each dimension that has several.
pub(super) fn breakdown(evaluator: &EvaluatorReport) -> Table {
    let rows: Vec<_> = evaluator
        .multi_row_breakdowns()
        .flat_map(|it| it.rows.iter().enumerate().map(move |(index, row)| (it, index, row)))
        .collect();
    Table::of(&rows)
        .text("By", |(breakdown, index, _)| {
            (*index == 0).then(|| Tone::Muted.of(&breakdown.dimension))
        })
        .text("", |(.., row)| {
            Some(row.value.as_ref().map_or_else(|| Tone::Muted.of("(none)"), plain))
        })
        .figures(
            |(.., row)| (&row.figures, evaluator.boolean),
            |(.., row)| row.figures.pass_rate.map(percent),
        )
        .build()
}

/// A heading and a line each for the reasons not to score, the distribution and the labels.
pub(super) fn facts(evaluator: &EvaluatorReport) -> Vec<(&'static str, String)> {
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
    let reasons = evaluator.unscored.iter().map(|(why, &n)| format!("{} {why}", integer(n)));
    let labels = evaluator.labels.iter().map(|(label, &n)| format!("{} {label}", integer(n)));
    let scores = evaluator.distribution.as_ref().filter(|_| !evaluator.boolean).map(|it| {
        let [min, p50, p90, max] = [it.min, it.p50, it.p90, it.max].map(number);
        format!("min {min}, median {p50}, p90 {p90}, max {max}")
    });
    let facts = [
        ("Not scored", list(reasons.collect())),
        ("Scores", scores.filter(|_| evaluator.labels.is_empty())),
        ("Labels", list(labels.collect())),
    ];
    facts.into_iter().filter_map(|(name, line)| Some((name, line?))).collect()
}

/// What went wrong in an example, without quoting its question or answer.
pub(crate) fn failure_text(example: &Example) -> String {
    let result = match (&example.value, example.reason) {
        (_, Some(reason)) => Some(reason.to_string()),
        (Some(ScoreValue::Number(score)), _) => Some(number(*score)),
        (Some(ScoreValue::Label(label)), _) => Some(label.to_string()),
        _ => None,
    };
    let parts: Vec<_> = result.into_iter().chain(example.explanation.clone()).collect();
    if parts.is_empty() { "failed".into() } else { parts.join(": ") }
}

/// A row for each of the first `limit` failures and the first `limit` errors.
pub(super) fn examples(evaluator: &EvaluatorReport, limit: usize) -> Table {
    let both = [&evaluator.failures, &evaluator.errors];
    let examples: Vec<_> = both.into_iter().flat_map(|all| all.iter().take(limit)).collect();
    let tone = |it: &Example| if it.reason.is_some() { Tone::Warning } else { Tone::Plain };
    Table::of(&examples)
        .text("Trace", |it| Some(Tone::Muted.of(it.trace_id.to_string())))
        .text("Case", |it| it.case.as_ref().map(plain))
        .text("Why", |it| Some(tone(it).of(failure_text(it))))
        .build()
}

/// The value of an analysis that is one number.
pub(super) fn scalar(analysis: &Analysis) -> Option<Cell> {
    let Finding::Scalar { value, unit } = &analysis.finding else { return None };
    Some(match (value.map(number), unit) {
        (None, _) => Tone::Muted.of("undefined"),
        (Some(value), None) => plain(value),
        (Some(value), Some(unit)) => plain(format!("{value} {unit}")),
    })
}

/// An analysis that is a table or a matrix.
pub(super) fn analysis(analysis: &Analysis) -> Option<Table> {
    match &analysis.finding {
        Finding::Table { columns, rows } => {
            let mut table = Table::of(rows);
            for (index, name) in columns.iter().enumerate() {
                let numeric = rows.iter().any(|row| row.get(index).is_some_and(Value::is_number));
                let cell = |row: &Vec<Value>| match row.get(index)? {
                    Value::Null => Some(Tone::Muted.of(UNDEFINED)),
                    Value::Number(figure) => figure.as_f64().map(number).map(plain),
                    other => Some(plain(value::text(other))),
                };
                table = table.column(Column { name: name.clone(), numeric }, cell);
            }
            Some(table.build())
        }
        Finding::ConfusionMatrix { class_labels, matrix } => {
            let rows: Vec<_> = class_labels.iter().zip(matrix).collect();
            let mut table = Table::of(&rows).text("expected \\ predicted", |it| Some(plain(it.0)));
            for (index, predicted) in class_labels.iter().enumerate() {
                table = table.numbers(predicted, |&(expected, counts)| {
                    let tone = match *counts.get(index)? {
                        0 => Tone::Muted,
                        _ if expected == predicted => Tone::Good,
                        _ => Tone::Bad,
                    };
                    Some(tone.of(integer(counts[index])))
                });
            }
            Some(table.build())
        }
        _ => None,
    }
}
