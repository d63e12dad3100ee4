//! One trace: its question and answer, its scores, its documents, its waterfall and its tool calls.

use std::time::Duration;

use foldhash::HashMap;
use maud::{Markup, html};
use serde_json::Value;

use super::ViewError;
use super::components::{card_with_note, evaluator_link};
use crate::model::case::{Case, Role, feedback};
use crate::model::score::{Evaluation, Outcome, ScoreValue};
use crate::model::shipment::ScoredCase;
use crate::model::trace::{Node, Trace};
use crate::model::value;
use crate::otlp::{SpanId, Status, TraceId};
use crate::report::format::html::{badge, card, link, notice, placeholder};
use crate::report::format::tables::Tone;
use crate::report::format::{Text, count, multiline, number};
use crate::report::timestamp;
use crate::ui::page_data::PageData;
use crate::util::text::shorten;

/// After this many spans, only those that a failure blames are drawn.
const MAX_SPANS: usize = 400;
const MAX_ATTRIBUTES: usize = 64;
const MAX_DOCUMENTS: usize = 50;
const MAX_MESSAGE_BYTES: usize = 20_000;
const MAX_VALUE_BYTES: usize = 1_000;
const MAX_NAME_BYTES: usize = 200;

pub(super) fn view(data: &PageData<'_>) -> Result<Markup, ViewError> {
    let id = data.selection.get("id").and_then(|id| id.parse::<TraceId>().ok());
    let id = id.ok_or(ViewError::bad_request("`id` must be 32 hex digits."))?;
    let cases = merge_parts(data.state.history.trace(id)?);
    if cases.is_empty() {
        let why = format!(
            "Trace {id} is not kept here. The page keeps a sample of the traces that failed or were skipped; look this one up in your tracing backend."
        );
        return Err(ViewError::not_found(why));
    }
    Ok(html! { @for case in &cases { (case_sections(data, case)) } })
}

/// Merges late scores and feedback into the case that they are about.
fn merge_parts(mut parts: Vec<ScoredCase>) -> Vec<ScoredCase> {
    parts.sort_by_key(|it| (feedback::is_event(it.trace.root()), !it.trace.complete));
    let mut cases: Vec<ScoredCase> = Vec::new();
    for part in parts {
        let root = part.trace.root();
        let has_root = |case: &ScoredCase| case.trace.spans().iter().any(|it| it.id() == root.id());
        let first = (feedback::is_event(root) && !cases.is_empty()).then_some(0);
        match cases.iter().position(has_root).or(first) {
            None => cases.push(part),
            Some(index) => {
                let known = &mut cases[index].evaluations;
                let new: Vec<_> =
                    part.evaluations.into_iter().filter(|it| !known.contains(it)).collect();
                known.extend(new);
            }
        }
    }
    cases
}

fn case_sections(data: &PageData<'_>, scored: &ScoredCase) -> Markup {
    let (case, root) = (Case::new(&scored.trace), scored.trace.root());
    html! {
        div.heading {
            h2 { (short_name(scored.name.as_deref().unwrap_or(root.name()))) }
            @for (name, value) in data.reporter.dimensions().known(&case) {
                (badge(&Tone::Muted.of(format!("{name} {value}"))))
            }
        }
        p.facts {
            code { (scored.trace.id()) } " · " (timestamp(scored.time).strftime("%b %-d %T")) " UTC"
        }
        @if feedback::is_event(root) {
            (notice(&Tone::Muted.of("This feedback is about a trace that is not in the sample. \
                                     Look its id up in your tracing backend.")))
            (scores(data, scored))
        } @else {
            @if !case.is_complete() {
                (notice(&Tone::Warning.of("Spans of this trace never came, or were not kept.")))
            }
            div.pair { (message("Question", case.input())) (message("Answer", case.output())) }
            (scores(data, scored))
            (documents(&case))
            (waterfall(&scored.trace, &scored.evaluations))
            (tool_calls(&case))
        }
    }
}

fn message(title: &str, content: Option<&Value>) -> Markup {
    let content = match content {
        Some(content) => html! { pre { (excerpt(&value::text(content), MAX_MESSAGE_BYTES)) } },
        None => placeholder("Not recorded, redacted, or too large to show."),
    };
    card(title, content)
}

fn scores(data: &PageData<'_>, scored: &ScoredCase) -> Markup {
    let rank_and_tone = |evaluation: &Evaluation| match evaluation.outcome() {
        Outcome::Fail => (0, Tone::Bad),
        Outcome::Error => (1, Tone::Warning),
        Outcome::Pass => (2, Tone::Good),
        Outcome::Measured => (3, Tone::Plain),
        Outcome::Skipped => (4, Tone::Muted),
    };
    let mut evaluations: Vec<_> = scored.evaluations.iter().collect();
    evaluations.sort_by_key(|evaluation| rank_and_tone(evaluation).0);
    let rows = html! {
        @for evaluation in evaluations.into_iter().take(MAX_SPANS) {
            div.score {
                div { (badge(&rank_and_tone(evaluation).1.of(evaluation.outcome().to_string()))) }
                (evaluator_link(data, &evaluation.spec.name))
                p {
                    @if let Some(result) = result_text(evaluation) { b { (Text(result)) } " " }
                    (excerpt(evaluation.explanation().unwrap_or_default(), MAX_MESSAGE_BYTES))
                    " "
                    @if let Some(id) = blamed_span(evaluation, &scored.trace) {
                        (link(&format!("#span-{id}"), "See the span ↓"))
                    }
                }
            }
        }
    };
    card("Scores", rows)
}

