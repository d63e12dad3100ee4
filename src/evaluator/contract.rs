//! What an evaluator is: settings, plus one method from a case to its results.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;

use super::mapping::Mapping;
use crate::config::ConfigError;
use crate::model::case::{Case, ToolCallData};
use crate::model::score::{Direction, Kind, Rank, Score, Unscored};
use crate::model::value::unparsed::Unparsed;
use crate::otlp::Span;
use crate::redact::Redaction;
use crate::util::memory::allowance;

/// Scores cases. One instance serves every worker thread, so `evaluate` must not block.
pub trait Evaluator: Send + Sync + 'static {
    /// Scores one case. An `Err` is a skip or an error for every result.
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored>;

    /// What `evaluate` would send outside for this case, exactly, without sending it. `explain` prints this.
    fn preview(&self, _input: &Input<'_>) -> Option<Result<String, Unscored>> {
        None
    }

    /// Lines that `explain` adds to a result. Unlike an explanation, they may quote anything.
    fn explain(&self, _input: &Input<'_>) -> Vec<String> {
        Vec::new()
    }

    /// What is fixed about this evaluator. It is asked once, when the config loads.
    fn profile(&self) -> Profile {
        Profile::default()
    }
}

/// What the engine and the config need to know about an evaluator.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// What produces the scores.
    pub kind: Kind,
    /// The direction, unless the config gives another.
    pub direction: Direction,
    /// How the results are named.
    pub results: ResultNames,
    /// Whether every result is a bare number, which passes only against a `threshold`.
    pub numeric: bool,
    /// The rank of each class that has a score, by which a class found on a span is graded.
    pub ranks: IndexMap<String, Rank>,
    /// The outside address to which it sends its inputs, if any. `validate` shows it.
    pub destination: Option<String>,
    /// What it hides from that destination.
    pub redaction: Redaction,
    /// What goes to that address, if not just its `inputs`.
    pub sends: Option<String>,
    /// The fields that it reads through [`Input::get`], which `input_mapping` can redirect.
    pub inputs: Vec<Cow<'static, str>>,
    /// The JSON Schema type of each of `inputs`, if it cannot take just any value.
    pub input_type: Option<&'static str>,
    /// Whether `input_mapping` may add fields of any name, which it finds in [`Input::mapped_fields`].
    pub takes_any_input: bool,
    /// Those of `inputs` that only `input_mapping` can supply, each with the error if it does not.
    pub must_be_mapped: Vec<(String, ConfigError)>,
    /// Whether it reads nothing but the root and the case's fields, and so may run on a partial trace.
    pub runs_on_partial: bool,
    /// Whether it never looks below the evaluated span, so that a deep tree costs it nothing.
    pub reads_no_subtree: bool,
    /// Likely mistakes in its settings, shown by `validate` and at start-up.
    pub warnings: Vec<String>,
}

