//! One trace: its question and answer, its scores, its documents, its waterfall and its tool calls.

use std::time::Duration;

use foldhash::HashMap;
use http::StatusCode;

use super::{Problem, anchor, evaluator_address};
use crate::model::case::{Case, Role, feedback};
use crate::model::score::{Evaluation, Outcome, ScoreValue};
use crate::model::shipment::ScoredCase;
use crate::model::trace::{Node, Trace};
use crate::model::value;
use crate::otlp::{SpanId, Status, TraceId};
use crate::report::format::html::{self, badge, card};
use crate::report::format::tables::Tone;
use crate::report::format::{count, markup, number};
use crate::report::timestamp;
use crate::ui::page_data::PageData;
use crate::util::text::shorten;

/// Past these, only offending spans are drawn.
const MAX_SPANS: usize = 400;
const MAX_ATTRIBUTES: usize = 64;
const MAX_DOCUMENTS: usize = 50;
const MAX_MESSAGE: usize = 20_000;
const MAX_VALUE: usize = 1_000;

pub(super) fn view(scene: &PageData<'_>) -> Result<String, Problem> {
    let id = scene.selection.get("id").and_then(|id| id.parse::<TraceId>().ok());
    let id = id.ok_or(Problem(StatusCode::BAD_REQUEST, "`id` must be 32 hex digits.".into()))?;
    let cases = joined(scene.live.history.trace(id)?);
    if cases.is_empty() {
        let why = format!(
            "Trace {id} is not kept here. The page keeps a sample of the traces that failed or were skipped; look this one up in your tracing backend."
        );
        return Err(Problem(StatusCode::NOT_FOUND, why));
    }
    Ok(cases.iter().map(|case| one_case(scene, case)).collect())
}

