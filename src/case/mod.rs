//! The case that a span tree holds: its question, its answer and what happened between.
//!
//! Invariant: a field is worked out once, and only if it is read.
//! Invariant: in a partial case, a field comes from the root alone or is unknown.

mod role;
mod stated;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::time::Duration;

pub use role::Role;
use serde_json::Value;

use crate::otlp::Span;
use crate::trace::{Node, Trace, Tree};

/// What evaluators see of one root, or of one span when their scope is `span`.
#[derive(Debug)]
pub struct Case<'a> {
    trace: &'a Trace,
    tree: Tree<'a>,
    input: OnceCell<Option<Value>>,
    output: OnceCell<Option<Value>>,
    expected_output: OnceCell<Option<Value>>,
    metadata: OnceCell<Value>,
}

impl<'a> Case<'a> {
    /// The case of the trace's root.
    pub fn new(trace: &'a Trace) -> Self {
        Self::over(trace, trace.tree())
    }

    /// The case of one of this case's spans, with its subtree as the tree.
    pub fn of_span(&self, node: Node<'a>) -> Self {
        Self::over(self.trace, node.subtree())
    }

    fn over(trace: &'a Trace, tree: Tree<'a>) -> Self {
        Self {
            trace,
            tree,
            input: OnceCell::new(),
            output: OnceCell::new(),
            expected_output: OnceCell::new(),
            metadata: OnceCell::new(),
        }
    }

    /// The span tree.
    pub fn tree(&self) -> Tree<'a> {
        self.tree
    }

    /// The span that is evaluated.
    pub fn root(&self) -> &'a Span {
        self.tree.root().span()
    }

    /// False if spans are known to be missing.
    pub fn is_complete(&self) -> bool {
        self.trace.complete
    }

    /// The name that the application gave the case, in `eval.case`.
    pub fn name(&self) -> Option<&'a str> {
        self.root().str("eval.case")
    }

    /// The user's question.
    pub fn input(&self) -> Option<&Value> {
        self.input.get_or_init(|| stated::input(self.root())).as_ref()
    }

    /// The final answer.
    pub fn output(&self) -> Option<&Value> {
        self.output.get_or_init(|| stated::output(self.root())).as_ref()
    }

    /// The answer that was wanted.
    pub fn expected_output(&self) -> Option<&Value> {
        self.expected_output.get_or_init(|| stated::expected_output(self.root())).as_ref()
    }

    /// An object of what the application says about the case.
    pub fn metadata(&self) -> &Value {
        self.metadata.get_or_init(|| stated::metadata(self.root()))
    }

    /// How long the root took.
    pub fn duration(&self) -> Duration {
        self.root().duration()
    }

    /// A field by its public name, as JSON; `None` if it is unknown in this case.
    pub fn field(&self, name: &str) -> Option<Cow<'_, Value>> {
        match name {
            "input" => self.input().map(Cow::Borrowed),
            "output" => self.output().map(Cow::Borrowed),
            "expected_output" => self.expected_output().map(Cow::Borrowed),
            "metadata" => Some(Cow::Borrowed(self.metadata())),
            "duration" => Some(Cow::Owned(self.duration().as_secs_f64().into())),
            _ => None,
        }
    }
}

/// Whether a log record carries message content, and so must be kept with its trace.
pub fn is_evidence(record: &crate::otlp::LogRecord<&[u8]>) -> bool {
    record
        .event_name()
        .strip_prefix("gen_ai.")
        .is_some_and(|event| !event.starts_with("evaluation."))
}
