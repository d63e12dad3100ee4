//! Describes what can be configured, from the structs and the registry that loading uses.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Config;
use crate::config::schema::{allow_references_and_empty_bodies, summary};
use crate::config::{Entry, component_types};
use crate::evaluator::Registry;
use crate::report::ReportEntry;

/// The JSON Schema of a config whose evaluators come from `registry`.
pub(crate) fn json_schema(registry: &Registry) -> Schema {
    let mut generator = SchemaGenerator::default();
    generator.subschema_for::<Entry>();
    generator.subschema_for::<ReportEntry>();
    let registered = registry.entry_schema(&mut generator);
    generator.definitions_mut().insert("RegisteredEntry".to_owned(), registered.into());
    let registered = json!({"$ref": "#/$defs/RegisteredEntry"});
    let entry = json!({"anyOf": [registered, custom_entry(registry)]});
    generator.definitions_mut().insert(Entry::schema_name().into_owned(), entry);
    let analysis = Entry::schema(registry.reports.schemas(&mut generator));
    generator.definitions_mut().insert(ReportEntry::schema_name().into_owned(), analysis.into());
    let mut schema = generator.into_root_schema_for::<Config>();
    // A schema cannot read the names under `custom_evaluators`, so with that key any name passes.
    let evaluators = json!({"items": registered});
    let cases = json!({"items": {"properties": {"evaluators": evaluators}}});
    schema.insert("if".to_owned(), json!({"required": ["custom_evaluators"]}));
    schema.insert(
        "else".to_owned(),
        json!({"properties": {"evaluators": evaluators, "cases": cases}}),
    );
    allow_references_and_empty_bodies(&mut schema);
    schema
}

/// An item of `evaluators`, in any form, under a name that `registry` does not have.
fn custom_entry(registry: &Registry) -> Value {
    let taken: Vec<_> = registry.definitions().map(|definition| definition.name()).collect();
    let name = json!({"type": "string", "not": {"enum": taken}});
    json!({"anyOf": [
        name,
        {"type": "object", "propertyNames": name, "minProperties": 1, "maxProperties": 1},
        {"type": "object", "properties": {"name": name}, "required": ["name"]},
    ]})
}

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
