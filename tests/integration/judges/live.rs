//! Judges in `run`: no judge can lose a span, invent a score or overspend.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Deref;

use evalcol::otlp::Signal;
use evalcol::otlp::json::to_wire;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::apis::{agreeable, saying};
use super::server::{Response, Server};
use super::{KEY, Project, answers, request, span};
use crate::support::{Evalcol, wait_for};

/// `evalcol run` with a project's environment, exporting to files in its directory.
struct Sidecar<'a> {
    project: &'a Project,
    process: Evalcol,
}

impl Deref for Sidecar<'_> {
    type Target = Evalcol;

    fn deref(&self) -> &Evalcol {
        &self.process
    }
}

fn config(judge: &str, evaluators: &str) -> String {
    format!(
        "receivers: {{otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:0'}}}}}}}}\n\
         assembler: {{quiet: 20ms, recovery: 0s}}\n\
         exporters: {{file: {{path: out}}, scores: {{path: scores}}, prometheus: {{endpoint: '127.0.0.1:0'}}}}\n\
         judge: {{model: 'openai:gpt-5.2', {judge}}}\n\
         evaluators: [{evaluators}]"
    )
}

impl<'a> Sidecar<'a> {
    fn start(project: &'a Project, config: &str) -> Self {
        let exports: String =
            project.environment.iter().map(|(name, value)| format!(" {name}='{value}'")).collect();
        Self {
            project,
            process: Evalcol::start_after(
                &format!("export{exports}"),
                project.directory.path(),
                config,
            ),
        }
    }

    /// The whole lines of a file, none of which may hold the key.
    fn lines(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(self.project.directory.path().join(file)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains(KEY), "the key is in {file}");
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(str::to_owned).collect()
    }

    fn send(&self, traces: &Value) {
        assert_eq!(
            self.export(&to_wire(Signal::Traces, traces.to_string().as_bytes()).unwrap()),
            200
        );
    }

