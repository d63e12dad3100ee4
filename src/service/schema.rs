//! The JSON Schema of the config, from the structs and the registry that loading uses.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::Config;
use crate::config::Entry;
use crate::config::schema::allow_references_and_empty_bodies;
use crate::evaluator::Registry;
use crate::report::ReportEntry;

/// The JSON Schema of a config whose evaluators come from `registry`.
pub(crate) fn json_schema(registry: &Registry) -> Schema {
    let mut generator = SchemaGenerator::default();
    // This reserves the two definitions, which are overwritten below.
    generator.subschema_for::<Entry>();
    generator.subschema_for::<ReportEntry>();
    let registered = registry.entry_schema(&mut generator);
    generator.definitions_mut().insert("RegisteredEntry".to_owned(), registered.into());
    let registered_ref = json!({"$ref": "#/$defs/RegisteredEntry"});
    let entry = json!({"anyOf": [registered_ref, custom_entry(registry)]});
    generator.definitions_mut().insert(Entry::schema_name().into_owned(), entry);
    let analysis = Entry::schema(registry.reports.schemas(&mut generator));
    generator.definitions_mut().insert(ReportEntry::schema_name().into_owned(), analysis.into());
    let mut schema = generator.into_root_schema_for::<Config>();
    // A schema cannot read the names under `custom_evaluators`, so with that key any name passes.
    let evaluators = json!({"items": registered_ref});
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
