//! The calls of tools, from their spans or else from what a model asked for.
//!
//! Invariant: naming a call whose span has its name parses nothing; arguments and results wait until read.

use std::cell::OnceCell;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value};

use super::convention::{self, Side};
use super::message::{RequestedCall, Speaker};
use super::outline::{Operation, Outline};
use super::reading::{self, Gap, opened};
use super::role::Kind;
use super::{Case, exchange, habits, repeats, shape};
use crate::model::trace::Node;
use crate::model::value::{equal, text};
use crate::otlp::Status;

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
    call: &'c Call,
}

/// What a case keeps about a call.
#[derive(Debug)]
pub(crate) struct Call {
    name: CompactString,
    failed: bool,
    span: Option<usize>,
    /// Its place in the outline's calls or, without a span, among the requested calls.
    position: usize,
    /// Boxed, since most calls are only named.
    content: OnceCell<Box<Content>>,
}

#[derive(Debug, Default)]
struct Content {
    arguments: OnceCell<Option<Value>>,
    result: OnceCell<Option<Value>>,
}

impl Call {
    /// A call that `input_mapping` gives: a tool's name, or an object as in the field `tool_calls`.
    pub(crate) fn given(json: &Value) -> Option<Self> {
        let part = |key| OnceCell::from(Some(&json[key]).filter(|part| !part.is_null()).cloned());
        let arguments = OnceCell::from(
            crate::model::value::open(&json["arguments"])
                .or_else(|| part("arguments").into_inner()?),
        );
        Some(Self {
            name: json.as_str().or_else(|| json["name"].as_str())?.into(),
            failed: json["failed"] == true,
            span: None,
            // No request of a model is this call's.
            position: usize::MAX,
            content: Box::new(Content { arguments, result: part("result") }).into(),
        })
    }

    pub(crate) fn within<'c>(&'c self, case: &'c Case<'c>) -> ToolCall<'c> {
        let span = self.span.map(|index| case.tree.node(index));
        ToolCall { name: &self.name, failed: self.failed, span, case, call: self }
    }
}

impl<'c> ToolCall<'c> {
    /// The arguments: an object, unless the model wrote something else.
    pub fn arguments(self) -> Option<&'c Value> {
        if let Some(known) = self.call.content.get().and_then(|content| content.arguments.get()) {
            return known.as_ref();
        }
        let Some(span) = self.span else { return self.asked_for()?.arguments.as_ref() };
        let read = || match self.recorded(Side::Input) {
            // An SDK may record the call's id alone, beside an instrumentation that records the request.
            Err(Gap::Absent) if convention::is_standard(&span) => {
                convention::tool_call_id(&span).filter(|_| Requested::of(self.case).is_mixed)?;
                self.asked_for()?.arguments.clone()
            }
            // The GenAI conventions record arguments as they were, so there is nothing to make up for.
            recorded if convention::is_standard(&span) => recorded.ok(),
            Ok(value) => Some(self.with_names(&value).unwrap_or(value)),
            Err(Gap::Redacted) => None,
            Err(_) => self.asked_for()?.arguments.clone(),
        };
        self.call.content.get_or_init(Box::default).arguments.get_or_init(read).as_ref()
    }

    /// What the tool returned or, if it failed, the error.
    pub fn result(self) -> Option<&'c Value> {
        let told = || {
            let id = self.id()?;
            let results = self.case.seldom().results.get_or_init(|| Results::of(self.case));
            results.0.get(id).map(|result| opened(result.as_str().into()))
        };
        let read = || match self.recorded(Side::Output) {
            Ok(value) => Some(match shape::messages(&value).ok().and_then(|mut all| all.pop()) {
                Some(said) if said.role == Speaker::Tool => opened(said.content?.into()),
                _ => opened(shape::tool_result(&value)),
            }),
            Err(Gap::Redacted) => None,
            Err(_) => told().or_else(|| {
                let error = self.span?.span().status_message();
                (self.failed && !error.is_empty()).then(|| error.into())
            }),
        };
        self.call.content.get_or_init(Box::default).result.get_or_init(read).as_ref()
    }

    fn recorded(self, side: Side) -> reading::Reading<Value> {
        let operation = self.span.map(|_| &self.case.outline().calls[self.call.position]);
        let spans = operation.into_iter().flat_map(Operation::spans);
        reading::first(spans.map(|index| self.case.source(index).value(side)))
    }

    fn id(self) -> Option<&'c str> {
        let own = self.span.and_then(|node| convention::tool_call_id(node.span()));
        own.or_else(|| self.asked_for()?.id.as_deref())
    }

    fn asked_for(self) -> Option<&'c RequestedCall> {
        let requested = Requested::of(self.case);
        let position = match self.span {
            Some(_) => requested.by_turn[self.call.position]?,
            None => self.call.position,
        };
        requested.calls.get(position)
    }

    /// Names arguments that were recorded by position, as the model's request or the tool's schema does.
    fn with_names(self, recorded: &Value) -> Option<Value> {
        let (unnamed, named) = match (&recorded["args"], &recorded["kwargs"]) {
            (Value::Array(unnamed), Value::Object(named)) => (unnamed.as_slice(), named.clone()),
            _ => (std::slice::from_ref(recorded), Map::new()),
        };
        let requested = Requested::of(self.case);
        let alike = requested.by_value.get(&(self.name.to_owned(), text(unnamed.first()?).into()));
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
        self.asked_for().and_then(|asked| asked.arguments.clone()).or_else(|| {
            // Bounded, because this runs for each call.
            let tool = self.case.tools()?.iter().take(256).find(|tool| tool.name == self.name)?;
            let names = tool.parameters.as_ref()?["properties"].as_object()?.keys();
            let fits = names.len() == unnamed.len() + named.len();
            fits.then(|| names.cloned().zip(unnamed.iter().cloned()).chain(named).collect())
        })
    }
}

