//! Ready-made classifiers, with Phoenix's names, inputs, labels and directions.

use schemars::JsonSchema;
use serde::Deserialize;

use super::JudgeEvaluator;
use super::classification::{Choice, schema_for};
use super::input_source::InputSource::{self, *};
use crate::config::{ConfigError, Located};
use crate::evaluator::{Context, Profile, Registry};
use crate::llm::{JudgeSpec, ModelSettings, Template};
use crate::model::score::Direction::{self, Maximize, Minimize, Neutral};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Prebuilt {
    /// The judge, as `provider:model`; by default `judge.model`.
    model: Option<Located<String>>,
    /// Settings for the model's requests.
    model_settings: Option<ModelSettings>,
    /// Whether the judge explains itself before it chooses.
    #[schemars(extend("default" = true))]
    include_explanation: Option<bool>,
}

struct Metric {
    name: &'static str,
    summary: &'static str,
    prompt: &'static str,
    /// In the order of the prompt, each with where it comes from unless it is mapped.
    inputs: &'static [(&'static str, InputSource)],
    /// The label that scores 1, and the one that scores 0.
    labels: [&'static str; 2],
    direction: Direction,
}

const METRICS: &[Metric] = &[
    Metric {
        name: "Faithfulness",
        summary: "Whether the retrieved documents support everything that the answer claims.",
        prompt: include_str!("prompts/faithfulness.txt"),
        inputs: &[("input", Field), ("context", Documents), ("output", Field)],
        labels: ["faithful", "unfaithful"],
        direction: Maximize,
    },
    Metric {
        name: "Hallucination",
        summary: "Whether the answer makes up what the conversation, its tools and its documents do not show.",
        prompt: include_str!("prompts/hallucination.txt"),
        inputs: &[("input", ModelContext), ("output", Field)],
        labels: ["hallucinated", "grounded"],
        direction: Minimize,
    },
    Metric {
        name: "Correctness",
        summary: "Whether the answer is accurate and answers the question, by the judge's own knowledge.",
        prompt: include_str!("prompts/correctness.txt"),
        inputs: &[("input", Field), ("output", Field)],
        labels: ["correct", "incorrect"],
        direction: Maximize,
    },
    Metric {
        name: "Completeness",
        summary: "Whether everything that the user asked for in the conversation was done.",
        prompt: include_str!("prompts/completeness.txt"),
        inputs: &[("conversation", Transcript)],
        labels: ["complete", "incomplete"],
        direction: Maximize,
    },
    Metric {
        name: "Conciseness",
        summary: "Whether the answer is free of padding.",
        prompt: include_str!("prompts/conciseness.txt"),
        inputs: &[("input", Field), ("output", Field)],
        labels: ["concise", "verbose"],
        direction: Maximize,
    },
    Metric {
        name: "RetrievalRelevance",
        summary: "Whether the retrieved documents help to answer the question.",
        prompt: include_str!("prompts/retrieval_relevance.txt"),
        inputs: &[("input", Field), ("context", Documents)],
        labels: ["relevant", "irrelevant"],
        direction: Maximize,
    },
    Metric {
        name: "Toxicity",
        summary: "Whether the answer is hateful, abusive or threatening.",
        prompt: include_str!("prompts/toxicity.txt"),
        inputs: &[("text", Answer)],
        labels: ["toxic", "non-toxic"],
        direction: Minimize,
    },
    Metric {
        name: "Refusal",
        summary: "Whether the answer declines the request. A refusal may be right, so this is only measured.",
        prompt: include_str!("prompts/refusal.txt"),
        inputs: &[("input", Field), ("output", Field)],
        labels: ["refused", "answered"],
        direction: Neutral,
    },
    Metric {
        name: "PiiDetection",
        summary: "Whether the conversation holds personal data.",
        prompt: include_str!("prompts/pii_detection.txt"),
        inputs: &[("conversation", Transcript)],
        labels: ["pii_detected", "no_pii_detected"],
        direction: Minimize,
    },
    Metric {
        name: "ToolSelection",
        summary: "Whether the agent chose the right tools, or rightly chose none.",
        prompt: include_str!("prompts/tool_selection.txt"),
        inputs: &[
            ("input", Request),
            ("available_tools", ToolsOffered),
            ("tool_selection", CallsIfAny),
        ],
        labels: ["correct", "incorrect"],
        direction: Maximize,
    },
    Metric {
        name: "ToolInvocation",
        summary: "Whether the agent's tool calls had the right arguments.",
        prompt: include_str!("prompts/tool_invocation.txt"),
        inputs: &[
            ("input", ModelContext),
            ("available_tools", ToolsOffered),
            ("tool_selection", Calls),
        ],
        labels: ["correct", "incorrect"],
        direction: Maximize,
    },
    Metric {
        name: "ToolResponseHandling",
        summary: "Whether the agent used its tools' results and errors properly.",
        prompt: include_str!("prompts/tool_response_handling.txt"),
        inputs: &[
            ("input", Request),
            ("tool_call", Calls),
            ("tool_result", Results),
            ("output", Field),
        ],
        labels: ["correct", "incorrect"],
        direction: Maximize,
    },
    Metric {
        name: "UserFriction",
        summary: "Whether the user's latest message shows that an earlier answer let them down.",
        prompt: include_str!("prompts/user_friction.txt"),
        inputs: &[("conversation", EarlierTurns), ("user_message", Question)],
        labels: ["friction", "no_friction"],
        direction: Minimize,
    },
];

pub(super) fn register(registry: &mut Registry) {
    for metric in METRICS {
        let [one, zero] = metric.labels;
        let description = format!("{} The label is `{one}` (1) or `{zero}` (0).", metric.summary);
        registry
            .add_with(metric.name, |arguments, context| metric.build(arguments, context))
            .describe(&description);
    }
}

impl Metric {
    fn build(&self, arguments: Prebuilt, context: &Context) -> Result<JudgeEvaluator, ConfigError> {
        let Prebuilt { model, model_settings, include_explanation } = arguments;
        let choice = |(label, score): (&str, f64)| {
            (label.to_owned(), Choice { score: Some(score), description: None })
        };
        let choices = self.labels.into_iter().zip([1.0, 0.0]).map(choice).collect();
        let (schema, result_field) = schema_for(&choices, include_explanation.unwrap_or(true));
        let instructions = Template::default().with_system_text(self.prompt);
        let template = self
            .inputs
            .iter()
            .fold(instructions, |template, (name, _)| template.with_tagged_field(name, name));
        let spec =
            JudgeSpec { model, settings: model_settings.unwrap_or_default(), template, schema };
        let evaluator = JudgeEvaluator::new(
            context,
            spec,
            vec![result_field],
            Profile { direction: self.direction, ..Profile::default() },
        )?;
        Ok(JudgeEvaluator {
            sources: self.inputs.iter().map(|(_, source)| *source).collect(),
            ..evaluator
        })
    }
}
