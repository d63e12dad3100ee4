//! The calls of tools, from their spans or else from what a model asked for.
//!
//! Invariant: reading a name that the call's span records parses nothing. Arguments and results are
//! parsed when they are first read.

use std::cell::OnceCell;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value};

use super::cached::{Cached, Footprint};
use super::content::{self, Missing, parse_if_json};
use super::convention::{self, Side};
use super::kind::GenAiKind;
use super::message::{RequestedCall, Speaker};
use super::outline::Operation;
use super::requested_calls::RequestedCalls;
use super::{Case, chat_format, exchange, quirks};
use crate::model::trace::Node;
use crate::model::value::{self, equal, text};
use crate::util::memory::allowance::{self, Scope};

/// How many tool definitions or requested calls are searched. The search runs for each call.
const MAX_SEARCHED: usize = 256;

/// One call of one of the application's tools.
#[derive(Debug, Clone, Copy)]
pub struct ToolCall<'c> {
    /// The tool.
    pub name: &'c str,
    /// Whether its span ended in an error. A call with no span is never known to have failed.
    pub failed: bool,
    /// The span of the call, if the library records one.
    pub span: Option<Node<'c>>,
    case: &'c Case<'c>,
    call: &'c ToolCallData,
}

/// What a case stores about a call. [`ToolCall`] is the public view of it.
#[derive(Debug)]
pub(crate) struct ToolCallData {
    name: CompactString,
    failed: bool,
    span: Option<usize>,
    /// The index among the outline's calls or, without a span, among the requested calls.
    position: usize,
    /// This is boxed because most evaluators read only the name.
    content: OnceCell<Box<CallContent>>,
}

#[derive(Debug, Default)]
struct CallContent {
    arguments: Cached<Value>,
    result: Cached<Value>,
}

impl ToolCallData {
    fn new(position: usize, name: &str, span: Option<usize>, failed: bool) -> Self {
        Self { name: name.into(), failed, span, position, content: OnceCell::new() }
    }

    /// A call from `input_mapping`: a tool's name, or an object like those in `tool_calls`.
    pub(crate) fn from_json(json: &Value) -> Option<Self> {
        let part = |key| Some(&json[key]).filter(|part| !part.is_null()).cloned();
        let arguments =
            value::parse_embedded(&json["arguments"]).or_else(|| part("arguments")).into();
        Some(Self {
            name: json.as_str().or_else(|| json["name"].as_str())?.into(),
            failed: json["failed"] == true,
            span: None,
            // This index matches no requested call.
            position: usize::MAX,
            content: Box::new(CallContent { arguments, result: part("result").into() }).into(),
        })
    }

    /// The public view of this call, which belongs to `case`.
    pub(crate) fn view<'c>(&'c self, case: &'c Case<'c>) -> ToolCall<'c> {
        let span = self.span.map(|index| case.tree.node(index));
        ToolCall { name: &self.name, failed: self.failed, span, case, call: self }
    }
}

