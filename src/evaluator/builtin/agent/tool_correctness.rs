//! `ToolCorrectness`.

use schemars::JsonSchema;
use serde::Deserialize;
use smallvec::SmallVec;

use super::{blame, calls};
use crate::evaluator::{Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;

/// Passes if the tools that were called are the expected ones, in any order.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolCorrectness {
    /// The tools' names. A name listed twice must be called twice.
    expected_tools: Vec<String>,
    /// Whether further calls are fine.
    #[serde(default)]
    allow_extra: bool,
    /// Whether calls that ended in an error count.
    #[serde(default)]
    include_failed: bool,
}

impl Evaluator for ToolCorrectness {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let mut unmatched: SmallVec<[&str; 8]> =
            self.expected_tools.iter().map(|it| &**it).collect();
        let mut extra = None;
        for call in calls(input, self.include_failed)? {
            match unmatched.iter().position(|&name| name == call.name) {
                Some(at) => _ = unmatched.remove(at),
                None => extra = extra.or(Some(call)),
            }
        }
        Ok(match extra.filter(|_| !self.allow_extra) {
            _ if !unmatched.is_empty() => {
                failure(["expected calls are missing: ", &unmatched.join(", ")].concat())
            }
            Some(call) => blame(call, "was not expected", ""),
            None => true.into(),
        })
    }

    fn profile(&self) -> Profile {
        super::profile("array", &["tool_calls"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::builtin::agent::testing::run;
    use crate::evaluator::testing::verdict;

    #[test]
    fn calls_are_compared_as_a_multiset() {
        for (arguments, want) in [
            ("[b, a, a]", "pass"),
            ("[a, b]", "fail 4: span `a` was not expected"),
            ("{expected_tools: [b], allow_extra: true}", "pass"),
            ("[a, a, b, b, c]", "fail: expected calls are missing: b, c"),
            ("{expected_tools: [a, a, b, c], include_failed: true}", "pass"),
        ] {
            let trace = run(&["a", "b", "a", "c!"]);
            assert_eq!(verdict(&format!("ToolCorrectness: {arguments}"), &trace), want);
        }
    }
}
