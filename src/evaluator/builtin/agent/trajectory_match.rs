//! `TrajectoryMatch`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::calls;
use crate::evaluator::{Evaluator, Input, Profile, Reply};
use crate::model::score::Unscored;

/// Scores from 0 to 1 how close the sequence of tool calls is to the expected one.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TrajectoryMatch {
    /// The tools' names, in order.
    expected_trajectory: Vec<String>,
    /// How the sequences are compared.
    #[serde(default)]
    order: Order,
    /// Whether calls that ended in an error count.
    #[serde(default)]
    include_failed: bool,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[expect(clippy::enum_variant_names, reason = "configs spell them this way")]
enum Order {
    /// 1 if they are equal, else 0.
    Exact,
    /// The F1 score of their longest common subsequence.
    #[default]
    InOrder,
    /// The F1 score of the names that they share.
    AnyOrder,
}

impl Evaluator for TrajectoryMatch {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let called: SmallVec<[&str; 8]> =
            calls(input, self.include_failed)?.map(|call| call.name).collect();
        let expected = self.expected_trajectory.as_slice();
        let shared = match self.order {
            _ if called.as_slice() == expected => return Ok(1.0.into()),
            Order::Exact => 0,
            Order::InOrder => common_subsequence(&called, expected),
            Order::AnyOrder => overlap(&called, expected),
        };
        Ok(((2 * shared) as f64 / (called.len() + expected.len()) as f64).into())
    }

    fn profile(&self) -> Profile {
        Profile { numeric: true, ..super::profile("array", &["tool_calls"]) }
    }
}

/// The length of the longest common subsequence, computed one row of the table at a time.
fn common_subsequence(called: &[&str], expected: &[String]) -> usize {
    let mut longest: SmallVec<[usize; 8]> = smallvec![0; expected.len() + 1];
    for name in called {
        let mut without_either = 0;
        for (at, wanted) in expected.iter().enumerate() {
            let without_name = longest[at + 1];
            longest[at + 1] =
                if name == wanted { without_either + 1 } else { without_name.max(longest[at]) };
            without_either = without_name;
        }
    }
    longest[expected.len()]
}

/// How many names the two lists share, counting repeats.
fn overlap(called: &[&str], expected: &[String]) -> usize {
    let mut unmatched: SmallVec<[&String; 8]> = expected.iter().collect();
    for name in called {
        if let Some(at) = unmatched.iter().position(|wanted| wanted == name) {
            unmatched.swap_remove(at);
        }
    }
    expected.len() - unmatched.len()
}

#[cfg(test)]
mod tests {
    use crate::evaluator::builtin::agent::testing::run;
    use crate::evaluator::testing::verdict;

    #[test]
    fn the_score_is_the_f1_of_what_is_shared() {
        for (calls, expected, order, want) in [
            (&["a", "b", "c!"][..], "[a, b]", "exact", "1"),
            (&["b", "a"], "[a, b]", "exact", "0"),
            (&["b", "a"], "[a, b]", "in_order", "0.5"),
            (&["b", "a"], "[a, b]", "any_order", "1"),
            (&["a", "x", "b", "a"], "[a, b, c]", "in_order", "0.5714"),
            (&["a", "a", "a"], "[a]", "any_order", "0.5"),
            (&[], "[]", "in_order", "1"),
            (&[], "[a]", "in_order", "0"),
        ] {
            let yaml =
                format!("TrajectoryMatch: {{expected_trajectory: {expected}, order: {order}}}");
            assert_eq!(verdict(&yaml, &run(calls)), format!("measured {want}"), "{yaml} {calls:?}");
        }
    }
}
