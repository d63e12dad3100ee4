//! The pipeline's health, from the same counters that Prometheus scrapes.

use std::time::Duration;

use indicatif::{BinaryBytes, HumanDuration};

use super::{Problem, prose};
use crate::report::format::html::{self, card, tile};
use crate::report::format::tables::{Cell, Table, Tone};
use crate::report::format::{count, integer};
use crate::telemetry::Readings;
use crate::ui::page_data::PageData;
use crate::util::clock::Time;

/// Counters that should stay at zero, each with what it counts and what to do.
const TROUBLES: [(&str, &str, &str); 8] = [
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
    ("evalcol_scores_shed_total", "score", "missed an exporter that was too far behind."),
    ("evalcol_scores_dropped_total", "score", "could not be exported. The log has the cause."),
    ("evalcol_export_retries_total", "export", "failed and had to be tried again."),
    ("evalcol_judge_errors_total", "judge call", "gave no verdict."),
    ("evalcol_journal_errors_total", "journal write", "failed. Check the disk."),
    ("evalcol_journal_damaged_total", "part", "of the journal had to be skipped as damaged."),
];

/// A table's title, the label that its rows are by, and a heading and a metric for each column.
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

pub(super) fn view(scene: &PageData<'_>) -> Result<String, Problem> {
    let readings = scene.live.telemetry.readings();
    let uptime = HumanDuration((Time::now() - scene.live.started).max(Duration::from_secs(1)));
    let mut page = format!("<h2>Pipeline <small>since evalcol started, {uptime} ago</small></h2>");
    let notice = |class: &str, text: String| {
        format!(r#"<p class="notice {class}"><span>{}</span></p>"#, prose(&text))
    };
    page += &match scene.live.readiness.check() {
        Ok(()) => notice("good", "Ready: senders are accepted.".into()),
        Err(why) => notice("bad", format!("Senders are told to retry: {why}")),
    };
    page.extend(
        silence(&readings).map(|(title, advice)| notice("warning", format!("{title}. {advice}"))),
    );
    if readings.sum("evalcol_config_last_reload_successful") == Some(0) {
        page += &notice("warning", "The last reload was rejected; the log says why.".into());
    }
    for (metric, noun, what) in TROUBLES {
        let times = readings.sum(metric).filter(|&times| times > 0);
        page.extend(times.map(|times| notice("warning", format!("{} {what}", count(times, noun)))));
    }
    let total = |metric| Tone::Plain.of(integer(readings.sum(metric).unwrap_or(0)));
    let bytes = |metric| readings.sum(metric).map(|bytes| BinaryBytes(bytes).to_string());
    let logs = format!("and {} log records", total("evalcol_log_records_received_total").text);
    let journal =
        bytes("evalcol_journal_bytes").map_or(Tone::Warning.of("off"), |it| Tone::Plain.of(it));
    let tiles = [
        tile("Spans received", &total("evalcol_spans_received_total"), &logs),
        tile(
            "Open traces",
            &total("evalcol_open_traces"),
            &bytes("evalcol_open_trace_bytes").unwrap_or_default(),
        ),
        tile("Cases", &total("evalcol_cases_total"), "roots that were scored"),
        tile("Journal", &journal, "what a restart can replay"),
    ];
    let sections: String = SECTIONS.iter().filter_map(|it| section(&readings, it)).collect();
    Ok(format!(
        r#"{page}<div class="tiles">{}</div><div class="cards">{sections}</div>"#,
        tiles.concat()
    ))
}

fn section(readings: &Readings, &(title, label, columns): &Section) -> Option<String> {
    let sums: Vec<_> = columns.iter().map(|(_, metric)| readings.by(metric, label)).collect();
    let mut rows: Vec<_> = sums.iter().flat_map(|sums| sums.iter()).collect();
    rows.retain(|&(_, &sum)| sum > 0 || columns.len() > 1);
    let rows: indexmap::IndexSet<_> = rows.into_iter().map(|(name, _)| *name).collect();
    let rows = Vec::from_iter(rows);
    if rows.is_empty() && columns.len() > 1 {
        return None;
    }
    let mut table = Table::of(&rows).text(label, |name| Some(Tone::Plain.of(*name)));
    for ((heading, _), sums) in columns.iter().zip(&sums) {
        let cell =
            |name: &&str| -> Option<Cell> { Some(Tone::Plain.of(integer(*sums.get(name)?))) };
        table = table.numbers(heading, cell);
    }
    let content = if rows.is_empty() { html::empty("None") } else { html::table(&table.done()) };
    let class = if columns.len() > 1 { "wide" } else { "narrow" };
    Some(format!(r#"<div class="{class}">{}</div>"#, card(title, &content)))
}

/// If no case has been scored since the start: where traffic stops, and what to do.
pub(super) fn silence(readings: &Readings) -> Option<(&'static str, &'static str)> {
    let has = |metric| readings.sum(metric).is_some_and(|sum| sum > 0);
    let requests = readings.by("evalcol_receiver_requests_total", "outcome");
    Some(if has("evalcol_cases_total") {
        return None;
    } else if has("evalcol_open_traces") {
        (
            "Traces are arriving",
            "Each is scored once it has a root and has been silent for `assembler.quiet`.",
        )
    } else if has("evalcol_spans_received_total") {
        ("Spans arrive, but no root", "Only a trace with a root is scored. See `assembler.roots`.")
    } else if requests.iter().any(|(outcome, &count)| *outcome != "accepted" && count > 0) {
        ("Requests arrive, but are refused", "The pipeline's health and the log say why.")
    } else {
        (
            "Waiting for traces",
            "Point your application's `OTEL_EXPORTER_OTLP_ENDPOINT` at evalcol's OTLP receiver. To see this page with made-up traffic, run `evalcol demo`.",
        )
    })
}
