//! `IsInstance`.

use schemars::JsonSchema;
use serde::Deserialize;
use strum::VariantNames;

use super::exact_output;
use crate::config::suggest;
use crate::evaluator::types::Schema;
use crate::evaluator::{Context, Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;
use crate::model::value::JsonType;

/// Passes if the output is of a type. JSON `42` is only an `int`, `42.0` only a `float`, and `true` only a `bool`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// `str`, `int`, `float`, `bool`, `list`, `dict`, `NoneType`, `object`, or a name under the top-level `types`.
    type_name: String,
}

pub(super) struct IsInstance {
    name: String,
    expected: ExpectedType,
}

enum ExpectedType {
    Anything,
    Builtin(JsonType),
    Declared(Schema),
    /// A Python class with no schema under `types`. The text suggests a fix.
    Unknown(String),
}

impl IsInstance {
    pub(super) fn new(Arguments { type_name: name }: Arguments, context: &Context) -> Self {
        let expected = match (context.types.get(&name), name.parse()) {
            (Some(schema), _) => ExpectedType::Declared(schema),
            (None, Ok(builtin)) => ExpectedType::Builtin(builtin),
            _ if name == "object" => ExpectedType::Anything,
            _ => {
                let known = JsonType::VARIANTS.iter().copied().chain(context.types.names());
                ExpectedType::Unknown(suggest(&name, known))
            }
        };
        Self { name, expected }
    }
}

impl Evaluator for IsInstance {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        if let ExpectedType::Declared(schema) = &self.expected {
            return Ok(schema.check(&*input.get("output")?));
        }
        let found = JsonType::of(&*exact_output(input)?);
        Ok(match self.expected {
            ExpectedType::Anything => true.into(),
            ExpectedType::Builtin(expected) if expected == found => true.into(),
            _ => failure(["the output is of type ", found.into(), ", not ", &self.name].concat()),
        })
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::of_fields(&["output"]);
        if let ExpectedType::Unknown(fix) = &self.expected {
            profile.warnings.push(format!(
                "this cannot pass, since traces carry no class names and `{}` has no JSON Schema \
                 under the top-level `types`; {fix}",
                self.name
            ));
        }
        profile
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer, engine, verdict};

    #[test]
    fn a_value_has_one_type() {
        for (name, output, want) in [
            ("int", "true", "fail: the output is of type bool, not int"),
            ("int", "1e3", "fail: the output is of type float, not int"),
            ("int", "100000000000000000000", "pass"),
            ("float", "1e20", "pass"),
            ("object", "null", "pass"),
            ("MyModel", "{}", "fail: the output is of type dict, not MyModel"),
        ] {
            assert_eq!(verdict(&format!("IsInstance: {name}"), &answer(output)), want, "{output}");
        }
    }

    #[test]
    fn a_type_that_nothing_can_have_is_a_warning() {
        let warning = engine("- IsInstance: Dict").warnings().next().unwrap().to_string();
        assert!(warning.contains("`types`; did you mean `dict`?"), "{warning}");
    }
}
