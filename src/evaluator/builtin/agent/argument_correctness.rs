//! `ArgumentCorrectness`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{blame, calls};
use crate::config::{ConfigError, Node};
use crate::evaluator::{Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;
use crate::model::value::equal;

/// Passes if one call of a tool had the expected arguments. A trace with no content at all is skipped.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ArgumentCorrectness {
    /// The tool.
    tool_name: String,
    /// The arguments by name. Each is compared in full.
    expected_arguments: Map<String, Value>,
    /// Whether further arguments are fine.
    #[serde(default)]
    match_mode: MatchMode,
    /// Which of the tool's calls: `first` (the default), `last`, or a position counted from 0.
    #[serde(default)]
    #[schemars(schema_with = "Occurrence::schema")]
    occurrence: Occurrence,
    /// Whether calls that ended in an error count.
    #[serde(default)]
    include_failed: bool,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum MatchMode {
    /// Further arguments are fine.
    #[default]
    Subset,
    /// There must be no others.
    Exact,
}

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Node")]
enum Occurrence {
    #[default]
    First,
    Last,
    /// A negative position is accepted, and matches no call.
    At(i64),
}

impl Occurrence {
    fn schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [{"enum": ["first", "last"]}, {"type": "integer"}]})
    }
}

impl TryFrom<Node> for Occurrence {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        match node.as_str() {
            Some("first") => Ok(Self::First),
            Some("last") => Ok(Self::Last),
            _ => node
                .deserialize()
                .map(Self::At)
                .map_err(|_| node.error("expected `first`, `last` or a position counted from 0")),
        }
    }
}

impl Evaluator for ArgumentCorrectness {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let mut candidates =
            calls(input, self.include_failed)?.filter(|call| call.name == self.tool_name);
        let call = match self.occurrence {
            Occurrence::First => candidates.next(),
            Occurrence::Last => candidates.next_back(),
            Occurrence::At(at) => usize::try_from(at).ok().and_then(|at| candidates.nth(at)),
        };
        let arguments = call.and_then(|call| call.arguments());
        let case = input.case();
        if arguments.is_none()
            && case.output().or_else(|| case.input()).is_none()
            && calls(input, true)?.all(|call| call.arguments().is_none())
        {
            return Err(input.missing("tool_calls"));
        }
        let Some(call) = call else {
            return Ok(failure(format!("there is no such call of `{}`", self.tool_name)));
        };
        let Some(Value::Object(given)) = arguments else {
            return Ok(blame(call, "has no object of arguments", ""));
        };
        for (name, wanted) in &self.expected_arguments {
            match given.get(name) {
                None => return Ok(blame(call, "lacks the argument ", name)),
                Some(value) if equal(value, wanted) => {}
                Some(_) => return Ok(blame(call, "has another value for ", name)),
            }
        }
        if self.match_mode == MatchMode::Exact && given.len() > self.expected_arguments.len() {
            return Ok(blame(call, "has further arguments", ""));
        }
        Ok(true.into())
    }

    fn profile(&self) -> Profile {
        super::profile("array", &["tool_calls"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::builtin::agent::testing::run;
    use crate::evaluator::testing::{load_error, verdict};

    fn yaml(more: &str) -> String {
        format!("ArgumentCorrectness: {{tool_name: a, expected_arguments: {{n: 1}}, {more}}}")
    }

    #[test]
    fn one_call_is_chosen_and_compared() {
        let trace = run(&[r#"a! {"n":0}"#, r#"a {"n":1.0,"m":2}"#, "a", "a {}", r#"a {"n":true}"#]);
        for (more, want) in [
            ("", "pass"),
            ("match_mode: exact", "fail 3: span `a` has further arguments"),
            ("include_failed: true", "fail 2: span `a` has another value for n"),
            ("occurrence: 1", "fail 4: span `a` has no object of arguments"),
            ("occurrence: 2", "fail 5: span `a` lacks the argument n"),
            ("occurrence: last", "fail 6: span `a` has another value for n"),
            ("occurrence: -1", "fail: there is no such call of `a`"),
        ] {
            assert_eq!(verdict(&yaml(more), &trace), want, "{more}");
        }
        assert!(load_error(&yaml("occurrence: second")).contains("expected `first`, `last`"));
    }

    #[test]
    fn a_trace_without_content_is_skipped() {
        assert!(verdict(&yaml(""), &run(&["a", "b"])).starts_with("missing_input"));
    }
}
