//! The budget covers a quiet service in full before it thins a busy one.

use evalcol::otlp::Signal;
use serde_json::{Value, json};

use super::apis::agreeable;
use super::{Project, span};
use crate::support::{Evalcol, wait_for};

const CONFIG: &str = "judge: {model: 'openai:gpt-5.2', budget: {calls_per_hour: 300}}\n\
                      evaluators: [LLMJudge: Is polite.]\n";
const ROUNDS: usize = 50;
const BUSY_PER_ROUND: usize = 40;
const CASES: usize = ROUNDS * (BUSY_PER_ROUND + 1);

/// The resources of one round: many cases of the busy service, and one of the quiet one.
fn round(number: usize) -> [Value; 2] {
    let last = (number + 1) * (BUSY_PER_ROUND + 1);
    [("busy", last - BUSY_PER_ROUND..last), ("quiet", last..last + 1)].map(|(service, traces)| {
        let spans = traces.map(|it| span(it, 1, json!({"output.value": format!("answer {it}")})));
        json!({
            "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]},
            "scopeSpans": [{"spans": Value::from_iter(spans)}],
        })
    })
}

fn assert_fair(scores: &[Value], calls: usize) {
    let weights = |service: &str| -> Vec<f64> {
        let judged = scores.iter().filter(|it| it["service"] == service && it["outcome"] == "pass");
        judged.map(|it| it["weight"].as_f64().unwrap_or(1.0)).collect()
    };
    assert_eq!(weights("quiet"), [1.0; ROUNDS]);
    let busy = weights("busy");
    assert!(calls <= 300 && calls == busy.len() + ROUNDS, "{calls} calls");
    let estimate = busy.iter().sum::<f64>() / (ROUNDS * BUSY_PER_ROUND) as f64;
    assert!((0.4..2.0).contains(&estimate), "the weights count {estimate} of the cases");
}

#[test]
fn live_traffic_of_a_quiet_service_is_all_judged() {
    let server = agreeable();
    let project = Project::with_openai(&server);
    let exports: String =
        project.environment.iter().map(|(name, value)| format!(" {name}='{value}'")).collect();
    let config = format!(
        "{CONFIG}assembler: {{quiet: 20ms, recovery: 0s}}\nexporters: {{scores: {{path: scores}}}}"
    );
    let directory = project.directory.path();
    let evalcol = Evalcol::start_after(&format!("export{exports}"), directory, &config);
    for number in 0..ROUNDS {
        evalcol.export_json(Signal::Traces, &json!({"resourceSpans": round(number)}));
    }
    let scores = wait_for("every score", || {
        let text = std::fs::read_to_string(directory.join("scores")).ok()?;
        let scores: Vec<Value> = text.lines().flat_map(serde_json::from_str).collect();
        (scores.len() == CASES).then_some(scores)
    });
    assert_fair(&scores, server.requests().len());
}

#[test]
fn recorded_traffic_of_a_quiet_service_is_all_judged() {
    let server = agreeable();
    let traces = json!({"resourceSpans": Value::from_iter((0..ROUNDS).flat_map(round))});
    let ran = Project::with_openai(&server).eval(CONFIG, &traces);
    assert_fair(&ran.scores(), server.requests().len());
    assert!(ran.stderr.contains("allows 300 of them"), "{}", ran.stderr);
}
