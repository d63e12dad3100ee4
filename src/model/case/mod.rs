//! The case that a span tree holds: its question, its answer and what happened between.
//!
//! `convention` reads single spans, and `outline` finds the spans that matter. The other modules
//! combine the two into the fields of a case.
//!
//! Invariant: a field is worked out once, and only if it is read.
//! Invariant: in a partial case, a field comes from the root alone or is unknown.
//! Invariant: redacted, truncated or oversized content is unknown, and no earlier message replaces it.

mod cached;
mod chat_format;
mod content;
mod convention;
mod documents;
mod duplicates;
mod envelope;
mod exchange;
pub(crate) mod experiment;
pub(crate) mod feedback;
mod field;
mod finish_reason;
mod kind;
mod message;
mod outline;
mod quirks;
mod requested_calls;
mod role;
mod stated;
#[cfg(test)]
mod tests;
mod tool_calls;
mod tool_definitions;
mod usage;

use std::cell::OnceCell;
use std::time::Duration;

use serde_json::Value;

use cached::Cached;
pub(crate) use convention::evidence_in;
pub use convention::is_evidence;
use convention::{Side, SpanWithLogs, Usage};
pub(crate) use field::Field;
pub use finish_reason::FinishReason;
pub use message::{Message, RequestedCall, Speaker};
use outline::Outline;
pub use role::Role;
pub use tool_calls::ToolCall;
pub(crate) use tool_calls::ToolCallData;
pub use tool_definitions::Tool;

use crate::model::trace::{Expectation, Node, Trace, Tree};
use crate::model::value::unparsed::Unparsed;
use crate::otlp::{Span, Status};
use crate::util::memory::allowance::{self, Scope};

/// What evaluators see of one root, or of one span when their scope is `span`.
///
/// An accessor gives `None` when the trace does not say. It also does for a value that is too large
/// for the memory limit, and an evaluator that asked for one is then skipped with `too_large`.
#[derive(Debug)]
pub struct Case<'a> {
    trace: &'a Trace,
    root: &'a Span,
    tree: Tree<'a>,
    is_complete: bool,
    outline: OnceCell<Outline>,
    input: Cached<Value>,
    output: Cached<Value>,
    expected_output: Cached<Value>,
    metadata: Cached<Value>,
    tool_calls: Cached<Vec<ToolCallData>>,
    cold: OnceCell<Box<ColdFields>>,
    /// This comes last, so that it ends after the fields are freed.
    _scope: Scope,
}

/// The fields that most configs never read. They are boxed, so that a case is cheap to create.
#[derive(Debug, Default)]
struct ColdFields {
    raw_input: Cached<Value>,
    raw_output: Cached<Value>,
    conversation: Cached<Vec<Message>>,
    documents: Cached<Vec<String>>,
    tools: Cached<Vec<Tool>>,
    requested: Cached<requested_calls::RequestedCalls>,
    results: Cached<tool_calls::ToolResults>,
    usage: Cached<Usage>,
    session_id: Cached<String>,
    conversation_json: Cached<Value>,
    documents_json: Cached<Value>,
    tools_json: Cached<Value>,
    tool_calls_json: Cached<Value>,
}

impl<'a> Case<'a> {
    /// The case of the trace's root.
    pub fn new(trace: &'a Trace) -> Self {
        let mut case = Self::over(trace, trace.tree());
        if experiment::is_case(trace.root()) {
            match experiment::task(trace.tree()) {
                Some(tree) => case.tree = tree,
                None => case.is_complete = false,
            }
        }
        case
    }

    /// The case of one of this case's spans, with its subtree as the tree.
    pub fn of_span(&self, node: Node<'a>) -> Self {
        Self::over(self.trace, node.subtree())
    }

    /// The case of `tree`, which is part of `trace`.
    pub(crate) fn over(trace: &'a Trace, tree: Tree<'a>) -> Self {
        Self {
            trace,
            root: tree.root().span(),
            tree,
            is_complete: trace.complete,
            outline: OnceCell::new(),
            input: Cached::default(),
            output: Cached::default(),
            expected_output: Cached::default(),
            metadata: Cached::default(),
            tool_calls: Cached::default(),
            cold: OnceCell::new(),
            _scope: Scope::of_case(),
        }
    }

