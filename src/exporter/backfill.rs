//! The exporters as `eval --export` runs them: with no journal and no port, and until the input ends.
//!
//! Invariant: a shipment waits until every lane has room, so none is shed and memory is bounded.
//! Invariant: whatever does not arrive is in an [`ExportTotals`] or an error, and no wait is endless.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::helper::counters::LaneMetrics;
use super::startup::{Purpose, start_for};
use super::{ExporterConfig, Running, Shared};
use crate::config::{Components, ConfigError};
use crate::delivery::Dispatcher;
use crate::model::shipment::Shipment;
use crate::report::Dimensions;
use crate::util::memory::Memory;
use crate::util::text::printable;

/// How long a request may go on failing. A receiver that has taken some is more likely busy than absent.
pub(super) fn patience(tally: &LaneMetrics) -> Duration {
    Duration::from_secs(if tally.exported() == 0 { 20 } else { 300 })
}

/// Sends recorded traffic through the exporters that send. Its calls block.
pub(crate) struct Backfill {
    /// Held from the wait for room until that room is taken.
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
        let shared = Shared { dimensions, ..Shared::default() };
        let mut dispatcher = Dispatcher::new(memory, Arc::clone(&shared.telemetry));
        let running =
            runtime.block_on(start_for(Purpose::Backfill, configs, &mut dispatcher, &shared))?;
        if running.accounts.is_empty() {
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

    /// Queues `shipment` once there is room. It fails if a destination takes nothing any more.
    pub(crate) fn send(&self, shipment: Shipment) -> io::Result<()> {
        let dispatcher = self.dispatcher.lock();
        let lanes = &self.running.accounts;
        loop {
            stop_if_hopeless(&self.running)?;
            if lanes.iter().all(|(_, progress)| progress.has_room()) {
                dispatcher.ship(shipment);
                return Ok(());
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Waits for all that is queued, and says what became of each exporter's items.
    pub(crate) fn finish(self) -> io::Result<Vec<ExportTotals>> {
        let Self { dispatcher, mut running, runtime } = self;
        drop(dispatcher);
        runtime.block_on(async {
            while tokio::time::timeout(Duration::from_millis(20), running.drained()).await.is_err()
            {
                stop_if_hopeless(&running)?;
            }
            Ok(accounts(&running))
        })
    }
}

fn stop_if_hopeless(running: &Running) -> io::Result<()> {
    let mut hopeless = running.accounts.iter().filter(|(tally, _)| tally.is_hopeless());
    // Lanes may share counters, but only the one that dropped knows why.
    let Some((tally, (reason, cause))) =
        hopeless.find_map(|(tally, _)| Some((tally, tally.last_drop()?)))
    else {
        return Ok(());
    };
    Err(io::Error::other(format!(
        "the export stopped unfinished, since exporter {} cannot deliver {} ({reason}): {}",
        tally.exporter,
        noun(tally),
        printable(&cause)
    )))
}

/// One for each exporter and kind of item, unless there was no such item.
fn accounts(running: &Running) -> Vec<ExportTotals> {
    let mut accounts = IndexMap::new();
    for (tally, _) in &running.accounts {
        let (exporter, items) = (tally.exporter.to_string(), noun(tally));
        let account = accounts.entry((exporter.clone(), items.clone())).or_insert(ExportTotals {
            exporter,
            items,
            exported: tally.exported(),
            lost: tally.lost(),
            cause: String::new(),
        });
        if let Some((reason, cause)) = tally.last_drop() {
            account.cause = format!("({reason}): {cause}");
        }
    }
    accounts.into_values().filter(|account| account.exported + account.lost > 0).collect()
}

fn noun(tally: &LaneMetrics) -> String {
    tally.item.to_string().replace('_', " ")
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
