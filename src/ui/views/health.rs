//! The pipeline's health, from the same counters that Prometheus scrapes.

use std::time::Duration;

use indexmap::IndexSet;
use indicatif::{BinaryBytes, HumanDuration};
use maud::{Markup, html};

use super::components::{banner, prose};
use super::{ViewError, no_scores};
use crate::report::format::html::{self, grid_card, placeholder, tile};
use crate::report::format::tables::{Table, Tone};
use crate::report::format::{count, integer};
use crate::telemetry::MetricsSnapshot;
use crate::ui::page_data::PageData;
use crate::util::clock::Time;

const SET_ASIDE: &str = "had to be set aside. Run `evalcol backlog list`.";

/// Counters that should stay at zero, each with what it counts and what to do.
const WARNING_COUNTERS: [(&str, &str, &str); 14] = [
    (
        "evalcol_spans_dropped_total",
        "span",
        "will never reach a destination. The log has the cause.",
    ),
    (
        "evalcol_spans_late_total",
        "span",
        "came after its case was scored. Raise `assembler.quiet`.",
    ),
    ("evalcol_log_records_dropped_total", "log record", "will never reach a destination."),
    ("evalcol_metric_points_dropped_total", "data point", "will never reach a destination."),
    ("evalcol_spans_set_aside_total", "span", SET_ASIDE),
    ("evalcol_log_records_set_aside_total", "log record", SET_ASIDE),
    ("evalcol_metric_points_set_aside_total", "data point", SET_ASIDE),
    ("evalcol_cases_quarantined_total", "case", "went unscored after evalcol died twice on it."),
    ("evalcol_scores_shed_total", "score", "missed an exporter that was too far behind."),
    ("evalcol_scores_dropped_total", "score", "could not be exported. The log has the cause."),
    ("evalcol_export_retries_total", "export", "failed and had to be tried again."),
    ("evalcol_judge_errors_total", "judge call", "gave no verdict."),
    ("evalcol_journal_errors_total", "journal write", "failed. Check the disk."),
    ("evalcol_journal_damaged_total", "part", "of the journal had to be skipped as damaged."),
];

/// A table's title, the label whose values are its rows, and each column's heading and metric.
type Section = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const SECTIONS: [Section; 5] = [
    ("Requests from senders", "outcome", &[("Requests", "evalcol_receiver_requests_total")]),
    ("Cases", "state", &[("Cases", "evalcol_cases_total")]),
    ("Spans outside any case", "reason", &[("Spans", "evalcol_spans_unscored_total")]),
    (
        "Exporters",
        "exporter",
        &[
            ("Spans", "evalcol_spans_exported_total"),
            ("Spans dropped", "evalcol_spans_dropped_total"),
            ("Scores", "evalcol_scores_exported_total"),
            ("Scores shed", "evalcol_scores_shed_total"),
            ("Retries", "evalcol_export_retries_total"),
        ],
    ),
    (
        "Judges",
        "model",
        &[
            ("Calls", "evalcol_judge_calls_total"),
            ("Errors", "evalcol_judge_errors_total"),
            ("Cache hits", "evalcol_judge_cache_hits_total"),
            ("Tokens", "evalcol_judge_tokens_total"),
        ],
    ),
];

pub(super) fn view(data: &PageData<'_>) -> Result<Markup, ViewError> {
    let snapshot = data.state.telemetry.snapshot();
    let uptime = HumanDuration((Time::now() - data.state.started).max(Duration::from_secs(1)));
    let (tone, readiness) = match data.state.readiness.check() {
        Ok(()) => (Tone::Good, "Ready: senders are accepted.".into()),
        Err(why) => (Tone::Bad, format!("Senders are told to retry: {why}")),
    };
    Ok(html! {
        h2 { "Pipeline " small { "since evalcol started, " (uptime) " ago" } }
        (banner(tone, prose(&readiness), None))
        @for warning in warnings(&snapshot) { (banner(Tone::Warning, prose(&warning), None)) }
        (tiles(&snapshot))
        div.cards { @for it in &SECTIONS { (section(&snapshot, it)) } }
    })
}

fn warnings(snapshot: &MetricsSnapshot) -> Vec<String> {
    let diagnosis = no_scores::diagnose(snapshot);
    let mut warnings =
        Vec::from_iter(diagnosis.map(|(title, advice)| format!("{title}. {advice}")));
    if snapshot.sum("evalcol_config_last_reload_successful") == Some(0) {
        warnings.push("The last reload was rejected; the log says why.".into());
    }
    for (metric, noun, what) in WARNING_COUNTERS {
        if let Some(times @ 1..) = snapshot.sum(metric) {
            warnings.push(format!("{} {what}", count(times, noun)));
        }
    }
    warnings
}

fn tiles(snapshot: &MetricsSnapshot) -> Markup {
    let total = |metric| Tone::Plain.of(integer(snapshot.sum(metric).unwrap_or(0)));
    let bytes = |metric| snapshot.sum(metric).map(|bytes| BinaryBytes(bytes).to_string());
    let logs = format!("and {} log records", total("evalcol_log_records_received_total").text);
    let open_bytes = bytes("evalcol_open_trace_bytes").unwrap_or_default();
    let journal =
        bytes("evalcol_journal_bytes").map_or(Tone::Warning.of("off"), |it| Tone::Plain.of(it));
    html! {
        div.tiles {
            (tile("Spans received", &total("evalcol_spans_received_total"), &logs))
            (tile("Open traces", &total("evalcol_open_traces"), &open_bytes))
            (tile("Cases", &total("evalcol_cases_total"), "roots that were scored"))
            (tile("Journal", &journal, "what a restart can replay"))
        }
    }
}

/// A table of one metric leaves out its zeros. A table of several is left out if it has no rows.
fn section(snapshot: &MetricsSnapshot, &(title, label, columns): &Section) -> Markup {
    let is_wide = columns.len() > 1;
    let sums: Vec<_> = columns.iter().map(|(_, metric)| snapshot.by(metric, label)).collect();
    let rows = sums.iter().flatten().filter(|&(_, &sum)| sum > 0 || is_wide);
    let rows = Vec::from_iter(rows.map(|(name, _)| *name).collect::<IndexSet<_>>());
    if rows.is_empty() && is_wide {
        return Markup::default();
    }
    let mut table = Table::of(&rows).text(label, |name| Some(Tone::Plain.of(*name)));
    for ((heading, _), sums) in columns.iter().zip(&sums) {
        table = table.numbers(heading, |name| Some(Tone::Plain.of(integer(*sums.get(name)?))));
    }
    let content = if rows.is_empty() { placeholder("None") } else { html::table(&table.build()) };
    grid_card(title, is_wide, content)
}
