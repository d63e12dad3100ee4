//! `eval` on a recorded Pydantic Evals 2.85.0 experiment, made by tests/peers/experiment.py.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{CommandOutput, evalcol, json_values, root};

fn data(name: &str) -> PathBuf {
    root().join("tests/data/experiment").join(name)
}

/// Runs `command` on the recording, with its dataset and then `overlay` as the config.
fn on_experiment(command: &str, overlay: &str, arguments: &[&str]) -> CommandOutput {
    let mut config = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut config, overlay.as_bytes()).unwrap();
    let mut evalcol = evalcol(root());
    evalcol.args([command, "-c"]).arg(data("dataset.yaml")).arg("-c").arg(config.path());
    CommandOutput::run(evalcol.arg(data("traces.jsonl.zst")).args(arguments))
}

fn report(overlay: &str) -> (i32, Value, String) {
    let CommandOutput { status, stdout, stderr } =
        on_experiment("eval", overlay, &["--report", "-"]);
    (status, serde_json::from_str(&stdout).unwrap(), stderr)
}

#[test]
fn the_verdicts_are_those_that_the_library_gave() {
    let mut values = json!({});
    let lines = on_experiment("eval", "{}", &["--scores", "-"]).stdout;
    for line in json_values(&lines) {
        if let Some(value) = line.get("value") {
            values[line["case"].as_str().unwrap()][line["name"].as_str().unwrap()] = value.clone();
        }
    }
    let library: Value =
        serde_json::from_slice(&std::fs::read(data("verdicts.json")).unwrap()).unwrap();
    assert_eq!(values, library["cases"]);
}

#[test]
fn a_case_that_raised_or_never_ran_fails_the_gate() {
    let (status, report, summary) = report("cases: [{name: tracking}, {name: refund}]");
    let failed = report["failed_cases"].as_array().unwrap().iter();
    let failed: Vec<_> = failed.map(|it| json!([it["case"], it["reason"]])).collect();
    assert_eq!(failed, [json!(["crash", "task_raised"]), json!(["refund", "unmatched"])]);
    assert_eq!((status, &report["notes"]), (1, &json!([])));
    for words in ["the warehouse is closed", "no trace matched", "2 cases gave no output"] {
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn report_evaluators_read_what_the_dataset_says() {
    let (_, report, _) = report(
        "cases: [{name: text, metadata: {kind: digits}}]
report_evaluators: [ConfusionMatrixEvaluator: {expected_from: metadata, expected_key: kind}]",
    );
    assert_eq!(report["analyses"][0]["class_labels"], json!(["42", "digits"]));
}

#[test]
fn explain_shows_one_case_with_the_closest_span() {
    let CommandOutput { status, stdout: shown, .. } =
        on_experiment("explain", "{}", &["--case", "text"]);
    assert_eq!((status, shown.matches("  case ").count()), (0, 1), "{shown}");
    for words in ["closest: \"read cache\"", "does not meet min_depth: 2", "expected_output: 42"] {
        assert!(shown.contains(words), "{shown}");
    }
    assert_eq!(on_experiment("explain", "{}", &["--trace", "none"]).status, 2);
}

#[test]
fn validate_lists_a_remote_server_once_and_without_its_password() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config.yaml");
    let config =
        "custom_evaluators: {Mine: {endpoint: 'http://me:hush@127.0.0.1:1/a', spans: true}}
cases: [evaluators: [Mine: 1], evaluators: [Mine: 2]]";
    std::fs::write(&path, config).unwrap();
    let shown = CommandOutput::run(evalcol(root()).args(["validate", "-c"]).arg(path)).stdout;
    assert_eq!(shown.matches("http://127.0.0.1:1/a (evaluator Mine)").count(), 1, "{shown}");
    assert!(shown.contains("every field of the case, the spans") && !shown.contains("hush"));
}
