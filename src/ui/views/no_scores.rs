//! Explains why there are no scores to show, and what to do about it.

use maud::Markup;

use super::components::empty_state;
use crate::report::format::html::link;
use crate::telemetry::MetricsSnapshot;
use crate::ui::page_data::PageData;

/// What a view shows in place of its scores.
pub(super) fn explanation(data: &PageData<'_>) -> Markup {
    let (title, advice) = if data.report.evaluators.is_empty() {
        (
            "No evaluators",
            "Add checks under `evaluators:` in the config; `evalcol components` lists them.",
        )
    } else if data.filter_values.values().any(|counts| !counts.is_empty()) {
        ("No case matches these filters", "Set a filter back to All, or choose a longer range.")
    } else {
        diagnose(&data.state.telemetry.snapshot())
            .unwrap_or(("No cases in this range", "Choose a longer range above."))
    };
    let health = link(&data.selection.url("health", &[]), "See the pipeline's health →");
    empty_state(title, advice, Some(health))
}

/// Says where traffic stops and what to do, unless a case has been scored since the start.
pub(super) fn diagnose(snapshot: &MetricsSnapshot) -> Option<(&'static str, &'static str)> {
    let has = |metric| snapshot.sum(metric).is_some_and(|sum| sum > 0);
    let requests = snapshot.by("evalcol_receiver_requests_total", "outcome");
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
