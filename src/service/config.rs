//! The whole config. There is one pipeline, so the top-level keys are its stages.
//!
//! Invariant: every key is optional, which makes a Pydantic Evals dataset file a valid config.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Limits;
use crate::assembler::AssemblerConfig;
use crate::config::{self, ConfigError, Duration, Entry, Node};
use crate::delivery::storage::{Storage, StorageChoice, StorageError};
use crate::evaluator::{Context, Engine, Registry, Resources};
use crate::exporter::{self, Backfill, ExporterConfig};
use crate::llm::{JudgeConfig, Judges};
use crate::query::Query;
use crate::receiver::{self, ReceiverConfig};
use crate::report::{Dimensions, Objectives, ReportEntry, Reporter};
use crate::util::memory::Memory;

/// An evalcol config.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Where telemetry comes from. With none listed, OTLP is received on loopback.
    #[serde(default)]
    pub(crate) receivers: config::Components<ReceiverConfig>,

    /// When a trace is ready to be scored.
    #[serde(default)]
    pub(crate) assembler: AssemblerConfig,

    /// What evalcol may use.
    #[serde(default)]
    pub(crate) limits: Limits,

    /// Where acknowledged telemetry is kept until it is delivered; `none` turns that off.
    #[serde(default)]
    pub storage: StorageChoice,

    /// How LLM judges are reached, and what they may spend.
    #[serde(default)]
    pub(crate) judge: JudgeConfig,

    /// Evaluators run only on traces where some span matches this. `{has_role: genai}` leaves health checks alone.
    pub when: Option<Query>,

    /// What is checked on each trace.
    #[serde(default)]
    pub(crate) evaluators: Vec<Entry>,
    /// Names for evaluators on servers of your own, each with the settings of `Remote`; see [custom evaluators](custom-evaluators.md).
    #[serde(default)]
    pub(crate) custom_evaluators: indexmap::IndexMap<String, crate::evaluator::RemoteConfig>,
    /// JSON Schemas by name, for `IsInstance` and `MatchesSchema`. One may refer to another as `$ref: Name`.
    #[serde(default)]
    pub(crate) types: crate::evaluator::Types,

    /// The names of incoming `gen_ai.evaluation.result` events that become scores of the kind `human`; see [feedback](feedback.md).
    #[serde(default)]
    pub(crate) feedback: Vec<config::Located<crate::evaluator::FeedbackEntry>>,

    /// Analyses over all the cases of a report.
    #[serde(default)]
    pub(crate) report_evaluators: Vec<ReportEntry>,

    /// Promised pass rates by score name: the gate of `eval`, and the basis of alerts.
    #[serde(default)]
    pub(crate) objectives: Objectives,

    /// What scores are broken down by: `service`, `version`, `model`, `environment`, or the key of any
    /// root attribute, resource attribute or metadata.
    #[serde(default)]
    pub(crate) dimensions: Dimensions,

    /// Where scored spans, scores and metrics go. With none listed, `run` shows scores on the console.
    #[serde(default)]
    pub(crate) exporters: config::Components<ExporterConfig>,

    /// How long a stop may take, draining included.
    #[serde(default = "shutdown_timeout")]
    pub(crate) shutdown_timeout: Duration,

    /// The name of a dataset.
    pub name: Option<String>,

    /// The cases of a dataset. A trace that matches one gets its expected output, metadata and evaluators.
    #[serde(default)]
    pub(crate) cases: Vec<crate::evaluator::DatasetCase>,

    /// Where an editor finds the JSON Schema. evalcol does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,

    /// The files that it was read from.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,

    #[serde(skip)]
    source: Node,
}

fn shutdown_timeout() -> Duration {
    Duration::from_secs(25)
}

/// The Collector's top-level keys that have no meaning here, each with what to do.
const COLLECTOR_KEYS: [(&str, &str); 4] = [
    (
        "service",
        "evalcol has one pipeline, which uses every receiver and exporter listed; remove this block",
    ),
    (
        "processors",
        "batching and memory limits are built in, and checks go under `evaluators`; remove this block, \
         or keep it in a Collector before or after evalcol",
    ),
    ("connectors", "evalcol has one pipeline, so there is nothing to connect; remove this block"),
    ("extensions", "the `prometheus` exporter serves /healthz and /readyz; remove this block"),
];

impl Config {
    /// Reads and merges files. With none, every key has its default.
    pub fn load(paths: &[PathBuf]) -> Result<Self, ConfigError> {
        Ok(Self { paths: paths.to_vec(), ..Self::from_node(&config::load(paths)?)? })
    }

    /// Opens and locks the storage directory, unless storage is off.
    pub(crate) fn open_storage(&self) -> Result<Option<Storage>, StorageError> {
        let StorageChoice::On(storage) = &self.storage else { return Ok(None) };
        let addresses = exporter::destinations(&self.exporters).map(|(_, to)| to.address);
        let mut endpoints: BTreeSet<_> = addresses.filter(|it| it.contains("://")).collect();
        // A file may move together with its config, so files count only if there is no server.
        if endpoints.is_empty() {
            let files = exporter::paths_of_senders(&self.exporters);
            let files = files.iter().filter_map(|path| std::path::absolute(path).ok());
            endpoints.extend(files.map(|path| path.display().to_string()));
        }
        storage
            .open(&self.paths, endpoints, exporter::server_fingerprints(&self.exporters))
            .map(Some)
    }

