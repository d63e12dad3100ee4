//! `ClassificationEvaluator`: a prompt of the user's own, answered with one of some labels.

use std::fmt::Write;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{JudgeEvaluator, ResultField};
use crate::config::{ConfigError, Located, Node};
use crate::evaluator::{Context, Profile, ResultNames};
use crate::llm::{FieldType, JudgeSpec, MessageRole, ModelSettings, ResponseSchema, Template};
use crate::model::score::Rank;

/// Has a model answer your prompt with one of your labels. It passes on the label with the best score.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClassificationEvaluator {
    /// A text, or a list of messages with `role` and `content`. `{field}` or `{{field}}` stands for
    /// a field of the case, a key of its metadata, or a name in `input_mapping`.
    #[schemars(extend("type" = ["string", "array"]))]
    prompt_template: Node,
    /// A list of labels, which is only measured; or a map from each label to its score or to `[score, description]`.
    #[schemars(extend("type" = ["array", "object"]))]
    choices: Node,
    /// The score's name, as Phoenix has it. It wins over `evaluation_name`.
    name: Option<String>,
    /// Whether the judge explains itself before it chooses.
    #[schemars(extend("default" = true))]
    include_explanation: Option<bool>,
    /// The judge, as `provider:model`; by default `judge.model`.
    model: Option<Located<String>>,
    /// Settings for the model's requests.
    model_settings: Option<ModelSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message {
    role: MessageRole,
    content: Located<String>,
}

/// What is known of one label.
#[derive(Default)]
pub(super) struct Choice {
    pub score: Option<f64>,
    pub description: Option<String>,
}

pub(super) fn build(
    arguments: ClassificationEvaluator,
    context: &Context,
) -> Result<JudgeEvaluator, ConfigError> {
    let ClassificationEvaluator {
        prompt_template,
        choices,
        name,
        include_explanation,
        model,
        model_settings,
    } = arguments;
    let (schema, result_field) =
        schema_for(&read_choices(&choices)?, include_explanation.unwrap_or(true));
    let spec = JudgeSpec {
        model,
        settings: model_settings.unwrap_or_default(),
        template: read_template(&prompt_template)?,
        schema,
    };
    let results = name.map_or(ResultNames::One, |name| ResultNames::Exact(vec![name]));
    JudgeEvaluator::new(
        context,
        spec,
        vec![result_field],
        Profile { results, ..Profile::default() },
    )
}

/// The schema that asks for one of `choices`, and how its verdict is read.
pub(super) fn schema_for(
    choices: &IndexMap<String, Choice>,
    explained: bool,
) -> (ResponseSchema, ResultField) {
    let mut schema = ResponseSchema::default();
    if explained {
        schema = schema.with(
            "explanation",
            FieldType::Text,
            "The evidence that decides it, in a few sentences.",
        );
    }
    let mut description = "The label that fits best.".to_owned();
    for (label, choice) in choices {
        if let Some(meaning) = &choice.description {
            _ = write!(description, "\n  - {label}: {meaning}");
        }
    }
    let scores = || choices.values().filter_map(|choice| choice.score);
    let (min, max) = (scores().reduce(f64::min), scores().reduce(f64::max));
    let rank = |score| Rank { score, highest: Some(score) == max, lowest: Some(score) == min };
    let ranks = choices
        .iter()
        .filter_map(|(label, choice)| Some((label.clone(), rank(choice.score?))))
        .collect();
    (
        schema.with("label", FieldType::Choice(choices.keys().cloned().collect()), &description),
        ResultField { field: "label".to_owned(), explanation: Some("explanation"), ranks },
    )
}

fn read_template(node: &Node) -> Result<Template, ConfigError> {
    let messages = match node.as_list() {
        Some(_) => node.deserialize()?,
        None => vec![Message { role: MessageRole::User, content: node.deserialize()? }],
    };
    let template =
        messages.iter().try_fold(Template::default(), |template, Message { role, content }| {
            template.with_message(*role, content).map_err(|problem| content.error(problem))
        })?;
    if template.fields().is_empty() {
        return Err(node.error(
            "the prompt shows the judge nothing of the case; add a field, such as `{output}`",
        ));
    }
    Ok(template)
}

fn read_choices(node: &Node) -> Result<IndexMap<String, Choice>, ConfigError> {
    let read = |node: &Node| {
        let (score, description): (f64, _) = match node.as_list() {
            Some([score, description]) => (score.deserialize()?, Some(description.deserialize()?)),
            Some(_) => return Err(node.error("write a score, or `[score, description]`")),
            None => (node.deserialize()?, None),
        };
        let choice = Choice { score: Some(score), description };
        score
            .is_finite()
            .then_some(choice)
            .ok_or_else(|| node.error("a score must be a finite number"))
    };
    let choices: IndexMap<_, _> = match node.as_map() {
        Some(map) => map
            .iter()
            .map(|(label, node)| Ok((label.clone(), read(node)?)))
            .collect::<Result<_, ConfigError>>()?,
        None => node
            .deserialize::<Vec<String>>()?
            .into_iter()
            .map(|label| (label, Choice::default()))
            .collect(),
    };
    if choices.len() < 2 || choices.keys().any(|label| label.trim().is_empty()) {
        return Err(node.error("give at least two different labels, none of them empty"));
    }
    Ok(choices)
}
