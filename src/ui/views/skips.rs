//! Why an evaluator is not firing: each reason, what to do about it, and a trace that had it.

use super::{Problem, anchor, evaluator_address, overview, prose, trace_address};
use crate::model::score::{Kind, Outcome, Reason};
use crate::report::EvaluatorReport;
use crate::report::format::html::{self, chart};
use crate::report::format::tables::Tone;
use crate::report::format::{count, integer, markup, percent};
use crate::store::Cause;
use crate::ui::page_data::PageData;

pub(super) fn view(scene: &PageData<'_>) -> Result<String, Problem> {
    if scene.summary.is_empty() || scene.report.evaluators.is_empty() {
        return Ok(overview::nothing_yet(scene));
    }
    let share = |it: &EvaluatorReport| it.figures.scored_share.unwrap_or(0.0);
    let (mut short, whole): (Vec<_>, Vec<_>) =
        scene.report.evaluators.iter().partition(|it| share(it) < 1.0);
    short.sort_by(|a, b| share(a).total_cmp(&share(b)));
    let link =
        |it: &EvaluatorReport| anchor(&evaluator_address(scene, &it.spec.name), &it.spec.name);
    let mut page = String::from("<h2>Why an evaluator did not score a case</h2>");
    for evaluator in short {
        let all = evaluator.figures.counts.total();
        let scored = evaluator.figures.scored_share.map(|share| {
            format!("<p><b>{}</b> of {} gave a score</p>", percent(share), count(all, "evaluation"))
        });
        page += &format!(
            r#"<section class="card"><div class="title"><h3>{}</h3>{}</div>{}{}</section>"#,
            link(evaluator),
            scored.unwrap_or_default(),
            chart::outcomes(&evaluator.figures.counts),
            reasons(scene, evaluator)?
        );
    }
    if !whole.is_empty() {
        let links: String = whole.into_iter().map(link).collect();
        page +=
            &html::card("These scored every case", &format!(r#"<div class="names">{links}</div>"#));
    }
    Ok(page)
}

pub(super) fn reasons(
    scene: &PageData<'_>,
    evaluator: &EvaluatorReport,
) -> Result<String, Problem> {
    if evaluator.figures.counts.total() == 0 {
        return Ok(html::empty(match evaluator.spec.kind {
            Kind::Human => "No gen_ai.evaluation.result event with this name came in this range.",
            _ => "No case reached this evaluator in this range.",
        }));
    }
    let mut rows = String::new();
    for (&reason, &times) in &evaluator.unscored {
        let example = scene.examples(&evaluator.spec.name, Cause::Unscored(reason), 1)?.pop();
        let example = example.map(|example| {
            let link = anchor(&trace_address(scene, &example), "See a trace →");
            let detail = example.explanation.map(|it| format!("<q>{}</q> ", markup(&it)));
            format!("<p>{}{link}</p>", detail.unwrap_or_default())
        });
        let tone = if reason.outcome() == Outcome::Error { Tone::Warning } else { Tone::Muted };
        rows += &format!(
            r#"<div class="reason"><div>{}</div><b>{}</b><div><p>{}</p>{}</div></div>"#,
            html::badge(&tone.of(reason.to_string())),
            integer(times),
            prose(advice(reason)),
            example.unwrap_or_default()
        );
    }
    Ok(rows)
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
        Reason::EvaluatorError => "Its own code failed, or the feedback reported an error.",
    }
}