    pub(crate) fn trace(&self) -> &'a Trace {
        self.trace
    }

    /// The span tree.
    pub fn tree(&self) -> Tree<'a> {
        self.tree
    }

    /// The span that is evaluated.
    pub fn root(&self) -> &'a Span {
        self.root
    }

    /// False if spans are known to be missing.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Whether any span follows a GenAI convention.
    pub fn is_genai(&self) -> bool {
        !self.outline().is_empty()
    }

    /// The name that the application gave the case, in `eval.case`, or that its experiment did.
    pub fn name(&self) -> Option<&'a str> {
        let in_experiment = || experiment::name(self.experiment()?);
        self.root().str("eval.case").or_else(in_experiment)
    }

    /// What the task raised, if this is a failed run of an experiment's or a dataset's case.
    pub fn task_error(&self) -> Option<&'a str> {
        let has_raised = match self.experiment() {
            Some(case) => experiment::task_raised(case),
            None => self.expectation().is_some() && self.root.status() == Status::Error,
        };
        has_raised.then(|| self.root.status_message())
    }

    /// Whether this is a case of a Pydantic Evals experiment.
    pub(crate) fn is_of_experiment(&self) -> bool {
        self.experiment().is_some()
    }

    /// What an experiment recorded about this case under `key`, such as `metrics` or `attributes`.
    pub(crate) fn experiment_value(&self, key: &str) -> Option<Value> {
        experiment::value(self.experiment()?, key).ok()
    }

    /// The user's question.
    pub fn input(&self) -> Option<&Value> {
        self.input.get_or_init(|| exchange::question(self))
    }

    /// The final answer.
    pub fn output(&self) -> Option<&Value> {
        self.output.get_or_init(|| exchange::answer(self))
    }

    /// The answer as the root states it, if it is too large for [`Case::output`].
    pub(crate) fn oversized_output(&self) -> Option<Unparsed<'a>> {
        allowance::attempt(|| self.output()).err()?;
        stated::unparsed_output(self.root)
    }

    /// What the application itself was called with, in its own shape.
    pub fn raw_input(&self) -> Option<&Value> {
        self.cold().raw_input.get_or_init(|| exchange::raw(self, Side::Input))
    }

    /// What the application itself returned, in its own shape.
    pub fn raw_output(&self) -> Option<&Value> {
        self.cold().raw_output.get_or_init(|| exchange::raw(self, Side::Output))
    }

    /// The answer that was wanted.
    pub fn expected_output(&self) -> Option<&Value> {
        let stated = || self.expected_output.get_or_init(|| stated::expected_output(self.root));
        let listed = self.expectation().and_then(|listed| listed.expected_output.as_ref());
        listed.or_else(stated)
    }

    /// The metadata that the application recorded, overridden by the dataset's.
    pub fn metadata(&self) -> &Value {
        let metadata = self.metadata.get_or_init(|| {
            let listed = self.expectation().and_then(|listed| listed.metadata.clone());
            Some(match (stated::metadata(self.root), listed) {
                (Value::Object(stated), Some(Value::Object(listed))) => {
                    stated.into_iter().chain(listed).collect()
                }
                (stated, listed) => listed.unwrap_or(stated),
            })
        });
        metadata.unwrap_or(&Value::Null)
    }

    /// Every message up to and including the answer: instructions, earlier turns and tool use.
    pub fn conversation(&self) -> Option<&[Message]> {
        self.cold().conversation.get_or_init(|| exchange::conversation(self)).map(Vec::as_slice)
    }

    /// The texts that retrievers found, in order.
    pub fn documents(&self) -> Option<&[String]> {
        self.cold().documents.get_or_init(|| documents::retrieved(self)).map(Vec::as_slice)
    }

    /// The calls of the application's tools, by start time, sub-agents' included.
    ///
    /// Where no tool has a span, these are the calls that the model asked for.
    pub fn tool_calls(
        &self,
    ) -> Option<impl DoubleEndedIterator<Item = ToolCall<'_>> + ExactSizeIterator + Clone> {
        Some(self.calls()?.iter().map(|call| call.view(self)))
    }

    pub(crate) fn calls(&self) -> Option<&[ToolCallData]> {
        self.tool_calls.get_or_init(|| tool_calls::calls(self)).map(Vec::as_slice)
    }

    /// The tools that the model was offered.
    pub fn tools(&self) -> Option<&[Tool]> {
        self.cold().tools.get_or_init(|| tool_definitions::offered(self)).map(Vec::as_slice)
    }

    /// How many requests went to a model, failed ones and sub-agents' included.
    pub fn model_requests(&self) -> Option<usize> {
        let outline = self.complete_outline()?;
        outline.has_every_request(self.tree).then_some(outline.requests.len())
    }

    /// The tokens sent to models, cached ones included.
    pub fn input_tokens(&self) -> Option<u64> {
        self.usage().input
    }

    /// The tokens that models wrote.
    pub fn output_tokens(&self) -> Option<u64> {
        self.usage().output
    }

    /// The model that gave the answer, by the name it was asked for if that is recorded.
    pub fn model(&self) -> Option<&'a str> {
        usage::model(self)
    }

    /// Why the model ended its final reply.
    pub fn finish_reason(&self) -> Option<FinishReason> {
        finish_reason::reason(self)
    }

    /// Caches in the trace which span names the model, if the outline has been built. A later
    /// [`Case::model`] then need not scan every span again.
    pub(crate) fn remember_model(&self) {
        if let Some(outline) = self.outline.get().filter(|_| self.is_whole_trace()) {
            usage::remember_model(self, outline);
        }
    }

    fn is_whole_trace(&self) -> bool {
        self.tree.spans().len() == self.trace.spans().len()
    }

    /// The id of the conversation that this case is a turn of.
    pub fn session_id(&self) -> Option<&str> {
        let outermost = || {
            let nodes = self.tree.nodes().take_while(|node| node.index() < self.readable_spans());
            let found = nodes.filter_map(|node| Some((node, convention::session_id(&node)?)));
            found.min_by_key(|(node, _)| node.depth()).map(|(_, id)| id)
        };
        self.cold().session_id.get_or_init(outermost).map(String::as_str)
    }

    /// How long the root took or, in an experiment, the task.
    pub fn duration(&self) -> Duration {
        let seconds = self.experiment().and_then(|case| case.attribute("task_duration")?.as_f64());
        let recorded = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        recorded.unwrap_or_else(|| self.tree.root().duration())
    }

    fn experiment(&self) -> Option<&'a Span> {
        experiment::is_case(self.root).then_some(self.root)
    }

    /// The dataset's entry. It applies to the root's case only, not to the case of a span below it.
    fn expectation(&self) -> Option<&'a Expectation> {
        self.trace.expectation().filter(|_| self.root.id() == self.trace.root().id())
    }

    fn usage(&self) -> Usage {
        self.cold().usage.get_or_init(|| Some(usage::total(self))).copied().unwrap_or_default()
    }

    fn cold(&self) -> &ColdFields {
        self.cold.get_or_init(Box::default)
    }

    /// How many spans, from the root on, fields may come from.
    fn readable_spans(&self) -> usize {
        if self.is_complete() { self.tree.spans().len() } else { 1 }
    }

    fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| Outline::of(self.tree, self.readable_spans()))
    }

    /// The outline, if counts taken from it are right: no span is missing, and some are GenAI
    /// spans.
    fn complete_outline(&self) -> Option<&Outline> {
        (self.is_complete() && self.is_genai()).then(|| self.outline())
    }

    fn span_with_logs(&self, index: usize) -> SpanWithLogs<'a> {
        let span = self.tree.node(index).span();
        SpanWithLogs { span, logs: self.trace.logs_of(span.id()) }
    }
}
