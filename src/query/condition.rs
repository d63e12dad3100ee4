//! The conditions of a query, each of which narrows a set of spans in one pass over the tree.

use std::ops::RangeInclusive;
use std::time::Duration;

use memchr::memmem::Finder;
use regex::bytes::Regex;
use serde_json::Value;

use super::syntax::{AttributeTest, WantedRole};
use super::{Query, SpanSet};
use crate::model::case::Role;
use crate::model::trace::{Node, Tree};
use crate::model::value;
use crate::otlp::{AnyValue, ByteFilter, SpanKind, Status};
use crate::util::memory::allowance::Scope;

#[derive(Debug, Clone)]
pub(super) enum Condition {
    Predicate(Predicate),
    Not(Box<Query>),
    All(Vec<Query>),
    Any(Vec<Query>),
    Related(Quantifier, Relation, Box<Query>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Quantifier {
    Some,
    All,
    No,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Children,
    Descendants,
    Ancestors,
}

/// A condition on one span that contains no nested query.
#[derive(Debug, Clone)]
pub(super) enum Predicate {
    NameEquals(String),
    NameContains(ByteFilter, Box<Finder<'static>>),
    NameMatches(Regex),
    Role(WantedRole),
    Kind(SpanKind),
    Status(Status),
    Duration(RangeInclusive<Duration>),
    Depth(RangeInclusive<usize>),
    Children(RangeInclusive<usize>),
    Descendants(RangeInclusive<usize>),
    AttributeKeys(Vec<String>),
    Attributes(Vec<(String, Value)>),
    ResourceAttributes(Vec<(String, Value)>),
    AttributeMatches(Vec<(String, AttributeTest)>),
    Event(String),
}

impl From<Predicate> for Condition {
    fn from(predicate: Predicate) -> Self {
        Self::Predicate(predicate)
    }
}

impl Condition {
    /// Keeps the `spans` for which this holds. `stops` gives the spans that match `stop_recursing_when`.
    pub(super) fn narrow<'a>(
        &self,
        tree: Tree<'_>,
        spans: &mut SpanSet,
        stops: impl FnOnce() -> Option<&'a SpanSet>,
    ) {
        match self {
            Self::Predicate(predicate) => spans.retain(|index| predicate.holds(tree.node(index))),
            Self::Not(inner) => spans.subtract(&inner.filter(tree, spans.clone())),
            Self::All(queries) => {
                *spans =
                    queries.iter().fold(spans.clone(), |spans, query| query.filter(tree, spans))
            }
            Self::Any(queries) => {
                let mut unmatched = spans.clone();
                for query in queries {
                    unmatched.subtract(&query.filter(tree, unmatched.clone()));
                }
                spans.subtract(&unmatched);
            }
            Self::Related(quantifier, relation, inner) => {
                // "All relatives match" is "no relative fails to match".
                let mut targets = inner.matches(tree);
                if *quantifier == Quantifier::All {
                    let matching = std::mem::replace(&mut targets, SpanSet::all(tree));
                    targets.subtract(&matching);
                }
                let found = relation.with_relative_in(tree, &targets, stops());
                match quantifier {
                    Quantifier::Some => spans.intersect(&found),
                    Quantifier::All | Quantifier::No => spans.subtract(&found),
                }
            }
        }
    }

    pub(super) fn holds_for_every_root(&self) -> bool {
        self.holds_for_every(Predicate::holds_for_every_root, &[Relation::Ancestors])
    }

    pub(super) fn holds_for_every_leaf(&self) -> bool {
        self.holds_for_every(
            Predicate::holds_for_every_leaf,
            &[Relation::Children, Relation::Descendants],
        )
    }

    /// Whether this holds for each span that has none of the `absent` relatives.
    fn holds_for_every(&self, accepts: fn(&Predicate) -> bool, absent: &[Relation]) -> bool {
        let holds = |query: &Query| {
            query.conditions.iter().all(|(inner, _)| inner.holds_for_every(accepts, absent))
        };
        match self {
            Self::Predicate(predicate) => accepts(predicate),
            Self::Not(inner) => {
                inner.conditions.iter().any(|(inner, _)| inner.needs_relatives(absent))
            }
            Self::All(queries) => queries.iter().all(holds),
            Self::Any(queries) => queries.iter().any(holds),
            Self::Related(quantifier, relation, _) => {
                *quantifier != Quantifier::Some && absent.contains(relation)
            }
        }
    }

    /// Whether this can only hold for a span that has one of these kinds of relative.
    fn needs_relatives(&self, of: &[Relation]) -> bool {
        match self {
            Self::Related(Quantifier::Some, relation, _) => of.contains(relation),
            Self::Predicate(Predicate::Depth(range)) => {
                !range.contains(&0) && of.contains(&Relation::Ancestors)
            }
            Self::Predicate(Predicate::Children(range) | Predicate::Descendants(range)) => {
                !range.contains(&0) && of.contains(&Relation::Children)
            }
            Self::All(queries) => queries
                .iter()
                .flat_map(|query| &query.conditions)
                .any(|(inner, _)| inner.needs_relatives(of)),
            _ => false,
        }
    }
}

impl Relation {
    /// The spans that have one of `targets` as such a relative. The search does not go past
    /// `stops`.
    fn with_relative_in(
        self,
        tree: Tree<'_>,
        targets: &SpanSet,
        stops: Option<&SpanSet>,
    ) -> SpanSet {
        let mut found = SpanSet::none(tree.spans().len());
        if targets.is_empty() {
            return found;
        }
        let mut look = |from: usize, at: usize| {
            let looks_past =
                self != Self::Children && !stops.is_some_and(|stops| stops.contains(at));
            if targets.contains(at) || (looks_past && found.contains(at)) {
                found.insert(from);
            }
        };
        // Parents come before their children, so one pass in the right direction covers every span.
        let edges = tree.nodes().filter_map(|child| Some((child.parent()?.index(), child.index())));
        match self {
            Self::Ancestors => edges.for_each(|(parent, child)| look(child, parent)),
            Self::Children | Self::Descendants => {
                edges.rev().for_each(|(parent, child)| look(parent, child))
            }
        }
        found
    }
}

impl Predicate {
    /// `name_contains` is the most common condition. This inlined check of the name's letters
    /// rejects most spans without a function call.
    #[inline(always)]
    pub(super) fn holds(&self, node: Node<'_>) -> bool {
        !matches!(self, Self::NameContains(letters, _) if !node.name_may_contain(*letters))
            && self.check(&node)
    }

    fn check(&self, node: &Node<'_>) -> bool {
        match self {
            Self::NameEquals(name) => node.is_named(name),
            Self::NameContains(_, part) => part.find(node.name_bytes()).is_some(),
            Self::NameMatches(regex) => regex.is_match(node.name_bytes()),
            Self::Role(wanted) => Role::of(node).is_some_and(|role| wanted.accepts(role)),
            Self::Kind(kind) => node.kind() == *kind,
            Self::Status(status) => node.status() == *status,
            Self::Duration(range) => range.contains(&node.duration()),
            Self::Depth(range) => range.contains(&node.depth()),
            Self::Children(range) => range.contains(&node.children().count()),
            Self::Descendants(range) => range.contains(&node.descendant_count()),
            Self::AttributeKeys(keys) => keys.iter().all(|key| node.has_attribute(key)),
            Self::Attributes(wanted) => {
                wanted.iter().all(|(key, wanted)| attribute_equals(node.attribute(key), wanted))
            }
            Self::ResourceAttributes(wanted) => {
                let resource = node.origin().resource();
                wanted.iter().all(|(key, wanted)| attribute_equals(resource.get(key), wanted))
            }
            Self::AttributeMatches(tests) => tests
                .iter()
                .all(|(key, test)| node.attribute(key).is_some_and(|found| test.accepts(found))),
            Self::Event(name) => node.events().any(|event| event.name() == name),
        }
    }

    fn holds_for_every_root(&self) -> bool {
        self.holds_for_every_span() || matches!(self, Self::Depth(range) if range.contains(&0))
    }

    fn holds_for_every_leaf(&self) -> bool {
        self.holds_for_every_span()
            || matches!(self, Self::Children(range) | Self::Descendants(range) if range.contains(&0))
    }

    fn holds_for_every_span(&self) -> bool {
        match self {
            Self::Depth(range) | Self::Children(range) | Self::Descendants(range) => {
                *range == (0..=usize::MAX)
            }
            Self::Duration(range) => *range == (Duration::ZERO..=Duration::MAX),
            _ => false,
        }
    }
}

fn attribute_equals(found: Option<AnyValue<'_>>, wanted: &Value) -> bool {
    match (found, wanted) {
        (None, wanted) => wanted.is_null(),
        (Some(AnyValue::Str(text)), Value::Array(_) | Value::Object(_)) => {
            const SMALL_BYTES: usize = 1024;
            // Equal values have the same structure, so a large text with more of it need not be parsed.
            let may_equal = text.len() <= SMALL_BYTES
                || value::structure_bytes(text) <= 2 * value::structure_bytes(&wanted.to_string());
            let _scope = Scope::temporary();
            may_equal && value::parse(text).is_ok_and(|parsed| value::equal(&parsed, wanted))
        }
        (Some(AnyValue::Str(text)), wanted) => wanted.as_str() == Some(text),
        (Some(found), wanted) => {
            let _scope = Scope::temporary();
            value::equal(&found.to_json(), wanted)
        }
    }
}

impl WantedRole {
    fn accepts(self, role: Role) -> bool {
        matches!(
            (self, role),
            (Self::Genai, _)
                | (Self::Llm, Role::Llm)
                | (Self::Tool, Role::Tool)
                | (Self::Retriever, Role::Retriever)
                | (Self::Agent, Role::Agent)
        )
    }
}

impl AttributeTest {
    fn accepts(&self, found: AnyValue<'_>) -> bool {
        if let AnyValue::Array(items) = found {
            return items.iter().any(|item| self.accepts(item));
        }
        let number = || found.as_f64().or_else(|| found.as_str()?.trim().parse().ok());
        self.min.is_none_or(|min| number().is_some_and(|number| number >= min))
            && self.max.is_none_or(|max| number().is_some_and(|number| number <= max))
            && self.regex.as_ref().is_none_or(|pattern| match found {
                AnyValue::Str(text) => pattern.regex().is_match(text.as_bytes()),
                other => {
                    let _scope = Scope::temporary();
                    pattern.regex().is_match(value::text(&other.to_json()).as_bytes())
                }
            })
    }
}
