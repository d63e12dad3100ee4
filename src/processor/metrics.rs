//! The processor's metrics.

use prometheus::{IntCounter, IntGauge};
use strum::VariantArray;

use crate::assembler::{Released, UnscoredReason};
use crate::otlp::{Request, Signal};
use crate::telemetry::Telemetry;

pub(super) struct ProcessorMetrics {
    spans: IntCounter,
    log_records: IntCounter,
    metric_points: IntCounter,
    repaired: IntCounter,
    late: IntCounter,
    /// For each [`UnscoredReason`].
    unscored: Vec<IntCounter>,
    complete: IntCounter,
    partial: IntCounter,
    pub inherited: IntCounter,
    pub quarantined: IntCounter,
    pub open_traces: IntGauge,
    pub open_bytes: IntGauge,
}

impl ProcessorMetrics {
    pub(super) fn new(telemetry: &Telemetry) -> Self {
        let unscored = telemetry.counters(
            "evalcol_spans_unscored_total",
            "Spans forwarded outside any case.",
            &["reason"],
        );
        let cases = telemetry.counters(
            "evalcol_cases_total",
            "Roots that left the assembler with their trees.",
            &["state"],
        );
        Self {
            spans: telemetry.counter("evalcol_spans_received_total", "Spans acknowledged."),
            log_records: telemetry
                .counter("evalcol_log_records_received_total", "Log records acknowledged."),
            metric_points: telemetry.counter(
                "evalcol_metric_points_received_total",
                "Metric data points acknowledged.",
            ),
            repaired: telemetry
                .counter("evalcol_strings_repaired_total", "Strings that were not UTF-8."),
            late: telemetry.counter(
                "evalcol_spans_late_total",
                "Spans that arrived after their case had been scored.",
            ),
            unscored: UnscoredReason::VARIANTS
                .iter()
                .map(|reason| unscored.with_label_values(&[<&str>::from(reason)]))
                .collect(),
            complete: cases.with_label_values(&["complete"]),
            partial: cases.with_label_values(&["partial"]),
            inherited: telemetry.counter(
                "evalcol_scores_inherited_total",
                "Scores that were on a span already, and so were not evaluated or counted.",
            ),
            quarantined: telemetry.counter(
                "evalcol_cases_quarantined_total",
                "Cases that were not scored, because the process died twice while scoring them.",
            ),
            open_traces: telemetry
                .gauge("evalcol_open_traces", "Traces that wait in the assembler."),
            open_bytes: telemetry.gauge(
                "evalcol_open_trace_bytes",
                "Bytes of the traces that wait in the assembler.",
            ),
        }
    }

    pub(super) fn count_request(&self, request: &Request) {
        let received = match request.signal() {
            Signal::Traces => &self.spans,
            Signal::Logs => &self.log_records,
            Signal::Metrics => &self.metric_points,
        };
        received.inc_by(request.items() as u64);
        self.repaired.inc_by(request.repaired() as u64);
    }

    pub(super) fn count_released(&self, released: &Released) {
        let counts = released.unscored_counts();
        self.late.inc_by(counts[UnscoredReason::Late as usize]);
        self.unscored.iter().zip(counts).for_each(|(counter, count)| counter.inc_by(count));
        let complete = released.traces.iter().filter(|trace| trace.complete).count();
        self.complete.inc_by(complete as u64);
        self.partial.inc_by((released.traces.len() - complete) as u64);
    }
}
