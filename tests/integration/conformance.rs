//! Runs `evalcol eval` on suites whose expected values were produced by pydantic-evals 2.85.0.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Ran, evalcol, root};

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
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let packed = root().join("tests/data/conformance").join(suite);
    for file in fs::read_dir(packed).unwrap().map(|entry| entry.unwrap().path()) {
        let content = zstd::decode_all(fs::File::open(&file).unwrap()).unwrap();
        fs::write(folder.join(file.file_stem().unwrap()), content).unwrap();
    }
    let arguments =
        "eval --config config.yaml traces.jsonl --scores scores.jsonl --report report.json";
    let run = Ran::of(evalcol(folder).args(arguments.split(' ')));
    assert!(matches!(run.status, 0 | 1), "{}", run.stderr);

    let (mut want, mut got) = (Values::new(), Values::new());
    for row in documents(&folder.join("expected.jsonl")) {
        for (name, value) in row["values"].as_object().unwrap() {
            want.insert(format!("trace {} {}", row["trace_id"], json!(name)), value.clone());
        }
    }
    for row in documents(&folder.join("scores.jsonl")).iter().filter(|row| !row["value"].is_null())
    {
        let place = format!("trace {} {}", row["trace_id"], row["name"]);
        assert_eq!(got.insert(place, row["value"].clone()), None, "{row} is repeated");
    }
    if folder.join("expected_report.json").exists() {
        want.extend(analyses(&folder.join("expected_report.json")));
        got.extend(analyses(&folder.join("report.json")));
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

fn documents(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
}

/// What is compared of each analysis: titles and the points of curves are not.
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
    let report = documents(report).remove(0);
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
