//! `MaxToolCalls`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{blame, calls};
use crate::evaluator::{Evaluator, Input, Profile, Reply};
use crate::model::score::Unscored;

/// Passes if tools were called at most this often, sub-agents' calls included.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MaxToolCalls {
    /// The maximum number of calls.
    max_calls: usize,
    /// Whether calls that ended in an error count.
    #[serde(default = "crate::config::yes")]
    include_failed: bool,
}

impl Evaluator for MaxToolCalls {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let mut calls = calls(input, self.include_failed)?;
        let Some(extra) = calls.nth(self.max_calls) else { return Ok(true.into()) };
        let (max, count) = (self.max_calls, self.max_calls + 1 + calls.count());
        Ok(blame(extra, &format!("is the first over the limit of {max}, of {count} calls"), ""))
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
    fn the_limit_is_inclusive_and_failed_calls_count() {
        for (arguments, want) in [
            ("3", "pass"),
            ("1", "fail 3: span `b` is the first over the limit of 1, of 3 calls"),
            ("{max_calls: 2, include_failed: false}", "pass"),
        ] {
            let trace = run(&["a", "b!", "c"]);
            assert_eq!(verdict(&format!("MaxToolCalls: {arguments}"), &trace), want);
        }
    }
}
