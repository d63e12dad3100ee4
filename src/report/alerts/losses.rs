//! One alert for each way that data can be dropped or set aside.

/// An alert that fires as soon as a counter of lost or refused data rises.
pub(super) struct Loss {
    pub alert: &'static str,
    pub severity: &'static str,
    pub metric: &'static str,
    pub matchers: &'static str,
    /// The labels that the alert keeps, and that its summary may use.
    pub by: &'static str,
    pub summary: &'static str,
}

impl Loss {
    const fn dropped(alert: &'static str, severity: &'static str, metric: &'static str) -> Self {
        let summary = "{{ $labels.exporter }} dropped data: {{ $labels.reason }}";
        Self { alert, severity, metric, matchers: "", by: "exporter, reason", summary }
    }

    const fn set_aside(alert: &'static str, metric: &'static str) -> Self {
        let summary = "{{ $labels.exporter }} set data aside: {{ $labels.reason }}; see `evalcol backlog list`";
        Self { summary, ..Self::dropped(alert, "warning", metric) }
    }

    const fn warning(alert: &'static str, metric: &'static str, summary: &'static str) -> Self {
        Self { alert, severity: "warning", metric, matchers: "", by: "", summary }
    }
}

pub(super) const LOSS_ALERTS: [Loss; 13] = [
    Loss::dropped("EvalcolSpansDropped", "critical", "evalcol_spans_dropped_total"),
    Loss::dropped("EvalcolLogsDropped", "critical", "evalcol_log_records_dropped_total"),
    Loss::dropped("EvalcolMetricsDropped", "critical", "evalcol_metric_points_dropped_total"),
    Loss::dropped("EvalcolScoresDropped", "warning", "evalcol_scores_dropped_total"),
    Loss::set_aside("EvalcolSpansSetAside", "evalcol_spans_set_aside_total"),
    Loss::set_aside("EvalcolLogsSetAside", "evalcol_log_records_set_aside_total"),
    Loss::set_aside("EvalcolMetricsSetAside", "evalcol_metric_points_set_aside_total"),
    Loss::set_aside("EvalcolScoresSetAside", "evalcol_scores_set_aside_total"),
    Loss {
        by: "exporter",
        ..Loss::warning(
            "EvalcolScoresShed",
            "evalcol_scores_shed_total",
            "{{ $labels.exporter }} fell behind and missed scores",
        )
    },
    Loss {
        matchers: r#"outcome=~"malformed|too_large|unauthenticated|unknown_compression""#,
        by: "outcome",
        ..Loss::warning(
            "EvalcolRequestsRejected",
            "evalcol_receiver_requests_total",
            "Requests were rejected as {{ $labels.outcome }}, and senders do not retry those",
        )
    },
    Loss {
        matchers: r#"reason="too_large""#,
        by: "evaluator",
        ..Loss::warning(
            "EvalcolValuesTooLarge",
            "evalcol_unscored_total",
            "{{ $labels.evaluator }} skipped a case that did not fit; raise limits.memory_mib",
        )
    },
    Loss::warning(
        "EvalcolLoopDropped",
        "evalcol_loop_dropped_total",
        "Copies that kept coming back were dropped, to end a loop",
    ),
    Loss::warning(
        "EvalcolCasesQuarantined",
        "evalcol_cases_quarantined_total",
        "A case was forwarded unscored, because evalcol died twice while scoring it",
    ),
];

pub(super) const JOURNAL_LOSS_ALERTS: [Loss; 2] = [
    Loss {
        severity: "critical",
        ..Loss::warning(
            "EvalcolJournalDamaged",
            "evalcol_journal_damaged_total",
            "A damaged part of the journal was skipped, with any spans in it",
        )
    },
    Loss::warning(
        "EvalcolJournalErrors",
        "evalcol_journal_errors_total",
        "The journal cannot be written, so a crash would lose scores",
    ),
];
