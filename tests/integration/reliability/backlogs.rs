//! Backlogs through changes to the exporters, and exporters that must not hold up the others.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::{StatusCode, Uri};
use evalcol::otlp::{Signal, json};
use tempfile::TempDir;

use super::*;
use crate::support::{CommandOutput, Evalcol, Loopback, http};

const KIB: usize = 1 << 10;
const SMALL_JOURNAL: &str = "storage: {max_size_mib: 8}";

/// Starts an `otlp_http` exporter for each pair of a name and its keys.
fn start(directory: &TempDir, exporters: &[(&str, String)], more: &str) -> Evalcol {
    let exporters = exporters.iter().map(|(name, keys)| format!("otlp_http/{name}: {{{keys}}}"));
    let config = format!(
        "{EVALUATORS}\nassembler: {{quiet: 1ms, recovery: 0s}}\nexporters: {{{}}}\n{more}",
        Vec::from_iter(exporters).join(", ")
    );
    Evalcol::start(directory.path(), &config)
}

/// Sends a root of `bytes` for each of `traces`, each after the one before has been scored.
fn send(evalcol: &Evalcol, traces: impl Iterator<Item = u64>, bytes: usize) -> Vec<Span> {
    let spans = Vec::from_iter(traces.map(|trace| span(trace, ROOT, "answer", bytes)));
    for span in &spans {
        let cases = || evalcol.metric("evalcol_evaluations_total", "");
        let (before, body) = (cases(), request([span.clone()]));
        wait_until("the request to be taken", || evalcol.export(&body) == 200);
        wait_until("its score", || cases() > before);
    }
    spans
}

fn dropped(evalcol: &Evalcol, items: &str, exporter: &str) -> usize {
    let labels = format!("exporter=\"otlp_http/{exporter}\",reason=\"no_room\"");
    evalcol.metric(&format!("evalcol_{items}_dropped_total"), &labels)
}

#[test]
fn a_rollback_delivers_the_backlog_and_nothing_from_in_between() {
    for narrows in [false, true] {
        let (directory, sink, other) = (TempDir::new().unwrap(), Sink::down(), Sink::start());
        let whole = [("a", sink.keys())];
        let mut sent = send(&start(&directory, &whole, ""), 1..=3, 16);

        let mut changed = vec![("other", other.keys())];
        changed.extend(narrows.then(|| ("a", format!("{}, signals: [logs]", sink.keys()))));
        let mut evalcol = start(&directory, &changed, "");
        evalcol.logged("their backlog is kept");
        let in_between = send(&evalcol, 4..=5, 16);
        evalcol.stop();
        assert_delivered(&other, &in_between);

        sink.fail(0);
        let mut evalcol = start(&directory, &whole, "");
        sent.extend(send(&evalcol, 6..=6, 16));
        wait_until("the replay", || evalcol.metric("evalcol_spans_replayed_total", "") == 3);
        evalcol.stop();
        assert_delivered(&sink, &sent);
    }
}

#[test]
fn a_backlog_follows_its_name_or_else_its_endpoint_and_credentials() {
    let (old, new) = (Sink::down(), Sink::start());
    let keys = |sink: &Sink, key| format!("{}, headers: {{authorization: {key}}}", sink.keys());
    for (name, sink, key, want) in
        [("a", &new, "two", 2), ("b", &new, "one", 1), ("b", &old, "two", 1), ("b", &old, "one", 2)]
    {
        let directory = TempDir::new().unwrap();
        old.fail(100);
        send(&start(&directory, &[("a", keys(&old, "one"))], ""), 1..=1, 16);
        let mut evalcol = start(&directory, &[(name, keys(sink, key))], "");
        send(&evalcol, 2..=2, 16);
        old.fail(0);
        evalcol.stop();
        assert_eq!(std::mem::take(&mut *sink.spans()).len(), want, "{name} with {key}");
    }
}

#[test]
fn a_removed_exporter_gives_up_its_oldest_spans_to_live_traffic_and_counts_them() {
    let (directory, gone, alive) = (TempDir::new().unwrap(), Sink::down(), Sink::start());
    let first = [("gone", gone.keys())];
    let backlog = send(&start(&directory, &first, SMALL_JOURNAL), 1..=20, 200 * KIB);

    let mut evalcol = start(&directory, &[("alive", alive.keys())], SMALL_JOURNAL);
    let mut live = send(&evalcol, 101..=105, 200 * KIB);
    assert_eq!(dropped(&evalcol, "spans", "gone"), 0, "there is room still");
    live.extend(send(&evalcol, 106..=120, 200 * KIB));
    assert_delivered(&alive, &live);
    // The journal is under three quarters of its size again.
    wait_until("room", || {
        dropped(&evalcol, "spans", "gone") >= 10
            && evalcol.metric("evalcol_journal_bytes", "") <= 6 << 20
    });
    let lost = dropped(&evalcol, "spans", "gone");
    assert!(lost < 15, "{lost}");
    evalcol.stop();

    gone.fail(0);
    let _evalcol = start(&directory, &first, "");
    assert_delivered(&gone, &backlog[lost..]);
}

