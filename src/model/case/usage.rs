//! The tokens that a case spent, and on which model.
//!
//! Invariant: a total counts each request once, and is unknown rather than too low.

use super::Case;
use super::convention::{self, Usage};
use super::kind::GenAiKind;
use super::outline::Outline;
use crate::otlp::Status;

pub(super) fn total(case: &Case<'_>) -> Usage {
    const NOTHING: Usage = Usage { input: Some(0), output: Some(0) };
    let outline = case.complete_outline().filter(|outline| outline.has_every_request(case.tree));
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
    // An agent's total leaves out its sub-agents, so it is used only if no other agent reports one.
    let mut totals = outline.all(GenAiKind::Agent).filter_map(usage);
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
    request.into_iter().flat_map(|it| it.spans()).chain(outline.all(GenAiKind::Agent))
}
