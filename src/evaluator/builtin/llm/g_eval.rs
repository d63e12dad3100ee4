//! `GEval`: a whole-number score, reached by stated steps.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{JudgeEvaluator, ResultField, sections};
use crate::config::{ConfigError, Located};
use crate::evaluator::{Context, Profile};
use crate::llm::{FieldType, JudgeSpec, ModelSettings, ResponseSchema};

/// Has a model follow your steps and score the output on a scale. The score is reported unscaled.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GEval {
    /// The quality that is scored.
    criteria: String,
    /// What the judge does, in order, to arrive at the score.
    evaluation_steps: Located<Vec<String>>,
    /// The worst score and the best.
    #[schemars(extend("default" = [1, 5]))]
    score_range: Option<Located<[i32; 2]>>,
    /// Whether the judge sees the input.
    #[serde(default)]
    include_input: bool,
    /// The judge, as `provider:model`; by default `judge.model`.
    model: Option<Located<String>>,
    /// Settings for the model's requests.
    model_settings: Option<ModelSettings>,
}

pub(super) fn build(arguments: GEval, context: &Context) -> Result<JudgeEvaluator, ConfigError> {
    let GEval { criteria, evaluation_steps, score_range, include_input, model, model_settings } =
        arguments;
    if evaluation_steps.is_empty() {
        return Err(evaluation_steps.error("give at least one step"));
    }
    let range = score_range.unwrap_or([1, 5].into());
    let [min, max] = *range;
    if min >= max {
        return Err(range.error("write the lowest score and then a higher one, as in `[1, 5]`"));
    }
    let steps: String = evaluation_steps
        .iter()
        .zip(1..)
        .map(|(step, number)| format!("{number}. {step}\n"))
        .collect();
    let rubric =
        format!("Criteria: {criteria}\n\nSteps:\n{steps}\nScale: {min} (worst) to {max} (best)");
    let schema = ResponseSchema::default()
        .with("reason", FieldType::Text, "What you found at each step, briefly.")
        .with(
            "score",
            FieldType::Integer(min.into(), max.into()),
            "Where the output stands on the scale.",
        );
    let template = sections(include_str!("prompts/g_eval.txt"), include_input, false)
        .with_tagged_text("Rubric", &rubric);
    let spec = JudgeSpec { model, settings: model_settings.unwrap_or_default(), template, schema };
    let result_field = ResultField {
        field: "score".to_owned(),
        explanation: Some("reason"),
        ..ResultField::default()
    };
    JudgeEvaluator::new(
        context,
        spec,
        vec![result_field],
        Profile { numeric: true, ..Profile::default() },
    )
}