/// Puts late scores and feedback with the case that they are about.
fn joined(mut parts: Vec<ScoredCase>) -> Vec<ScoredCase> {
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

fn one_case(scene: &PageData<'_>, scored: &ScoredCase) -> String {
    let (case, root) = (Case::new(&scored.trace), scored.trace.root());
    let facts = scene.reporter.dimensions().known(&case);
    let facts = facts.map(|(name, value)| badge(&Tone::Muted.of(format!("{name} {value}"))));
    let mut page = format!(
        r#"<div class="heading"><h2>{}</h2>{}</div><p class="facts"><code>{}</code> · {} UTC</p>"#,
        markup(&shorten(scored.name.as_deref().unwrap_or(root.name()), 200)),
        facts.collect::<String>(),
        scored.trace.id(),
        timestamp(scored.time).strftime("%b %-d %T")
    );
    if feedback::is_event(root) {
        let why = "This feedback is about a trace that is not in the sample. Look its id up in your tracing backend.";
        return page + &html::notice(&Tone::Muted.of(why)) + &scores(scene, scored);
    }
    if !case.is_complete() {
        page +=
            &html::notice(&Tone::Warning.of("Spans of this trace never came, or were not kept."));
    }
    let message = |title, content: Option<&serde_json::Value>| {
        let text = content.map(|it| format!("<pre>{}</pre>", lines(&value::text(it), MAX_MESSAGE)));
        card(title, &text.unwrap_or_else(|| html::empty("Not recorded, or redacted.")))
    };
    let exchange = message("Question", case.input()) + &message("Answer", case.output());
    page += &format!(r#"<div class="pair">{exchange}</div>"#);
    page + &scores(scene, scored)
        + &documents(&case)
        + &waterfall(&scored.trace, &scored.evaluations)
        + &tool_calls(&case)
}

/// Text that keeps its line breaks.
fn lines(text: &str, most_bytes: usize) -> String {
    shorten(text, most_bytes).lines().map(markup).collect::<Vec<_>>().join("\n")
}

fn length(duration: Duration) -> String {
    if duration.as_secs() > 0 { format!("{duration:.2?}") } else { format!("{duration:.0?}") }
}

fn scores(scene: &PageData<'_>, scored: &ScoredCase) -> String {
    let standing = |evaluation: &Evaluation| match evaluation.outcome() {
        Outcome::Fail => (0, Tone::Bad),
        Outcome::Error => (1, Tone::Warning),
        Outcome::Pass => (2, Tone::Good),
        Outcome::Measured => (3, Tone::Plain),
        Outcome::Skipped => (4, Tone::Muted),
    };
    let mut evaluations: Vec<_> = scored.evaluations.iter().collect();
    evaluations.sort_by_key(|evaluation| standing(evaluation).0);
    let row = |evaluation: &Evaluation| {
        let result = match evaluation.result.as_ref().map(|score| &score.value) {
            Ok(ScoreValue::Bool(_)) if evaluation.outcome() != Outcome::Measured => None,
            Ok(ScoreValue::Bool(boolean)) => Some(boolean.to_string()),
            Ok(ScoreValue::Number(score)) => Some(number(*score)),
            Ok(ScoreValue::Label(label)) => Some(shorten(label, 100).into_owned()),
            Err(unscored) => Some(unscored.reason.to_string()),
        };
        let name = &evaluation.spec.name;
        let span = blamed(evaluation, &scored.trace)
            .map(|id| anchor(&format!("#span-{id}"), "See the span ↓"));
        format!(
            r#"<div class="score"><div>{}</div>{}<p>{}{} {}</p></div>"#,
            badge(&standing(evaluation).1.of(evaluation.outcome().to_string())),
            anchor(&evaluator_address(scene, name), name),
            result.map(|it| format!("<b>{}</b> ", markup(&it))).unwrap_or_default(),
            lines(evaluation.explanation().unwrap_or_default(), MAX_MESSAGE),
            span.unwrap_or_default()
        )
    };
    card("Scores", &evaluations.into_iter().take(MAX_SPANS).map(row).collect::<String>())
}

/// The span that a failure is about, unless that is just the whole trace.
fn blamed(evaluation: &Evaluation, trace: &Trace) -> Option<SpanId> {
    let score =
        evaluation.result.as_ref().ok().filter(|_| evaluation.outcome() == Outcome::Fail)?;
    score.culprit.or(Some(evaluation.span_id).filter(|&id| id != trace.root().id()))
}

fn waterfall(trace: &Trace, evaluations: &[Evaluation]) -> String {
    let mut blame = HashMap::<SpanId, String>::default();
    for (evaluation, id) in evaluations.iter().filter_map(|it| Some((it, blamed(it, trace)?))) {
        *blame.entry(id).or_default() +=
            &badge(&Tone::Bad.of(format!("✗ {}", evaluation.spec.name)));
    }
    let spans = trace.spans();
    let start = spans.iter().map(|span| span.start()).min().unwrap_or_default();
    let whole = spans.iter().map(|span| span.end()).max().unwrap_or_default() - start;
    let share = |part: Duration| 100.0 * part.as_secs_f64() / whole.as_secs_f64().max(1e-9);
    let row = |node: Node<'_>| {
        let (marks, role) = (blame.get(&node.id()), Role::of(&node).map_or("plain", <&str>::from));
        let error = (node.status() == Status::Error).then(|| badge(&Tone::Warning.of("error")));
        format!(
            r#"<details class="span {role}{}" id="span-{}"><summary><div style="--depth:{}"><span>{}</span>{}{}</div><div class="track"><i style="left:{:.2}%;width:{:.2}%"></i></div><small>{}</small></summary><dl>{}</dl></details>"#,
            if marks.is_some() { " offending" } else { "" },
            node.id(),
            node.depth().min(12),
            markup(&shorten(node.name(), 200)),
            error.unwrap_or_default(),
            marks.map_or("", String::as_str),
            share(node.start() - start),
            share(node.duration()),
            length(node.duration()),
            attributes(node)
        )
    };
    let shown =
        trace.tree().nodes().filter(|it| it.index() < MAX_SPANS || blame.contains_key(&it.id()));
    let rows: Vec<_> = shown.take(2 * MAX_SPANS).map(row).collect();
    let hidden = (rows.len() < spans.len()).then(|| format!(", of which {} are shown", rows.len()));
    format!(
        r#"<section class="card"><h3>Waterfall <small>{} in {}{}</small></h3>{}</section>"#,
        count(spans.len() as u64, "span"),
        length(whole),
        hidden.unwrap_or_default(),
        rows.concat()
    )
}

fn attributes(node: Node<'_>) -> String {
    let fact = |name: &str, text: &str| {
        format!("<dt>{}</dt><dd>{}</dd>", markup(&shorten(name, 200)), lines(text, MAX_VALUE))
    };
    let mut facts = fact("span id", &node.id().to_string());
    facts.extend(
        Some(node.status_message()).filter(|it| !it.is_empty()).map(|it| fact("status", it)),
    );
    let own = node.attributes().iter().take(MAX_ATTRIBUTES);
    facts.extend(own.map(|it| fact(it.key(), &value::text(&it.value().to_json()))));
    let events = node.events().take(MAX_ATTRIBUTES).map(|event| {
        let attributes = serde_json::Value::from(event.attributes().to_json());
        fact(&format!("event {}", event.name()), &attributes.to_string())
    });
    facts + &events.collect::<String>()
}

/// Numbered as a judge sees them.
fn documents(case: &Case<'_>) -> String {
    let Some(documents) = case.documents() else { return String::new() };
    if documents.is_empty() {
        return card("Documents", &html::empty("The search found none."));
    }
    let row = |(text, number): (&String, usize)| {
        format!("<dt>[{number}]</dt><dd><pre>{}</pre></dd>", lines(text, MAX_VALUE))
    };
    let rows: String = documents.iter().zip(1..=MAX_DOCUMENTS).map(row).collect();
    let more = match documents.len().saturating_sub(MAX_DOCUMENTS) {
        0 => String::new(),
        hidden => format!(r#"<p class="muted">And {hidden} more.</p>"#),
    };
    card("Documents", &format!("<dl>{rows}</dl>{more}"))
}

fn tool_calls(case: &Case<'_>) -> String {
    let code = |content: Option<&serde_json::Value>| {
        format!("<code>{}</code>", lines(&content.map(value::text).unwrap_or_default(), MAX_VALUE))
    };
    let row = |call: crate::model::case::ToolCall<'_>| {
        format!(
            r#"<div class="call"><b>{} {}</b>{}{}</div>"#,
            markup(&shorten(call.name, 200)),
            if call.failed { badge(&Tone::Warning.of("error")) } else { String::new() },
            code(call.arguments()),
            code(call.result())
        )
    };
    let rows: String = case.tool_calls().into_iter().flatten().take(MAX_SPANS).map(row).collect();
    if rows.is_empty() {
        return rows;
    }
    let heading = r#"<div class="call"><small>Tool</small><small>Arguments</small><small>Result</small></div>"#;
    card("Tool calls", &[heading, &rows].concat())
}