    /// As [`Evalcol::metric`], for those with fractions.
    fn amount(&self, name: &str, label: &str) -> f64 {
        let page = self.get("/metrics").1;
        let series = page.lines().filter(|line| line.starts_with(name) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Waits until the score file has `count` lines.
    fn scores(&self, count: usize) -> Vec<Value> {
        let lines =
            wait_for("scores", || Some(self.lines("scores")).filter(|lines| lines.len() >= count));
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until `count` items at `path` have been exported, and gives each with its attributes as a map.
    fn exported(&self, path: [&str; 3], count: usize) -> Vec<Value> {
        let read = || {
            let requests =
                self.lines("out").iter().map(|line| serde_json::from_str(line).unwrap()).collect();
            let inner = |outer: Vec<Value>, key| {
                outer.iter().filter_map(|item| item[key].as_array().cloned()).flatten().collect()
            };
            Some(path.into_iter().fold(requests, inner)).filter(|items| items.len() >= count)
        };
        let mut items = wait_for(path[2], read);
        for item in &mut items {
            for attribute in item["attributes"].as_array().cloned().unwrap_or_default() {
                item[attribute["key"].as_str().unwrap()] =
                    attribute["value"].as_object().unwrap().values().next().unwrap().clone();
            }
        }
        items
    }
}

const SPANS: [&str; 3] = ["resourceSpans", "scopeSpans", "spans"];
const EVENTS: [&str; 3] = ["resourceLogs", "scopeLogs", "logRecords"];

fn survives_a_judge_that_misbehaves_by_turns(budget: Option<usize>, cases: usize) {
    const TURNS: usize = 7;
    let server = Server::start(|request| {
        let case: usize = request.prompt().lines().nth(1).unwrap().parse().unwrap();
        let verdict = |reason: &str, score: f64| {
            saying(
                &json!({"reason": reason, "pass": case.is_multiple_of(2), "score": score})
                    .to_string(),
            )
        };
        match request.number % TURNS {
            0 => verdict("never sent", 1.0).hanging(),
            1 => Response::error(429, "Slow down.").with_header("retry-after-ms", "5"),
            2 => Response::error(500, "Oops.").with_header("retry-after-ms", "5"),
            3 => saying("It passes, with a score of 1."),
            4 => verdict("out of range", 7.0),
            _ => verdict(&format!("case {case}"), 0.25),
        }
    });
    let project = Project::with_openai(&server);
    let limit = budget.map_or("none".to_owned(), |calls| format!("{{calls_per_hour: {calls}}}"));
    let judge =
        format!("hold: 100ms, timeout: 3s, max_retries: 1, max_concurrency: 200, budget: {limit}");
    let mut sidecar = Sidecar::start(
        &project,
        &config(&judge, "LLMJudge: {rubric: r, score: {include_reason: true}}"),
    );
    let trace =
        |case: usize| [span(case, 2, json!({})), span(case, 1, json!({"output.value": case}))];
    sidecar.send(&request((1..=cases).flat_map(trace)));
    sidecar.scores(2 * cases);
    let counted = ["evalcol_judge_calls_total", "evalcol_evaluations_total"]
        .map(|name| sidecar.amount(name, ""));
    sidecar.process.stop();

    let (spans, scores, requests) =
        (sidecar.exported(SPANS, 0), sidecar.scores(0), server.requests());
    let distinct = |items: &[Value], keys: [&str; 2]| {
        items
            .iter()
            .map(|item| keys.map(|key| item[key].to_string()))
            .collect::<BTreeSet<_>>()
            .len()
    };
    assert_eq!((spans.len(), distinct(&spans, ["traceId", "spanId"])), (2 * cases, 2 * cases));
    assert_eq!((scores.len(), distinct(&scores, ["trace_id", "name"])), (2 * cases, 2 * cases));
    assert!(
        requests.len() >= TURNS
            && requests.len() <= counted[0] as usize
            && counted[1] as usize == scores.len()
    );
    assert!(counted[0] as usize <= budget.unwrap_or(usize::MAX), "{counted:?}");

    let answered: BTreeSet<usize> = (requests.iter().filter(|request| request.number % TURNS > 4))
        .map(|request| request.prompt().lines().nth(1).unwrap().parse().unwrap())
        .collect();
    for score in &scores {
        let case = usize::from_str_radix(score["trace_id"].as_str().unwrap(), 16).unwrap();
        if score["value"].is_null() {
            assert!(
                ["budget", "timeout", "judge_error"].contains(&score["reason"].as_str().unwrap()),
                "{score}"
            );
        } else {
            let value = if score["name"] == "LLMJudge_pass" {
                json!(case.is_multiple_of(2))
            } else {
                json!(0.25)
            };
            assert!(
                answered.contains(&case)
                    && score["value"] == value
                    && score["explanation"] == format!("case {case}"),
                "{score}"
            );
        }
    }
    let any = |key: &str, text: &str| {
        scores.iter().any(|score| score[key].as_str().is_some_and(|value| value.contains(text)))
    };
    assert!(any("explanation", "case") && any("outcome", "error"));
    assert_eq!(any("explanation", "the budget allows no further attempt"), budget.is_some());
}

#[test]
fn a_misbehaving_judge_costs_no_span_and_invents_no_score() {
    survives_a_judge_that_misbehaves_by_turns(None, 30);
}

#[test]
fn nor_do_its_retries_exceed_the_budget() {
    survives_a_judge_that_misbehaves_by_turns(Some(30), 300);
}

#[test]
fn a_verdict_rides_on_its_span_or_follows_as_an_event() {
    let release = CancellationToken::new();
    let hold = release.clone();
    let server = Server::start(move |request| match request.number {
        0 => Response::error(503, "").with_header("retry-after-ms", "1"),
        _ => Response {
            hold: request.prompt().contains("slow").then(|| hold.clone()),
            ..saying(r#"{"explanation": "Polite.", "label": "non-toxic"}"#)
        },
    });
    let project = Project::with_openai(&server);
    let prices = "prices: {'openai:gpt-5.2': {input: 1000, output: 5000}}";
    let with_hold = |hold| config(&format!("hold: {hold}, {prices}"), "Toxicity");
    let sidecar = Sidecar::start(&project, &with_hold("1h"));
    sidecar.send(&answers(["quick", "quick"]));
    for span in sidecar.exported(SPANS, 2) {
        assert_eq!(
            [&span["eval.Toxicity.label"], &span["eval.Toxicity.explanation"]],
            ["non-toxic", "Polite."]
        );
    }

    fs::write(project.directory.path().join("config.yaml"), with_hold("10ms")).unwrap();
    sidecar.signal("HUP");
    sidecar.logged("reloaded");
    sidecar.send(&request([
        span(3, 1, json!({"output.value": "slow"})),
        span(4, 1, json!({"output.value": "quick"})),
    ]));
    let spans = sidecar.exported(SPANS, 4);
    let slow = spans.iter().find(|span| span["output.value"] == "slow").unwrap();
    assert!(slow["eval.pending"] == true && slow["eval.Toxicity.label"].is_null(), "{slow}");
    release.cancel();
    let event = wait_for("the event", || {
        sidecar.exported(EVENTS, 1).into_iter().find(|event| event["traceId"] == slow["traceId"])
    });
    assert_eq!(
        [&event["eventName"], &event["gen_ai.evaluation.score.label"]],
        ["gen_ai.evaluation.result", "non-toxic"]
    );

    sidecar.scores(4);
    for (name, label, want) in [
        ("evalcol_evaluations_total", "\"pass\"", 4.0),
        ("evalcol_judge_cache_hits_total", "", 2.0),
        ("evalcol_judge_tokens_total", "input", 200.0),
        ("evalcol_judge_cost_total", "", 0.4),
        ("evalcol_judge_call_duration_seconds_count", "", 3.0),
        ("evalcol_judge_errors_total", "unavailable", 1.0),
    ] {
        assert_eq!(sidecar.amount(name, label), want, "{name}");
    }
}

/// Has a judge and a remote evaluator meet `failure` until their calls are suspended, and reloads
/// three times: with no change, with new limits, and with new keys. Gives the requests that each
/// of the two servers got in each of the four rounds.
fn requests_across_reloads(failure: fn() -> Response) -> [[usize; 2]; 4] {
    /// As many as open a circuit breaker.
    const CASES: usize = 10;
    let servers = [(); 2].map(|()| Server::start(move |_| failure()));
    let project = Project::with_openai(&servers[0]);
    let configs = [(0, "old"), (0, "old"), (1, "old"), (1, "new")].map(|(retries, key)| {
        let (limits, url) =
            (format!("max_concurrency: 1, max_retries: {retries}"), &servers[1].url);
        config(
            &format!("{limits}, providers: {{openai: {{api_key: {key}}}}}"),
            &format!(
                "Toxicity, Remote: {{endpoint: '{url}', {limits}, headers: {{x-key: {key}}}}}"
            ),
        )
    });
    let sidecar = Sidecar::start(&project, &configs[0]);
    let requests = || servers.each_ref().map(|server| server.requests().len());
    std::array::from_fn(|round| {
        if round > 0 {
            fs::write(project.directory.path().join("config.yaml"), &configs[round]).unwrap();
            sidecar.signal("HUP");
            let reloads = || sidecar.metric("evalcol_config_reloads_total", "applied");
            wait_for("the reload", || (reloads() == round).then_some(()));
        }
        let (before, traces) = (requests(), round * CASES + 1..=(round + 1) * CASES);
        sidecar.send(&request(traces.map(|trace| span(trace, 1, json!({"output.value": trace})))));
        sidecar.scores(2 * CASES * (round + 1));
        let after = requests();
        [after[0] - before[0], after[1] - before[1]]
    })
}

#[test]
fn a_reload_keeps_a_retry_after_pause_until_the_key_changes() {
    let throttled = || Response::error(429, "Slow down.").with_header("retry-after", "3000");
    assert_eq!(requests_across_reloads(throttled), [[1, 1], [0, 0], [0, 0], [1, 1]]);
}

#[test]
fn a_reload_keeps_an_open_breaker_until_the_key_changes() {
    let [first, unchanged, new_limits, new_key] =
        requests_across_reloads(|| Response::error(401, "Who are you?"));
    assert_eq!([first, new_key], [[10, 10]; 2]);
    // On a slow machine, the time for a probe may have come.
    for requests in [unchanged, new_limits] {
        assert!(requests.iter().all(|&count| count <= 1), "{requests:?}");
    }
}

#[test]
fn a_dead_judge_delays_no_other_trace_and_a_stop_releases_its_own() {
    let server = Server::start(|_| saying("").hanging());
    let project = Project::with_openai(&server);
    let config =
        config("hold: 1h, timeout: 1h", "Toxicity") + "\nshutdown_timeout: 4s\nstorage: none";
    let mut sidecar = Sidecar::start(&project, &config);
    sidecar.send(&answers(["judged"]));
    wait_for("the call", || server.requests().pop());
    sidecar.send(&request([span(2, 1, json!({"unjudged": "yes"}))]));
    assert_eq!(sidecar.exported(SPANS, 1)[0]["unjudged"], "yes");
    sidecar.process.stop();
    assert_eq!(sidecar.exported(SPANS, 0)[1]["eval.pending"], true);
    assert_eq!(sidecar.scores(0)[1]["reason"], "shutdown");
}

#[test]
fn the_budget_is_stated_and_outlives_a_kill() {
    let server = agreeable();
    let project = Project::with_openai(&server);
    let config = config(
        "budget: {calls_per_hour: 1}, prices: {'openai:gpt-5.2': {input: 10, output: 10}}",
        "Toxicity",
    );
    for (trace, outcome) in [(1, "fail"), (2, "skipped")] {
        let sidecar = Sidecar::start(&project, &config);
        let worst_case = sidecar.logged("worst case");
        assert!(
            worst_case.contains("1 calls an hour (24 a day)")
                && worst_case.contains("a cost of about 10."),
            "{worst_case}"
        );
        sidecar.send(&request([span(trace, 1, json!({"output.value": trace}))]));
        let own = |score: &Value| score["trace_id"] == format!("{trace:032x}");
        assert_eq!(
            wait_for("its score", || sidecar.scores(0).into_iter().find(own))["outcome"],
            outcome
        );
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn the_default_budget_samples_a_surge_and_the_weights_make_up_for_it() {
    let server = agreeable();
    let project = Project::with_openai(&server);
    let sidecar = Sidecar::start(&project, &config("", "Toxicity"));
    sidecar.send(&answers((0..600).map(|number| number.to_string())));
    let judged = sidecar.scores(600).iter().filter(|score| score["outcome"] == "fail").count();
    let weighted = sidecar.amount("evalcol_evaluations_weighted_total", "\"fail\"");
    assert!(
        (200..450).contains(&judged) && (500.0..700.0).contains(&weighted),
        "{judged} stand for {weighted}"
    );
}

#[test]
fn run_needs_the_model_said_and_its_key() {
    let server = agreeable();
    let mut project = Project::with_openai(&server);
    let ran = project.run("run", &config("", "Toxicity").replace("model: 'openai:gpt-5.2',", ""));
    assert!(ran.status == 2 && ran.stderr.contains("judge: {model:"), "{}", ran.stderr);
    project.environment.retain(|(_, value)| value != KEY);
    let ran = project.run("run", &config("", "Toxicity"));
    assert!(ran.status == 2 && ran.stderr.contains("OPENAI_API_KEY"), "{}", ran.stderr);
}
