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
use super::formula::{Scalar, Table};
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
struct Factory {
    schema: fn(&mut SchemaGenerator) -> Schema,
    build: fn(&Node) -> Result<Box<dyn ReportEvaluator>, ConfigError>,
    /// Whether naming a score that does not exist is only a warning, because Pydantic Evals allows it.
    is_lenient: bool,
}

/// Report evaluators by name.
#[derive(Clone, Default)]
pub(crate) struct ReportRegistry(IndexMap<String, Factory>);

impl ReportRegistry {
    /// The report evaluators that come with evalcol.
    pub(crate) fn builtin() -> Self {
        let mut registry = Self::default();
        registry.add::<ConfusionMatrix>("ConfusionMatrixEvaluator");
        registry.add::<PrecisionRecall>("PrecisionRecallEvaluator");
        registry.add::<RocAuc>("ROCAUCEvaluator");
        registry.add::<KolmogorovSmirnov>("KolmogorovSmirnovEvaluator");
        registry.0.values_mut().for_each(|factory| factory.is_lenient = true);
        registry.add::<Agreement>("Agreement");
        registry.add::<Scalar>("Scalar");
        registry.add::<Table>("Table");
        registry
    }

    /// Adds a report evaluator that is its own config struct.
    pub(crate) fn add<E: ReportEvaluator + DeserializeOwned + JsonSchema>(&mut self, name: &str) {
        let factory = Factory {
            schema: E::json_schema,
            build: |arguments| Ok(Box::new(arguments.deserialize::<E>()?)),
            is_lenient: false,
        };
        self.0.insert(name.to_owned(), factory);
    }

    /// Each name with the schema of its arguments.
    pub(crate) fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Schema)> {
        self.0.iter().map(|(name, factory)| (name.clone(), (factory.schema)(generator))).collect()
    }

    /// Builds the report evaluators in `entries`, and checks that the scores they read are in
    /// `specs`.
    pub(crate) fn load(
        &self,
        entries: &[ReportEntry],
        specs: &[&'static ScoreSpec],
    ) -> Result<Analyses, ConfigError> {
        let mut analyses = Analyses::default();
        for ReportEntry(entry) in entries {
            let Some(factory) = self.0.get(&entry.name.value) else {
                return Err(entry.unknown("report evaluator", self.0.keys()));
            };
            let arguments = entry.named(&(factory.schema)(&mut SchemaGenerator::default()))?;
            let evaluator = (factory.build)(&arguments)?;
            for name in evaluator.scores() {
                if !specs.iter().any(|spec| spec.name == name) {
                    let error = entry.name.error(no_such_score(name, specs));
                    if !factory.is_lenient {
                        return Err(error);
                    }
                    tracing::warn!("{error}");
                }
            }
            let settings = arguments.deserialize::<Value>()?.to_string();
            let fingerprint = crc32fast::hash(settings.as_bytes());
            analyses.add(format!("{}/{fingerprint:08x}", entry.name.value), evaluator);
        }
        Ok(analyses)
    }
}
