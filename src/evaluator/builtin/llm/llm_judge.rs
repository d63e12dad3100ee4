//! `LLMJudge`: does the output meet a rubric?

use schemars::JsonSchema;
use serde::Deserialize;

use super::{JudgeEvaluator, ResultField, sections};
use crate::config::{ConfigError, Located, Node};
use crate::evaluator::{Context, Profile, ResultNames};
use crate::llm::{FieldType, JudgeSpec, ModelSettings, ResponseSchema};

/// Asks a model whether the output meets a rubric. Gives `LLMJudge_pass`, `LLMJudge_score` or both.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LlmJudge {
    /// What must be true of the output.
    rubric: Located<String>,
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
    /// Whether to give a number from 0 to 1: `false`, `true`, or its settings.
    #[schemars(with = "Option<SwitchSchema>", extend("default" = false))]
    score: Option<Switch>,
    /// Whether to give pass or fail: `false`, `true`, or its settings.
    #[schemars(with = "Option<SwitchSchema>", extend("default" = {"include_reason": true}))]
    assertion: Option<Switch>,
}

/// One result of `LLMJudge`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct LlmJudgeResult {
    /// The result's whole name.
    evaluation_name: Option<String>,
    /// Whether the judge's reason becomes the explanation.
    include_reason: bool,
}

const EXPLAINED: LlmJudgeResult = LlmJudgeResult { evaluation_name: None, include_reason: true };

#[derive(Deserialize)]
#[serde(try_from = "Node")]
struct Switch(Option<LlmJudgeResult>);

impl TryFrom<Node> for Switch {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        let is_map = node.as_map().is_some();
        Ok(Self(if is_map {
            Some(node.deserialize()?)
        } else {
            node.deserialize::<bool>()?.then_some(EXPLAINED)
        }))
    }
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes `Switch`")]
enum SwitchSchema {
    OnOrOff(bool),
    Settings(LlmJudgeResult),
}

pub(super) fn build(arguments: LlmJudge, context: &Context) -> Result<JudgeEvaluator, ConfigError> {
    let LlmJudge {
        rubric,
        model,
        include_input,
        include_expected_output,
        model_settings,
        score,
        assertion,
    } = arguments;
    if rubric.trim().is_empty() {
        return Err(rubric.error("the rubric is empty"));
    }
    let (score, assertion) =
        (score.and_then(|switch| switch.0), assertion.map_or(Some(EXPLAINED), |switch| switch.0));
    let mut schema = ResponseSchema::default().with(
        "reason",
        FieldType::Text,
        "The evidence that decides it, in a few sentences.",
    );
    if assertion.is_some() {
        schema =
            schema.with("pass", FieldType::Boolean, "Whether the output meets the whole rubric.");
    }
    if score.is_some() {
        schema = schema.with(
            "score",
            FieldType::Fraction,
            "How far the output meets the rubric: 0 is not at all and 1 is fully.",
        );
    }
    let numeric = assertion.is_none();
    let results: Vec<_> = [("score", score), ("pass", assertion)]
        .into_iter()
        .filter_map(|(field, result)| Some((field, result?)))
        .collect();
    let names = if results.iter().any(|(_, result)| result.evaluation_name.is_some()) {
        let name = |(field, result): &(&str, LlmJudgeResult)| {
            result.evaluation_name.clone().unwrap_or(format!("LLMJudge_{field}"))
        };
        ResultNames::Exact(results.iter().map(name).collect())
    } else {
        ResultNames::Suffixed(results.iter().map(|(field, _)| format!("_{field}")).collect())
    };
    let result_fields = results.into_iter().map(|(field, result)| ResultField {
        field: field.to_owned(),
        explanation: result.include_reason.then_some("reason"),
        ..ResultField::default()
    });
    let template =
        sections(include_str!("prompts/llm_judge.txt"), include_input, include_expected_output)
            .with_tagged_text("Rubric", &rubric);
    let spec = JudgeSpec { model, settings: model_settings.unwrap_or_default(), template, schema };
    JudgeEvaluator::new(
        context,
        spec,
        result_fields.collect(),
        Profile { results: names, numeric, ..Profile::default() },
    )
}
