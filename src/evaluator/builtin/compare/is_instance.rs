//! `IsInstance`.

use schemars::JsonSchema;
use serde::Deserialize;
use strum::VariantNames;

use super::exact_output;
use crate::config::suggest;
use crate::evaluator::types::Schema;
use crate::evaluator::{Context, Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;
use crate::model::value::Type;

/// Passes if the output is of a type. JSON `42` is only an `int`, `42.0` only a `float`, and `true` only a `bool`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// `str`, `int`, `float`, `bool`, `list`, `dict`, `NoneType`, `object`, or a name under the top-level `types`.
    type_name: String,
}

pub(super) struct IsInstance {
    name: String,
    wanted: Wanted,
}

enum Wanted {
    Anything,
    Builtin(Type),
    Declared(Schema),
    /// A Python class that nothing describes, with the likely fix.
    Unknown(String),
}

impl IsInstance {
    pub(super) fn new(Arguments { type_name: name }: Arguments, context: &Context) -> Self {
        let wanted = match (context.types.get(&name), name.parse()) {
            (Some(schema), _) => Wanted::Declared(schema),
            (None, Ok(builtin)) => Wanted::Builtin(builtin),
            _ if name == "object" => Wanted::Anything,
            _ => {
                let known = Type::VARIANTS.iter().copied().chain(context.types.names());
                Wanted::Unknown(suggest(&name, known))
            }
        };
        Self { name, wanted }
    }
}

impl Evaluator for IsInstance {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        if let Wanted::Declared(schema) = &self.wanted {
            return Ok(schema.check(&*input.get("output")?));
        }
        let found = Type::of(&*exact_output(input)?);
        Ok(match self.wanted {
            Wanted::Anything => true.into(),
            Wanted::Builtin(wanted) if wanted == found => true.into(),
            _ => failure(["the output is of type ", found.into(), ", not ", &self.name].concat()),
        })
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::of_fields(&["output"]);
        if let Wanted::Unknown(fix) = &self.wanted {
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