/// The score or the reason for having none, unless the outcome already says it.
fn result_text(evaluation: &Evaluation) -> Option<String> {
    match evaluation.result.as_ref().map(|score| &score.value) {
        Ok(ScoreValue::Bool(_)) if evaluation.outcome() != Outcome::Measured => None,
        Ok(ScoreValue::Bool(boolean)) => Some(boolean.to_string()),
        Ok(ScoreValue::Number(score)) => Some(number(*score)),
        Ok(ScoreValue::Label(label)) => Some(shorten(label, 100).into_owned()),
        Err(unscored) => Some(unscored.reason.to_string()),
    }
}

/// The span that a failure is about, unless it is about the whole trace.
fn blamed_span(evaluation: &Evaluation, trace: &Trace) -> Option<SpanId> {
    let score =
        evaluation.result.as_ref().ok().filter(|_| evaluation.outcome() == Outcome::Fail)?;
    score.culprit.or(Some(evaluation.span_id).filter(|&id| id != trace.root().id()))
}

fn waterfall(trace: &Trace, evaluations: &[Evaluation]) -> Markup {
    let mut failures = HashMap::<SpanId, Vec<&str>>::default();
    for evaluation in evaluations {
        if let Some(id) = blamed_span(evaluation, trace) {
            failures.entry(id).or_default().push(&evaluation.spec.name);
        }
    }
    let spans = trace.spans();
    let start = spans.iter().map(|span| span.start()).min().unwrap_or_default();
    let total = spans.iter().map(|span| span.end()).max().unwrap_or_default() - start;
    let percent = |part: Duration| 100.0 * part.as_secs_f64() / total.as_secs_f64().max(1e-9);
    let row = |node: Node<'_>| {
        let failed = failures.get(&node.id()).map_or(&[][..], Vec::as_slice);
        let role = Role::of(&node).map_or("plain", <&str>::from);
        let (left, width) = (percent(node.start() - start), percent(node.duration()));
        html! {
            details.span.(role).offending[!failed.is_empty()] id={ "span-" (node.id()) } {
                summary {
                    div style={ "--depth:" (node.depth().min(12)) } {
                        span { (short_name(node.name())) }
                        @if node.status() == Status::Error { (badge(&Tone::Warning.of("error"))) }
                        @for name in failed { (badge(&Tone::Bad.of(format!("✗ {name}")))) }
                    }
                    div.track { i style=(format!("left:{left:.2}%;width:{width:.2}%")) {} }
                    small { (duration_text(node.duration())) }
                }
                (attributes(node))
            }
        }
    };
    let is_shown = |node: &Node<'_>| node.index() < MAX_SPANS || failures.contains_key(&node.id());
    let shown: Vec<_> = trace.tree().nodes().filter(is_shown).take(2 * MAX_SPANS).collect();
    let note = html! {
        (count(spans.len() as u64, "span")) " in " (duration_text(total))
        @if shown.len() < spans.len() { ", of which " (shown.len()) " are shown" }
    };
    card_with_note("Waterfall", note, html! { @for node in shown { (row(node)) } })
}

fn attributes(node: Node<'_>) -> Markup {
    let entry = |name: &str, text: &str| {
        html! { dt { (short_name(name)) } dd { (excerpt(text, MAX_VALUE_BYTES)) } }
    };
    html! {
        dl {
            (entry("span id", &node.id().to_string()))
            @if !node.status_message().is_empty() { (entry("status", node.status_message())) }
            @for attribute in node.attributes().iter().take(MAX_ATTRIBUTES) {
                (entry(attribute.key(), &value::text(&attribute.value().to_json())))
            }
            @for event in node.events().take(MAX_ATTRIBUTES) {
                @let attributes = Value::from(event.attributes().to_json());
                (entry(&format!("event {}", event.name()), &attributes.to_string()))
            }
        }
    }
}

/// The retrieved documents, numbered as a judge sees them.
fn documents(case: &Case<'_>) -> Markup {
    let Some(documents) = case.documents() else { return Markup::default() };
    if documents.is_empty() {
        return card("Documents", placeholder("The search found none."));
    }
    let list = html! {
        dl {
            @for (text, number) in documents.iter().zip(1..=MAX_DOCUMENTS) {
                dt { "[" (number) "]" }
                dd { pre { (excerpt(text, MAX_VALUE_BYTES)) } }
            }
        }
        @if documents.len() > MAX_DOCUMENTS {
            p.muted { "And " (documents.len() - MAX_DOCUMENTS) " more." }
        }
    };
    card("Documents", list)
}

fn tool_calls(case: &Case<'_>) -> Markup {
    let calls: Vec<_> = case.tool_calls().into_iter().flatten().take(MAX_SPANS).collect();
    if calls.is_empty() {
        return Markup::default();
    }
    let rows = html! {
        div.call { small { "Tool" } small { "Arguments" } small { "Result" } }
        @for call in calls {
            div.call {
                b {
                    (short_name(call.name)) " "
                    @if call.failed { (badge(&Tone::Warning.of("error"))) }
                }
                @for content in [call.arguments(), call.result()] {
                    @let text = content.map(value::text).unwrap_or_default();
                    code { (excerpt(&text, MAX_VALUE_BYTES)) }
                }
            }
        }
    };
    card("Tool calls", rows)
}

fn short_name(name: &str) -> Markup {
    html! { (Text(shorten(name, MAX_NAME_BYTES))) }
}

/// The start of `text`, with its line breaks.
fn excerpt(text: &str, max_bytes: usize) -> Markup {
    multiline(&shorten(text, max_bytes))
}

fn duration_text(duration: Duration) -> String {
    if duration.as_secs() > 0 { format!("{duration:.2?}") } else { format!("{duration:.0?}") }
}
