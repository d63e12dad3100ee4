//! The exporters as `eval --export` runs them: with no journal and no port, and until the input ends.
//!
//! Invariant: a shipment waits until every lane has capacity, so none is shed and memory is bounded.
//! Invariant: whatever does not arrive is in an [`ExportTotals`] or an error, and no wait is endless.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{join_all, select_all};
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::helper::counters::LaneMetrics;
use super::startup::{LaneMonitor, Purpose, start_for};
use super::{ExporterConfig, Running, ServiceHandles};
use crate::config::{Components, ConfigError};
use crate::delivery::Dispatcher;
use crate::model::shipment::Shipment;
use crate::report::Dimensions;
use crate::util::memory::Memory;
use crate::util::text::printable;

/// After a lane fails, the lanes get this long to drain, so that a last failure is reported with totals.
const DRAIN_GRACE: Duration = Duration::from_millis(20);

/// Sends recorded traffic through the exporters that send. Its calls block.
pub(crate) struct Backfill {
    /// Locked from the wait for capacity until the shipment has used it.
    dispatcher: Mutex<Dispatcher>,
    running: Running,
    runtime: Handle,
}

impl Backfill {
    /// Starts the exporters on `runtime`, which must have threads of its own.
    pub(crate) fn start(
        configs: &Components<ExporterConfig>,
        dimensions: Dimensions,
        memory: Memory,
        runtime: &Handle,
    ) -> Result<Self, ConfigError> {
        let shared = ServiceHandles { dimensions, ..ServiceHandles::default() };
        let mut dispatcher = Dispatcher::new(memory, Arc::clone(&shared.telemetry));
        let running =
            runtime.block_on(start_for(Purpose::Backfill, configs, &mut dispatcher, &shared))?;
        if running.monitors.is_empty() {
            return Err(ConfigError::new(
                "`--export` needs an exporter that sends, such as `otlp_http`, `phoenix` or `file`, \
                 and the config has none",
            ));
        }
        for (id, _) in configs.iter().filter(|(_, config)| config.exporter().listens()) {
            tracing::info!(exporter = %id, "not started, since `eval` opens no port");
        }
        Ok(Self { dispatcher: Mutex::new(dispatcher), running, runtime: runtime.clone() })
    }

    /// Queues `shipment` once every lane has capacity. It fails if a destination accepts nothing any more.
    pub(crate) fn send(&self, shipment: Shipment) -> io::Result<()> {
        let (dispatcher, lanes) = (self.dispatcher.lock(), &self.running.monitors);
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                error = first_failure(lanes) => Err(error),
                _ = join_all(lanes.iter().map(|lane| lane.outbox.capacity())) => Ok(()),
            }
        })?;
        dispatcher.ship(shipment);
        Ok(())
    }

    /// Waits for all that is queued, and says what became of each exporter's items.
    pub(crate) fn finish(self) -> io::Result<Vec<ExportTotals>> {
        let Self { dispatcher, mut running, runtime } = self;
        drop(dispatcher);
        let lanes = std::mem::take(&mut running.monitors);
        runtime.block_on(async {
            tokio::select! {
                () = running.drained() => {}
                error = first_failure(&lanes) => {
                    tokio::time::timeout(DRAIN_GRACE, running.drained()).await.map_err(|_| error)?;
                }
            }
            Ok(totals(&lanes))
        })
    }
}

/// Waits until one of `lanes`, which must not be empty, cannot deliver.
async fn first_failure(lanes: &[LaneMonitor]) -> io::Error {
    let (_, index, _) = select_all(lanes.iter().map(|lane| Box::pin(lane.metrics.failed()))).await;
    let metrics = &lanes[index].metrics;
    io::Error::other(format!(
        "the export stopped unfinished, since exporter {} cannot deliver {} {}",
        metrics.exporter,
        noun(metrics),
        printable(&last_cause(metrics).unwrap_or_default())
    ))
}

/// The totals of each exporter and kind of item, unless there was no such item.
fn totals(lanes: &[LaneMonitor]) -> Vec<ExportTotals> {
    let mut all = IndexMap::new();
    for LaneMonitor { metrics, .. } in lanes {
        let (exporter, items) = (metrics.exporter.to_string(), noun(metrics));
        let totals = all.entry((exporter.clone(), items.clone())).or_insert(ExportTotals {
            exporter,
            items,
            exported: metrics.exported(),
            lost: metrics.lost(),
            cause: String::new(),
        });
        // Lanes may share counters, but only the one that dropped items knows why.
        if let Some(cause) = last_cause(metrics) {
            totals.cause = cause;
        }
    }
    all.into_values().filter(|totals| totals.exported + totals.lost > 0).collect()
}

fn last_cause(metrics: &LaneMetrics) -> Option<String> {
    metrics.last_drop().map(|(reason, cause)| format!("({reason}): {cause}"))
}

fn noun(metrics: &LaneMetrics) -> String {
    metrics.item.to_string().replace('_', " ")
}

/// What one exporter did with one kind of item.
#[derive(Debug)]
pub(crate) struct ExportTotals {
    exporter: String,
    items: String,
    exported: u64,
    lost: u64,
    cause: String,
}

impl ExportTotals {
    /// Whether the destination took them all.
    pub(crate) fn is_whole(&self) -> bool {
        self.lost == 0
    }
}

impl fmt::Display for ExportTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { exporter, items, exported, lost, cause } = self;
        write!(f, "exporter {exporter} sent {exported} of {} {items}", exported + lost)?;
        if self.is_whole() { Ok(()) } else { write!(f, " {cause}") }
    }
}
