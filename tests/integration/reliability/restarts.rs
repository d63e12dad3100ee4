//! What one process leaves to the next: unfinished traces, verdicts that are still out, waits, and
//! the traces that killed it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use evalcol::otlp::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::support::{Evalcol, Loopback};

/// Runs with `keys`, and exports to `sink`, to the file `out` and to the file `scores`.
fn start(directory: &Path, sink: &Sink, keys: &str) -> Evalcol {
    let files = "file: {path: out}, scores: {path: scores}";
    let exporters = format!("exporters: {{otlp_http: {{{}}}, {files}}}", sink.keys());
    Evalcol::start(directory, &format!("{exporters}\n{keys}"))
}

fn with_assembler(assembler: &str) -> String {
    format!("{EVALUATORS}\nassembler: {{{assembler}}}")
}

/// The trace, name and outcome of each line in the score file, sorted.
fn outcomes(directory: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(directory.join("scores")).unwrap_or_default();
    let scores = text.lines().filter_map(|it| serde_json::from_str::<serde_json::Value>(it).ok());
    let mut outcomes = Vec::from_iter(scores.map(|score| {
        let [trace, name, outcome] =
            ["trace_id", "name", "outcome"].map(|key| score[key].as_str().unwrap());
        format!("{} {name} {outcome}", trace.trim_start_matches('0'))
    }));
    outcomes.sort();
    outcomes
}

fn score_events(directory: &Path) -> usize {
    let out = std::fs::read_to_string(directory.join("out")).unwrap();
    out.matches("gen_ai.evaluation.result").count()
}

#[track_caller]
fn assert_delivered_once(sink: &Sink, sent: &[Span]) {
    assert_delivered(sink, sent);
    assert!(sink.spans().values().all(|copies| copies.len() == 1), "a span was sent again");
}

#[test]
fn sigterm_forwards_unfinished_traces_and_the_next_start_scores_them_whole() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let directory = directory.path();
    // Trace 1 lacks its root, trace 2 a leaf, and trace 3 nothing. The root of trace 4 never comes.
    let (before, after) = ([leaf(1), root(2), root(3), leaf(4)], [root(1), leaf(2)]);
    let mut first = start(directory, &sink, &with_assembler("quiet: 1ms"));
    assert_eq!(first.export(&request([leaf(1), leaf(4)])), 200);
    first.stop();
    let mut second = start(directory, &sink, &with_assembler("quiet: 1ms, recovery: 1h"));
    assert_eq!(second.export(&request([root(2), root(3)])), 200);
    second.stop();
    assert_delivered_once(&sink, &before);
    assert_eq!(outcomes(directory), [""; 0]);

    let killed = start(directory, &sink, &with_assembler("quiet: 1ms, recovery: 1h"));
    assert_eq!(killed.logged("waiting_spans="), "4");
    assert_eq!(killed.export(&request(after.clone())), 200);
    drop(killed);
    let impatient = with_assembler("quiet: 1ms, recovery: 0s, max_wait: 1ms");
    let mut last = start(directory, &sink, &impatient);
    last.receiver();
    wait_until("the verdicts", || outcomes(directory).len() == 3);
    last.stop();
    assert_eq!(outcomes(directory), ["1 safe fail", "2 safe fail", "3 safe pass"]);
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "fail");
    assert_eq!(score_events(directory), 2, "the scores of roots that had left follow as events");
    assert_delivered_once(&sink, &[&before[..], &after].concat());
    assert_eq!(start(directory, &sink, &impatient).logged("waiting_spans="), "0");
}