    /// Reads YAML that errors will call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        Self::from_node(&config::parse(name, text)?)
    }

    /// Reads a parsed config.
    pub(crate) fn from_node(root: &Node) -> Result<Self, ConfigError> {
        if root.as_list().is_some() {
            return Err(root.error("a config is a map; put a list of checks under `evaluators:`"));
        }
        for (key, fix) in COLLECTOR_KEYS {
            if let Some(block) = root.get(key) {
                return Err(block.error(format!("`{key}` belongs to the Collector: {fix}")));
            }
        }
        let config = Self { source: root.clone(), ..root.deserialize()? };
        config.limits.memory_plan()?;
        Ok(config)
    }

    /// What was written under a top-level key, to tell whether it has changed.
    pub(super) fn written(&self, key: &str) -> Option<serde_json::Value> {
        self.source.get(key)?.deserialize().ok()
    }

    /// Fails if the judge budget is shared and there is no group to share it. Commands that read
    /// recordings use no receiver, so they do not ask.
    pub(crate) fn check_shared_budget(&self) -> Result<(), ConfigError> {
        match &self.judge.budget {
            Some(budget)
                if self.judge.is_budget_shared() && !receiver::reads_kafka(&self.receivers) =>
            {
                Err(budget.error(
                    "`shared` divides the limits by Kafka partition, so it needs a `kafka` receiver; \
                     remove it, and give each instance its part of the limits",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Builds the evaluators, and logs the likely mistakes in their settings.
    pub fn engine(&self, registry: &Registry) -> Result<Engine, ConfigError> {
        Ok(self.engine_and_judges(registry, &Resources::default())?.0)
    }

    /// As [`Self::engine`], with evaluators that draw on `resources`. Also gives the judges among them.
    pub(crate) fn engine_and_judges(
        &self,
        registry: &Registry,
        resources: &Resources,
    ) -> Result<(Engine, Judges), ConfigError> {
        let context = Context::new(resources, self.judge.clone(), self.types.clone());
        let mut registry = registry.clone();
        for (name, remote) in &self.custom_evaluators {
            context.remotes.server(remote)?;
            registry.add_remote(name, remote);
        }
        let engine =
            Engine::load(&self.evaluators, &self.cases, self.when.clone(), &registry, &context)?
                .with_feedback(&self.feedback)?;
        engine.warnings().for_each(|warning| tracing::warn!("{warning}"));
        Ok((engine, context.judges))
    }

    /// Builds the report evaluators, and checks that the objectives are for scores of `engine`.
    pub fn reporter(&self, engine: &Engine, registry: &Registry) -> Result<Reporter, ConfigError> {
        for (name, objective) in &self.objectives {
            if let Some(problem) = engine.never_passes(name) {
                return Err(objective.error(problem));
            }
        }
        let analyses = registry.reports.load(&self.report_evaluators, engine.specs())?;
        Reporter::new(engine.specs(), self.dimensions.clone(), self.objectives.clone(), analyses)
    }

    /// Starts the exporters that send, on `runtime`, for recorded traffic.
    pub(crate) fn backfill(
        &self,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Backfill, ConfigError> {
        let memory = Memory::new(self.limits.memory_plan()?.budget);
        Backfill::start(&self.exporters, self.dimensions.clone(), memory, runtime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dataset_file_is_a_config() {
        let text = r#"{"$schema": "s.json", "name": null, "evaluators": [], "report_evaluators": [],
            "cases": [{"name": "a", "inputs": "echo ${1}", "metadata": null, "expected_output": null, "evaluators": []}]}"#;
        assert_eq!(Config::parse("cases.json", text).unwrap().cases.len(), 1);
    }

    #[test]
    fn a_top_level_mistake_is_named_with_its_line_and_fix() {
        for (text, want) in [
            (
                "name: a\nservice:\n  pipelines: {}",
                "c.yaml:2: service: `service` belongs to the Collector",
            ),
            (
                "processors: {batch: }",
                "c.yaml:1: processors: `processors` belongs to the Collector",
            ),
            (
                "evaluator: []",
                "c.yaml:1: evaluator: unknown key `evaluator`; did you mean `evaluators`?",
            ),
            ("evaluators:\n  MaxDuration: 2s", "c.yaml:1: evaluators: expected a list"),
            ("limits: {memory_mib: 3}", "c.yaml:1: limits.memory_mib: must be at least"),
            ("- MaxDuration: 2s", "c.yaml:1: a config is a map"),
            (
                "shutdown_timeout: 25",
                "c.yaml:1: shutdown_timeout: a duration needs a unit; write `25s`",
            ),
        ] {
            let error = Config::parse("c.yaml", text).unwrap_err().to_string();
            assert!(error.starts_with(want), "{error}");
        }
    }
}
