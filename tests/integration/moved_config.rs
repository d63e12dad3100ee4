//! A config that is moved keeps its backlog, and no other config gets it.

use std::fs;
use std::path::Path;

use evalcol::otlp::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Evalcol, Sink, wait_until};

/// Runs a config called `name` that exports to `sink`. It uses its default directory.
fn start(directory: &Path, name: &str, sink: &Sink) -> Evalcol {
    start_with(directory, name, &format!("otlp_http: {{{}}}", sink.keys()))
}

fn start_with(directory: &Path, name: &str, exporter: &str) -> Evalcol {
    let config = format!("assembler: {{quiet: 1ms, recovery: 0s}}\nexporters: {{{exporter}}}");
    let run = format!("mv config.yaml {name}; exec \"$0\" run --config ports.yaml --config {name}");
    let evalcol = Evalcol::start_after(&run, directory, &config);
    evalcol.receiver();
    evalcol
}

fn send(evalcol: &Evalcol, trace: u32) {
    let root = json!({"traceId": format!("{trace:032x}"), "spanId": "0000000000000001"});
    let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": [root]}]}]});
    evalcol.export_json(Signal::Traces, &request);
}

/// Starts `old.yaml`, and gives it a backlog of one span.
fn start_with_backlog(directory: &Path, sink: &Sink) -> Evalcol {
    with_backlog(start(directory, "old.yaml", sink))
}

fn with_backlog(evalcol: Evalcol) -> Evalcol {
    send(&evalcol, 1);
    wait_until("a retry", || evalcol.metric("evalcol_export_retries_total", "") > 0);
    evalcol
}

#[track_caller]
fn assert_gets_the_backlog(evalcol: &Evalcol, sink: &Sink) {
    sink.fail(0);
    wait_until("the backlog", || sink.spans().len() == 1);
    assert_eq!(evalcol.metric("evalcol_spans_replayed_total", ""), 1);
}

#[test]
fn a_renamed_config_delivers_its_backlog_also_after_a_rollback() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
    let directory = directory.path();
    drop(start_with_backlog(directory, &sink));
    fs::remove_file(directory.join("old.yaml")).unwrap();
    start(directory, "new.yaml", &sink).logged("taking over");
    fs::remove_file(directory.join("new.yaml")).unwrap();
    assert_gets_the_backlog(&start(directory, "old.yaml", &sink), &sink);
    assert_eq!(fs::read_dir(directory.join("evalcol")).unwrap().count(), 1);
}

#[test]
fn another_project_at_the_same_endpoint_gets_no_backlog() {
    let in_header: fn(&Sink, &str) -> String =
        |sink, project| format!("{}, headers: {{x-key: {project}}}", sink.keys());
    let in_url: fn(&Sink, &str) -> String =
        |sink, project| sink.keys().replace("//", &format!("//{project}:password@"));
    for keys in [in_header, in_url] {
        let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
        let directory = directory.path();
        let start = |name, exporter, project| {
            start_with(directory, name, &format!("{exporter}: {{{}}}", keys(&sink, project)))
        };
        drop(with_backlog(start("old.yaml", "otlp_http", "ours")));
        start("old.yaml", "otlp_http/renamed", "theirs").logged("their backlog is kept");
        drop(start("old.yaml", "otlp_http", "ours"));
        fs::remove_file(directory.join("old.yaml")).unwrap();
        start("other.yaml", "otlp_http", "theirs").logged("other endpoints or credentials");
        assert_gets_the_backlog(&start("new.yaml", "otlp_http", "ours"), &sink);
    }
}

#[test]
fn a_backlog_follows_a_rename_after_its_key_was_rotated_or_its_key_file_was_moved() {
    for (file, key) in [("key", "second-key"), ("moved-key", "first-key")] {
        let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
        let directory = directory.path();
        let start = |name, exporter, file, key| {
            let path = directory.join(file);
            fs::write(&path, key).unwrap();
            let headers = format!("headers: {{x-key: '${{file:{}}}'}}", path.display());
            start_with(directory, name, &format!("{exporter}: {{{}, {headers}}}", sink.keys()))
        };
        drop(with_backlog(start("old.yaml", "otlp_http", "key", "first-key")));
        fs::remove_file(directory.join("old.yaml")).unwrap();
        assert_gets_the_backlog(&start("new.yaml", "otlp_http/renamed", file, key), &sink);
    }
}

#[test]
fn a_directory_is_taken_over_only_once_it_is_abandoned_and_only_for_the_same_endpoints() {
    let (directory, sink, other) = (TempDir::new().unwrap(), Sink::down(), Sink::start());
    let directory = directory.path();
    let (old_path, hidden) = (directory.join("old.yaml"), directory.join("hidden"));
    let assert_takes_nothing = |why: &str, sink: &Sink| {
        let mut evalcol = start(directory, "new.yaml", sink);
        evalcol.logged("ready");
        evalcol.stop();
        let journals = fs::read_dir(directory.join("evalcol")).unwrap();
        let journals = journals.filter(|it| it.as_ref().unwrap().path().join("journal").exists());
        assert_eq!(journals.count(), 2, "{why}");
    };
    let old = start_with_backlog(directory, &sink);
    fs::rename(&old_path, &hidden).unwrap();
    assert_takes_nothing("its process runs", &sink);
    drop(old);
    assert_takes_nothing("the endpoints differ", &other);
    fs::rename(&hidden, &old_path).unwrap();
    assert_takes_nothing("its config exists", &sink);

    fs::remove_file(&old_path).unwrap();
    assert_gets_the_backlog(&start(directory, "new.yaml", &sink), &sink);
    assert!(other.spans().is_empty());
}