#[test]
fn a_root_leaves_a_stop_with_its_own_verdicts_and_gets_only_the_others_later() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let directory = directory.path();
    let start = |assembler| {
        let keys = format!(
            "assembler: {{quiet: 1ms, {assembler}}}\nevaluators:\n\
             - MaxDuration: {{seconds: 3600, evaluation_name: quick}}\n\
             - NoMatchingSpan: {{query: {{name_equals: {FORBIDDEN}}}, evaluation_name: safe, \
               requires: [quick]}}"
        );
        start(directory, &sink, &keys)
    };
    assert_eq!(start("recovery: 1h").export(&request([leaf(3)])), 200);
    let mut stopped = start("recovery: 1h");
    assert_eq!(stopped.export(&request([root(1), root(2), root(3)])), 200);
    stopped.stop();
    assert_eq!([1, 2, 3].map(|trace| verdict(&sink, trace, "quick").unwrap()), ["pass"; 3]);
    let at_the_stop = ["1 quick pass", "2 quick pass", "3 quick pass"];
    assert_eq!(outcomes(directory), at_the_stop);

    let mut stopped_again = start("recovery: 1h");
    assert_eq!(stopped_again.export(&request([root(2)])), 200, "a sender's retry");
    stopped_again.stop();
    assert_eq!(outcomes(directory), at_the_stop);
    assert_eq!(start("recovery: 1h").export(&request([leaf(1)])), 200);
    let mut last = start("recovery: 0s");
    last.receiver();
    wait_until("the other verdicts", || outcomes(directory).len() >= 6);
    last.stop();
    assert_eq!(start("recovery: 0s").logged("waiting_spans="), "0");
    let rest = ["1 safe fail", "2 safe pass", "3 safe fail"];
    let expected = at_the_stop.into_iter().zip(rest).flat_map(<[_; 2]>::from);
    assert_eq!(outcomes(directory), Vec::from_iter(expected));
    let copies =
        [root(1), leaf(1), root(2), root(3), leaf(3)].map(|it| sink.spans()[&key(&it)].len());
    assert_eq!(copies, [1, 1, 2, 1, 1]);
}

#[test]
fn a_case_that_is_read_back_from_the_backlog_leaves_out_the_spans_that_were_sent() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let start = || start(directory.path(), &sink, &with_assembler("quiet: 1ms, recovery: 0s"));
    let mut first = start();
    assert_eq!(first.export(&request([leaf(1)])), 200);
    first.stop();
    sink.fail(100);
    let second = start();
    assert_eq!(second.export(&request([root(1)])), 200);
    wait_until("a retry", || second.metric("evalcol_export_retries_total", "") > 0);
    drop(second);
    sink.fail(0);
    let _third = start();
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "fail");
    assert_eq!(sink.spans()[&key(&leaf(1))].len(), 1);
}

#[test]
fn spans_get_out_although_no_process_lives_for_a_whole_wait() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let start = |assembler| start(directory.path(), &sink, &with_assembler(assembler));
    // Trace 1 lacks a leaf, trace 2 is whole, and the root of trace 3 never comes.
    assert_eq!(start("quiet: 1h").export(&request([root(1), root(2), leaf(3)])), 200);
    let (began, mut lives) = (Instant::now(), 0);
    wait_until("every span", || {
        let evalcol = start("quiet: 1ms, recovery: 4s, max_wait: 5s");
        evalcol.receiver();
        lives += 1;
        if lives == 2 {
            assert_eq!(evalcol.export(&request([leaf(1)])), 200, "a sender's retry");
        }
        sleep(Duration::from_millis(700));
        assert!(sink.spans().is_empty() || began.elapsed() >= Duration::from_secs(4));
        sink.spans().len() == 4
    });
    assert_eq!([1, 2].map(|trace| verdict(&sink, trace, "safe").unwrap()), ["fail", "pass"]);
}

#[test]
fn a_wait_that_was_learned_from_a_late_span_outlives_a_kill() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let start = || start(directory.path(), &sink, &with_assembler("quiet: 1ms, recovery: 0s"));
    let first = start();
    assert_eq!(first.export(&request([root(1)])), 200);
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "pass");
    sleep(Duration::from_secs(3));
    assert_eq!(first.export(&request([leaf(1)])), 200);
    wait_until("the late span", || first.metric("evalcol_spans_late_total", "") == 1);
    drop(first);

    let second = start();
    assert_eq!(second.export(&request([root(2), span(3, ROOT, "another", 16)])), 200);
    assert_eq!(verdict(&sink, 3, "safe").unwrap(), "pass");
    assert_eq!(second.export(&request([leaf(2)])), 200);
    assert_eq!(verdict(&sink, 2, "safe").unwrap(), "fail");
}

