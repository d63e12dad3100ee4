//! `MatchesSchema`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{ConfigError, Node, suggest};
use crate::evaluator::types::Schema;
use crate::evaluator::{Context, Evaluator, Input, Profile, Reply};
use crate::model::score::Unscored;

/// Passes if the output, or the JSON object or array in its text, is valid under a JSON Schema. `format` is checked.
///
/// A failure names the rule that was broken, unless the output is over 5 levels deep and the schema has both references and unions.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// A schema, or a name under the top-level `types`. A `$ref` may name a type too, but not a URL or a file.
    schema: Node,
}

pub(super) struct MatchesSchema(Schema);

impl MatchesSchema {
    pub(super) fn new(
        Arguments { schema }: Arguments,
        context: &Context,
    ) -> Result<Self, ConfigError> {
        let Some(name) = schema.as_str() else { return context.types.compile(&schema).map(Self) };
        context.types.get(name).map(Self).ok_or_else(|| {
            let fix = suggest(name, context.types.names());
            schema.error(format!("`{name}` is not under the top-level `types`; {fix}"))
        })
    }
}

impl Evaluator for MatchesSchema {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        Ok(self.0.check(&*input.get("output")?))
    }

    fn profile(&self) -> Profile {
        Profile::of_fields(&["output"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer, load_error, verdict};

    const TYPES: &str = "
types:
  Order:
    type: object
    properties: {id: {type: integer}, to: {$ref: Address}, parts: {items: {$ref: Order}}}
    required: [id]
    additionalProperties: false
  Address: {properties: {email: {format: email}}}
  Endless: {$ref: Endless}
";

    #[test]
    fn a_failure_names_the_rule_and_nothing_of_the_output() {
        for (output, want) in [
            (r#"{"id": 1, "parts": [{"id": 2}]}"#, "pass"),
            (r#"" {\"id\": 1}""#, "pass"),
            ("{}", r#"fail: the output lacks "id", which the schema asks for at #/required"#),
            (
                r#""{\"id\": \"secret\"}""#,
                "fail: the output breaks the schema at #/properties/id/type",
            ),
            (
                r#"{"id": 1, "secret": 2}"#,
                "fail: the output breaks the schema at #/additionalProperties",
            ),
            (
                r#"{"id": 1, "to": {"email": "secret"}}"#,
                "fail: the output breaks the schema at #/properties/to/$ref/properties/email/format",
            ),
        ] {
            for entry in ["MatchesSchema: Order", "IsInstance: Order"] {
                assert_eq!(
                    verdict(&format!("{TYPES}evaluators: [{entry}]"), &answer(output)),
                    want
                );
            }
        }
    }

    #[test]
    fn a_schema_that_refers_to_itself_comes_to_an_end() {
        let config = format!("{TYPES}evaluators: [MatchesSchema: Endless]");
        assert_eq!(verdict(&config, &answer("1")), "pass");
    }

    #[test]
    fn a_bad_schema_stops_the_start_with_its_line() {
        for (schema, line, want) in [
            ("Ordr", 12, "did you mean `Order`?"),
            ("{$ref: Adress}", 12, "did you mean `Address`?"),
            ("{$ref: 'http://127.0.0.1:9/order.json'}", 12, "fetches no schemas"),
            ("{$ref: 'file:///order.json'}", 12, "fetches no schemas"),
            ("\n        properties:\n          a: {type: text}", 14, "not a usable JSON Schema"),
        ] {
            let entry = format!("  - MatchesSchema:\n      schema: {schema}");
            let error = load_error(&format!("{TYPES}evaluators:\n{entry}"));
            assert!(
                error.starts_with(&format!("config:{line}: ")) && error.contains(want),
                "{error}"
            );
        }
    }
}
