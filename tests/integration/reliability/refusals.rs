//! Destinations that refuse: what is retried, what is set aside, and `evalcol backlog`.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::*;
use crate::support::{CommandOutput, Evalcol, Loopback, evalcol};

/// The answer to a request with these headers and spans, or `None` to take it.
type Rule = Box<dyn Fn(&HeaderMap, &[Span]) -> Option<Response> + Send>;

/// A destination that answers by a rule, and a directory for the evalcol that sends to it.
struct Rig {
    directory: TempDir,
    rule: Arc<Mutex<Rule>>,
    taken: Arc<Mutex<Vec<Span>>>,
    server: Loopback,
}

impl Rig {
    fn new(rule: impl Fn(&HeaderMap, &[Span]) -> Option<Response> + Send + 'static) -> Self {
        let (rule, taken) =
            (Arc::new(Mutex::new(Box::new(rule) as Rule)), Arc::<Mutex<Vec<_>>>::default());
        let (current, kept) = (Arc::clone(&rule), Arc::clone(&taken));
        let server = Loopback::serve(move |headers: HeaderMap, body: Bytes| {
            let is_grpc = headers["content-type"] == "application/grpc";
            let traces = TracesData::decode(body.slice(if is_grpc { 5.. } else { 0.. })).unwrap();
            let scopes = traces.resource_spans.into_iter().flat_map(|one| one.scope_spans);
            let spans: Vec<_> = scopes.flat_map(|one| one.spans).collect();
            std::future::ready(current.lock()(&headers, &spans).unwrap_or_else(|| {
                kept.lock().extend(spans);
                [("grpc-status", "0")].into_response()
            }))
        });
        Self { directory: TempDir::new().unwrap(), rule, taken, server }
    }

    fn take_everything(&self) {
        *self.rule.lock() = Box::new(|_, _| None);
    }

    /// Starts evalcol with an exporter of type `kind` that has these `keys` too.
    fn start(&self, kind: &str, keys: &str) -> Evalcol {
        let config = format!(
            "assembler: {{quiet: 1ms, recovery: 0s}}\nstorage: {{directory: state, max_size_mib: 10}}\n\
             exporters: {{{kind}: {{endpoint: '{}', tls: {{insecure: true}}, compression: none, signals: [traces], \
             retry_on_failure: {{initial_interval: 10ms, max_interval: 50ms}}, {keys}}}}}",
            self.server.url
        );
        Evalcol::start(self.directory.path(), &config)
    }

    /// The traces that have arrived.
    fn traces(&self) -> BTreeSet<u64> {
        self.taken.lock().iter().map(trace_of).collect()
    }

    fn backlog(&self, arguments: &str) -> (i32, String) {
        let mut command = evalcol(&self.directory);
        command.arg("backlog").args(arguments.split(' ')).args(["--config", "config.yaml"]);
        CommandOutput::run(&mut command).together()
    }
}

fn trace_of(span: &Span) -> u64 {
    u64::from_be_bytes(span.trace_id[8..].try_into().unwrap())
}

fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

fn wait_for_retries(evalcol: &Evalcol, count: usize) {
    let before = evalcol.metric("evalcol_export_retries_total", "");
    wait_until("retries", || evalcol.metric("evalcol_export_retries_total", "") > before + count);
}

#[test]
fn a_refusal_that_is_about_the_destination_loses_nothing() {
    let grpc =
        |code: &'static str| ([("grpc-status", code), ("grpc-message", "quota")]).into_response();
    let http = [401, 403, 404, 405, 407, 408, 500, 501, 302]
        .map(|code| Box::new(move |_: &HeaderMap, _: &[Span]| Some(status(code))) as Rule);
    let page: Rule = Box::new(|_, _| Some(Html("<form>Sign in</form>").into_response()));
    let codes = ["8", "16", "7", "12", "13", "2"]
        .map(|code| Box::new(move |_: &HeaderMap, _: &[Span]| Some(grpc(code))) as Rule);
    let http = Vec::from_iter(http.into_iter().chain([page]));
    for (kind, rules) in [("otlp_http", http), ("otlp_grpc", codes.into())] {
        let rig = Rig::new(|_, _| None);
        let (evalcol, mut sent) = (rig.start(kind, ""), 0);
        for rule in rules {
            *rig.rule.lock() = rule;
            assert_eq!(evalcol.export(&request((sent + 1..=sent + 20).map(root))), 200);
            wait_for_retries(&evalcol, 12);
            assert_eq!(rig.traces().len() as u64, sent);
            rig.take_everything();
            sent += 20;
            wait_until("the backlog", || {
                evalcol.metric("evalcol_spans_exported_total", "") as u64 == sent
            });
        }
        assert_eq!(rig.taken.lock().len() as u64, sent);
        assert_eq!(evalcol.metric("evalcol_spans_dropped_total", ""), 0);
        assert_eq!(evalcol.metric("evalcol_spans_set_aside_total", ""), 0);
    }
}

