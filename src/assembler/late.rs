//! Picks out the spans whose case has already been released.

use foldhash::HashMap;

use super::Roots;
use super::adaptive_quiet::RootKey;
use super::history::ReleasedCases;
use crate::model::case::experiment;
use crate::otlp::{Span, SpanId};

/// How a span relates to the cases that were released under its trace id.
pub(super) enum Relation {
    /// The span was released already, and has been sent again.
    Repeat,
    /// The span's parent was released in this case.
    Late(RootKey),
    /// The span's child was released as a root, although both are from one process.
    ParentOfReleasedRoot,
    /// No relation is known so far.
    Unrelated,
}

pub(super) fn relation(span: &Span, released: &ReleasedCases, rule: &Roots) -> Relation {
    let own = released.known_span(span.id());
    if own.is_some_and(|known_span| known_span.case.is_some()) {
        return Relation::Repeat;
    }
    if let Some(parent) = span.parent_id().and_then(|parent| released.known_span(parent))
        && let Some(case) = parent.case
        && !rule.begin_at(span, parent.shares_resource_with(span))
    {
        return Relation::Late(case);
    }
    match (own, rule) {
        _ if experiment::is_harness(span) => Relation::Unrelated,
        (Some(known_span), Roots::Local) if known_span.shares_resource_with(span) => {
            Relation::ParentOfReleasedRoot
        }
        _ => Relation::Unrelated,
    }
}

/// Moves the descendants of `late` spans out of `held` to join them. Children arrive before their parents.
pub(super) fn take_descendants(
    held: &mut Vec<Span>,
    late: &mut Vec<(Span, RootKey)>,
    rule: &Roots,
) {
    let mut children = HashMap::<SpanId, Vec<usize>>::default();
    for (index, span) in held.iter().enumerate() {
        children.entry(span.parent_id().unwrap_or_default()).or_default().push(index);
    }
    let mut is_late = vec![false; held.len()];
    let mut next = 0;
    while let Some((parent, case)) = late.get(next).cloned() {
        for index in children.remove(&parent.id()).unwrap_or_default() {
            let child = &held[index];
            if !rule.begin_at(child, child.origin().resource_id() == parent.origin().resource_id())
            {
                is_late[index] = true;
                late.push((child.clone(), case));
            }
        }
        next += 1;
    }
    let mut is_late = is_late.into_iter();
    held.retain(|_| is_late.next() == Some(false));
}
