//! `NoToolLoop`.

use std::num::NonZero;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{blame, calls};
use crate::evaluator::{Evaluator, Input, Profile, Reply};
use crate::model::case::ToolCall;
use crate::model::score::Unscored;

/// Fails if a tool is called with the same arguments too often, whether in a row or not.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoToolLoop {
    /// How often the same call may be made. The default allows one retry.
    #[serde(default = "twice")]
    max_identical_calls: NonZero<usize>,
    /// Tools that are meant to be called again and again, such as one that polls.
    #[serde(default)]
    ignore: Vec<String>,
}

fn twice() -> NonZero<usize> {
    NonZero::<usize>::MIN.saturating_add(1)
}

impl Evaluator for NoToolLoop {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let max = self.max_identical_calls.get();
        let calls = calls(input, true)?.filter(|call| self.ignore.iter().all(|it| it != call.name));
        let mut by_tool: HashMap<&str, usize> = HashMap::default();
        calls.clone().for_each(|call| *by_tool.entry(call.name).or_default() += 1);
        // Arguments are read only for tools that were called often enough to loop.
        let mut identical = HashMap::default();
        let mut is_certain = true;
        for call in calls.clone().filter(|call| by_tool[call.name] > max) {
            let Some(arguments) = call.arguments() else {
                is_certain = false;
                continue;
            };
            let count = identical.entry((call.name, arguments)).or_insert(0);
            *count += 1;
            if *count > max {
                let is_same =
                    |it: &ToolCall| it.name == call.name && it.arguments() == Some(arguments);
                let count = calls.filter(is_same).count();
                return Ok(blame(
                    call,
                    &format!("makes {count} calls with the same arguments"),
                    "",
                ));
            }
        }
        if is_certain { Ok(true.into()) } else { Err(input.missing("tool_calls")) }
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
    fn the_same_call_may_be_made_twice() {
        let (a, reordered) = (r#"a {"x":1,"y":2}"#, r#"a! {"y":2, "x":1}"#);
        for (yaml, calls, want) in [
            ("NoToolLoop", &[a, a, "a {}"][..], "pass"),
            ("NoToolLoop", &[a, "b", reordered, "b", a], "fail 6: span `a` makes 3 calls with"),
            ("NoToolLoop: 1", &[a, a, a, "a {}"], "fail 3: span `a` makes 3 calls with"),
            ("NoToolLoop: {ignore: [a]}", &[a, a, a], "pass"),
            ("NoToolLoop", &["a", "a"], "pass"),
            ("NoToolLoop", &["a", "a", "a"], "missing_input"),
        ] {
            let found = verdict(yaml, &run(calls));
            assert!(found.starts_with(want), "{yaml} on {calls:?}: {found}");
        }
    }
}
