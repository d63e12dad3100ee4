//! The tokens that a case spent, and on which model.
//!
//! Invariant: a total counts each request once, and is unknown rather than too low.

use serde_json::Value;

use super::outline::Outline;
use super::reading::pick;
use super::role::Kind;
use super::{Case, convention};
use crate::otlp::{AnyValue, Status};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    pub input: Option<u64>,
    pub output: Option<u64>,
}

impl Usage {
    /// From two attributes; `None` if neither is a count.
    pub(super) fn of(input: Option<AnyValue<'_>>, output: Option<AnyValue<'_>>) -> Option<Self> {
        let count = |value: Option<AnyValue<'_>>| count(&value?.to_json());
        Self { input: count(input), output: count(output) }.known()
    }

    /// From a provider's usage object.
    pub(super) fn from_json(usage: &Value) -> Option<Self> {
        const INPUT: [&str; 5] =
            ["input_tokens", "prompt_tokens", "input", "promptTokens", "inputTokens"];
        const OUTPUT: [&str; 5] =
            ["output_tokens", "completion_tokens", "output", "completionTokens", "outputTokens"];
        let count = |keys| count(pick(usage, keys)?);
        Self { input: count(&INPUT), output: count(&OUTPUT) }.known()
    }

    fn known(self) -> Option<Self> {
        self.input.or(self.output).map(|_| self)
    }

    fn plus(self, other: Self) -> Self {
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        Self { input: add(self.input, other.input), output: add(self.output, other.output) }
    }
}

fn count(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number >= 0.0).then_some(number as u64)
}

pub(super) fn total(case: &Case<'_>) -> Usage {
    const NOTHING: Usage = Usage { input: Some(0), output: Some(0) };
    let outline = case.whole_outline().filter(|outline| outline.has_every_request(case.tree));
    let Some(outline) = outline else { return Usage::default() };
    let usage = |index| convention::usage(&case.tree.node(index));
    let reported = || outline.requests.iter().map(|request| request.spans().rev().find_map(usage));
    if reported().any(|usage| usage.is_some()) {
        let spent = outline.requests.iter().zip(reported()).map(|(request, usage)| {
            let failed = request.spans().any(|at| case.tree.node(at).status() == Status::Error);
            usage.unwrap_or(if failed { NOTHING } else { Usage::default() })
        });
        return spent.fold(NOTHING, Usage::plus);
    }
    // An agent's own total leaves out its sub-agents', so it serves only where it is alone.
    let mut totals = outline.all(Kind::Agent).filter_map(usage);
    totals.next().filter(|_| totals.next().is_none()).unwrap_or_default()
}

pub(super) fn model<'a>(case: &Case<'a>) -> Option<&'a str> {
    let named_by = |index| convention::model(case.tree.node(index).span());
    let remembered = match case.trace.model_span.get().filter(|_| case.is_whole_trace()) {
        Some(&first) => named_by(first? as usize),
        None => None,
    };
    remembered.or_else(|| model_spans(case, case.outline()).find_map(named_by))
}

pub(super) fn remember_model(case: &Case<'_>, outline: &Outline) {
    case.trace.model_span.get_or_init(|| model_spans(case, outline).next().map(|it| it as u32));
}

/// The spans that may name the model, the likeliest first.
fn model_spans(case: &Case<'_>, outline: &Outline) -> impl Iterator<Item = usize> {
    let request = outline.final_request(case.tree).or(outline.requests.last());
    request.into_iter().flat_map(|it| it.spans()).chain(outline.all(Kind::Agent))
}
