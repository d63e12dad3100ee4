//! Runs evaluators from their YAML, for unit tests.

use std::sync::Arc;

use serde::Deserialize;

use super::{Context, Engine, Registry, Types};
use crate::config::{self, ConfigError, Entry};
use crate::model::score::{Evaluation, ScoreValue};
use crate::model::trace::Trace;
use crate::otlp::Status;
use crate::testing::{SpanBuilder, span, trace};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    types: Types,
    when: Option<crate::query::Query>,
    evaluators: Vec<Entry>,
}

/// `yaml` is one entry, a list of them, or a map with `evaluators` and perhaps `types` and `when`.
pub(crate) fn load(yaml: &str, registry: &Registry) -> Result<Arc<Engine>, ConfigError> {
    let node = config::parse("config", yaml)?;
    let file = match node.as_list() {
        Some(_) => File { evaluators: node.deserialize()?, ..File::default() },
        None if node.get("evaluators").is_some() => node.deserialize()?,
        None => File { evaluators: vec![node.deserialize()?], ..File::default() },
    };
    let context = Context { types: file.types, ..Context::default() };
    Engine::load(&file.evaluators, &[], file.when, registry, &context).map(Arc::new)
}

/// The engine for built-in evaluators, written as for [`load`].
pub(crate) fn engine(yaml: &str) -> Arc<Engine> {
    load(yaml, &Registry::builtin()).unwrap_or_else(|error| panic!("{error}"))
}

/// Why `yaml` does not load.
pub(crate) fn load_error(yaml: &str) -> String {
    load(yaml, &Registry::builtin()).err().unwrap_or_else(|| panic!("{yaml} loads")).to_string()
}

/// The evaluations of `trace`, each as [`describe`] has it, joined by `; `.
pub(crate) fn verdict(yaml: &str, trace: &Trace) -> String {
    let evaluations = engine(yaml).score(trace).evaluations;
    evaluations.iter().map(describe).collect::<Vec<_>>().join("; ")
}

/// The prompt that the engine's first evaluator would send about `trace`.
pub(crate) fn preview(
    engine: &Engine,
    trace: &Trace,
) -> Result<String, crate::model::score::Unscored> {
    let (configured, _) = engine.evaluators().next().unwrap();
    let case = crate::model::case::Case::new(trace);
    let input = super::Input::new(&case, &configured.mapping, 0.0);
    configured.evaluator.preview(&input).unwrap()
}

/// The outcome or reason; then a number, label or blamed span id; then `: ` and the explanation.
pub(crate) fn describe(evaluation: &Evaluation) -> String {
    let outcome = evaluation.outcome();
    let head = match &evaluation.result {
        Err(unscored) => unscored.reason.to_string(),
        Ok(score) => match (&score.value, score.culprit) {
            (ScoreValue::Number(number), _) => {
                format!("{outcome} {}", (number * 1e4).round() / 1e4)
            }
            (ScoreValue::Label(label), _) => format!("{outcome} {label}"),
            (_, Some(span)) => format!("{outcome} {}", span.number()),
            (_, None) => outcome.to_string(),
        },
    };
    evaluation.explanation().map_or(head.clone(), |explanation| format!("{head}: {explanation}"))
}

/// A root that states `output`, which is JSON.
pub(crate) fn answering(output: &str) -> SpanBuilder {
    span(1, 0).attribute("output.value", output).attribute("output.mime_type", "application/json")
}

/// A trace with this output, which is JSON.
pub(crate) fn answer(output: &str) -> Trace {
    trace([answering(output)])
}

/// A trace with this output and expected output, which are JSON.
pub(crate) fn answer_and_expected(output: &str, expected: &str) -> Trace {
    let root = answering(output).attribute("eval.expected_output", expected);
    trace([root.attribute("eval.expected_output.mime_type", "application/json")])
}

/// `agent` (1) over `search` (2), `search` (3) and a failed `answer` (4), one after another.
pub(crate) fn agent_run() -> Trace {
    trace([
        span(1, 0).name("agent").millis(0, 100),
        span(2, 1).name("search").millis(10, 20),
        span(3, 1).name("search").millis(20, 40),
        span(4, 1).name("answer").millis(50, 90).status(Status::Error),
    ])
}
