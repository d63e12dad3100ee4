//! `NoMatchingSpan`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::blame;
use crate::evaluator::{Evaluator, Input, Profile, Reply};
use crate::model::score::Unscored;
use crate::query::Query;

/// Passes if no span matches the query. A failure names the first that does.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoMatchingSpan {
    /// What no span may match.
    query: Query,
}

impl Evaluator for NoMatchingSpan {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        Ok(match self.query.first(input.case().tree()) {
            Ok(span) => blame(&span, "matches ", self.query.text()),
            Err(_) => true.into(),
        })
    }

    fn profile(&self) -> Profile {
        let warning = "this cannot pass, since the root or a leaf always matches its query";
        let warnings = Vec::from_iter(self.query.always_matches().then(|| warning.to_owned()));
        Profile { warnings, ..Profile::default() }
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{agent_run, verdict};
    use crate::testing::{span, trace};

    #[test]
    fn one_match_fails_it() {
        for (query, want) in [
            ("{name_equals: delete}", "pass"),
            ("{has_status: error}", "fail 4: span `answer` matches {has_status: error}"),
        ] {
            assert_eq!(verdict(&format!("NoMatchingSpan: {{query: {query}}}"), &agent_run()), want);
        }
    }

    #[test]
    fn a_long_name_is_left_out_rather_than_cut() {
        let trace = trace([span(1, 0).name(&"€".repeat(500))]);
        let want = "fail 1: span 0000000000000001 matches {}";
        assert_eq!(verdict("NoMatchingSpan: {query: {}}", &trace), want);
    }
}