impl Profile {
    /// The profile of a code check that reads only these fields and the root.
    pub fn of_fields(fields: &[&'static str]) -> Self {
        let inputs = fields.iter().copied().map(Cow::Borrowed).collect();
        Self { inputs, runs_on_partial: true, ..Self::default() }
    }
}

/// The names of an evaluator's results, in the order that it gives them.
#[derive(Debug, Clone, Default)]
pub enum ResultNames {
    /// One result, called `evaluation_name` or else after the evaluator.
    #[default]
    One,
    /// That name with each of these endings, as in `LLMJudge_pass`.
    Suffixed(Vec<String>),
    /// These names, each behind `evaluation_name` and `_` if that is given.
    Prefixed(Vec<String>),
    /// Exactly these names.
    Exact(Vec<String>),
}

/// A result for each name in the evaluator's [`ResultNames`].
pub type Results = Vec<Result<Score, Unscored>>;

/// An evaluator's answer for one case.
pub enum Reply {
    /// The only result.
    One(Score),
    /// Several results.
    Several(Results),
    /// Results that take time, such as a judge's. The case's spans wait for them up to `judge.hold`.
    Later {
        /// The chance that the evaluator took this case up, given that it was sampled; 1 if it takes all.
        probability: f64,
        /// Runs on the async runtime, and must end by itself.
        results: BoxFuture<'static, Result<Results, Unscored>>,
    },
}

impl<T: Into<Score>> From<T> for Reply {
    fn from(score: T) -> Self {
        Self::One(score.into())
    }
}

/// `false`, with its explanation.
pub(super) fn failure(explanation: impl Into<Cow<'static, str>>) -> Reply {
    Score::from(false).because(explanation).into()
}

/// `true`, or else `false` with `explanation`.
pub(super) fn verdict(passed: bool, explanation: &'static str) -> Reply {
    if passed { true.into() } else { failure(explanation) }
}

/// An explanation that depends on the config alone. It is written once, and failures then allocate nothing.
#[derive(Debug, Default)]
pub(super) struct StaticExplanation(OnceLock<&'static str>);

impl StaticExplanation {
    /// `false`, with what `write` says the first time.
    pub(super) fn failure(&self, write: impl FnOnce() -> String) -> Reply {
        /// Never freed, and shared so that a reload adds only what is new.
        static WRITTEN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        failure(*self.0.get_or_init(|| {
            let (text, mut written) = (write(), WRITTEN.lock());
            let text = written.get(&*text).copied().unwrap_or_else(|| text.leak());
            written.insert(text);
            text
        }))
    }
}

/// What an evaluator is given.
#[derive(Debug)]
pub struct Input<'a> {
    pub(super) case: &'a Case<'a>,
    pub(super) mapping: &'a Mapping,
    pub(super) draw: f64,
    /// What `input_mapping` makes of `tool_calls`, which evaluators borrow.
    pub(super) mapped_calls: OnceCell<Vec<ToolCallData>>,
}

impl<'a> Input<'a> {
    pub(super) fn new(case: &'a Case<'a>, mapping: &'a Mapping, draw: f64) -> Self {
        Self { case, mapping, draw, mapped_calls: OnceCell::new() }
    }

    /// The case, with its span tree.
    pub fn case(&self) -> &'a Case<'a> {
        self.case
    }

    /// A field, or the skip that its absence causes.
    pub fn get(&self, field: &str) -> Result<Cow<'a, Value>, Unscored> {
        self.mapped(field).unwrap_or_else(|| self.case.require(field))
    }

    /// As [`Input::get`], but `None` unless `input_mapping` redirects the field.
    pub fn mapped(&self, field: &str) -> Option<Result<Cow<'a, Value>, Unscored>> {
        self.mapping.get(field, self.case)
    }

    /// The output as it was recorded, if it is too large for [`Input::get`] and is not redirected.
    pub(super) fn oversized_output(&self) -> Option<Unparsed<'a>> {
        self.mapped_fields().all(|field| field != "output").then(|| self.case.oversized_output())?
    }

    /// The fields that `input_mapping` redirects.
    pub fn mapped_fields(&self) -> impl Iterator<Item = &'a str> {
        self.mapping.fields()
    }

    /// Hands `read` this input as an outside destination with this `redaction` may see it.
    pub fn redacted<T>(&self, redaction: &Redaction, read: impl FnOnce(&Input<'_>) -> T) -> T {
        redaction.with_case(self.case, |case| read(&Input::new(case, self.mapping, self.draw)))
    }

    /// Counts a copy of the case's spans, such as [`Input::redacted`] makes, against its allowance.
    pub(super) fn allow_for_spans(&self) -> Result<(), Unscored> {
        Ok(allowance::take(self.case.tree().spans().iter().map(Span::footprint).sum())?)
    }

    /// The skip for a case that lacks `field`.
    pub fn missing(&self, field: &str) -> Unscored {
        self.case.missing(field)
    }

    /// A number from 0 up to 1 that the trace id fixes, uniform over the traces that reach this evaluator.
    ///
    /// An evaluator that takes only a share of its cases takes those whose draw is below that share.
    pub fn draw(&self) -> f64 {
        self.draw
    }
}
