//! Why an evaluator is not firing: each reason, what to do about it, and a trace that had it.

use maud::{Markup, html};

use super::components::{evaluator_link, prose};
use super::{ViewError, no_scores};
use crate::model::score::{Kind, Outcome, Reason};
use crate::report::EvaluatorReport;
use crate::report::format::html::{badge, card, chart, link, placeholder};
use crate::report::format::tables::Tone;
use crate::report::format::{Text, count, integer, percent};
use crate::store::Cause;
use crate::ui::page_data::PageData;

pub(super) fn view(data: &PageData<'_>) -> Result<Markup, ViewError> {
    if data.summary.is_empty() || data.report.evaluators.is_empty() {
        return Ok(no_scores::explanation(data));
    }
    let share = |it: &EvaluatorReport| it.figures.scored_share.unwrap_or(0.0);
    let (mut incomplete, complete): (Vec<_>, Vec<_>) =
        data.report.evaluators.iter().partition(|it| share(it) < 1.0);
    incomplete.sort_by(|a, b| share(a).total_cmp(&share(b)));
    Ok(html! {
        h2 { "Why an evaluator did not score a case" }
        @for evaluator in incomplete {
            @let counts = &evaluator.figures.counts;
            section.card {
                div.title {
                    h3 { (evaluator_link(data, &evaluator.spec.name)) }
                    @if let Some(share) = evaluator.figures.scored_share {
                        @let total = count(counts.total(), "evaluation");
                        p { b { (percent(share)) } " of " (total) " gave a score" }
                    }
                }
                (chart::outcomes(counts))
                (reasons(data, evaluator)?)
            }
        }
        @if !complete.is_empty() {
            (card("These scored every case", html! {
                div.names { @for it in complete { (evaluator_link(data, &it.spec.name)) } }
            }))
        }
    })
}

/// A row for each reason for which `evaluator` gave no score.
pub(super) fn reasons(
    data: &PageData<'_>,
    evaluator: &EvaluatorReport,
) -> Result<Markup, ViewError> {
    if evaluator.figures.counts.total() == 0 {
        return Ok(placeholder(match evaluator.spec.kind {
            Kind::Human => "No gen_ai.evaluation.result event with this name came in this range.",
            _ => "No case reached this evaluator in this range.",
        }));
    }
    Ok(html! {
        @for (&reason, &times) in &evaluator.unscored {
            @let example = data.examples(&evaluator.spec.name, Cause::Unscored(reason), 1)?.pop();
            @let is_error = reason.outcome() == Outcome::Error;
            @let tone = if is_error { Tone::Warning } else { Tone::Muted };
            div.reason {
                div { (badge(&tone.of(reason.to_string()))) }
                b { (integer(times)) }
                div {
                    p { (prose(advice(reason))) }
                    @if let Some(example) = example {
                        p {
                            @if let Some(why) = &example.explanation { q { (Text(why)) } " " }
                            (link(&data.selection.trace_url(example.trace_id), "See a trace →"))
                        }
                    }
                }
            }
        }
    })
}

fn advice(reason: Reason) -> &'static str {
    match reason {
        Reason::Filtered => {
            "No span matched `when`, the evaluator's or the config's. If one should have, compare the query with a trace."
        }
        Reason::SampledOut => {
            "These are outside its `sample`. Rates are weighted to make up for that."
        }
        Reason::RequirementFailed => "A score named in `requires` did not pass first.",
        Reason::MissingInput => {
            "The trace lacks a field that it reads. Turn on content capture in the instrumentation, or set `input_mapping`."
        }
        Reason::PartialTrace => {
            "Spans were missing. Send all spans of a trace to the same evalcol, and do not sample single spans."
        }
        Reason::Budget => "The budget passed over these. Raise `judge.budget` to judge more.",
        Reason::Overload => "Its queue was full. Lower its `sample`, or allow more calls at once.",
        Reason::Shutdown => "evalcol stopped before the result came.",
        Reason::Timeout => {
            "The result did not come in time. Raise the `timeout`, or use a faster model."
        }
        Reason::JudgeError => {
            "The judge gave no valid verdict. `evalcol validate --judges` tries it out."
        }
        Reason::InvalidInput => {
            "It cannot work with what it was given. `input_mapping` can pick out the right part of a field."
        }
        Reason::TooLarge => {
            "What it reads would not fit in memory once parsed. Raise `limits.memory_mib`."
        }
        Reason::EvaluatorError => "Its own code failed, or the feedback reported an error.",
    }
}
