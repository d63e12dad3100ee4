//! `validate`, `schema` and `components`, and the example configs.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{self, CommandOutput, decompress, root};

/// The exit status, stdout and stderr of `evalcol ARGUMENTS` in `directory`.
fn evalcol(directory: &Path, arguments: &[&str]) -> (i32, String, String) {
    let CommandOutput { status, stdout, stderr } =
        CommandOutput::run(support::evalcol(directory).args(arguments));
    (status, stdout, stderr)
}

fn validate(config: &str) -> (i32, String, String) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("c.yaml"), config).unwrap();
    evalcol(directory.path(), &["validate", "--config", "c.yaml"])
}

fn entries(directory: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(root().join(directory)).unwrap().map(|entry| entry.unwrap().path())
}

/// Every config of evalcol's in `config/` and its recipes. The peer tests check the Collector's.
fn examples() -> Vec<PathBuf> {
    let recipes = entries("config").filter(|path| path.is_dir());
    let of_recipes = recipes.flat_map(|recipe| entries(recipe.to_str().unwrap()));
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.ends_with(".yaml") && !name.starts_with("collector")
    };
    let examples: Vec<_> = entries("config").chain(of_recipes).filter(is_ours).collect();
    assert!(examples.iter().any(|path| path.ends_with("sidecar/evalcol.yaml")));
    examples
}

#[test]
fn every_example_is_valid_and_leaves_health_checks_alone() {
    for path in examples() {
        let (status, _, warnings) = evalcol(root(), &["validate", "-c", path.to_str().unwrap()]);
        assert_eq!((status, warnings.as_str()), (0, ""), "{path:?}");
        assert!(
            fs::read_to_string(&path).unwrap().contains("\nwhen: {has_role: genai}"),
            "{path:?}"
        );
    }
}

#[test]
fn the_schema_accepts_every_example_and_conformance_config() {
    let schema = serde_json::from_str(&evalcol(root(), &["schema"]).1).unwrap();
    let schema = jsonschema::validator_for(&schema).unwrap();
    let examples = examples().into_iter().map(|path| (fs::read(&path).unwrap(), path));
    let suites = entries("tests/data/conformance").filter(|path| path.is_dir());
    let suites = suites.map(|suite| (decompress(&suite.join("config.yaml.zst")), suite));
    for (text, path) in examples.chain(suites) {
        // An editor sees references unexpanded.
        let text = String::from_utf8(text).unwrap().replace('$', "$$");
        let config: Value = evalcol::config::from_str(&text).unwrap();
        if let Err(error) = schema.validate(&config) {
            panic!("{path:?}: {}", error.instance_path());
        }
    }
}

#[test]
fn the_schema_allows_other_names_only_beside_custom_evaluators() {
    let schema = serde_json::from_str(&evalcol(root(), &["schema"]).1).unwrap();
    let schema = jsonschema::validator_for(&schema).unwrap();
    let custom = json!({"Refund": {"endpoint": "http://localhost:1"}});
    for entry in
        [json!("Refund"), json!({"Refund": 50}), json!({"name": "Refund", "arguments": [1]})]
    {
        let case = json!({"inputs": 1, "evaluators": [entry]});
        for mut config in [json!({"evaluators": [entry]}), json!({"cases": [case]})] {
            assert!(!schema.is_valid(&config), "{config}");
            config["custom_evaluators"] = custom.clone();
            assert!(schema.is_valid(&config), "{config}");
        }
    }
    let mistake = json!({"custom_evaluators": custom, "evaluators": [{"Contains": {"valu": 1}}]});
    assert!(!schema.is_valid(&mistake));
}