fn has_names(arguments: &Value) -> bool {
    arguments.is_object() && !(arguments["args"].is_array() && arguments["kwargs"].is_object())
}

pub(super) fn calls(case: &Case<'_>) -> Option<Vec<Call>> {
    let outline = case.whole_outline()?;
    let call = |position, name: &str, span, failed| Call {
        name: name.into(),
        failed,
        span,
        position,
        content: OnceCell::new(),
    };
    let records_calls = || {
        outline.all(Kind::FrameworkTool).next().is_some()
            || outline
                .all(Kind::Agent)
                .any(|at| convention::records_every_call(&case.tree.node(at)))
    };
    if outline.calls.is_empty() && !records_calls() {
        let requested = Requested::of(case);
        let ends_by_call = habits::ends_by_call(case);
        // Without even that call, the model wrote code, and what the code called is not recorded.
        if ends_by_call && requested.calls.is_empty() {
            return None;
        }
        // An output tool may have any name, but the run returns its arguments.
        let is_returned = |at, asked: &RequestedCall| {
            at >= requested.before_last_reply
                && asked
                    .arguments
                    .as_ref()
                    .zip(case.output())
                    .is_some_and(|(it, out)| equal(it, out))
        };
        let calls = requested.calls.iter().enumerate();
        let calls = calls.filter(|&(at, asked)| !asked.is_answer() && !is_returned(at, asked));
        let calls = calls.filter(|(_, asked)| !(ends_by_call && asked.name == "final_answer"));
        let calls = calls.map(|(at, asked)| call(at, &asked.name, None, false));
        return requested.is_whole.then(|| calls.collect());
    }
    let calls = outline.calls.iter().enumerate().map(|(position, operation)| {
        let mut spans = operation.spans().map(|index| case.tree.node(index));
        let outermost = spans.clone().next()?;
        let failed = spans.any(|span| convention::has_failed(&span));
        let call = |name: &str| call(position, name, Some(outermost.index()), failed);
        if convention::is_of_langchain_js(&outermost) {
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

/// The name in a tool's result, or else that of the one tool that was asked for with its arguments.
fn name_by_content(case: &Case<'_>, index: usize) -> Option<String> {
    let source = case.source(index);
    if let Ok(result) = source.value(Side::Output)
        && let Some(name) = result.get("lc").and(result["kwargs"]["name"].as_str())
    {
        return Some(name.to_owned());
    }
    let arguments = source.value(Side::Input).ok()?;
    // Bounded, because this runs for each call.
    let asked = Some(&Requested::of(case).calls).filter(|asked| asked.len() <= 256)?;
    let mut alike =
        asked.iter().filter(|it| it.arguments.as_ref().is_some_and(|it| equal(it, &arguments)));
    let name = &alike.next()?.name;
    alike.all(|other| other.name == *name).then(|| name.clone())
}

/// The calls that models asked for in this case, not counting those in the history they were sent.
#[derive(Debug, Default)]
pub(super) struct Requested {
    calls: Vec<RequestedCall>,
    /// By tool, and the text of the first argument.
    by_value: HashMap<(String, String), usize>,
    /// For each of the outline's calls, the request for it, where the two can be paired off in order.
    by_turn: Vec<Option<usize>>,
    /// False if a response that may have held calls was not recorded.
    is_whole: bool,
    /// How many of `calls` came before the last request's.
    before_last_reply: usize,
    /// Whether an instrumentation other than that of the tools' spans records a request.
    is_mixed: bool,
}

impl Requested {
    fn of<'c>(case: &'c Case<'_>) -> &'c Self {
        case.seldom().requested.get_or_init(|| Self::read(case, case.outline()))
    }

    fn read(case: &Case<'_>, outline: &Outline) -> Self {
        let mut requested = Self { is_whole: true, ..Self::default() };
        // Frameworks that record agents record their tools too, so there no span means no call.
        let has_agent = outline.all(Kind::Agent).next().is_some();
        let of_tools =
            outline.calls.first().map(|it| case.tree.node(it.span()).span().origin().scope_name());
        for (position, request) in outline.requests.iter().enumerate() {
            let spans = || request.spans().map(|index| case.tree.node(index));
            let reply = exchange::messages(case, request, Side::Output);
            let before = requested.calls.len();
            requested.before_last_reply = before;
            requested.is_mixed |=
                of_tools.is_some_and(|scope| spans().any(|it| it.origin().scope_name() != scope));
            let gap = reply.as_ref().err().copied();
            requested.calls.extend(reply.into_iter().flatten().flat_map(|said| said.tool_calls));
            requested.is_whole &= !spans().any(repeats::is_overwritten);
            if requested.calls.len() > before || spans().any(|it| it.status() == Status::Error) {
                continue;
            }
            requested.is_whole &= !spans().all(|it| convention::is_of_responses_js(&it));
            let is_last = position + 1 == outline.requests.len();
            requested.is_whole &= match spans().find_map(|it| convention::ended_in_call(&it)) {
                Some(true) => false,
                Some(false) => gap.is_none() || has_agent || is_last,
                None => gap.is_none() || gap == Some(Gap::Absent) && (has_agent || is_last),
            };
        }
        for (index, call) in requested.calls.iter().enumerate() {
            let first = call.arguments.as_ref().and_then(|it| it.as_object()?.values().next());
            let key = first.map(|first| (call.name.clone(), text(first).into_owned()));
            requested.by_value.extend(key.map(|key| (key, index)));
        }
        requested.by_turn = requested.pair_off(case, outline);
        requested
    }

    fn pair_off(&self, case: &Case<'_>, outline: &Outline) -> Vec<Option<usize>> {
        #[derive(Default)]
        struct Turns {
            asked: Vec<usize>,
            ran: Vec<usize>,
        }
        #[derive(PartialEq, Eq, Hash)]
        enum Key<'a> {
            /// Some providers number the calls of each reply afresh, so even ids repeat.
            Id(&'a str),
            Name(&'a str),
        }
        /// How many spans may be attempts at one request. Each gets a copy of its arguments.
        const ATTEMPTS: usize = 8;
        let mut turns: HashMap<Key, Turns> = HashMap::default();
        for (index, asked) in self.calls.iter().enumerate() {
            for key in asked.id.as_deref().map(Key::Id).into_iter().chain([Key::Name(&asked.name)])
            {
                turns.entry(key).or_default().asked.push(index);
            }
        }
        let span = |index: usize| case.tree.node(outline.calls[index].span()).span();
        let id = |index| convention::tool_call_id(span(index));
        for index in 0..outline.calls.len() {
            let name = Key::Name(convention::tool_name(span(index)));
            for key in id(index).map(Key::Id).into_iter().chain([name]) {
                turns.entry(key).or_default().ran.push(index);
            }
        }
        let mut pairs = vec![None; outline.calls.len()];
        for (key, Turns { asked, ran }) in turns {
            let is_by_id = matches!(key, Key::Id(_));
            if asked.len() == ran.len() || is_by_id && asked.len() == 1 && ran.len() <= ATTEMPTS {
                for (&asked, ran) in asked.iter().cycle().zip(ran) {
                    if is_by_id || id(ran).is_none() {
                        pairs[ran] = Some(asked);
                    }
                }
            }
        }
        pairs
    }
}

/// What models were told that tools returned, by the id of the call, if no other call has that id.
#[derive(Debug)]
pub(super) struct Results(HashMap<String, String>);

impl Results {
    fn of(case: &Case<'_>) -> Self {
        let sent = |request| exchange::messages(case, request, Side::Input).unwrap_or_default();
        let messages = case.outline().requests.iter().flat_map(sent);
        let results = messages
            .filter_map(|mut said| Some((said.tool_call_id.take()?, said.into_text().ok()?)));
        let (mut results, mut seen): (HashMap<_, _>, _) = (results.collect(), HashSet::default());
        for id in case.tool_calls().into_iter().flatten().filter_map(ToolCall::id) {
            if !seen.insert(id) {
                results.remove(id);
            }
        }
        Self(results)
    }
}
