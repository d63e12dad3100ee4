//! Nothing that should be masked reaches a judge, the page, an exporter or the log.

use std::fs;
use std::net::TcpStream;

use axum::http::StatusCode;
use evalcol::otlp::Signal;
use serde_json::{Value, json};

use super::apis::{agreeable, saying};
use super::server::{Response, Server};
use super::{KEY, Project, answers, request, span};
use crate::support::{Evalcol, Loopback, http, wait_for, wait_until};

const CARD: &str = "4111111111111111";
const SECRET: &str = "sk-proj-4fT9xQ2mL7vB1nR8cZ5kW3yH6dJ0pA";
const ASSEMBLER: &str = "assembler: {quiet: 20ms, recovery: 0s}";

fn judge_at(server: &Server, keys: &str) -> String {
    let provider = format!("{{base_url: '{}/v1', api_key: {KEY}}}", server.url);
    format!("judge: {{model: 'openai:gpt-5.2', providers: {{openai: {provider}}}, {keys}}}")
}

/// Runs `config` on `traces` until each of `files` holds `count` times its text, and gives them all.
fn exported(config: &str, traces: &Value, files: &[(&str, &str)], count: usize) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    let evalcol = Evalcol::start(directory.path(), &format!("{ASSEMBLER}\n{config}"));
    evalcol.export_json(Signal::Traces, traces);
    let read = |&(file, awaited): &(&str, &str)| {
        wait_for(file, || {
            let text = fs::read_to_string(directory.path().join(file)).ok()?;
            (text.matches(awaited).count() >= count && text.ends_with('\n')).then_some(text)
        })
    };
    files.iter().map(read).collect()
}

#[test]
fn no_part_of_a_masked_value_is_in_an_explanation_wherever_a_cut_would_fall() {
    let values = format!("jane.doe@acme-corp.example {CARD} Jane Q Doe");
    let lengths = (40..110).chain(440..510);
    let named = lengths.clone().map(|length| {
        let mut root = span(length, 1, json!({"output.value": "no"}));
        root["name"] = format!("{} {values}", "x".repeat(length)).into();
        root
    });
    let redact = "redact: {mask: [email, card], patterns: [Jane Q Doe]}";
    let config = format!(
        "evaluators: [NoMatchingSpan: {{query: {{}}}}, Contains: '{} {values}']\n\
         exporters: {{file: {{path: spans, {redact}}}, scores: {{path: scores, {redact}}}}}",
        "x".repeat(80)
    );
    let files = [("spans", "does not contain"), ("scores", "does not contain")];
    for text in exported(&config, &request(named), &files, lengths.count()) {
        assert!(text.contains("[EMAIL] [CARD] [REDACTED]` matches"), "{text}");
        for part in ["jane", " 4111", "Jane"] {
            assert!(!text.contains(part), "{part} in {text}");
        }
    }
}

