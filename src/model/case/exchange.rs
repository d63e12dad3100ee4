//! Finds the question, the answer and the conversation.
//!
//! The outermost span that records a value wins. A value stated on the root comes first. Next comes
//! an agent or workflow around the model requests. Last comes the first request's question, or the
//! final request's answer.
//!
//! Invariant: a sub-agent's messages are never the question or the answer.
//! Invariant: the answer never comes from a request before the final one.

use std::cell::LazyCell;

use serde_json::Value;
use smallvec::SmallVec;

use super::content::{self, Missing, Recorded};
use super::convention::{self, Side};
use super::kind::GenAiKind;
use super::message::{Message, Speaker, first_choice, last_answer, last_user_text};
use super::outline::Operation;
use super::{Case, ToolCall, chat_format, envelope, quirks, stated};
use crate::model::value::{parse, text};
use crate::otlp::Status;

/// How many nested agents and chains are searched. Each is compared with a request, which may be large.
const MAX_ENCLOSING: usize = 16;

pub(super) fn question(case: &Case<'_>) -> Option<Value> {
    if let Some(stated) = stated::value(case.root(), Side::Input) {
        return stated.ok();
    }
    if let Some(call) = root_call(case) {
        return call.arguments().cloned();
    }
    let request = case.outline().top_level_requests().next();
    let prompt = LazyCell::new(|| last_user_text(messages(case, request?, Side::Input).ok()?).ok());
    let mut was_truncated = false;
    for index in enclosing(case, Side::Input) {
        let source = case.span_with_logs(index);
        let found = match source.messages(Side::Input) {
            // The outer question was truncated and there is no prompt to compare with, so an inner
            // step's input could be anything.
            Err(Missing::Absent)
                if was_truncated && case.outline().kind(index) == Some(GenAiKind::Step) =>
            {
                continue;
            }
            Err(Missing::Absent) => own_value(case, index, Side::Input)
                .and_then(|value| envelope::question(value, || prompt.as_deref())),
            messages => messages
                .and_then(last_user_text)
                .and_then(|it| untruncated_in_event(case, index, it.into())),
        };
        match found {
            // A chain that streams does not know its input when its span begins.
            Ok(question) if question == r#"{"input": ""}"# => {}
            Ok(question) => return Some(question),
            Err(Missing::Redacted) => return None,
            Err(Missing::Unreadable) if prompt.is_none() => {
                was_truncated |= content::length_limit(source.span).is_some();
            }
            Err(_) => {}
        }
    }
    let prompt = prompt.as_deref()?;
    let question = search_query(case, prompt).or_else(|| question_before_rewrite(case, prompt));
    Some(question.unwrap_or_else(|| prompt.into()))
}

/// The final request's question, if the first request only rewrote it into the retriever's query.
/// `prompt` is that first request's message, which must quote the question.
fn question_before_rewrite(case: &Case<'_>, prompt: &str) -> Option<Value> {
    let outline = case.outline();
    let query =
        case.span_with_logs(outline.all(GenAiKind::Retriever).next()?).value(Side::Input).ok()?;
    let rewriting = messages(case, outline.top_level_requests().next()?, Side::Output).ok()?;
    let last = messages(case, outline.final_request(case.tree)?, Side::Input).ok()?;
    let question = last_user_text(last).ok()?;
    (first_choice(rewriting).ok()? == query && has_as_line(prompt, &question))
        .then(|| question.into())
}

/// Whether a template put `text` among other lines of `prompt`, alone or after a label.
fn has_as_line(prompt: &str, text: &str) -> bool {
    prompt.match_indices(text).any(|(start, _)| {
        let (before, after) = (&prompt[..start], &prompt[start + text.len()..]);
        (before.is_empty() || before.ends_with('\n') || before.ends_with(": "))
            && (after.starts_with('\n') || after.is_empty() && before.contains('\n'))
    }) && !text.is_empty()
}

/// The retriever's query, if `prompt` is that query with the documents pasted around it.
fn search_query(case: &Case<'_>, prompt: &str) -> Option<Value> {
    let retriever = case.outline().all(GenAiKind::Retriever).next()?;
    let query =
        envelope::question(case.span_with_logs(retriever).value(Side::Input).ok()?, || None)
            .ok()?;
    let is_pasted = match case.documents() {
        Some(documents) => prompt.contains(documents.first()?.as_str()),
        // The GenAI conventions and Spring AI record no texts of documents.
        None => {
            let request = case.tree.node(case.outline().top_level_requests().next()?.span());
            case.tree.node(retriever).end() <= request.start()
                && has_as_line(prompt, query.as_str()?)
        }
    };
    (is_pasted && prompt.contains(query.as_str()?)).then_some(query)
}

