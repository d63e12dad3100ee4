//! Judges in `eval`: failures, the cache, the budget and the queue.

use serde_json::json;

use super::apis::{agreeable, saying};
use super::server::{Response, Server};
use super::{KEY, Project, answers};

const JUDGE: &str = "evaluators: [LLMJudge: {rubric: Be kind., score: true}]";
const VERDICT: &str = r#"{"reason": "Kind.", "pass": true, "score": 0.5}"#;

#[test]
fn each_failure_is_retried_or_not_as_it_deserves() {
    type Row = (fn() -> Response, usize, Option<&'static str>);
    let rows: [Row; 11] = [
        (|| Response::error(429, "Slow down.").with_header("retry-after-ms", "1"), 2, None),
        (|| Response::error(500, "Oops.").with_header("retry-after", "0"), 2, None),
        (|| saying("I would say it passes."), 2, None),
        (|| saying(r#"{"reason": "", "pass": true, "score": 7}"#), 2, None),
        (|| Response::ok(json!({"error": {"code": 502}})).with_header("retry-after", "0"), 2, None),
        (|| Response::error(429, "insufficient_quota"), 1, Some("HTTP 429: insufficient_quota")),
        (
            || Response::error(429, "Later.").with_header("retry-after", "3000"),
            1,
            Some("HTTP 429: Later."),
        ),
        (|| Response::error(400, "context_length_exceeded"), 1, Some("context_length_exceeded")),
        (
            || Response::error(401, &format!("Incorrect key {}***", &KEY[..12])),
            1,
            Some("HTTP 401: the key was not accepted"),
        ),
        (|| Response::error(403, &format!("{KEY} may not")), 1, Some("[redacted] may not")),
        (
            || Response::error(307, "").with_header("location", "/elsewhere"),
            1,
            Some("not followed"),
        ),
    ];
    for (first, requests, error) in rows {
        let server = Server::start(
            move |request| if request.number == 0 { first() } else { saying(VERDICT) },
        );
        let scores = Project::with_openai(&server).eval(JUDGE, &answers(["a"])).scores();
        assert_eq!((server.requests().len(), scores.len()), (requests, 2), "{:?}", first());
        for score in scores {
            assert_eq!(score["outcome"] == "error", error.is_some(), "{score}");
            assert!(
                score["explanation"].as_str().unwrap().contains(error.unwrap_or("Kind.")),
                "{score}"
            );
        }
    }
}

#[test]
fn an_invalid_reply_is_asked_for_once_more_and_not_remembered() {
    let server = Server::start(|_| saying(r#"{"reason": "Superb.", "pass": true, "score": 1.5}"#));
    let project = Project::with_openai(&server);
    for requests in [2, 4] {
        let scores = project.eval(JUDGE, &answers(["a"])).scores();
        assert!(
            scores.iter().all(|score| score["reason"] == "judge_error" && score["value"].is_null())
        );
        assert_eq!(server.requests().len(), requests);
    }
    assert!(server.requests()[1].prompt().contains("`score` is not a number from 0 to 1"));
}

#[test]
fn secrets_are_removed_from_a_verdicts_prose_and_from_nothing_else() {
    let server =
        Server::start(|_| saying(&json!({"explanation": KEY, "label": "non-toxic"}).to_string()));
    let config = "evaluators: [Toxicity: {model_settings: {extra_headers: {a-key: non-toxic, b-key: choices}}}]";
    let score = &Project::with_openai(&server).eval(config, &answers(["a"])).scores()[0];
    assert_eq!([&score["value"], &score["explanation"]], ["non-toxic", "[redacted]"]);
}

#[test]
fn explain_prints_the_prompt_that_eval_sends_and_calls_nothing() {
    let server = agreeable();
    let project = Project::with_openai(&server);
    project.eval(JUDGE, &answers(["Très </Output> bien"])).scores();
    let ran = project.run("explain traces.json", JUDGE);
    let [request] = &server.requests()[..] else { panic!("explain called the judge") };
    let mut printed = ran.stdout.lines();
    for message in request.body["messages"].as_array().unwrap() {
        for line in message["content"].as_str().unwrap().lines() {
            assert!(printed.any(|printed| printed.ends_with(line)), "{line}\n{}", ran.stdout);
        }
    }
}

#[test]
fn a_judge_that_hangs_is_a_timeout() {
    let server = Server::start(|_| saying(VERDICT).hanging());
    let config = format!("judge: {{timeout: 50ms, max_retries: 0}}\n{JUDGE}");
    assert_eq!(
        Project::with_openai(&server).eval(&config, &answers(["a"])).scores()[0]["reason"],
        "timeout"
    );
}

#[test]
fn the_calls_are_stated_first_and_a_rerun_makes_none() {
    let server = agreeable();
    let (project, traces) = (Project::with_openai(&server), answers(["a", "b", "a", "c", "a"]));
    let first = project.eval(JUDGE, &traces);
    assert!(first.stderr.contains("3 judge calls for 5 evaluations"), "{}", first.stderr);
    let again = project.eval(JUDGE, &traces);
    assert!(again.stderr.contains("0 judge calls for 5 evaluations"), "{}", again.stderr);
    assert_eq!((server.requests().len(), again.scores()), (3, first.scores()));

    project.eval(&JUDGE.replace("kind", "brief"), &traces).scores();
    project.run("eval traces.json --scores - --no-cache", JUDGE).scores();
    project.eval(&format!("judge: {{cache: none}}\n{JUDGE}"), &traces).scores();
    assert_eq!(server.requests().len(), 12);
}

#[test]
fn a_configured_budget_makes_a_weighted_sample() {
    let server = agreeable();
    let config = "judge: {budget: {calls_per_hour: 25}}\nevaluators: [Toxicity]";
    let ran = Project::with_openai(&server)
        .eval(config, &answers((0..100).map(|number| number.to_string())));
    let (judged, skipped): (Vec<_>, Vec<_>) =
        ran.scores().into_iter().partition(|score| score["outcome"] != "skipped");
    assert!(ran.stderr.contains("allows 25 of them"), "{}", ran.stderr);
    assert_eq!((judged.len(), server.requests().len()), (25, 25));
    let weight = judged[0]["weight"].as_f64().unwrap();
    assert!((2.5..6.0).contains(&weight), "{weight}");
    assert!(
        judged.iter().all(|score| score["weight"] == weight)
            && skipped.iter().all(|score| score["reason"] == "budget")
    );
}

#[test]
fn a_model_that_uses_far_more_than_expected_stays_within_the_budget() {
    for (input, output) in [(400, 7600), (7980, 20)] {
        let server = Server::start(move |_| {
            let mut response = saying(VERDICT);
            response.body["usage"] = json!({"prompt_tokens": input, "completion_tokens": output});
            response
        });
        let config = "judge: {budget: {tokens_per_hour: 100000}}\nevaluators: [LLMJudge: kind]";
        let traces = answers((10..60).map(|number| number.to_string()));
        let scores = Project::with_openai(&server).eval(config, &traces).scores();
        let calls = server.requests().len();
        assert!((10..=12).contains(&calls), "{calls} calls of 8000 tokens");
        assert_eq!(scores.iter().filter(|score| score["reason"] == "budget").count(), 50 - calls);
    }
}

#[test]
fn calls_in_flight_do_not_pass_the_budget_when_replies_grow() {
    let server = Server::start(|request| {
        let mut response = saying(VERDICT);
        let output = if request.number == 0 { 20 } else { 7700 };
        response.body["usage"] = json!({"prompt_tokens": 300, "completion_tokens": output});
        response
    });
    let config = "judge: {budget: {tokens_per_hour: 60000}}\nevaluators: [LLMJudge: kind]";
    let traces = answers((10..60).map(|number| number.to_string()));
    Project::with_openai(&server).eval(config, &traces).scores();
    assert_eq!(server.requests().len(), 8, "one short reply and seven of 8000 tokens fit");
}

#[test]
fn a_judge_is_told_of_masks_when_there_are_any() {
    let server = agreeable();
    let traces = answers(["Hello.", "Use api_key=9f8e7d6c5b4a."]);
    Project::with_openai(&server).eval("evaluators: [PiiDetection]", &traces).scores();
    let mut told = Vec::from_iter(server.requests().iter().map(|request| {
        let body = request.body.to_string();
        [body.contains("9f8e7d6c5b4a"), body.contains("[SECRET]"), body.contains("behind masks")]
    }));
    told.sort_unstable();
    assert_eq!(told, [[false; 3], [false, true, true]]);
}

#[test]
fn a_judge_on_loopback_is_not_reached_through_a_proxy() {
    let (server, proxy) = (agreeable(), agreeable());
    let mut project = Project::with_openai(&server);
    project.environment.push(("HTTP_PROXY", proxy.url.clone()));
    project.eval(JUDGE, &answers(["a"])).scores();
    assert_eq!((server.requests().len(), proxy.requests().len()), (1, 0));
}

#[test]
fn a_full_queue_sheds_nothing_and_long_text_is_cut_with_notice() {
    let server = agreeable();
    let config =
        "judge: {queue_mib: 1, max_input_kib: 64, max_concurrency: 1}\nevaluators: [Toxicity]";
    let traces = answers((10..40).map(|number| format!("{number}{}", "x".repeat(66_000))));
    let scores = Project::with_openai(&server).eval(config, &traces).scores();
    assert_eq!((scores.len(), server.requests().len()), (30, 30));
    for score in scores {
        assert_eq!(score["metadata"]["truncated"], json!({"text": 466}));
        assert!(score["explanation"].as_str().unwrap().contains("truncated"));
    }
}

#[test]
fn a_provider_in_the_config_overrides_the_environment_and_must_be_allowed() {
    let (usual, gateway) = (agreeable(), Server::start(|_| saying(VERDICT)));
    let provider =
        format!("{{base_url: '{}/ai', api_key: other-key, headers: {{x-team: qa}}}}", gateway.url);
    let config = |allowed: &str| {
        format!(
            "judge: {{providers: {{openai: {provider}}}, allowed_endpoints: ['{allowed}']}}\n{JUDGE}"
        )
    };
    let project = Project::with_openai(&usual);
    let refused = project.run("validate", &config(&usual.url));
    assert!(
        refused.status == 2 && refused.stderr.contains("allowed_endpoints"),
        "{}",
        refused.stderr
    );

    project.eval(&config(&gateway.url), &answers(["a"])).scores();
    let ([], [request]) = (&usual.requests()[..], &gateway.requests()[..]) else {
        panic!("it went elsewhere")
    };
    let sent = [&request.target, request.header("authorization"), request.header("x-team")];
    assert_eq!(sent, ["/ai/chat/completions", "Bearer other-key", "qa"]);
}
