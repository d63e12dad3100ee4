//! Counts and logs what becomes of everything that a lane sends.
//!
//! Invariant: a lane logs each kind of trouble at most once in [`LOG_INTERVAL`]; counters miss nothing.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, IntoStaticStr, VariantArray};
use tokio_util::sync::CancellationToken;

use crate::config::ComponentId;
use crate::otlp::response::ExportResponse;
use crate::redact::Redaction;
use crate::telemetry::{Telemetry, Throttle};
use crate::util::clock::Time;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The most bytes of a destination's message that are logged.
const MAX_CAUSE: usize = 400;

/// This many refusals with no delivery between them show that the problem is not in the items.
const MAX_REFUSALS_IN_A_ROW: usize = 100;

/// The kind of item that a lane counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, IntoStaticStr, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Item {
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

/// The name of each [`Item`]'s counter of what is set aside, in its order.
const SET_ASIDE_NAMES: [&str; 4] = [
    "evalcol_spans_set_aside_total",
    "evalcol_log_records_set_aside_total",
    "evalcol_metric_points_set_aside_total",
    "evalcol_scores_set_aside_total",
];

/// The reasons that are about the data. With storage, it is set aside and not dropped.
const SET_ASIDE_REASONS: [DropReason; 4] =
    [DropReason::Refused, DropReason::Rejected, DropReason::TooLarge, DropReason::KeepsFailing];

/// Why something did not reach its destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(in crate::exporter) enum DropReason {
    /// The destination refused the request for good.
    Refused,
    /// The destination took the request but rejected part of it.
    Rejected,
    /// The destination found a single item too large.
    TooLarge,
    /// A single item kept failing while the destination took others.
    KeepsFailing,
    /// It was refused, and there was no room to keep it set aside.
    SetAsideFull,
    /// `retry_on_failure` is off or ran out.
    RetriesExhausted,
    /// It waited in a backlog that does not block senders, until live traffic needed its room.
    NoRoom,
    /// evalcol panicked while it prepared the item.
    InternalError,
}

/// The counters of all exporters.
pub(in crate::exporter) struct Counters {
    items: [(IntCounterVec, IntCounterVec); NAMES.len()],
    set_aside: [IntCounterVec; SET_ASIDE_NAMES.len()],
    retries: IntCounterVec,
    evictions: Throttle,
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
        let help = "Items that a destination refused, and that are kept for `evalcol backlog`.";
        let set_aside =
            SET_ASIDE_NAMES.map(|name| telemetry.counters(name, help, &["exporter", "reason"]));
        Self { items, set_aside, retries, evictions: Throttle::new(LOG_INTERVAL) }
    }

    /// Counts items that were set aside and have made room for newer ones. Their `exporter` may no
    /// longer be in the config.
    pub(in crate::exporter) fn evicted(&self, exporter: &str, item: Item, count: usize) {
        let (reason, (_, dropped)) = (DropReason::SetAsideFull, &self.items[item as usize]);
        dropped.with_label_values(&[exporter, reason.into()]).inc_by(count as u64);
        if self.evictions.allows(Time::now()) {
            let cause = "what is set aside has filled a tenth of storage.max_size_mib";
            tracing::error!(%exporter, %reason, cause, "dropped {count} {item}");
        }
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
            set_aside: SET_ASIDE_REASONS.map(|reason| {
                let counter = self.set_aside[item as usize].with_label_values(&[id, reason.into()]);
                (reason, counter, Throttle::new(LOG_INTERVAL))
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
    set_aside: [(DropReason, IntCounter, Throttle); SET_ASIDE_REASONS.len()],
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

    /// Counts items that were set aside. `cause` has been through [`shown`].
    pub(in crate::exporter) fn set_aside(&self, items: usize, reason: DropReason, cause: &str) {
        let Some((_, counter, throttle)) = self.set_aside.iter().find(|it| it.0 == reason) else {
            return;
        };
        counter.inc_by(items as u64);
        if throttle.allows(Time::now()) {
            let (exporter, item, total) = (&self.exporter, self.item, counter.get());
            tracing::error!(%exporter, %reason, total, cause, "set aside {items} {item}; see `evalcol backlog`");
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

/// A destination's message as it is stored beside data that has this `redaction`.
pub(in crate::exporter) fn shown(cause: &str, redaction: &Redaction) -> String {
    brief(&redaction.mask(cause))
}

/// Masks and shortens `cause`. Log it as a field, so that it is quoted and escaped.
fn brief(cause: &str) -> String {
    crate::redact::server_message(cause, MAX_CAUSE)
}
