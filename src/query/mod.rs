//! The span query language of Pydantic Evals, with evalcol's additions.
//!
//! Invariant: each part of a query is tested at most once on each span, and nothing recurses over
//! spans. So matching takes time proportional to the query's size times the tree's size.

mod compile;
mod condition;
mod explain;
mod pattern;
mod set;
mod syntax;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use self::condition::Condition;
pub(crate) use self::pattern::Pattern;
pub use self::set::SpanSet;
use self::syntax::SpanQuery;
use crate::model::trace::{Node, Tree};

/// A compiled span query. A span matches if every condition holds for it.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(try_from = "crate::config::Node")]
pub struct Query {
    /// Each condition with its text, which explanations quote.
    conditions: Vec<(Condition, Box<str>)>,
    /// The query under `stop_recursing_when`.
    stop: Option<Box<Query>>,
    /// Whether the query was written with no keys at all, as `{}`.
    is_blank: bool,
    text: Cow<'static, str>,
}

impl Default for Query {
    fn default() -> Self {
        Self::any().clone()
    }
}

/// Why no span matches a query.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Miss<'a> {
    /// The first of the spans that met the most conditions, if any met one.
    pub closest: Option<Node<'a>>,
    /// The condition that it missed, as it might be written in a config.
    pub condition: &'a str,
}

impl Query {
    /// `{}`, which every span matches.
    pub fn any() -> &'static Self {
        static ANY: Query =
            Query { conditions: Vec::new(), stop: None, is_blank: true, text: Cow::Borrowed("{}") };
        &ANY
    }

    /// Whether `key` is one that a query may have.
    pub(crate) fn has_key(key: &str) -> bool {
        crate::config::keys_of::<SpanQuery>().contains(&key)
    }

    /// The query as one line of YAML.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The spans of `tree` that match.
    pub fn matches(&self, tree: Tree<'_>) -> SpanSet {
        self.filter(tree, SpanSet::all(tree))
    }

    /// Whether some span matches.
    pub fn matches_any(&self, tree: Tree<'_>) -> bool {
        self.first(tree).is_ok()
    }

    /// The first span that matches, or else which span came closest.
    pub(crate) fn first<'a>(&'a self, tree: Tree<'a>) -> Result<Node<'a>, Miss<'a>> {
        if let [(Condition::Predicate(test), condition)] = &self.conditions[..] {
            return tree
                .nodes()
                .find(|&node| test.holds(node))
                .ok_or(Miss { closest: None, condition });
        }
        let mut spans = SpanSet::all(tree);
        self.narrow(tree, &mut spans)?;
        spans.first().map(|index| tree.node(index)).ok_or(Miss { closest: None, condition: "{}" })
    }

    /// The first condition that `node` of `tree` does not meet.
    pub fn unmet<'a>(&'a self, tree: Tree<'a>, node: Node<'_>) -> Option<&'a str> {
        let mut spans = SpanSet::none(tree.spans().len());
        spans.insert(node.index());
        self.narrow(tree, &mut spans).err().map(|miss| miss.condition)
    }

    /// Whether some span matches in every possible tree, because every root or every leaf does.
    pub(crate) fn always_matches(&self) -> bool {
        let all = |holds: fn(&Condition) -> bool| {
            self.conditions.iter().all(|(condition, _)| holds(condition))
        };
        all(Condition::holds_for_every_root) || all(Condition::holds_for_every_leaf)
    }

    /// Whether it has no condition that is switched on.
    pub(crate) fn is_unconditional(&self) -> bool {
        self.conditions.is_empty()
    }

    /// If this query consists only of `not_` conditions, the text of a query for the spans that it
    /// excludes.
    pub(crate) fn only_negates(&self) -> Option<String> {
        match &self.negated()?[..] {
            [] => None,
            [inner] => Some((*inner).to_owned()),
            several => Some(format!("{{or_: [{}]}}", several.join(", "))),
        }
    }

    fn negated(&self) -> Option<Vec<&str>> {
        let mut negated = Vec::new();
        for (condition, _) in &self.conditions {
            match condition {
                Condition::Not(inner) => negated.push(inner.text()),
                Condition::All(queries) => {
                    for query in queries {
                        negated.extend(query.negated()?);
                    }
                }
                _ => return None,
            }
        }
        Some(negated)
    }

    /// Those of `spans` that match.
    pub fn filter(&self, tree: Tree<'_>, mut spans: SpanSet) -> SpanSet {
        // A miss leaves the set empty, so the error adds nothing.
        let _ = self.narrow(tree, &mut spans);
        spans
    }

    /// Removes the `spans` that do not match, one condition at a time. Fails as soon as none is
    /// left.
    fn narrow<'a>(&'a self, tree: Tree<'a>, spans: &mut SpanSet) -> Result<(), Miss<'a>> {
        let stops = OnceCell::new();
        let stops = || self.stop.as_ref().map(|stop| stops.get_or_init(|| stop.matches(tree)));
        let mut closest = None;
        for (condition, text) in &self.conditions {
            condition.narrow(tree, spans, stops);
            closest = Some(tree.node(spans.first().ok_or(Miss { closest, condition: text })?));
        }
        Ok(())
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl schemars::JsonSchema for Query {
    fn schema_name() -> Cow<'static, str> {
        SpanQuery::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        SpanQuery::json_schema(generator)
    }
}