#[test]
fn the_backlog_of_a_removed_exporter_is_listed_and_resent_or_discarded() {
    for is_running in [true, false] {
        let (directory, gone, new) = (TempDir::new().unwrap(), Sink::down(), Sink::start());
        let backlog = |arguments: &str| {
            let mut command = crate::support::evalcol(&directory);
            command.arg("backlog").args(arguments.split(' ')).args(["--config", "config.yaml"]);
            CommandOutput::run(&mut command).together()
        };
        let storage = "storage: {directory: state}";
        let first = [("a", gone.keys()), ("b", gone.keys())];
        let sent = send(&start(&directory, &first, storage), 1..=3, 16);
        let mut evalcol = start(&directory, &[("new", new.keys())], storage);
        evalcol.logged("ready");
        if !is_running {
            evalcol.stop();
        }

        let listed = backlog("list").1;
        assert!(listed.contains("otlp_http/b: 3 spans (not_in_config)"), "{listed}");
        assert_eq!(backlog("resend").0, 1, "no exporter has their names");
        let resend = "resend --exporter otlp_http/a --to otlp_http/new";
        assert_eq!(backlog(resend), (0, "exporter otlp_http/new sent 3 of 3 items\n".into()));
        assert_delivered(&new, &sent);
        assert_eq!(verdict(&new, 1, "safe").unwrap(), "pass");
        let discarded = "exporter otlp_http/b: discarded 3 spans (not_in_config)\n";
        assert_eq!(backlog("discard"), (0, discarded.into()));
        assert_eq!(backlog("list --json"), (0, String::new()));
        if is_running {
            let notes = || std::fs::read_dir(directory.path().join("state/journal/acks")).unwrap();
            wait_until("the service to take the notes", || notes().count() == 0);
            evalcol.stop();
        }

        gone.fail(0);
        let mut evalcol = start(&directory, &first, storage);
        let later = send(&evalcol, 4..=4, 16);
        evalcol.stop();
        assert_delivered(&gone, &later);
    }
}

#[test]
fn an_exporter_that_does_not_block_drops_its_oldest_spans_and_stops_no_other() {
    for limit in [SMALL_JOURNAL, "storage: none\nlimits: {memory_mib: 64}"] {
        let (directory, dead, alive) = (TempDir::new().unwrap(), Sink::down(), Sink::start());
        let keys = format!("{}, sending_queue: {{block_on_overflow: false}}", dead.keys());
        let evalcol = start(&directory, &[("dead", keys), ("alive", alive.keys())], limit);
        let sent = send(&evalcol, 1..=80, 400 * KIB);
        assert_delivered(&alive, &sent);
        dead.fail(0);
        let exported = || evalcol.metric("evalcol_spans_exported_total", "otlp_http/dead");
        wait_until("every span to be counted", || {
            exported() + dropped(&evalcol, "spans", "dead") == sent.len()
        });
        let has = |span| dead.spans().contains_key(&key(span));
        assert!(!has(&sent[0]) && has(&sent[79]), "{limit}");
    }
}

#[test]
fn logs_block_senders_only_at_a_destination_that_has_accepted_some() {
    let record = serde_json::json!({"body": {"stringValue": "x".repeat(400 * KIB)}});
    let logs = serde_json::json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]});
    let logs = json::to_wire(Signal::Logs, logs.to_string().as_bytes()).unwrap();
    let send_logs = |evalcol: &Evalcol| {
        let stream = std::net::TcpStream::connect(evalcol.receiver()).unwrap();
        http(stream, "POST /v1/logs", &logs).unwrap().0
    };
    let status = Arc::new(AtomicU16::new(404));
    let answer = Arc::clone(&status);
    let server = Loopback::serve(move |_: Uri, _: bytes::Bytes| {
        std::future::ready(StatusCode::from_u16(answer.load(SeqCst)).unwrap())
    });
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let exporters = [("a", format!("{}, logs_endpoint: '{}'", sink.keys(), server.url))];
    let more = format!("{SMALL_JOURNAL}\nshutdown_timeout: 10m");

    let mut evalcol = start(&directory, &exporters, &more);
    (0..40).for_each(|_| wait_until("the logs to be taken", || send_logs(&evalcol) == 200));
    assert_delivered(&sink, &send(&evalcol, 1..=1, 16));
    assert!(dropped(&evalcol, "log_records", "a") >= 20);
    evalcol.stop();

    status.store(200, SeqCst);
    let mut evalcol = start(&directory, &exporters, &more);
    wait_until("the newest logs", || evalcol.metric("evalcol_log_records_exported_total", "") > 0);
    evalcol.stop();

    status.store(404, SeqCst);
    let evalcol = start(&directory, &exporters, &more);
    wait_until("a refusal", || send_logs(&evalcol) == 503);
    let retries = || evalcol.metric("evalcol_export_retries_total", "");
    let before = retries();
    wait_until("more retries", || retries() > before + 50);
    assert_eq!((send_logs(&evalcol), dropped(&evalcol, "log_records", "a")), (503, 0));
}

/// No segment can be created while the journal's directory is away, as on a full disk.
#[test]
fn an_idle_journal_that_cannot_be_written_is_unready_until_it_can() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let evalcol = start(&directory, &[("a", sink.keys())], "storage: {directory: state}");
    evalcol.logged("ready");
    let [journal, away] = ["state/journal", "away"].map(|name| directory.path().join(name));
    std::fs::rename(&journal, &away).unwrap();
    // Each refusal starts a round of upkeep, which must not take the journal for writable.
    for _ in 0..50 {
        assert_eq!((evalcol.export(&request([root(1)])), evalcol.get("/readyz").0), (503, 503));
    }
    std::fs::rename(&away, &journal).unwrap();
    wait_until("readiness with no request", || evalcol.get("/readyz").0 == 200);
    assert_delivered(&sink, &send(&evalcol, 1..=1, 16));
    assert_eq!(evalcol.metric("evalcol_journal_damaged_total", ""), 0);
}
