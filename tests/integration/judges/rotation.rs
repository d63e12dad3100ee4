//! Keys in `${file:}` follow their file, for judges, remote evaluators and backends.

use std::fs;

use evalcol::otlp::Signal;
use serde_json::json;

use super::apis::saying;
use super::server::{Response, Server};
use super::span;
use crate::support::{Evalcol, wait_until};

#[test]
fn a_rotated_key_is_used_at_once_although_the_old_one_opened_the_breaker() {
    let server =
        Server::start(|request| match (request.header("authorization"), &*request.target) {
            ("Bearer wednesday", "/remote") => {
                Response::ok(json!({"results": [{"boolean": true}]}))
            }
            ("Bearer wednesday", "/chat/completions") => {
                saying(r#"{"reason": "fine", "pass": true, "score": 1}"#)
            }
            // The second is `public:wednesday`.
            ("Bearer wednesday" | "Basic cHVibGljOndlZG5lc2RheQ==", _) => Response::ok(json!({})),
            _ => Response::error(401, "expired"),
        });
    let (directory, url) = (tempfile::tempdir().unwrap(), &server.url);
    let (key, retry) =
        ("${file:key}", "retry_on_failure: {initial_interval: 10ms, max_interval: 50ms}");
    let config = format!(
        "assembler: {{quiet: 1ms, recovery: 0s}}\n\
         judge: {{model: 'openai:gpt-5.2', providers: {{openai: {{base_url: '{url}', api_key: '{key}'}}}}}}\n\
         evaluators: [{{LLMJudge: polite}}, {{Remote: {{endpoint: '{url}/remote', headers: {{authorization: 'Bearer {key}'}}}}}}, {{Contains: a}}]\n\
         exporters: {{scores: {{path: scores}}, phoenix: {{endpoint: '{url}', api_key: '{key}', {retry}}}, \
         langfuse: {{endpoint: '{url}', public_key: public, secret_key: '{key}', {retry}}}}}"
    );
    fs::write(directory.path().join("key"), "tuesday\n").unwrap();
    let evalcol = Evalcol::start(directory.path(), &config);
    let send = |trace| {
        let root = span(
            trace,
            1,
            json!({"input.value": "Why?", "output.value": format!("answer {trace}")}),
        );
        evalcol.export_json(Signal::Traces, &super::request([root]));
    };
    let outcomes = |outcome: &str| {
        evalcol.metric("evalcol_evaluations_total", &format!("outcome=\"{outcome}\""))
    };
    (1..=12).for_each(send);
    evalcol.logged("calls to the judge openai:gpt-5.2 are suspended");
    evalcol.logged("/remote are suspended");
    wait_until("the errors", || outcomes("error") == 24);

    fs::write(directory.path().join("key"), "wednesday\n").unwrap();
    send(13);
    wait_until("every outcome", || outcomes("pass") + outcomes("error") == 39);
    assert_eq!(outcomes("error"), 24);
    for backend in ["phoenix", "langfuse"] {
        wait_until(backend, || evalcol.metric("evalcol_scores_exported_total", backend) == 15);
    }
}
