//! `input_mapping`: where an evaluator's fields come from, when not from the case's fields of the same name.

mod path;

use std::borrow::Cow;

use indexmap::IndexMap;
use path::Path;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Profile;
use crate::config::{ConfigError, Located, Node, suggest};
use crate::expression::Program;
use crate::model::case::{Case, Field};
use crate::model::score::{Kind, Unscored};

/// An evaluator's mapping as it is written.
pub(super) type MappingConfig = IndexMap<String, Located<FieldSource>>;

/// A path from the case, or `{expression: ...}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "FieldSourceSchema", inline)]
pub(super) enum FieldSource {
    /// As in Phoenix, an empty path leaves the field as it is.
    Unchanged,
    Path(Path),
    Expression(Box<Program>),
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "it only gives the schema")]
enum FieldSourceSchema {
    Path(String),
    Expression(ExpressionSource),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct ExpressionSource {
    /// CEL over the case. If it gives `null`, the field is missing.
    expression: Program,
}

impl TryFrom<Node> for FieldSource {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        match node.as_str().map(str::trim) {
            Some("") => Ok(Self::Unchanged),
            Some(path) => path.parse().map(Self::Path).map_err(|error| node.error(error)),
            None if node.as_map().is_some() => {
                Ok(Self::Expression(Box::new(node.deserialize::<ExpressionSource>()?.expression)))
            }
            None => {
                Err(node.error("expected a path such as `output.answer`, or `{expression: ...}`"))
            }
        }
    }
}

/// The fields of one evaluator that are redirected.
#[derive(Debug, Default)]
pub(crate) struct Mapping {
    sources: Vec<(String, FieldSource)>,
    is_for_judge: bool,
}

impl Mapping {
    /// Checks `written` against what the evaluator reads.
    pub(super) fn new(written: MappingConfig, profile: &Profile) -> Result<Self, ConfigError> {
        let mut mapping = Self { sources: Vec::new(), is_for_judge: profile.kind == Kind::Llm };
        for (name, source) in written {
            if !profile.takes_any_input
                && !profile.inputs.iter().any(|read| is_same_field(read, &name))
            {
                let fix = match &profile.inputs[..] {
                    [] => "it reads no field that could be mapped".to_owned(),
                    inputs => suggest(&name, inputs),
                };
                return Err(source.error(format!("this evaluator does not read `{name}`; {fix}")));
            }
            if mapping.source(&name).is_some() {
                return Err(source.error(format!("`{name}` is mapped already, by its other name")));
            }
            if !matches!(source.value, FieldSource::Unchanged) {
                mapping.sources.push((name, source.value));
            }
        }
        let unmapped =
            profile.must_be_mapped.iter().find(|(name, _)| mapping.source(name).is_none());
        unmapped.map_or(Ok(()), |(_, error)| Err(error.clone())).map(|()| mapping)
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().map(|(name, _)| name.as_str())
    }

    fn source(&self, field: &str) -> Option<&FieldSource> {
        self.sources.iter().find(|(name, _)| is_same_field(name, field)).map(|(_, source)| source)
    }

    /// The value of `field`, if it is mapped.
    #[inline]
    pub(super) fn get<'a>(
        &self,
        field: &str,
        case: &'a Case<'a>,
    ) -> Option<Result<Cow<'a, Value>, Unscored>> {
        Some(match self.source(field)? {
            FieldSource::Unchanged => return None,
            FieldSource::Path(path) => path.read(case),
            FieldSource::Expression(program) => program.evaluate(case).and_then(|value| {
                // Joining no documents gives "", on which a judge would still give a verdict.
                if value.is_null() || (self.is_for_judge && value == "") {
                    return Err(case.missing(&format!("value for the expression of `{field}`")));
                }
                Ok(Cow::Owned(value))
            }),
        })
    }
}