#[test]
fn a_trace_that_was_being_scored_at_two_deaths_is_forwarded_unscored() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    // Each of these walks the subtree of every span in a long chain, which takes far longer than the test.
    let slow = (0..200).map(|number| {
        format!(
            "- SpanCount: {{query: {{some_descendant_has: {{name_contains: link}}}}, min: 1, \
             scope: span, when: {{name_equals: link}}, evaluation_name: slow{number}}}\n"
        )
    });
    let keys = format!(
        "assembler: {{quiet: 1ms, recovery: 0s}}\nlimits: {{workers: 1}}\nevaluators:\n\
         - NoMatchingSpan: {{query: {{name_equals: {FORBIDDEN}}}, evaluation_name: safe}}\n{}",
        String::from_iter(slow)
    );
    let link =
        |id: u64| Span { parent_span_id: (id - 1).to_be_bytes().into(), ..span(1, id, "link", 16) };
    let fatal = Vec::from_iter([root(1)].into_iter().chain((2..10_000).map(link)));
    let innocent = [leaf(2), root(2)];
    // The file begins with the length of its message: two bytes, and ten for each list of one case.
    let wait_until_scoring = |earlier_deaths: u32| {
        let storage = std::fs::read_dir(directory.path().join("evalcol")).unwrap().next();
        let path = storage.unwrap().unwrap().path().join("processor/scoring");
        let length = (12 + 10 * earlier_deaths).to_be_bytes();
        wait_until("the scoring", || std::fs::read(&path).unwrap().starts_with(&length));
    };
    let first = start(directory.path(), &sink, &keys);
    assert_eq!(first.export(&request(fatal.clone())), 200);
    wait_until_scoring(0);
    drop(first);
    let second = start(directory.path(), &sink, &keys);
    second.receiver();
    wait_until_scoring(1);
    assert_eq!(second.export(&request(innocent.clone())), 200);
    drop(second);

    let third = start(directory.path(), &sink, &keys);
    assert_eq!(verdict(&sink, 2, "safe").unwrap(), "fail");
    assert_eq!(verdict(&sink, 1, "safe"), None);
    assert_delivered(&sink, &[&fatal[..], &innocent].concat());
    assert_eq!(third.metric("evalcol_cases_quarantined_total", ""), 1);
    assert_eq!(third.metric("evalcol_spans_unscored_total", "quarantined"), fatal.len());
}

/// A judge that passes every case. It answers a prompt that says "slow" only after `release`.
struct Judge {
    calls: Arc<AtomicUsize>,
    release: CancellationToken,
    server: Loopback,
}

impl Judge {
    fn start() -> Self {
        let (calls, release) = (Arc::<AtomicUsize>::default(), CancellationToken::new());
        let (counter, released) = (Arc::clone(&calls), release.clone());
        let server = Loopback::serve(move |prompt: String| async move {
            assert!(prompt.contains("an answer in a log"), "{prompt}");
            counter.fetch_add(1, SeqCst);
            if prompt.contains("slow") {
                released.cancelled().await;
            }
            let verdict = json!({"reason": "It is.", "pass": true, "score": 1}).to_string();
            let choice = json!({"finish_reason": "stop", "message": {"content": verdict}});
            axum::Json(json!({"choices": [choice]}))
        });
        Self { calls, release, server }
    }
}

/// Sends trace 1, whose answer is only in a log record of its model call.
fn send_chat(evalcol: &Evalcol) {
    let text = |key: &str, text: &str| json!({"key": key, "value": {"stringValue": text}});
    let (trace, root, chat) = (format!("{:032x}", 1), "0000000000000001", "0000000000000002");
    let parts = json!([{"type": "text", "content": "an answer in a log"}]);
    let messages = json!([{"role": "assistant", "parts": parts}]).to_string();
    let log = json!({
        "traceId": trace, "spanId": chat, "eventName": "gen_ai.client.inference.operation.details",
        "attributes": [text("gen_ai.output.messages", &messages)],
    });
    let logs = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]});
    evalcol.export_json(Signal::Logs, &logs);
    let spans = json!([
        {"traceId": trace, "spanId": root, "name": "answer"},
        {"traceId": trace, "spanId": chat, "parentSpanId": root, "name": "chat",
         "attributes": [text("gen_ai.operation.name", "chat")]},
    ]);
    let traces = json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]});
    evalcol.export_json(Signal::Traces, &traces);
}

