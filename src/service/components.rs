//! Lists what can be configured, for `evalcol components`.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Config;
use crate::config::component_types;
use crate::config::schema::summary;
use crate::evaluator::Registry;

/// Each receiver, evaluator and exporter with a line about it, and the inputs of each evaluator.
pub(crate) fn components(registry: &Registry) -> Value {
    let mut generator = SchemaGenerator::default();
    let config = Config::json_schema(&mut generator).to_value();
    let stage = |key: &str| -> Vec<Value> {
        let describe = |(name, settings): (&str, &Value)| {
            let definition = settings["$ref"]
                .as_str()
                .and_then(|path| generator.definitions().get(path.rsplit('/').next()?));
            let text =
                definition.filter(|_| settings.get("description").is_none()).unwrap_or(settings);
            json!({"name": name, "description": summary(text)})
        };
        component_types(&config["properties"][key]).map(describe).collect()
    };
    let (receivers, exporters) = (stage("receivers"), stage("exporters"));
    let evaluators = registry.definitions().map(|definition| {
        let arguments = definition.arguments(&mut generator).to_value();
        let mut entry = json!({
            "name": definition.name(),
            "description": summary(&arguments),
            "arguments": arguments["properties"].as_object().into_iter().flat_map(Map::keys).collect::<Vec<_>>(),
        });
        if let Ok(profile) = definition.profile() {
            entry["kind"] = json!(profile.kind);
            entry["direction"] = json!(profile.direction);
            entry["input_schema"] = profile.input_schema();
        }
        entry
    });
    let evaluators: Vec<_> = evaluators.collect();
    let analyses = registry.reports.schemas(&mut generator).into_iter();
    let analyses = analyses
        .map(|(name, schema)| json!({"name": name, "description": summary(schema.as_value())}));
    json!({
        "receivers": receivers,
        "evaluators": evaluators,
        "report_evaluators": analyses.collect::<Vec<_>>(),
        "exporters": exporters,
    })
}
