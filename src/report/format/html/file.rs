//! A report or a comparison as one HTML file.

use maud::{Markup, html};

use super::analyses::analyses;
use super::components::{badge, card, document, notice, table};
use super::sections::{details, evaluator_table, headline, totals};
use crate::report::format::tables::{self, Tone};
use crate::report::format::{Text, changes, integer};
use crate::report::{Comparison, Example, Report};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub(crate) fn report(report: &Report) -> Markup {
    let title = report.name.as_deref().unwrap_or("Evaluation report");
    let content = html! {
        header {
            div {
                p.brand { "evalcol" }
                h1 { (Text(title)) }
                p.muted {
                    (tables::case_count(report))
                    @if let Some((from, to)) = report.from.zip(report.to) {
                        " · " (from.strftime("%F %R")) " to " (to.strftime("%F %R")) " UTC"
                    }
                }
            }
            @if let Some(verdict) = tables::verdict(report) { (badge(&verdict)) }
        }
        @for problem in &report.problems { (notice(&Tone::Bad.of(problem))) }
        @for note in &report.notes { (notice(&Tone::Warning.of(note))) }
        (totals(report))
        (card("Evaluators", evaluator_table(report, |index, _| format!("#evaluator-{index}"))))
        @if report.objectives.iter().any(|check| check.service.is_some()) {
            (card("Objectives", table(&tables::objectives(report))))
        }
        @if !report.failed_cases.is_empty() {
            (card("Cases with no output", table(&tables::failed_cases(report))))
        }
        (analyses(&report.analyses))
        @if !report.evaluators.is_empty() { h2 { "Details" } }
        @for (index, evaluator) in report.evaluators.iter().enumerate() {
            section.card id={ "evaluator-" (index) } {
                (headline(evaluator, report))
                (details(evaluator, report))
                (examples("Failures", &evaluator.failures, evaluator.figures.counts.fail))
                (examples("Errors", &evaluator.errors, evaluator.figures.counts.error))
            }
        }
    };
    standalone(title, content)
}

pub(crate) fn comparison(comparison: &Comparison) -> Markup {
    let content = html! {
        section.card {
            div.title { h3 { "Comparison" } (badge(&changes::verdict(comparison))) }
            (table(&changes::table(comparison)))
            p.muted { (changes::LEGEND) }
        }
    };
    standalone("evalcol comparison", content)
}

fn standalone(title: &str, content: Markup) -> Markup {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content=(POLICY);
        link rel="icon" href="data:,";
    };
    document(title, head, html! { main { (content) } })
}

fn examples(title: &str, examples: &[Example], total: u64) -> Markup {
    html! {
        @if !examples.is_empty() {
            h4 { (title) " " small { (examples.len()) " of " (integer(total)) } }
            @for item in examples { (example(item)) }
        }
    }
}

fn example(example: &Example) -> Markup {
    let result = tables::failure_text(example);
    // Without an explanation, the answer says more than the result does.
    let summary = example.output.as_ref().filter(|_| example.explanation.is_none());
    let dimensions = example.dimensions.iter().map(|(name, value)| format!("{name}={value}"));
    html! {
        details {
            summary {
                code { (example.trace_id) }
                @if let Some(case) = &example.case { (badge(&Tone::Muted.of(case))) }
                span { (Text(summary.unwrap_or(&result))) }
            }
            dl {
                @if let Some(input) = &example.input { dt { "Question" } dd { (Text(input)) } }
                @if let Some(output) = &example.output { dt { "Answer" } dd { (Text(output)) } }
                dt { "Result" } dd { (Text(&result)) }
                dt { "Span" } dd { (example.culprit.unwrap_or(example.span_id)) }
                @if !example.dimensions.is_empty() {
                    dt { "From" } dd { (Text(dimensions.collect::<Vec<_>>().join(", "))) }
                }
            }
        }
    }
}