#[test]
fn a_verdict_that_is_still_out_is_asked_for_again_after_a_kill_and_after_a_stop() {
    let (directory, sink, judge) = (TempDir::new().unwrap(), Sink::start(), Judge::start());
    let directory = directory.path();
    let keys = format!(
        "assembler: {{quiet: 1ms, recovery: 0s}}\n\
         shutdown_timeout: 10s\n\
         judge: {{model: 'mock:judge', providers: {{mock: {{base_url: '{}'}}}}, hold: 1ms, timeout: 1h}}\n\
         evaluators:\n\
         - NoMatchingSpan: {{query: {{name_equals: {FORBIDDEN}}}, evaluation_name: safe}}\n\
         - LLMJudge: {{rubric: quick, evaluation_name: quick}}\n\
         - LLMJudge: {{rubric: slow, evaluation_name: slow, requires: [quick_pass]}}\n\
         - SpanCount: {{query: {{name_equals: chat}}, min: 1, evaluation_name: last, requires: [slow_pass]}}",
        judge.server.url
    );
    let mut first = start(directory, &sink, &keys);
    send_chat(&first);
    wait_until("both calls", || judge.calls.load(SeqCst) == 2);
    wait_until("the spans", || sink.spans().len() == 2 && outcomes(directory).len() == 2);
    first.stop();

    let second = start(directory, &sink, &keys);
    wait_until("the call to be repeated", || judge.calls.load(SeqCst) == 3);
    drop(second);
    judge.release.cancel();
    let mut third = start(directory, &sink, &keys);
    third.receiver();
    wait_until("the verdict", || outcomes(directory).len() >= 4);
    third.stop();

    let mut fourth = start(directory, &sink, &keys);
    assert_eq!(fourth.logged("waiting_spans="), "0");
    fourth.receiver();
    fourth.stop();
    assert_eq!(
        outcomes(directory),
        ["1 last pass", "1 quick_pass pass", "1 safe pass", "1 slow_pass pass"]
    );
    assert_eq!(judge.calls.load(SeqCst), 4);
    assert!(sink.spans().values().all(|copies| copies.len() == 1));
}

#[test]
fn a_judge_of_the_root_alone_is_asked_at_a_stop_and_again_only_if_it_did_not_answer() {
    let (directory, sink, judge) = (TempDir::new().unwrap(), Sink::start(), Judge::start());
    let directory = directory.path();
    let start = || {
        let keys = format!(
            "assembler: {{quiet: 1ms, recovery: 0s}}\nshutdown_timeout: 30s\n\
             judge: {{model: 'mock:judge', providers: {{mock: {{base_url: '{}'}}}}, timeout: 1h}}\n\
             evaluators:\n\
             - LLMJudge: {{rubric: quick, evaluation_name: quick}}\n\
             - LLMJudge: {{rubric: slow, evaluation_name: slow}}",
            judge.server.url
        );
        start(directory, &sink, &keys)
    };
    let answer = Value::StringValue("an answer in a log".into());
    let mut answered = root(1);
    answered.attributes[0].key = "output.value".into();
    answered.attributes[0].value = Some(AnyValue { value: Some(answer) });
    // The missing parent keeps the trace open.
    let orphan = Span { parent_span_id: 2_u64.to_be_bytes().into(), ..span(1, 3, "below", 16) };
    let mut first = start();
    assert_eq!(first.export(&request([answered.clone(), orphan.clone()])), 200);
    first.stop();
    assert_eq!(outcomes(directory), ["1 quick_pass pass"]);

    let second = start();
    assert_eq!(second.export(&request([leaf(1)])), 200);
    wait_until("the call to be repeated", || judge.calls.load(SeqCst) == 3);
    wait_until("the new span", || sink.spans().len() == 3);
    drop(second);
    judge.release.cancel();
    let mut third = start();
    third.receiver();
    wait_until("the verdict", || outcomes(directory).len() >= 2);
    third.stop();
    assert_eq!(start().logged("waiting_spans="), "0");
    assert_eq!(outcomes(directory), ["1 quick_pass pass", "1 slow_pass pass"]);
    assert_eq!(judge.calls.load(SeqCst), 4);
    assert_delivered(&sink, &[answered, orphan, leaf(1)]);
}
