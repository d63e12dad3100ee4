//! The report evaluators that a config can name.

use std::borrow::Cow;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::agreement::Agreement;
use super::confusion::ConfusionMatrix;
use super::curves::{KolmogorovSmirnov, PrecisionRecall, RocAuc};
use super::custom::{Scalar, Table};
use super::{Analyses, ReportEvaluator};
use crate::config::{ConfigError, Entry, Node};
use crate::model::score::ScoreSpec;
use crate::report::objective::no_such_score;

/// One item of `report_evaluators`.
#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct ReportEntry(Entry);

impl JsonSchema for ReportEntry {
    fn schema_name() -> Cow<'static, str> {
        "ReportEvaluator".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Entry::schema(ReportRegistry::builtin().schemas(generator))
    }
}

#[derive(Clone)]
struct Definition {
    schema: fn(&mut SchemaGenerator) -> Schema,
    build: fn(&Node) -> Result<Box<dyn ReportEvaluator>, ConfigError>,
    /// Whether naming a score that does not exist is only a warning, because Pydantic Evals allows it.
    is_lenient: bool,
}

/// Report evaluators by name.
#[derive(Clone, Default)]
pub(crate) struct ReportRegistry(IndexMap<String, Definition>);

impl ReportRegistry {
    /// Those that come with evalcol.
    pub(crate) fn builtin() -> Self {
        let mut registry = Self::default();
        registry.add::<ConfusionMatrix>("ConfusionMatrixEvaluator");
        registry.add::<PrecisionRecall>("PrecisionRecallEvaluator");
        registry.add::<RocAuc>("ROCAUCEvaluator");
        registry.add::<KolmogorovSmirnov>("KolmogorovSmirnovEvaluator");
        registry.0.values_mut().for_each(|kind| kind.is_lenient = true);
        registry.add::<Agreement>("Agreement");
        registry.add::<Scalar>("Scalar");
        registry.add::<Table>("Table");
        registry
    }

    /// Adds a report evaluator that is its own config struct.
    pub(crate) fn add<E: ReportEvaluator + DeserializeOwned + JsonSchema>(&mut self, name: &str) {
        let definition = Definition {
            schema: E::json_schema,
            build: |arguments| Ok(Box::new(arguments.deserialize::<E>()?)),
            is_lenient: false,
        };
        self.0.insert(name.to_owned(), definition);
    }

    /// Each name with the schema of its arguments.
    pub(crate) fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Schema)> {
        self.0.iter().map(|(name, kind)| (name.clone(), (kind.schema)(generator))).collect()
    }

    /// Builds what `entries` ask for. The scores that they read are those of `specs`.
    pub(crate) fn load(
        &self,
        entries: &[ReportEntry],
        specs: &[&'static ScoreSpec],
    ) -> Result<Analyses, ConfigError> {
        let mut analyses = Analyses::default();
        for ReportEntry(entry) in entries {
            let Some(kind) = self.0.get(&entry.name.value) else {
                return Err(entry.unknown("report evaluator", self.0.keys()));
            };
            let arguments = entry.named(&(kind.schema)(&mut SchemaGenerator::default()))?;
            let evaluator = (kind.build)(&arguments)?;
            for name in evaluator.scores() {
                if !specs.iter().any(|spec| spec.name == name) {
                    let mistake = entry.name.error(no_such_score(name, specs));
                    if !kind.is_lenient {
                        return Err(mistake);
                    }
                    tracing::warn!("{mistake}");
                }
            }
            let settings = arguments.deserialize::<Value>()?.to_string();
            let fingerprint = crc32fast::hash(settings.as_bytes());
            analyses.add(format!("{}/{fingerprint:08x}", entry.name.value), evaluator);
        }
        Ok(analyses)
    }
}
