//! Says which span matches a query, or which came closest and what it has instead.

use super::{Miss, Query};
use crate::model::trace::{Node, Tree};
use crate::model::value::text;

impl Query {
    /// Explains in a few lines why the query matches or not. The lines may quote any text of the
    /// spans.
    pub fn explain(&self, tree: Tree<'_>) -> Vec<String> {
        let Miss { closest, condition } = match self.first(tree) {
            Ok(span) => return vec![format!("span {} matches {self}", *span)],
            Err(miss) => miss,
        };
        let Some(span) = closest.or_else(|| most_similar(tree, condition)) else {
            return Vec::new();
        };
        let (status, depth) = (serde_json::json!(span.status()), span.depth());
        let facts =
            format!("duration {:?}, status {}, depth {depth}", span.duration(), text(&status));
        let named = span.attributes().iter().filter(|it| is_named(it.key(), condition));
        let attributes = named.map(|it| format!("  {}: {}", it.key(), it.value().to_json()));
        std::iter::once(format!("closest: {}, {facts}", *span)).chain(attributes).collect()
    }
}

fn is_named(key: &str, condition: &str) -> bool {
    condition.split(|char: char| " \"'{}[],:".contains(char)).any(|word| word == key)
}

/// Guesses which span `condition` was meant for, when no span meets even the first condition.
fn most_similar<'a>(tree: Tree<'a>, condition: &str) -> Option<Node<'a>> {
    let (key, wanted) = condition.split_once(": ")?;
    let similarity = |span: &Node<'_>| match key {
        "name_equals" | "name_contains" | "name_matches_regex" => {
            strsim::sorensen_dice(&span.name().to_lowercase(), &wanted.to_lowercase())
        }
        "min_duration" => span.duration().as_secs_f64(),
        "max_duration" => span.duration().as_secs_f64().recip(),
        _ => span.attributes().iter().filter(|it| is_named(it.key(), wanted)).count() as f64,
    };
    let ranked = tree.nodes().rev().map(|span| (similarity(&span), span));
    let best =
        ranked.filter(|(similarity, _)| *similarity > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, span)| span)
}
