//! `StructuredJudge`: yes-or-no questions, all answered in one call.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{JudgeEvaluator, ResultField, sections};
use crate::config::{ConfigError, Located, Node};
use crate::evaluator::{Context, Profile, ResultNames};
use crate::llm::{FieldType, JudgeSpec, ModelSettings, ResponseSchema};

/// Asks yes-or-no questions about the output in one call. The answers come without reasons, which keeps them cheap.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StructuredJudge {
    /// One question, or a map from the name of each result to a statement that should be true.
    #[schemars(extend("type" = ["string", "object"], "additionalProperties" = {"type": "string"}))]
    questions: Node,
    /// The type of the answers. Only `bool` can be written in a file.
    #[serde(rename = "output_type")]
    _output_type: Option<AnswerType>,
    /// The judge, as `provider:model`; by default `judge.model`.
    model: Option<Located<String>>,
    /// Whether the judge sees the input.
    #[serde(default)]
    include_input: bool,
    /// Whether the judge sees the expected output. A case that has none is then skipped.
    #[serde(default)]
    include_expected_output: bool,
    /// Settings for the model's requests.
    model_settings: Option<ModelSettings>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum AnswerType {
    Bool,
}

pub(super) fn build(
    arguments: StructuredJudge,
    context: &Context,
) -> Result<JudgeEvaluator, ConfigError> {
    let StructuredJudge {
        questions: node,
        model,
        include_input,
        include_expected_output,
        model_settings,
        ..
    } = arguments;
    let (questions, results) = if node.as_map().is_some() {
        let questions: IndexMap<String, String> = node.deserialize()?;
        let names = questions.keys().cloned().collect();
        (questions, ResultNames::Exact(names))
    } else {
        (IndexMap::from([("response".to_owned(), node.deserialize()?)]), ResultNames::One)
    };
    if questions.is_empty() || questions.values().any(|question| question.trim().is_empty()) {
        return Err(node.error("give a question, or a map from names to statements"));
    }
    let schema = questions.iter().fold(ResponseSchema::default(), |schema, (name, question)| {
        schema.with(name, FieldType::Boolean, question)
    });
    let template =
        sections(include_str!("prompts/structured.txt"), include_input, include_expected_output);
    let spec = JudgeSpec { model, settings: model_settings.unwrap_or_default(), template, schema };
    let result_fields =
        questions.into_keys().map(|field| ResultField { field, ..ResultField::default() });
    JudgeEvaluator::new(
        context,
        spec,
        result_fields.collect(),
        Profile { results, ..Profile::default() },
    )
}