fn is_same_field(one: &str, other: &str) -> bool {
    one == other || Field::named(one).is_some_and(|field| Field::named(other) == Some(field))
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answering, load_error, verdict};
    use crate::testing::{span, trace};

    #[test]
    fn a_field_comes_from_its_path_or_expression() {
        let root = answering(r#"{"label": "spam", "scores": [1, 2]}"#);
        let trace = trace([root.attribute("eval.metadata.gold", "spam"), span(2, 1).name("spam")]);
        for (entry, want) in [
            ("Equals: {value: 2, input_mapping: {output: 'output.scores[-1]'}}", "pass"),
            (
                "ExactMatch: {input_mapping: {output: output.label, expected: metadata.gold}}",
                "pass",
            ),
            (
                "ExactMatch: {input_mapping: {output: output.label, expected_output: metadata.gold}}",
                "pass",
            ),
            ("EqualsExpected: {input_mapping: {output: '', expected: output}}", "pass"),
            (
                "Equals: {value: spam, input_mapping: {output: {expression: 'spans[1].name'}}}",
                "pass",
            ),
            (
                "IsJson: {input_mapping: {output: output.text}}",
                "missing_input: the trace has no output.text",
            ),
            (
                "IsJson: {input_mapping: {output: input.text}}",
                "missing_input: the trace has no input",
            ),
            (
                "IsJson: {input_mapping: {output: {expression: 'null'}}}",
                "missing_input: the trace has no value for the expression of `output`",
            ),
        ] {
            assert_eq!(verdict(entry, &trace), want, "{entry}");
        }
    }

    #[test]
    fn agent_evaluators_take_their_calls_and_counts_from_the_mapping() {
        let output =
            r#"{"steps": [{"name": "find", "arguments": "{\"id\": 1}"}, "pay"], "used": 9}"#;
        let steps = "input_mapping: {tool_calls: output.steps}";
        for (name, arguments, want) in [
            ("ToolCorrectness", format!("expected_tools: [find, pay], {steps}"), "pass"),
            ("MaxToolCalls", format!("max_calls: 1, {steps}"), "fail"),
            (
                "ArgumentCorrectness",
                format!("tool_name: find, expected_arguments: {{id: 1}}, {steps}"),
                "pass",
            ),
            ("NoToolLoop", "input_mapping: {tool_calls: output.used}".into(), "invalid_input"),
            (
                "MaxTokens",
                "max_input_tokens: 8, input_mapping: {input_tokens: output.used}".into(),
                "fail",
            ),
            (
                "MaxModelRequests",
                "max_requests: 9, input_mapping: {model_requests: output.used}".into(),
                "pass",
            ),
        ] {
            let got = verdict(&format!("{name}: {{{arguments}}}"), &trace([answering(output)]));
            assert!(got.starts_with(want), "{name}: {got}");
        }
    }

    #[test]
    fn a_judge_is_not_asked_about_nothing() {
        let mapping = "{text: {expression: \"spans.find(s, false).map(s, s.name).join()\"}}";
        let entry = format!("Toxicity: {{model: 'openai:m', input_mapping: {mapping}}}");
        let want = "missing_input: the trace has no value for the expression of `text`";
        assert_eq!(verdict(&entry, &trace([answering("\"hello\"")])), want);
    }

    #[test]
    fn an_expression_over_the_tree_waits_for_the_whole_trace() {
        let entry = "Equals: {value: 1, input_mapping: {output: {expression: size(spans)}}}";
        assert_eq!(verdict(entry, &trace([span(1, 0)]).root_alone()), "partial_trace");
    }

    #[test]
    fn a_mistake_stops_the_start_with_its_line() {
        for (evaluator, line, want) in [
            ("ExactMatch", "expcted: output", "does not read `expcted`; did you mean `expected`?"),
            ("ExactMatch", "output: ouput.a", "did you mean `output`?"),
            ("ExactMatch", "output: output[", "not a path"),
            ("ExactMatch", "output: [output]", "expected a path"),
            ("ExactMatch", "output: {expression: answer}", "unknown variable `answer`"),
            ("ExactMatch", "{expected: input, expected_output: input}", "mapped already"),
            ("MaxDuration", "output: input", "reads no field"),
        ] {
            let seconds = if evaluator == "MaxDuration" { "\n    seconds: 1" } else { "" };
            let error =
                load_error(&format!("- {evaluator}:\n    input_mapping:\n      {line}{seconds}"));
            assert!(error.starts_with("config:3: ") && error.contains(want), "{line}: {error}");
        }
    }
}
