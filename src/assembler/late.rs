//! Picks out the spans whose case has already left.

use foldhash::HashMap;

use super::Roots;
use super::adaptive_quiet::RootKey;
use super::history::Departed;
use crate::model::case::experiment;
use crate::otlp::{Span, SpanId};

/// How a span relates to what left under its trace id.
pub(super) enum Kinship {
    /// It left already, and has been sent again.
    Repeat,
    /// Its parent left, in this case.
    Late(RootKey),
    /// Its child was taken for a root and left, although both are of one process.
    Bereft,
    /// Nothing that is known so far.
    Unrelated,
}

pub(super) fn kinship(span: &Span, departed: &Departed, rule: &Roots) -> Kinship {
    let own = departed.mark(span.id());
    if own.is_some_and(|mark| mark.case.is_some()) {
        return Kinship::Repeat;
    }
    if let Some(parent) = span.parent_id().and_then(|parent| departed.mark(parent))
        && let Some(case) = parent.case
        && !rule.begin_at(span, parent.shares_resource_with(span))
    {
        return Kinship::Late(case);
    }
    match (own, rule) {
        _ if experiment::is_harness(span) => Kinship::Unrelated,
        (Some(mark), Roots::Local) if mark.shares_resource_with(span) => Kinship::Bereft,
        _ => Kinship::Unrelated,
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
