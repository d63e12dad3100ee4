//! `health`, `demo --send`, `alerts --output`, `completions`, and the files that a command may write.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::thread;

use crate::support::{self, CommandOutput, Evalcol, wait_until};

/// The exit status, and stdout followed by stderr.
fn evalcol(directory: &Path, arguments: &[&str]) -> (i32, String) {
    CommandOutput::run(support::evalcol(directory).args(arguments)).together()
}

/// Starts a server that answers one request with `response`, and returns its URL.
fn answering(response: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(response.as_bytes()).unwrap();
    });
    url
}

#[test]
fn health_is_0_when_ready_and_1_with_the_cause_otherwise() {
    let directory = tempfile::tempdir().unwrap();
    let running = Evalcol::start(directory.path(), "{}");
    wait_until("readiness", || running.get("/readyz").0 == 200);
    let own = format!("http://{}", running.address("exporter=prometheus"));
    for (url, want_status, want) in [
        (format!("{own}/readyz"), 0, "200 ready\n"),
        (format!("{own}/elsewhere"), 1, "404"),
        (answering("HTTP/1.0 503 No\r\n\r\nthe disk is full\n"), 1, "503 the disk is full\n"),
        (answering(""), 1, "no answer: "),
        ("localhost:9464".into(), 2, "expected a URL"),
    ] {
        let (status, output) = evalcol(directory.path(), &["health", &url]);
        assert!(status == want_status && output.contains(want), "{url}: {status}, {output}");
    }
}

#[test]
fn the_demo_sends_to_another_pipeline_or_says_why_not() {
    let directory = tempfile::tempdir().unwrap();
    let config = "{assembler: {quiet: 50ms}, evaluators: [MaxDuration: 1h]}";
    let running = Evalcol::start(directory.path(), config);
    let send = |url: &str| evalcol(directory.path(), &["demo", "--send", url, "--duration", "0s"]);

    let (status, output) = send(&format!("http://{}", running.receiver()));
    assert_eq!(status, 0, "{output}");
    wait_until("a score", || running.metric("evalcol_evaluations_total", "support-bot") == 1);

    let (status, output) = send(&format!("http://{}", running.address("exporter=prometheus")));
    assert!(status == 2 && output.contains("404 Not Found; it must be an OTLP/HTTP"), "{output}");
}

#[test]
fn alerts_go_to_a_file_that_is_not_the_config() {
    let directory = tempfile::tempdir().unwrap();
    let config = "{evaluators: [MaxDuration: 1s], objectives: {MaxDuration: 0.9}, exporters: {report: {endpoint: 'localhost:9465'}}}";
    fs::write(directory.path().join("c.yaml"), config).unwrap();
    let alerts =
        |output| evalcol(directory.path(), &["alerts", "-c", "c.yaml", "--output", output]);
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();

    assert_eq!(alerts("rules.yaml"), (0, String::new()));
    assert_eq!(alerts("-"), (0, read("rules.yaml")));
    assert!(read("rules.yaml").contains("EvalcolFastBurn"));
    assert_eq!((alerts("c.yaml").0, read("c.yaml").as_str()), (2, config));
}

#[test]
fn each_shell_is_told_which_arguments_are_files() {
    for (shell, wanted) in [
        ("zsh", &[":FILE:_files'", ":OUT:_files'", ":OUT.jsonl:_files'", "baseline:_files'"][..]),
        ("fish", &["-l config -d", "-l report -d", " -r -F"]),
        ("bash", &["--config)", "compgen -f", "-o default evalcol"]),
        ("powershell", &["'evalcol;eval'", "'--config'"]),
        ("elvish", &["'evalcol;eval'", "--config"]),
    ] {
        let (status, script) = evalcol(Path::new("/"), &["completions", shell]);
        assert_eq!(status, 0, "{script}");
        for text in wanted {
            assert!(script.contains(text), "{shell} lacks {text}");
        }
    }
}

#[test]
fn exporters_may_not_share_a_file_or_write_into_the_config() {
    let directory = tempfile::tempdir().unwrap();
    for (exporters, want) in [
        ("file: {path: out}, scores: {path: ./out}", "would overwrite the output out"),
        ("file: {path: a.json}, report: {path: a.json}", "would overwrite the output a.json"),
        ("file: {path: c.yaml, append: false}", "would overwrite the input c.yaml"),
    ] {
        fs::write(directory.path().join("c.yaml"), format!("exporters: {{{exporters}}}")).unwrap();
        for command in ["validate", "run"] {
            let (status, output) = evalcol(directory.path(), &[command, "--config", "c.yaml"]);
            assert!(status == 2 && output.contains(want), "{output}");
        }
    }
}
