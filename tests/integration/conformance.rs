//! Runs `evalcol eval` on suites whose expected values were produced by pydantic-evals 2.85.0.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{CommandOutput, decompress_directory, evalcol, read_json, root};

macro_rules! suites {
    ($($test:ident: $suite:literal,)*) => {$(
        #[test]
        fn $test() {
            check($suite);
        }
    )*};
}

suites! {
    documented_examples: "documented-examples",
    span_query: "span-query",
    agentic: "agentic",
    names: "names",
    compare: "compare",
    compare_booleans: "compare-booleans",
    report: "report",
    report_booleans: "report-booleans",
}

/// Values by where they belong: a trace and a score's name, or a part of an analysis.
type Values = BTreeMap<String, Value>;

fn check(suite: &str) {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    decompress_directory(&root().join("tests/data/conformance").join(suite), directory);
    let arguments =
        "eval --config config.yaml traces.jsonl --scores scores.jsonl --report report.json";
    let run = CommandOutput::run(evalcol(directory).args(arguments.split(' ')));
    assert!(matches!(run.status, 0 | 1), "{}", run.stderr);

    let (mut want, mut got) = (Values::new(), Values::new());
    for row in read_json(&directory.join("expected.jsonl")) {
        for (name, value) in row["values"].as_object().unwrap() {
            want.insert(format!("trace {} {}", row["trace_id"], json!(name)), value.clone());
        }
    }
    for row in
        read_json(&directory.join("scores.jsonl")).iter().filter(|row| !row["value"].is_null())
    {
        let place = format!("trace {} {}", row["trace_id"], row["name"]);
        assert_eq!(got.insert(place, row["value"].clone()), None, "{row} is repeated");
    }
    if directory.join("expected_report.json").exists() {
        want.extend(analyses(&directory.join("expected_report.json")));
        got.extend(analyses(&directory.join("report.json")));
    }

    let unexpected = got.keys().filter(|place| !want.contains_key(*place));
    let wrong: Vec<_> = (want.keys().chain(unexpected))
        .map(|place| (place, want.get(place), got.get(place)))
        .filter(|(_, want, got)| !want.zip(*got).is_some_and(|(want, got)| same(want, got)))
        .collect();
    assert!(!want.is_empty());
    let first = &wrong[..wrong.len().min(8)];
    assert!(
        wrong.is_empty(),
        "{} of {} differ; as (place, want, got): {first:?}",
        wrong.len(),
        want.len()
    );
}

/// The parts of each analysis that are compared, which leave out titles and the points of curves.
fn analyses(report: &Path) -> Values {
    let compared = |analysis: &Value| match analysis["type"].as_str().unwrap() {
        "confusion_matrix" => json!([analysis["class_labels"], analysis["matrix"]]),
        "precision_recall" => analysis["curves"]
            .as_array()
            .unwrap()
            .iter()
            .map(|curve| curve["auc"].clone())
            .collect(),
        "scalar" => analysis.get("value").unwrap().clone(),
        _ => Value::Null,
    };
    let report = read_json(report).remove(0);
    (report["analyses"].as_array().unwrap().iter().enumerate())
        .map(|(at, analysis)| {
            (format!("analysis {at}"), json!([analysis["type"], compared(analysis)]))
        })
        .collect()
}

fn same(want: &Value, got: &Value) -> bool {
    match (want, got) {
        (Value::Array(want), Value::Array(got)) => {
            want.len() == got.len() && want.iter().zip(got).all(|(want, got)| same(want, got))
        }
        _ => match want.as_f64().zip(got.as_f64()) {
            Some((want, got)) => (want - got).abs() <= 1e-9,
            None => want == got,
        },
    }
}
