//! Counts and logs what becomes of everything that a lane sends.
//!
//! Invariant: a lane logs each kind of trouble at most once in [`LOG_INTERVAL`]; counters miss nothing.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec};
use strum::{Display, EnumCount, IntoStaticStr, VariantArray};
use tokio_util::sync::CancellationToken;

use crate::config::ComponentId;
use crate::otlp::response::ExportResponse;
use crate::telemetry::{Telemetry, Throttle};
use crate::util::clock::Time;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The most bytes of a destination's message that are logged.
const MAX_CAUSE: usize = 400;

/// This many refusals with no delivery between them show that the problem is not in the items.
const MAX_REFUSALS_IN_A_ROW: usize = 100;

/// The kind of item that a lane counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(in crate::exporter) enum Item {
    Spans,
    LogRecords,
    MetricPoints,
    Scores,
}

/// The names of each [`Item`]'s counters, in its order.
const NAMES: [(&str, &str); 4] = [
    ("evalcol_spans_exported_total", "evalcol_spans_dropped_total"),
    ("evalcol_log_records_exported_total", "evalcol_log_records_dropped_total"),
    ("evalcol_metric_points_exported_total", "evalcol_metric_points_dropped_total"),
    ("evalcol_scores_exported_total", "evalcol_scores_dropped_total"),
];

/// Why something will never reach its destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(in crate::exporter) enum DropReason {
    /// The destination refused the request for good.
    Refused,
    /// The destination took the request but rejected part of it.
    Rejected,
    /// The destination found a single item too large.
    TooLarge,
    /// `retry_on_failure` is off or ran out.
    RetriesExhausted,
    /// Scores that waited in the journal were dropped to free space for traffic.
    NoRoom,
    /// evalcol panicked while it prepared the item.
    InternalError,
}

/// The counters of all exporters.
pub(in crate::exporter) struct Counters {
    items: [(IntCounterVec, IntCounterVec); NAMES.len()],
    retries: IntCounterVec,
}

impl Counters {
    pub(in crate::exporter) fn new(telemetry: &Telemetry) -> Self {
        let items = NAMES.map(|(exported, dropped)| {
            let labels = ["exporter", "reason"];
            (
                telemetry.counters(exported, "Items that a destination accepted.", &labels[..1]),
                telemetry.counters(dropped, "Items that will never reach a destination.", &labels),
            )
        });
        let help = "Failed attempts to export a request that will be made again.";
        let retries = telemetry.counters("evalcol_export_retries_total", help, &["exporter"]);
        Self { items, retries }
    }

    /// Starts the series of one lane at zero.
    pub(in crate::exporter) fn for_lane(&self, exporter: &ComponentId, item: Item) -> LaneMetrics {
        let (id, (exported, dropped)) = (exporter.as_str(), &self.items[item as usize]);
        LaneMetrics {
            exporter: exporter.clone(),
            item,
            exported: exported.with_label_values(&[id]),
            dropped: std::array::from_fn(|index| {
                let reason = DropReason::VARIANTS[index].into();
                (dropped.with_label_values(&[id, reason]), Throttle::new(LOG_INTERVAL))
            }),
            retries: (self.retries.with_label_values(&[id]), Throttle::new(LOG_INTERVAL)),
            warnings: Throttle::new(LOG_INTERVAL),
            last_drop: Mutex::default(),
            refusals_in_a_row: AtomicUsize::new(0),
            has_failed: CancellationToken::new(),
        }
    }
}

/// The counters and the log of one lane.
pub(in crate::exporter) struct LaneMetrics {
    pub exporter: ComponentId,
    pub item: Item,
    exported: IntCounter,
    dropped: [(IntCounter, Throttle); DropReason::COUNT],
    retries: (IntCounter, Throttle),
    warnings: Throttle,
    last_drop: Mutex<Option<(DropReason, String)>>,
    refusals_in_a_row: AtomicUsize,
    has_failed: CancellationToken,
}

impl LaneMetrics {
    /// How many items the exporter has delivered.
    pub(in crate::exporter) fn exported(&self) -> u64 {
        self.exported.get()
    }

    /// How many it has dropped.
    pub(in crate::exporter) fn lost(&self) -> u64 {
        self.dropped.iter().map(|(counter, _)| counter.get()).sum()
    }

    /// Why this lane last dropped any.
    pub(in crate::exporter) fn last_drop(&self) -> Option<(DropReason, String)> {
        self.last_drop.lock().clone()
    }

    /// Waits until the destination has stayed down, or has refused everything rather than a few items.
    pub(in crate::exporter) async fn failed(&self) {
        self.has_failed.cancelled().await;
    }

    /// Counts a request of `items` that the destination took, perhaps in part.
    pub(in crate::exporter) fn answered(&self, items: usize, response: &ExportResponse) {
        let rejected = response.rejected.min(items as u64);
        self.exported.inc_by(items as u64 - rejected);
        self.refusals_in_a_row.store(0, Relaxed);
        if rejected > 0 {
            self.dropped(rejected as usize, DropReason::Rejected, &response.message);
        } else if !response.message.is_empty() && self.warnings.allows(Time::now()) {
            let (exporter, warning) = (&self.exporter, brief(&response.message));
            tracing::warn!(%exporter, warning, "{} were accepted with a warning", self.item);
        }
    }

    pub(in crate::exporter) fn dropped(&self, items: usize, reason: DropReason, cause: &str) {
        let (counter, throttle) = &self.dropped[reason as usize];
        *self.last_drop.lock() = Some((reason, brief(cause)));
        counter.inc_by(items as u64);
        let refuses_everything = reason == DropReason::Refused
            && self.refusals_in_a_row.fetch_add(1, Relaxed) + 1 >= MAX_REFUSALS_IN_A_ROW;
        if refuses_everything || reason == DropReason::RetriesExhausted {
            self.has_failed.cancel();
        }
        if throttle.allows(Time::now()) {
            let (exporter, total, cause) = (&self.exporter, counter.get(), brief(cause));
            tracing::error!(%exporter, %reason, total, cause, "dropped {items} {}", self.item);
        }
    }

    pub(in crate::exporter) fn retrying(&self, wait: Duration, cause: &str) {
        let (counter, throttle) = &self.retries;
        counter.inc();
        if throttle.allows(Time::now()) {
            let (exporter, item, cause) = (&self.exporter, self.item, brief(cause));
            tracing::warn!(%exporter, cause, "cannot export {item}; trying again in {wait:.1?}");
        }
    }
}

/// Masks and shortens `cause`. Log it as a field, so that it is quoted and escaped.
fn brief(cause: &str) -> String {
    crate::redact::server_message(cause, MAX_CAUSE)
}