pub(super) fn answer(case: &Case<'_>) -> Option<Value> {
    if let Some(stated) = stated::value(case.root(), Side::Output) {
        return stated.ok();
    }
    if let Some(call) = root_call(case) {
        return call.result().cloned();
    }
    let reply = LazyCell::new(|| {
        let request = case.outline().final_request(case.tree)?;
        if request.spans().any(|index| case.tree.node(index).status() == Status::Error) {
            return None;
        }
        first_choice(messages(case, request, Side::Output).ok()?).ok()
    });
    for index in enclosing(case, Side::Output) {
        let source = case.span_with_logs(index);
        let found = match source.messages(Side::Output) {
            Err(Missing::Absent) => own_value(case, index, Side::Output)
                .and_then(|value| envelope::answer(value, || reply.as_ref(), case.is_complete())),
            messages => {
                messages.and_then(last_answer).and_then(|it| untruncated_in_event(case, index, it))
            }
        };
        match quirks::smolagents_result(case, index).map_or(found, Ok) {
            Ok(Value::String(quoted))
                if quoted.starts_with('"')
                    && source.span.str("gen_ai.output.type") == Some("json") =>
            {
                return Some(parse(&quoted).unwrap_or(quoted.into()));
            }
            // A framework that prints its result adds a line break that the model did not write.
            Ok(Value::String(printed)) if printed.ends_with('\n') => {
                let trimmed =
                    reply.clone().filter(|reply| *reply == printed.trim_end_matches('\n'));
                return Some(trimmed.unwrap_or(printed.into()));
            }
            Ok(answer) => return Some(answer),
            Err(Missing::Redacted) => return None,
            // Whatever the model said last, a run that failed did not return it.
            Err(_) if source.span.status() == Status::Error => return None,
            Err(_) => {}
        }
    }
    quirks::without_thoughts(case, reply.clone()?)
}

/// What a span took or returned, unless it is a placeholder or truncated text.
fn own_value(case: &Case<'_>, index: usize, side: Side) -> Recorded<Value> {
    untruncated(case, index, case.span_with_logs(index).value(side)?)
}

/// Checks the text of a message for truncation if it may come from an event. An event can hold bare
/// text, which has no syntax to show that it was truncated.
fn untruncated_in_event(case: &Case<'_>, index: usize, value: Value) -> Recorded<Value> {
    let has_events = case.tree.node(index).span().events().next().is_some();
    if has_events { untruncated(case, index, value) } else { Ok(value) }
}

/// `value`, unless it is a placeholder, or text exactly as long as the SDK lets an attribute be.
fn untruncated(case: &Case<'_>, index: usize, value: Value) -> Recorded<Value> {
    let Some(text) = value.as_str() else { return Ok(value) };
    let length = content::intact(text)?.chars().count();
    let request = case.outline().final_request(case.tree).map(Operation::span);
    let mut spans = std::iter::once(index).chain(request).map(|at| case.tree.node(at));
    let is_truncated = spans.any(|span| content::length_limit(&span) == Some(length));
    if is_truncated { Err(Missing::Unreadable) } else { Ok(value) }
}

/// The outermost recorded input or output, with the application's envelope still around it.
pub(super) fn raw(case: &Case<'_>, side: Side) -> Option<Value> {
    if let Some(stated) = stated::value(case.root(), side) {
        return stated.ok();
    }
    let root = case.outline().kind(0).map(|_| 0);
    let values = root.into_iter().chain(enclosing(case, side)).map(|at| own_value(case, at, side));
    values.into_iter().find(|value| !matches!(value, Err(Missing::Absent)))?.ok()
}

