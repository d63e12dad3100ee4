//! Keeps the generated parts of `docs/configuration.md` and `docs/evaluators.md` true to the code.

use std::path::Path;

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Config;
use crate::config::manual::Manual;
use crate::config::schema::{parameters, summary};
use crate::config::{Entry, component_types};
use crate::evaluator::{CommonKeys, Definition, Registry};
use crate::llm::ModelSettings;
use crate::model::score::Direction;
use crate::net::tls::{ClientTls, ServerTls};
use crate::query::Query;
use crate::redact::Redaction;
use crate::report::{ReportEntry, ReportRegistry};

const COMMAND: &str = "UPDATE_DOCS=1 cargo test --lib reference";

fn manual(definitions: &Map<String, Value>) -> Manual<'_> {
    let mut manual = Manual::new(definitions);
    manual.link(&Query::schema_name(), "[span query](evaluators.md#span-query-keys)".to_owned());
    manual.link(&Redaction::schema_name(), "[redaction](redaction.md#settings)".to_owned());
    manual.link(&Entry::schema_name(), "[evaluator](evaluators.md)".to_owned());
    manual.link(&ModelSettings::schema_name(), "[model settings](#model-settings)".to_owned());
    manual.link(
        &ReportEntry::schema_name(),
        "[report evaluator](evaluators.md#report-evaluators)".to_owned(),
    );
    manual.link(&ClientTls::schema_name(), "[client TLS](configuration.md#client-tls)".to_owned());
    manual.link(&ServerTls::schema_name(), "[server TLS](#server-tls)".to_owned());
    manual
}

fn configuration() -> String {
    let mut generator = SchemaGenerator::default();
    let config = Config::json_schema(&mut generator).to_value();
    let client_tls = ClientTls::json_schema(&mut generator).to_value();
    let server_tls = ServerTls::json_schema(&mut generator).to_value();
    let manual = manual(generator.definitions());
    let mut page = format!("## Top-level keys\n\n{}\n", manual.outline(&config));
    for (key, schema) in parameters(&config) {
        if component_types(schema).next().is_some() || !manual.table(schema).is_empty() {
            page += &manual.section(&format!("## `{key}`"), schema);
        }
        for (kind, settings) in component_types(schema) {
            page += &manual.section(&format!("### `{key}.{kind}`"), settings);
        }
    }
    page + &manual.section("## Client TLS", &client_tls)
        + &manual.section("## Server TLS", &server_tls)
}

fn evaluators() -> String {
    let registry = Registry::builtin();
    let mut generator = SchemaGenerator::default();
    let common = CommonKeys::json_schema(&mut generator).to_value();
    let query = Query::json_schema(&mut generator).to_value();
    let model_settings = ModelSettings::json_schema(&mut generator).to_value();
    let kinds: Vec<_> = registry
        .definitions()
        .map(|kind| (kind, kind.arguments(&mut generator).to_value()))
        .collect();
    let analyses = ReportRegistry::builtin().schemas(&mut generator);
    let manual = manual(generator.definitions());

    let mut page = "## Index\n\n| Evaluator | Does |\n|---|---|\n".to_owned();
    for (kind, arguments) in &kinds {
        let (name, does) = (kind.name(), summary(arguments).replace('|', "\\|"));
        page += &format!("| [{name}](#{}) | {does} |\n", name.to_lowercase());
    }
    page += &format!("\n{}", manual.section("## Keys that every evaluator takes", &common));
    for group in kinds.chunk_by(|a, b| a.0.group() == b.0.group()) {
        page += &format!("## {}\n\n", group[0].0.group());
        for (kind, arguments) in group {
            page += &manual.section(&format!("### {}", kind.name()), arguments);
            page += &usage(kind);
        }
    }
    page += &manual.section("## Model settings", &model_settings);
    page += "## Report evaluators\n\nThese go under `report_evaluators`; see [reports](reports.md#analyses).\n\n";
    for (name, arguments) in analyses {
        page += &manual.section(&format!("### {name}"), arguments.as_value());
    }
    page + &manual.section("## Span query keys", &query)
}

fn usage(kind: &Definition) -> String {
    let profile = kind.profile().unwrap();
    let inputs: Vec<_> = profile.inputs.iter().map(|field| format!("`{field}`")).collect();
    let facts = [
        (!inputs.is_empty()).then(|| format!("Reads {}.", inputs.join(", "))),
        (profile.direction != Direction::Maximize)
            .then(|| format!("Its direction is `{}`.", profile.direction)),
    ];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let example = kind.example_entry().replace('\n', "\n  ");
    format!("{facts}\n\n```yaml\n- {example}\n```\n\n").trim_start().to_owned()
}

#[test]
fn the_reference_pages_are_up_to_date() {
    let marker = format!("<!-- The rest is generated from the config structs: {COMMAND} -->\n");
    for (name, generated) in
        [("configuration.md", configuration()), ("evaluators.md", evaluators())]
    {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name);
        let page = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
        let (introduction, _) = page.split_once(&marker).unwrap();
        let fresh = format!("{introduction}{marker}\n{}\n", generated.trim_end());
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, fresh).unwrap();
        } else {
            assert!(page == fresh, "docs/{name} is stale; run `{COMMAND}`");
        }
    }
}

#[test]
fn the_schema_takes_what_loading_takes_and_rejects_typos() {
    let registry = Registry::builtin();
    let schema = jsonschema::validator_for(super::json_schema(&registry).as_value()).unwrap();
    let accepts = |yaml: &str| schema.is_valid(&crate::config::from_str(yaml).unwrap());
    for kind in registry.definitions() {
        let example: Value = crate::config::from_str(&kind.example_entry()).unwrap();
        assert!(schema.is_valid(&json!({"evaluators": [example]})), "{}", kind.name());
        assert!(
            !accepts(&format!("evaluators: [{}: {{no_such_key: 1}}]", kind.name())),
            "{}",
            kind.name()
        );
    }
    for (yaml, valid) in [
        ("", true),
        ("{assembler: , evaluators: }", true),
        ("assembler: {quiet: 1m30s, roots: {has_kind: server}}", true),
        ("assembler: {quiet: '$${env:QUIET}'}", true),
        ("assembler: {quiet: 6}", false),
        ("assembler: {quite: 6s}", false),
        ("when: {not_: {name_equal: a}}", false),
        ("evaluators: [NoSuchEvaluator]", false),
        ("service: {}", false),
    ] {
        assert_eq!(accepts(yaml), valid, "{yaml}");
    }
}
