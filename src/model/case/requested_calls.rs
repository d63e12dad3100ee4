//! The tool calls that models asked for in their replies, and which span ran each of them.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::cached::Footprint;
use super::content::Missing;
use super::convention::{self, Side};
use super::kind::GenAiKind;
use super::message::RequestedCall;
use super::outline::Outline;
use super::{Case, duplicates, exchange};
use crate::model::value::text;
use crate::otlp::Status;

/// The calls that models asked for in this case, not counting those in the history they were sent.
#[derive(Debug, Default)]
pub(super) struct RequestedCalls {
    pub calls: Vec<RequestedCall>,
    /// Indexes into `calls`, by the tool's name and the text of the first argument.
    pub by_first_argument: HashMap<(String, String), usize>,
    /// For each of the outline's calls, its index in `calls`, if the two can be paired.
    pub by_span: Vec<Option<usize>>,
    /// False if a response that may have held calls was not recorded.
    pub is_complete: bool,
    /// How many of `calls` were made before the last reply.
    pub before_last_reply: usize,
    /// Whether some request was recorded by a different instrumentation than the tool spans.
    pub has_mixed_instrumentations: bool,
}

impl Footprint for RequestedCalls {
    fn footprint(&self) -> usize {
        let keys = self.by_first_argument.keys();
        self.calls.footprint() + keys.map(|(name, first)| name.len() + first.len()).sum::<usize>()
    }
}

impl RequestedCalls {
    pub(super) fn of<'c>(case: &'c Case<'_>) -> &'c Self {
        static UNKNOWN: LazyLock<RequestedCalls> = LazyLock::new(RequestedCalls::default);
        let read = || Some(Self::read(case, case.outline()));
        case.cold().requested.get_or_init(read).unwrap_or_else(|| &UNKNOWN)
    }

    fn read(case: &Case<'_>, outline: &Outline) -> Self {
        let mut requested = Self { is_complete: true, ..Self::default() };
        // A framework that records agents also records tools, so a missing span means that there
        // was no call.
        let has_agent = outline.all(GenAiKind::Agent).next().is_some();
        let tool_scope =
            outline.calls.first().map(|it| case.tree.node(it.span()).span().origin().scope_name());
        for (position, request) in outline.requests.iter().enumerate() {
            let spans = || request.spans().map(|index| case.tree.node(index));
            let reply = exchange::messages(case, request, Side::Output);
            let before = requested.calls.len();
            requested.before_last_reply = before;
            requested.has_mixed_instrumentations |=
                tool_scope.is_some_and(|scope| spans().any(|it| it.origin().scope_name() != scope));
            let missing = reply.as_ref().err().copied();
            requested
                .calls
                .extend(reply.into_iter().flatten().flat_map(|message| message.tool_calls));
            requested.is_complete &= !spans().any(duplicates::is_overwritten);
            if requested.calls.len() > before || spans().any(|it| it.status() == Status::Error) {
                continue;
            }
            requested.is_complete &= !spans().all(|it| convention::is_responses_api_js(&it));
            let is_last = position + 1 == outline.requests.len();
            // This reply shows no call. Could it have held one that was not recorded?
            requested.is_complete &= match spans().find_map(|it| convention::ended_in_call(&it)) {
                Some(true) => false,
                Some(false) => missing.is_none() || has_agent || is_last,
                None => {
                    missing.is_none() || missing == Some(Missing::Absent) && (has_agent || is_last)
                }
            };
        }
        for (index, call) in requested.calls.iter().enumerate() {
            let first = call.arguments.as_ref().and_then(|it| it.as_object()?.values().next());
            let key = first.map(|first| (call.name.clone(), text(first).into_owned()));
            requested.by_first_argument.extend(key.map(|key| (key, index)));
        }
        requested.by_span = requested.pair_with_spans(case, outline);
        requested
    }

    /// Pairs spans with requested calls, in order, among those that share an id or a tool name.
    fn pair_with_spans(&self, case: &Case<'_>, outline: &Outline) -> Vec<Option<usize>> {
        #[derive(Default)]
        struct Group {
            asked: Vec<usize>,
            ran: Vec<usize>,
        }
        #[derive(PartialEq, Eq, Hash)]
        enum Key<'a> {
            /// Some providers number the calls of each reply afresh, so even ids repeat.
            Id(&'a str),
            Name(&'a str),
        }
        /// How many spans may be retries of one requested call. Each gets a copy of its arguments.
        const MAX_ATTEMPTS: usize = 8;
        let mut groups: HashMap<Key, Group> = HashMap::default();
        for (index, asked) in self.calls.iter().enumerate() {
            for key in asked.id.as_deref().map(Key::Id).into_iter().chain([Key::Name(&asked.name)])
            {
                groups.entry(key).or_default().asked.push(index);
            }
        }
        let span = |index: usize| case.tree.node(outline.calls[index].span()).span();
        let id = |index| convention::tool_call_id(span(index));
        for index in 0..outline.calls.len() {
            let name = Key::Name(convention::tool_name(span(index)));
            for key in id(index).map(Key::Id).into_iter().chain([name]) {
                groups.entry(key).or_default().ran.push(index);
            }
        }
        let mut pairs = vec![None; outline.calls.len()];
        for (key, Group { asked, ran }) in groups {
            let is_by_id = matches!(key, Key::Id(_));
            if asked.len() == ran.len() || is_by_id && asked.len() == 1 && ran.len() <= MAX_ATTEMPTS
            {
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