pub(super) fn conversation(case: &Case<'_>) -> Option<Vec<Message>> {
    let request = case.outline().final_request(case.tree);
    let recorded = match request.map(|request| messages(case, request, Side::Input)) {
        None | Some(Err(Missing::Absent)) => {
            let around = enclosing(case, Side::Input).into_iter();
            content::first(around.map(|index| case.span_with_logs(index).messages(Side::Input)))
        }
        Some(recorded) => recorded,
    };
    let mut conversation = match recorded {
        Ok(messages) => messages,
        // With spans missing, the question and the answer need not be all that was said.
        Err(Missing::Absent) if case.is_complete() && case.output().is_some() => Vec::new(),
        Err(_) => return None,
    };
    // A provider that keeps the history is sent only what is new.
    if !conversation.iter().any(|message| message.role == Speaker::User) {
        let start =
            conversation.iter().take_while(|message| message.role == Speaker::System).count();
        conversation.insert(start, Message::with_text(Speaker::User, text(case.input()?)));
    }
    match case.output() {
        Some(answer) => conversation.push(Message::with_text(Speaker::Assistant, text(answer))),
        // Without an answer, the conversation may still end in a tool call, but the final reply
        // must have been recorded.
        None => conversation.extend(messages(case, request?, Side::Output).ok()?),
    }
    let has_user_text =
        |message: &Message| message.role == Speaker::User && message.content.is_some();
    let is_complete = conversation.iter().all(|message| message.missing.is_none());
    conversation.retain(|message| !message.is_blank());
    (is_complete && conversation.iter().any(has_user_text)).then_some(conversation)
}

/// What was sent in a request, or what came back.
pub(super) fn messages(case: &Case<'_>, request: &Operation, side: Side) -> Recorded<Vec<Message>> {
    content::first(request.spans().map(|index| {
        let source = case.span_with_logs(index);
        if side == Side::Output && convention::misreports_reply(source.span) {
            return Err(Missing::Unreadable);
        }
        let from_body = || match source.value(side)? {
            Value::String(text) if envelope::is_python_object(&text) => Err(Missing::Unreadable),
            Value::String(text) => {
                let message = Message::with_text(side.speaker(), text);
                Ok(convention::mark_truncated(source.span, vec![message]))
            }
            body => chat_format::messages(&body),
        };
        match source.messages(side) {
            Err(Missing::Redacted) => Err(Missing::Redacted),
            Err(missing) => from_body().map_err(|other| other.max(missing)),
            found => found,
        }
    }))
}

/// The root's tool call, if the root is a tool's span. Its arguments and result are then the input
/// and output.
fn root_call<'c>(case: &'c Case<'_>) -> Option<ToolCall<'c>> {
    if case.outline().kind(0) != Some(GenAiKind::Tool) {
        return None;
    }
    case.tool_calls()?.find(|call| call.span.is_some_and(|span| span.index() == 0))
}

/// The spans whose own input or output is the case's, outermost first.
fn enclosing(case: &Case<'_>, side: Side) -> SmallVec<[usize; 4]> {
    let (outline, tree) = (case.outline(), case.tree);
    if outline.is_empty() {
        return SmallVec::new();
    }
    let requests = || outline.top_level_requests().map(Operation::span);
    let runs = || {
        let runs = outline.all(GenAiKind::Agent).chain(outline.all(GenAiKind::Step));
        runs.filter(|&index| outline.is_top_level(index)).map(|index| tree.node(index))
    };
    let anchor = match side {
        Side::Input => requests().next().or_else(|| runs().map(|run| run.index()).min()),
        Side::Output => outline.final_request(tree).map(Operation::span).or_else(|| {
            runs().max_by_key(|run| (run.end(), run.descendant_count())).map(|run| run.index())
        }),
    };
    let anchor = tree.node(anchor.unwrap_or(0));
    let first_and_last = requests().min().zip(requests().max());
    let holds_all_requests = |index| {
        let holds = |request| tree.node(index).is_ancestor_of(tree.node(request));
        first_and_last.is_none_or(|(first, last)| holds(first) && holds(last))
    };
    let mut spans: SmallVec<_> = std::iter::once(anchor)
        .chain(anchor.ancestors())
        .map(|node| node.index())
        .filter(|&index| match outline.kind(index) {
            Some(GenAiKind::Agent) => true,
            Some(GenAiKind::Step) => holds_all_requests(index),
            Some(GenAiKind::Retriever) => index == 0,
            _ => false,
        })
        .collect();
    if spans.is_empty() {
        spans.extend(quirks::unnested_chain(case));
    }
    spans.reverse();
    spans.truncate(MAX_ENCLOSING);
    spans
}