#[test]
fn a_backlog_leaves_with_the_token_that_its_file_holds_now() {
    for kind in ["otlp_http", "otlp_grpc"] {
        let rig = Rig::new(|headers, spans| {
            let token = headers["authorization"].to_str().unwrap();
            let echo = format!("bad span from {token}");
            let refusal = (
                StatusCode::BAD_REQUEST,
                [("grpc-status", "3"), ("grpc-message", &*echo)],
                echo.clone(),
            );
            let is_bad = spans.iter().any(|span| trace_of(span) == 2);
            if token == "Bearer wednesday" {
                is_bad.then(|| refusal.into_response())
            } else {
                Some(status(401))
            }
        });
        let token = rig.directory.path().join("token");
        fs::write(&token, "tuesday\n").unwrap();
        let evalcol = rig.start(kind, "headers: {authorization: 'Bearer ${file:token}'}");
        assert_eq!(evalcol.export(&request([root(1), root(2)])), 200);
        wait_for_retries(&evalcol, 2);
        fs::write(&token, "wednesday\n").unwrap();
        wait_until("the backlog", || rig.traces() == [1].into());
        let line = evalcol.logged("set aside 1 spans");
        assert!(line.contains("bad span from") && !line.contains("wednesday"), "{line}");
    }
}

#[test]
fn refused_spans_are_set_aside_redacted_and_can_be_resent_while_evalcol_runs() {
    for (code, reason) in [(400, "refused"), (413, "too_large"), (500, "keeps_failing")] {
        let rig = Rig::new(move |_, spans| {
            spans.iter().any(|span| trace_of(span) == 7).then(|| status(code))
        });
        let evalcol = rig.start("otlp_http", "redact: {mask: [email]}");
        let mut secret = root(7);
        secret.attributes[0].value =
            Some(AnyValue { value: Some(Value::StringValue("ann@example.com".into())) });
        assert_eq!(evalcol.export(&request([secret])), 200);
        let mut last = 7;
        wait_until("the span to be set aside", || {
            last += 1;
            assert_eq!(evalcol.export(&request([root(last)])), 200);
            evalcol.metric("evalcol_spans_set_aside_total", reason) == 1
        });
        wait_until("the others", || rig.traces() == (8..=last).collect());
        let stored = fs::read_dir(rig.directory.path().join("state/set-aside")).unwrap().next();
        let stored = fs::read(stored.unwrap().unwrap().path()).unwrap();
        assert!(String::from_utf8_lossy(&stored).contains("[EMAIL]"));

        let listed = rig.backlog("list").1;
        assert!(listed.contains(&format!("exporter otlp_http: 1 spans ({reason})")), "{listed}");
        let (exit, said) = rig.backlog("resend");
        assert!(exit == 1 && said.contains(&format!("1 stay set aside: HTTP {code}")), "{said}");
        rig.take_everything();
        assert_eq!(rig.backlog("resend"), (0, "exporter otlp_http sent 1 of 1 items\n".into()));
        assert!(rig.traces().contains(&7) && rig.backlog("list").1.starts_with("nothing"));
        assert_eq!(evalcol.metric("evalcol_spans_dropped_total", ""), 0);
    }
}

#[test]
fn a_resend_keeps_only_what_is_still_refused() {
    let rig = Rig::new(|_, _| Some(status(400)));
    let evalcol = rig.start("otlp_http", "");
    assert_eq!(evalcol.export(&request((1..=200).map(root))), 200);
    wait_until("every span", || evalcol.metric("evalcol_spans_set_aside_total", "") == 200);
    drop(evalcol);
    *rig.rule.lock() = Box::new(|_, spans| {
        spans.iter().any(|span| trace_of(span).is_multiple_of(50)).then(|| status(400))
    });
    assert!(rig.backlog("resend").1.contains("sent 196 of 200 items, and 4 stay"));
    assert!(rig.backlog("list --json").1.contains(r#""count":4,"#));
    assert!(rig.backlog("discard --exporter other").1.starts_with("nothing"));
    rig.take_everything();
    assert_eq!(rig.backlog("resend").0, 0);
    assert_eq!(rig.traces().len(), 200);
    assert_eq!(rig.taken.lock().len(), 200, "nothing is sent twice");
}

#[test]
fn the_oldest_that_is_set_aside_makes_room_and_is_counted() {
    let rig = Rig::new(|_, _| Some(status(400)));
    let evalcol = rig.start("otlp_http", "");
    let set_aside = |trace: u64| {
        assert_eq!(evalcol.export(&request([span(trace, ROOT, "large", 300_000)])), 200);
        wait_until("the span", || {
            evalcol.metric("evalcol_spans_set_aside_total", "") as u64 == trace
        });
    };
    let dropped = || evalcol.metric("evalcol_spans_dropped_total", "set_aside_full");
    (1..=3).for_each(set_aside);
    assert_eq!(rig.backlog("discard").1, "exporter otlp_http: discarded 3 spans (refused)\n");
    (4..=6).for_each(set_aside);
    assert_eq!(dropped(), 0, "what was discarded takes no room");
    (7..=8).for_each(set_aside);
    assert_eq!(dropped(), 2);
    rig.take_everything();
    assert_eq!(rig.backlog("resend").0, 0);
    assert_eq!(rig.traces(), [6, 7, 8].into());
}