#[test]
fn a_mistake_exits_with_2_and_names_the_line_and_the_fix() {
    for (rest, want) in [
        (
            "- MaxDurations: 2s",
            "evaluators[1]: unknown evaluator `MaxDurations`; did you mean `MaxDuration`?",
        ),
        (
            "- NoMatchingSpan: {name_contains: x}",
            "write `NoMatchingSpan: {query: {name_contains: ...}}`",
        ),
        ("- MatchesSchema: {type: object}", "write `MatchesSchema: {schema: {type: ...}}`"),
        ("- MaxDuration: {seconds: 1, scope: session}", "`session` is reserved"),
        (
            "objectives: {levenstein: 0.9}",
            "no score is named `levenstein`; did you mean `Levenshtein`?",
        ),
        ("objectives: {Levenshtein: 0.9}", "give it a `threshold`"),
        ("objectives: {Levenshtein: '0.9'}", "remove the quotes"),
        ("report_evaluators: [ConfusionMatrix]", "did you mean `ConfusionMatrixEvaluator`?"),
        ("exporters: {otlp_htp: {}}", "unknown exporter `otlp_htp`; did you mean `otlp_http`?"),
        (
            "receivers: {otlp: {protocols: {http: {tls: {cert_file: no.pem, key_file: no.pem}}}}}",
            "no.pem",
        ),
        ("service: {pipelines: {}}", "`service` belongs to the Collector"),
    ] {
        let (status, out, error) = validate(&format!("evaluators:\n- Levenshtein\n{rest}\n"));
        assert_eq!((status, out.as_str()), (2, ""), "{rest}");
        assert!(error.starts_with("error: c.yaml:3: ") && error.contains(want), "{rest}: {error}");
    }
}

#[test]
fn a_kafka_receiver_stands_alone_and_needs_its_feature() {
    let (status, out, _) = validate("receivers: {kafka: }");
    assert_eq!(
        (status, out.contains("`--features kafka`")),
        (0, !cfg!(feature = "kafka")),
        "{out}"
    );
    let (status, _, error) = validate("receivers: {kafka: , otlp: }");
    assert!(status == 2 && error.contains("receivers.otlp: with a `kafka` receiver"), "{error}");
}

#[test]
fn validate_lists_destinations_without_their_secrets() {
    let (status, out, warnings) = validate(
        "judge: {model: 'local:m', providers: {local: {base_url: 'http://127.0.0.1:1/v1', api_key: hunter2}}}\n\
         evaluators: [Faithfulness: {sample: 0.1}]\n\
         exporters: {otlphttp/a: {endpoint: 'http://127.0.0.1:2', headers: {authorization: hunter2}}}",
    );
    assert_eq!(status, 0, "{warnings}");
    for want in
        ["127.0.0.1:1/v1", "(evaluator Faithfulness)", "10% of traces", "127.0.0.1:2/v1/traces"]
    {
        assert!(out.contains(want), "{want} is not in {out}");
    }
    assert!(warnings.contains("`otlphttp` is the old name of `otlp_http`"), "{warnings}");
    assert!(!(out + &warnings).contains("hunter2"));
}

#[test]
fn validate_warns_of_what_is_unlikely_to_be_meant() {
    for (config, want) in [
        ("evaluators: [HasMatchingSpan: {query: {not_: {name_contains: rm}}}]", "NoMatchingSpan"),
        ("evaluators: [HasMatchingSpan: {query: {max_child_count: 3}}]", "AllSpansMatch"),
        ("evaluators: [Contains: 'a${env:WORD}']", "`WORD` is not set"),
    ] {
        let (status, _, warnings) = validate(config);
        assert!(
            status == 0 && warnings.contains("c.yaml:1: ") && warnings.contains(want),
            "{warnings}"
        );
    }
}

#[test]
fn components_gives_each_evaluators_inputs() {
    let components: Value =
        serde_json::from_str(&evalcol(root(), &["components", "--json"]).1).unwrap();
    let find = |stage: &str, name: &str| {
        components[stage].as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()
    };
    assert_eq!(find("evaluators", "Contains")["input_schema"]["required"], json!(["output"]));
    let expected = &find("evaluators", "ExactMatch")["input_schema"]["properties"]["expected"];
    assert_eq!(expected["type"], "string");
    for (stage, name) in
        [("receivers", "otlp"), ("exporters", "otlp_grpc"), ("report_evaluators", "Agreement")]
    {
        assert_ne!(find(stage, name)["description"], "");
    }
    let yaml = evalcol(root(), &["components"]).1.replace('$', "$$");
    assert_eq!(evalcol::config::from_str::<Value>(&yaml).unwrap(), components);
}
