//! Finds the question, the answer and the conversation.
//!
//! The outermost span that records one wins: a value stated on the root, then an agent or workflow
//! around the model requests, and last the first request's question or the final request's answer.
//!
//! Invariant: a sub-agent's messages are never the case's, and neither is a request before the final one.

use serde_json::Value;
use smallvec::SmallVec;

use super::convention::{self, Side};
use super::message::{Message, Speaker};
use super::outline::Operation;
use super::reading::{self, Gap, Reading, opened};
use super::role::Kind;
use super::{Case, ToolCall, envelope, habits, shape, stated};
use crate::model::value::text;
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
    let request = case.outline().outer_requests().next();
    let prompt =
        std::cell::LazyCell::new(|| last_words(messages(case, request?, Side::Input).ok()?).ok());
    let mut was_cut = false;
    for index in enclosing(case, Side::Input) {
        let source = case.source(index);
        let found = match source.messages(Side::Input) {
            // A step further in takes anything, and nothing is left to tell the question by.
            Err(Gap::Absent) if was_cut && case.outline().kind(index) == Some(Kind::Step) => {
                continue;
            }
            Err(Gap::Absent) => own_value(case, index, Side::Input)
                .and_then(|value| envelope::question(value, || prompt.as_deref())),
            messages => {
                messages.and_then(last_words).and_then(|it| uncut_in_event(case, index, it.into()))
            }
        };
        match found {
            // A chain that streams does not know its input when its span begins.
            Ok(question) if question == r#"{"input": ""}"# => {}
            Ok(question) => return Some(question),
            Err(Gap::Redacted) => return None,
            Err(Gap::Unreadable) if prompt.is_none() => {
                was_cut |= reading::length_limit(source.span).is_some();
            }
            Err(_) => {}
        }
    }
    let prompt = prompt.as_deref()?;
    let question = search_query(case, prompt).or_else(|| before_rewriting(case, prompt));
    Some(question.unwrap_or_else(|| prompt.into()))
}