impl<'c> ToolCall<'c> {
    /// The arguments: an object, unless the model wrote something else.
    pub fn arguments(self) -> Option<&'c Value> {
        if let Some(known) = self.call.content.get().filter(|content| content.arguments.is_set()) {
            return known.arguments.get_or_init(|| None);
        }
        let Some(span) = self.span else { return self.requested_call()?.arguments.as_ref() };
        let read = || match self.recorded(Side::Input) {
            // An SDK may record only the call's id, while another instrumentation records the
            // model's request with the arguments.
            Err(Missing::Absent) if convention::names_operation(&span) => {
                convention::tool_call_id(&span)
                    .filter(|_| RequestedCalls::of(self.case).has_mixed_instrumentations)?;
                self.requested_call()?.arguments.clone()
            }
            // The GenAI conventions record arguments faithfully, so they need no repair.
            recorded if convention::names_operation(&span) => recorded.ok(),
            Ok(value) => Some(self.with_argument_names(&value).unwrap_or(value)),
            Err(Missing::Redacted) => None,
            Err(_) => self.requested_call()?.arguments.clone(),
        };
        self.call.content.get_or_init(Box::default).arguments.get_or_init(read)
    }

    /// What the tool returned or, if it failed, the error.
    pub fn result(self) -> Option<&'c Value> {
        let sent_to_model = || {
            let id = self.id()?;
            let results = self.case.cold().results.get_or_init(|| ToolResults::of(self.case))?;
            results.0.get(id).map(|result| parse_if_json(result.as_str().into()))
        };
        let read = || match self.recorded(Side::Output) {
            Ok(value) => {
                Some(match chat_format::messages(&value).ok().and_then(|mut all| all.pop()) {
                    Some(message) if message.role == Speaker::Tool => {
                        parse_if_json(message.content?.into())
                    }
                    _ => parse_if_json(chat_format::tool_result(&value)),
                })
            }
            Err(Missing::Redacted) => None,
            Err(_) => sent_to_model().or_else(|| {
                let error = self.span?.span().status_message();
                (self.failed && !error.is_empty()).then(|| error.into())
            }),
        };
        self.call.content.get_or_init(Box::default).result.get_or_init(read)
    }

    fn recorded(self, side: Side) -> content::Recorded<Value> {
        let operation = self.span.map(|_| &self.case.outline().calls[self.call.position]);
        let spans = operation.into_iter().flat_map(Operation::spans);
        content::first(spans.map(|index| self.case.span_with_logs(index).value(side)))
    }

    fn id(self) -> Option<&'c str> {
        let own = self.span.and_then(|node| convention::tool_call_id(node.span()));
        own.or_else(|| self.requested_call()?.id.as_deref())
    }

    /// The model's request for this call, if it can be identified.
    fn requested_call(self) -> Option<&'c RequestedCall> {
        let requested = RequestedCalls::of(self.case);
        let position = match self.span {
            Some(_) => (*requested.by_span.get(self.call.position)?)?,
            None => self.call.position,
        };
        requested.calls.get(position)
    }

    /// Names arguments that were recorded by position, as the model's request or the tool's schema does.
    fn with_argument_names(self, recorded: &Value) -> Option<Value> {
        let (unnamed, named) = match (&recorded["args"], &recorded["kwargs"]) {
            (Value::Array(unnamed), Value::Object(named)) => (unnamed.as_slice(), named.clone()),
            _ => (std::slice::from_ref(recorded), Map::new()),
        };
        let requested = RequestedCalls::of(self.case);
        let alike =
            requested.by_first_argument.get(&(self.name.to_owned(), text(unnamed.first()?).into()));
        let alike = alike.and_then(|&index| requested.calls[index].arguments.as_ref());
        if let Some(asked @ Value::Object(fields)) = alike
            && fields.len() == unnamed.len() + named.len()
            && fields.values().zip(unnamed).skip(1).all(|(asked, given)| equal(asked, given))
            && named.iter().all(|(name, given)| equal(&asked[name], given))
        {
            return Some(asked.clone());
        }
        if has_names(recorded) {
            return None;
        }
        self.requested_call().and_then(|asked| asked.arguments.clone()).or_else(|| {
            let tool =
                self.case.tools()?.iter().take(MAX_SEARCHED).find(|tool| tool.name == self.name)?;
            let names = tool.parameters.as_ref()?["properties"].as_object()?.keys();
            let fits = names.len() == unnamed.len() + named.len();
            fits.then(|| names.cloned().zip(unnamed.iter().cloned()).chain(named).collect())
        })
    }
}

fn has_names(arguments: &Value) -> bool {
    arguments.is_object() && !(arguments["args"].is_array() && arguments["kwargs"].is_object())
}