#[test]
fn a_phone_number_that_a_judge_repeats_is_masked_where_the_document_is() {
    let reason = "It gives out 4155550123.";
    let verdict = json!({"reason": reason, "pass": false, "score": 0}).to_string();
    let server = Server::start(move |_| saying(&verdict));
    let traces = answers([r#"{"phone": "4155550123"}"#]);
    // With no hold, the verdict leaves later, as an event.
    for hold in ["hold: 60s", "hold: 0s"] {
        let config = format!(
            "{}\nevaluators: [LLMJudge: Is discreet.]\nexporters:\n  \
             file: {{path: spans, redact: {{mask: [phone]}}}}\n  \
             scores: {{path: scores, redact: {{mask: [phone]}}}}\n  \
             scores/raw: {{path: raw}}",
            judge_at(&server, hold)
        );
        let masked = "It gives out [PHONE].";
        let files = [("spans", masked), ("scores", masked), ("raw", reason)];
        let texts = exported(&config, &traces, &files, 1);
        assert!(!texts[..2].concat().contains("4155550123"), "{texts:?}");
    }
}

#[test]
fn a_judge_gets_no_card_unless_redaction_is_off() {
    for (keys, want) in [
        ("", "pay [CARD]"),
        ("redact: {mask: [email]}", "pay [CARD]"),
        ("redact: none", "pay 4111"),
    ] {
        let server = agreeable();
        let config = format!("{}\nevaluators: [LLMJudge: Is polite.]", judge_at(&server, keys));
        Project::new(Vec::new()).eval(&config, &answers([format!("pay {CARD}")])).scores();
        assert!(server.requests()[0].prompt().contains(want), "{keys}");
    }
}

#[test]
fn the_page_keeps_and_shows_no_secret_or_card_unless_redaction_is_off() {
    let attributes = json!({"output.value": format!("pay {CARD} with {SECRET}"), "payer": CARD});
    let off = "redact: none";
    // The trace is stored under the first setting, and read after a restart under the second.
    for (stored, shown, dimensions, is_masked) in [
        ("", off, "[service]", true),
        ("", off, "[payer]", true),
        ("redact: {mask: [email]}", off, "[service]", true),
        (off, "", "[service]", true),
        (off, off, "[service]", false),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let start = |keys: &str| {
            let config = format!(
                "{ASSEMBLER}\ndimensions: {dimensions}\nevaluators: [Contains: please]\n\
                 exporters: {{report: {{endpoint: '127.0.0.1:0', path: report.json, {keys}}}}}"
            );
            Evalcol::start(directory.path(), &config)
        };
        let page_then_stop = |mut evalcol: Evalcol| {
            let page = wait_for("the trace's page", || {
                let stream = TcpStream::connect(evalcol.address("exporter=report")).unwrap();
                let (_, page) = http(stream, &format!("GET /trace?id={:032x}", 1), &[]).unwrap();
                page.contains("pay ").then_some(page)
            });
            evalcol.logged("ready");
            evalcol.stop();
            page
        };
        let first = start(stored);
        first.export_json(Signal::Traces, &request([span(1, 1, attributes.clone())]));
        page_then_stop(first);
        let page = page_then_stop(start(shown));
        let file = fs::read_to_string(directory.path().join("report.json")).unwrap();
        for (place, text) in [("page", page), ("file", file)] {
            let found = [CARD, SECRET, "pay [CARD] with [SECRET]"].map(|it| text.contains(it));
            assert_eq!(found, [!is_masked, !is_masked, is_masked], "{place}: {stored}, {shown}");
        }
    }
}

/// Traces with a card and a key in each text, after padding that puts them across every cut.
fn padded_secrets() -> Value {
    let root = |(padding, trace)| {
        let text = format!("{} {CARD} {SECRET}", "x".repeat(padding));
        let attributes = json!({"input.value": text, "output.value": text, "payer": text, "eval.expected_output": text});
        let mut root = span(trace, 1, attributes);
        root["name"] = text.into();
        root
    };
    request([0, 35, 80, 115, 243, 280, 387].into_iter().zip(1..).map(root))
}

const QUOTING: &str = "evaluators: [NoMatchingSpan: {query: {}}, Expression: output]";

fn assert_masked(place: &str, text: &str) {
    assert!(text.contains("[CARD] [SECRET]"), "{place}: {text}");
    assert!(!text.contains(" 4111") && !text.contains("sk-proj"), "{place}: {text}");
}

#[test]
fn the_console_shows_no_secret_or_card_unless_redaction_is_off() {
    for keys in ["", "redact: {mask: [email]}", "redact: none"] {
        let directory = tempfile::tempdir().unwrap();
        let exporters = format!("exporters: {{debug: {{verbosity: detailed, {keys}}}}}");
        let config = format!("{ASSEMBLER}\n{QUOTING}\n{exporters}");
        let evalcol = Evalcol::start_after("exec >console", directory.path(), &config);
        evalcol.export_json(Signal::Traces, &padded_secrets());
        let console = wait_for("every case on the console", || {
            let text = fs::read_to_string(directory.path().join("console")).ok()?;
            (text.matches("\n\n").count() == 7).then_some(text)
        });
        match keys {
            "redact: none" => assert!(console.contains(CARD) && console.contains(SECRET)),
            _ => assert_masked(keys, &console),
        }
    }
}

#[test]
fn no_label_of_a_metric_holds_a_secret_or_a_card() {
    let directory = tempfile::tempdir().unwrap();
    let config =
        format!("{ASSEMBLER}\n{QUOTING}\nexporters: {{prometheus: {{dimensions: [payer]}}}}");
    let evalcol = Evalcol::start(directory.path(), &config);
    evalcol.export_json(Signal::Traces, &padded_secrets());
    wait_until("every class", || evalcol.metric("evalcol_labels_total", "Expression") == 7);
    let (_, page) = evalcol.get("/metrics");
    assert!(page.contains(r#"payer=" [CARD] [SECRET]",label=" [CARD] [SECRET]"} 1"#), "{page}");
    let labels = page.lines().filter_map(|line| Some(line.rsplit_once('}')?.0));
    assert_masked("metrics", &String::from_iter(labels));
}

#[test]
fn the_reports_of_eval_quote_no_secret_or_card() {
    let project = Project::new(Vec::new());
    let path = |name: &str| project.directory.path().join(name);
    fs::write(path("traces.json"), padded_secrets().to_string()).unwrap();
    let config =
        format!("dimensions: [payer]\n{QUOTING}\nreport_evaluators: [ConfusionMatrixEvaluator]");
    let ran = project.run("eval traces.json --report r.html --report r.json", &config);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_masked("summary", &ran.stdout);
    for name in ["r.html", "r.json"] {
        assert_masked(name, &fs::read_to_string(path(name)).unwrap());
    }
}

#[test]
fn a_destinations_error_is_masked_in_the_log() {
    let refusal = format!("bad value {CARD} from jane.doe@acme-corp.example");
    let server =
        Loopback::serve(move || std::future::ready((StatusCode::BAD_REQUEST, refusal.clone())));
    let directory = tempfile::tempdir().unwrap();
    let exporter = format!("exporters: {{otlp_http: {{endpoint: '{}'}}}}", server.url);
    let evalcol = Evalcol::start(directory.path(), &format!("{ASSEMBLER}\n{exporter}"));
    evalcol.export_json(Signal::Traces, &answers(["yes"]));
    let logged = evalcol.logged("bad value ");
    assert!(logged.starts_with("[CARD] from [EMAIL]"), "{logged}");
}

#[test]
fn a_judges_error_is_masked_before_it_is_cut() {
    let message = format!("{} {CARD}", "x".repeat(284));
    let server = Server::start(move |_| Response::error(403, &message));
    let config = format!("{}\nevaluators: [LLMJudge: Is polite.]", judge_at(&server, ""));
    let ran = Project::new(Vec::new()).eval(&config, &answers(["yes"]));
    let output = ran.stdout + &ran.stderr;
    assert!(output.contains("x [CARD]") && !output.contains("41111111"), "{output}");
}

/// Asserts that neither `validate` nor `run` takes `config`, and that both say each of `words`.
fn assert_refused(config: &str, words: &[&str]) {
    let receivers = "receivers: {otlp: {protocols: {http: {endpoint: '127.0.0.1:0'}}}}\n";
    let receivers = if config.starts_with("receivers") { "" } else { receivers };
    for command in ["validate", "run"] {
        let config = format!("{config}\n{receivers}storage: none");
        let (status, output) = Project::new(Vec::new()).run(command, &config).together();
        let is_explained = words.iter().all(|word| output.contains(word));
        assert!(status == 2 && is_explained, "{command} of {config}: {output}");
    }
}

#[test]
fn a_backend_does_not_start_if_the_redaction_of_its_spans_is_unknown() {
    let server = Loopback::serve(|| std::future::ready(StatusCode::OK));
    let (url, masked) = (&server.url, "redact: {mask: [email]}");
    let langfuse = "langfuse: {public_key: pk-lf-1, secret_key: sk-lf-1,";
    for backend in ["phoenix: {", langfuse] {
        let config = |own: &str, others: &str| {
            format!("exporters: {{{backend} endpoint: '{url}/a', {own}}}, {others}}}")
        };
        let validate = |config: String| Project::new(Vec::new()).run("validate", &config).status;
        for others in [
            format!("otlp_grpc: {{endpoint: '{url}', {masked}}}"),
            format!("otlp_http: {{endpoint: '{url}/collector', {masked}}}"),
            format!(
                "otlp_http: {{endpoint: '{url}/a', {masked}}}, otlp_http/2: {{endpoint: '{url}/a'}}"
            ),
        ] {
            assert_refused(&config("", &others), &["cannot tell", "`redact: none`"]);
            assert_eq!(validate(config("redact: none", &others)), 0);
        }
        let unredacted = format!("otlp_grpc: {{endpoint: '{url}'}}, report: {{}}");
        assert_eq!(validate(config("", &unredacted)), 0);
    }
}

#[test]
fn an_empty_security_setting_is_refused() {
    let receiver = "receivers:\n otlp:\n  protocols:\n   http:\n    endpoint: 127.0.0.1:0\n    ";
    let [page, prometheus] = ["report", "prometheus"]
        .map(|name| format!("exporters:\n {name}:\n  endpoint: 127.0.0.1:0\n  "));
    for (block, key) in [
        (receiver, "auth:"),
        (receiver, "tls:"),
        (receiver, "tls:\n     client_ca_file:"),
        (&page, "auth:"),
        (&page, "tls:"),
        (&page, "redact:"),
        (&page, "redact:\n   mask:"),
        (&page, "redact:\n   keep_attributes:"),
        (&page, "redact:\n   patterns:\n   -"),
        (&prometheus, "tls:"),
        ("judge:\n ", "redact:"),
        ("judge:\n ", "allowed_endpoints:"),
    ] {
        let name = key.trim_end_matches([':', '-', ' ', '\n']).rsplit(' ').next().unwrap();
        for nothing in ["", "null", "${env:UNSET}"] {
            assert_refused(&format!("{block}{key} {nothing}"), &[name]);
        }
    }
}
