//! `AllSpansMatch`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::blame;
use crate::evaluator::{Evaluator, Input, Profile, Reply};
use crate::model::score::{Reason, Unscored};
use crate::query::Query;

/// Passes if every span that `where` selects matches the query. A failure names the first that does not.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AllSpansMatch {
    /// What each span must match.
    query: Query,
    /// The spans that must match; by default all. A trace with none is skipped as `filtered`.
    #[serde(default, rename = "where")]
    selector: Option<Query>,
}

impl Evaluator for AllSpansMatch {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let tree = input.case().tree();
        let mut offenders = self.selector.as_ref().unwrap_or(Query::any()).matches(tree);
        if offenders.is_empty() {
            return Err(Reason::Filtered.because("no span matches `where`"));
        }
        offenders.subtract(&self.query.filter(tree, offenders.clone()));
        Ok(match offenders.first().map(|index| tree.node(index)) {
            Some(span) => {
                blame(&span, "does not meet ", self.query.unmet(tree, span).unwrap_or_default())
            }
            None => true.into(),
        })
    }

    fn profile(&self) -> Profile {
        let warning = "this cannot fail, since its query has no condition";
        let warnings = Vec::from_iter(self.query.is_unconditional().then(|| warning.to_owned()));
        Profile { warnings, ..Profile::default() }
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{agent_run, verdict};

    #[test]
    fn every_selected_span_must_match() {
        for (arguments, want) in [
            ("query: {max_depth: 1}", "pass"),
            (
                "query: {max_duration: 20ms}",
                "fail 1: span `agent` does not meet max_duration: 0.02s",
            ),
            ("query: {max_duration: 20ms}, where: {name_equals: search}", "pass"),
            (
                "query: {min_depth: 1, has_status: unset}, where: {max_child_count: 0}",
                "fail 4: span `answer` does not meet has_status: unset",
            ),
            (
                "query: {min_depth: 9}, where: {name_equals: sql}",
                "filtered: no span matches `where`",
            ),
        ] {
            assert_eq!(verdict(&format!("AllSpansMatch: {{{arguments}}}"), &agent_run()), want);
        }
    }
}