/// The tool calls of the case, or `None` if some may be missing.
pub(super) fn calls(case: &Case<'_>) -> Option<Vec<ToolCallData>> {
    let outline = case.complete_outline()?;
    let records_calls = || {
        outline.all(GenAiKind::FrameworkTool).next().is_some()
            || outline
                .all(GenAiKind::Agent)
                .any(|at| convention::records_every_call(&case.tree.node(at)))
    };
    if outline.calls.is_empty() && !records_calls() {
        return calls_without_spans(case);
    }
    let calls = outline.calls.iter().enumerate().map(|(position, operation)| {
        let mut spans = operation.spans().map(|index| case.tree.node(index));
        let outermost = spans.clone().next()?;
        let failed = spans.any(|span| convention::has_failed(&span));
        let call = |name: &str| ToolCallData::new(position, name, Some(outermost.index()), failed);
        if convention::is_langchain_js(&outermost) {
            return name_by_content(case, outermost.index()).map(|name| call(&name));
        }
        Some(call(convention::tool_name(outermost.span())))
    });
    let mut found = Vec::with_capacity(outline.calls.len());
    for call in calls {
        found.push(call?);
    }
    Some(found)
}

/// The calls that the model asked for, which stand in when no tool has a span.
fn calls_without_spans(case: &Case<'_>) -> Option<Vec<ToolCallData>> {
    let requested = RequestedCalls::of(case);
    let ends_with_final_answer = quirks::ends_with_final_answer(case);
    // If not even `final_answer` was requested, the model wrote code. The calls that the code
    // made are not recorded.
    if ends_with_final_answer && requested.calls.is_empty() {
        return None;
    }
    // An output tool may have any name. It is recognised because the run returns its arguments.
    let is_returned = |at, asked: &RequestedCall| {
        at >= requested.before_last_reply
            && asked.arguments.as_ref().zip(case.output()).is_some_and(|(it, out)| equal(it, out))
    };
    let calls = requested.calls.iter().enumerate();
    let calls = calls.filter(|&(at, asked)| !asked.is_answer() && !is_returned(at, asked));
    let calls =
        calls.filter(|(_, asked)| !(ends_with_final_answer && asked.name == "final_answer"));
    let calls = calls.map(|(at, asked)| ToolCallData::new(at, &asked.name, None, false));
    requested.is_complete.then(|| calls.collect())
}

/// Finds the name of a tool whose span does not record it. The name is in the tool's result, or
/// else it is that of the only tool requested with these arguments.
fn name_by_content(case: &Case<'_>, index: usize) -> Option<String> {
    let (source, _scope) = (case.span_with_logs(index), Scope::temporary());
    if let Ok(result) = source.value(Side::Output)
        && let Some(name) = result.get("lc").and(result["kwargs"]["name"].as_str())
    {
        return Some(name.to_owned());
    }
    let arguments = source.value(Side::Input).ok()?;
    let asked =
        Some(&RequestedCalls::of(case).calls).filter(|asked| asked.len() <= MAX_SEARCHED)?;
    let mut alike =
        asked.iter().filter(|it| it.arguments.as_ref().is_some_and(|it| equal(it, &arguments)));
    let name = &alike.next()?.name;
    alike.all(|other| other.name == *name).then(|| name.clone())
}

/// The tool results that were sent back to models, by call id. An id that several calls share is
/// left out.
#[derive(Debug)]
pub(super) struct ToolResults(HashMap<String, String>);

impl Footprint for ToolResults {
    fn footprint(&self) -> usize {
        self.0.iter().map(|(id, result)| id.len() + result.len()).sum()
    }
}

impl ToolResults {
    fn of(case: &Case<'_>) -> Option<Self> {
        // Every request repeats the history, so only new results count against the allowance.
        let sent = |request| {
            let _scope = Scope::temporary();
            exchange::messages(case, request, Side::Input).unwrap_or_default()
        };
        let messages = case.outline().requests.iter().flat_map(sent);
        let sent_results = messages.filter_map(|mut message| {
            Some((message.tool_call_id.take()?, message.into_text().ok()?))
        });
        let (mut results, mut seen) = (HashMap::default(), HashSet::default());
        for (id, result) in sent_results {
            let bytes = result.len();
            let replaced = results.insert(id, result).map_or(0, |old: String| old.len());
            allowance::take(bytes.saturating_sub(replaced)).ok()?;
        }
        for id in case.tool_calls().into_iter().flatten().filter_map(ToolCall::id) {
            if !seen.insert(id) {
                results.remove(id);
            }
        }
        Some(Self(results))
    }
}