/// The final request's question, if `prompt` quotes it and asks for the retriever's query.
fn before_rewriting(case: &Case<'_>, prompt: &str) -> Option<Value> {
    let outline = case.outline();
    let query = case.source(outline.all(Kind::Retriever).next()?).value(Side::Input).ok()?;
    let rewriting = messages(case, outline.outer_requests().next()?, Side::Output).ok()?;
    let last = messages(case, outline.final_request(case.tree)?, Side::Input).ok()?;
    let question = last_words(last).ok()?;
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
    let retriever = case.outline().all(Kind::Retriever).next()?;
    let query =
        envelope::question(case.source(retriever).value(Side::Input).ok()?, || None).ok()?;
    let is_pasted = match case.documents() {
        Some(documents) => prompt.contains(documents.first()?.as_str()),
        // The GenAI conventions and Spring AI record no texts of documents.
        None => {
            let request = case.tree.node(case.outline().outer_requests().next()?.span());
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
    let reply = std::cell::LazyCell::new(|| {
        let request = case.outline().final_request(case.tree)?;
        if request.spans().any(|index| case.tree.node(index).status() == Status::Error) {
            return None;
        }
        first_choice(messages(case, request, Side::Output).ok()?).ok()
    });
    for index in enclosing(case, Side::Output) {
        let source = case.source(index);
        let found = match source.messages(Side::Output) {
            Err(Gap::Absent) => own_value(case, index, Side::Output)
                .and_then(|value| envelope::answer(value, || reply.as_ref(), case.is_complete())),
            messages => {
                messages.and_then(last_answer).and_then(|it| uncut_in_event(case, index, it))
            }
        };
        match habits::returned(case, index).map_or(found, Ok) {
            Ok(Value::String(quoted))
                if quoted.starts_with('"')
                    && source.span.str("gen_ai.output.type") == Some("json") =>
            {
                return Some(serde_json::from_str(&quoted).unwrap_or(quoted.into()));
            }
            // A framework that prints its result adds a line break that the model did not write.
            Ok(Value::String(printed)) if printed.ends_with('\n') => {
                let said = reply.clone().filter(|reply| *reply == printed.trim_end_matches('\n'));
                return Some(said.unwrap_or(printed.into()));
            }
            Ok(answer) => return Some(answer),
            Err(Gap::Redacted) => return None,
            // Whatever the model said last, a run that failed did not return it.
            Err(_) if source.span.status() == Status::Error => return None,
            Err(_) => {}
        }
    }
    habits::without_thoughts(case, reply.clone()?)
}

/// What a span took or returned, unless it is a placeholder or text that was cut.
fn own_value(case: &Case<'_>, index: usize, side: Side) -> Reading<Value> {
    whole(case, index, case.source(index).value(side)?)
}

/// A message's `value`, which an event may hold as bare text, where no syntax shows that it was cut.
fn uncut_in_event(case: &Case<'_>, index: usize, value: Value) -> Reading<Value> {
    let has_events = case.tree.node(index).span().events().next().is_some();
    if has_events { whole(case, index, value) } else { Ok(value) }
}

/// `value`, unless it is a placeholder, or text exactly as long as the SDK lets an attribute be.
fn whole(case: &Case<'_>, index: usize, value: Value) -> Reading<Value> {
    let Some(text) = value.as_str() else { return Ok(value) };
    let length = reading::intact(text)?.chars().count();
    let request = case.outline().final_request(case.tree).map(Operation::span);
    let mut spans = std::iter::once(index).chain(request).map(|at| case.tree.node(at));
    let is_cut = spans.any(|span| reading::length_limit(&span) == Some(length));
    if is_cut { Err(Gap::Unreadable) } else { Ok(value) }
}

pub(super) fn raw(case: &Case<'_>, side: Side) -> Option<Value> {
    if let Some(stated) = stated::value(case.root(), side) {
        return stated.ok();
    }
    let root = case.outline().kind(0).map(|_| 0);
    let values = root.into_iter().chain(enclosing(case, side)).map(|at| own_value(case, at, side));
    values.into_iter().find(|value| !matches!(value, Err(Gap::Absent)))?.ok()
}

pub(super) fn conversation(case: &Case<'_>) -> Option<Vec<Message>> {
    let request = case.outline().final_request(case.tree);
    let recorded = match request.map(|request| messages(case, request, Side::Input)) {
        None | Some(Err(Gap::Absent)) => {
            let around = enclosing(case, Side::Input).into_iter();
            reading::first(around.map(|index| case.source(index).messages(Side::Input)))
        }
        Some(recorded) => recorded,
    };
    let mut conversation = match recorded {
        Ok(messages) => messages,
        // With spans missing, the question and the answer need not be all that was said.
        Err(Gap::Absent) if case.is_complete() && case.output().is_some() => Vec::new(),
        Err(_) => return None,
    };
    // A provider that keeps the history is sent only what is new.
    if !conversation.iter().any(|message| message.role == Speaker::User) {
        let start = conversation.iter().take_while(|said| said.role == Speaker::System).count();
        conversation.insert(start, Message::saying(Speaker::User, text(case.input()?)));
    }
    match case.output() {
        Some(answer) => conversation.push(Message::saying(Speaker::Assistant, text(answer))),
        // It may end in a call of a tool, but not in a reply that is unknown.
        None => conversation.extend(messages(case, request?, Side::Output).ok()?),
    }
    let has_words = |said: &Message| said.role == Speaker::User && said.content.is_some();
    let is_whole = conversation.iter().all(|message| message.gap.is_none());
    conversation.retain(|message| !message.is_blank());
    (is_whole && conversation.iter().any(has_words)).then_some(conversation)
}

/// What was sent in a request, or what came back.
pub(super) fn messages(case: &Case<'_>, request: &Operation, side: Side) -> Reading<Vec<Message>> {
    reading::first(request.spans().map(|index| {
        let source = case.source(index);
        if side == Side::Output && convention::misreports_reply(source.span) {
            return Err(Gap::Unreadable);
        }
        let from_body = || match source.value(side)? {
            Value::String(said) if envelope::is_python_object(&said) => Err(Gap::Unreadable),
            Value::String(said) => {
                let said = vec![Message::saying(side.speaker(), said)];
                Ok(convention::with_cuts_marked(source.span, said))
            }
            body => shape::messages(&body),
        };
        match source.messages(side) {
            Err(Gap::Redacted) => Err(Gap::Redacted),
            Err(gap) => from_body().map_err(|other| other.max(gap)),
            found => found,
        }
    }))
}

/// With a tool's span as the root, its arguments and result are the input and output.
fn root_call<'c>(case: &'c Case<'_>) -> Option<ToolCall<'c>> {
    if case.outline().kind(0) != Some(Kind::Tool) {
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
    let requests = || outline.outer_requests().map(Operation::span);
    let runs = || {
        let runs = outline.all(Kind::Agent).chain(outline.all(Kind::Step));
        runs.filter(|&index| outline.is_outer(index)).map(|index| tree.node(index))
    };
    let anchor = match side {
        Side::Input => requests().next().or_else(|| runs().map(|run| run.index()).min()),
        Side::Output => outline.final_request(tree).map(Operation::span).or_else(|| {
            runs().max_by_key(|run| (run.end(), run.descendant_count())).map(|run| run.index())
        }),
    };
    let anchor = tree.node(anchor.unwrap_or(0));
    let extremes = requests().min().zip(requests().max());
    let holds_all_requests = |index| {
        let holds = |request| tree.node(index).is_ancestor_of(tree.node(request));
        extremes.is_none_or(|(first, last)| holds(first) && holds(last))
    };
    let mut spans: SmallVec<_> = std::iter::once(anchor)
        .chain(anchor.ancestors())
        .map(|node| node.index())
        .filter(|&index| match outline.kind(index) {
            Some(Kind::Agent) => true,
            Some(Kind::Step) => holds_all_requests(index),
            Some(Kind::Retriever) => index == 0,
            _ => false,
        })
        .collect();
    if spans.is_empty() {
        spans.extend(habits::unnested_run(case));
    }
    spans.reverse();
    spans.truncate(MAX_ENCLOSING);
    spans
}

/// The text of the user's last message.
pub(super) fn last_words(messages: Vec<Message>) -> Reading<String> {
    messages.into_iter().rfind(|said| said.role == Speaker::User).ok_or(Gap::Absent)?.into_text()
}

/// The answer that a run's messages end in.
pub(super) fn last_answer(mut messages: Vec<Message>) -> Reading<Value> {
    answer_in(messages.pop().ok_or(Gap::Absent)?)
}

/// The answer in one response, whose messages are either choices or the pieces of one reply.
fn first_choice(mut messages: Vec<Message>) -> Reading<Value> {
    let last_result = messages.iter().rposition(|said| said.role != Speaker::Assistant);
    messages.drain(..last_result.map_or(0, |at| at + 1));
    let calling = messages.iter().position(|said| !said.tool_calls.is_empty());
    let chosen = calling.or_else(|| messages.iter().position(|said| !said.is_blank()));
    answer_in(messages.swap_remove(chosen.ok_or(Gap::Absent)?))
}

/// What a model says before it calls a tool is no answer.
fn answer_in(message: Message) -> Reading<Value> {
    if message.role != Speaker::Assistant {
        Err(Gap::Absent)
    } else if message.tool_calls.is_empty() {
        message.into_text().map(|said| opened(said.into()))
    } else {
        let mut calls = message.tool_calls.into_iter();
        calls.find(|call| call.is_answer()).and_then(|call| call.arguments).ok_or(Gap::Absent)
    }
}
