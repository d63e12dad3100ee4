//! `HasMatchingSpan`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::blame;
use crate::evaluator::{Evaluator, Input, Profile, Reply, StaticExplanation};
use crate::model::score::Unscored;
use crate::query::{Miss, Query};

/// Passes if at least one span matches the query. A failure names the span that came closest.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HasMatchingSpan {
    /// What one span must match.
    query: Query,
    /// The explanation for when no span comes close. It always names the first condition, so it is
    /// built once.
    #[serde(skip)]
    explanation: StaticExplanation,
}

impl Evaluator for HasMatchingSpan {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        Ok(match self.query.first(input.case().tree()) {
            Ok(_) => true.into(),
            Err(Miss { closest: Some(span), condition }) => {
                blame(&span, "came closest, but does not meet ", condition)
            }
            Err(Miss { closest: None, condition }) => {
                self.explanation.failure(|| format!("no span meets {condition}"))
            }
        })
    }

    fn explain(&self, input: &Input<'_>) -> Vec<String> {
        self.query.explain(input.case().tree())
    }

    fn profile(&self) -> Profile {
        Profile { warnings: self.warning().into_iter().collect(), ..Profile::default() }
    }
}

impl HasMatchingSpan {
    fn warning(&self) -> Option<String> {
        let query = &self.query;
        if let Some(unwanted) = query.only_negates() {
            return Some(format!(
                "this passes as soon as any one span differs from {unwanted}; \
                 to forbid such spans, write `NoMatchingSpan: {{query: {unwanted}}}`"
            ));
        }
        if query.is_unconditional() {
            return Some("this cannot fail, since its query has no condition".to_owned());
        }
        query.always_matches().then(|| {
            format!(
                "this cannot fail, since the root or a leaf always matches; \
                 to ask it of every span, write `AllSpansMatch: {{query: {query}}}`"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{agent_run, engine, verdict};

    #[test]
    fn a_failure_names_the_closest_span_and_what_it_missed() {
        for (query, want) in [
            ("{name_equals: search}", "pass"),
            ("{name_equals: refund}", r#"fail: no span meets name_equals: "refund""#),
            (
                "{has_status: error, name_equals: search}",
                "fail 2: span `search` came closest, but does not meet has_status: error",
            ),
        ] {
            assert_eq!(
                verdict(&format!("HasMatchingSpan: {{query: {query}}}"), &agent_run()),
                want
            );
        }
    }

    #[test]
    fn a_query_that_cannot_fail_or_only_negates_is_named_with_what_was_meant() {
        for (query, meant) in [
            ("{not_: {has_status: error}}", Some("`NoMatchingSpan: {query: {has_status: error}}`")),
            (
                "{and_: [{not_: {min_depth: 3}}, {not_: {has_role: llm}}]}",
                Some("`NoMatchingSpan: {query: {or_: [{min_depth: 3}, {has_role: llm}]}}`"),
            ),
            ("{max_depth: 5}", Some("`AllSpansMatch: {query: {max_depth: 5}}`")),
            ("{no_child_has: {has_status: error}, max_child_count: 2}", Some("`AllSpansMatch: ")),
            ("{all_ancestors_have: {has_role: agent}}", Some("`AllSpansMatch: ")),
            ("{max_depth: 2, not_: {min_depth: 1}}", Some("`AllSpansMatch: ")),
            ("{name_contains: ''}", Some("no condition")),
            ("{max_depth: 0, no_descendant_has: {has_status: error}}", None),
            ("{name_equals: a, not_: {has_status: error}}", None),
            ("{max_duration: 1s}", None),
        ] {
            let engine = engine(&format!("- HasMatchingSpan: {{query: {query}}}"));
            let warning = engine.warnings().next().map(|warning| warning.to_string());
            match (&warning, meant) {
                (Some(warning), Some(meant)) => assert!(warning.contains(meant), "{warning}"),
                _ => assert_eq!(warning.as_deref(), meant, "{query}"),
            }
        }
    }
}
