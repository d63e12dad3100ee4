//! Buffers shipments in memory, and writes them to the history at intervals and before each read.
//!
//! Invariant: a shipment is acked only after it is written. Its number is written with it, so a
//! shipment that the journal replays after a crash is counted once.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::delivery::{Acker, Outbox, ShipmentHandle};
use crate::exporter::helper::counters::{DropReason, LaneMetrics};
use crate::otlp::response::ExportResponse;
use crate::redact::Redaction;
use crate::report::CurrentReporter;
use crate::report::format::Format;
use crate::store::{History, WriteBuffer};
use crate::ui::{PageData, PageState, Selection};
use crate::util::clock::Time;
use crate::util::panic::contain;

const WRITE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct ReportFile {
    pub path: PathBuf,
    pub format: Format,
    pub interval: Duration,
    pub window: Duration,
    pub state: Arc<PageState>,
}

/// Buffers the cases of an outbox, and writes them to the history.
pub(super) struct HistoryWriter {
    history: Arc<History>,
    reporter: CurrentReporter,
    buffer: Mutex<WriteBuffer>,
    /// Locked during a write, so that writes keep the order of shipments.
    acker: Mutex<Acker>,
    metrics: LaneMetrics,
}

impl HistoryWriter {
    pub(super) fn new(
        history: Arc<History>,
        acker: Acker,
        metrics: LaneMetrics,
        reporter: CurrentReporter,
    ) -> Self {
        Self { history, reporter, buffer: Mutex::default(), acker: Mutex::new(acker), metrics }
    }

    /// Runs until `outbox` ends. The history already has the shipments up to `last_stored`.
    pub(super) fn run(
        self: Arc<Self>,
        mut outbox: Outbox,
        last_stored: u64,
        redaction: Redaction,
        file: Option<ReportFile>,
    ) -> impl Future<Output = ()> {
        // If the journal was removed, shipment numbers have started again from the beginning.
        let last_stored = last_stored.min(outbox.last_offered());
        let file_interval = file.as_ref().map_or(WRITE_INTERVAL, |file| file.interval);
        // The lock keeps an earlier report from replacing a later one.
        let file = file.map(|file| Arc::new(Mutex::new(file)));
        async move {
            let buffering = async {
                while let Some(shipment) = outbox.next().await {
                    if shipment.number() <= last_stored {
                        shipment.ack();
                    } else {
                        self.add(&shipment, &redaction);
                    }
                    tokio::task::coop::consume_budget().await;
                }
            };
            let writing = async {
                let mut writes = every(WRITE_INTERVAL);
                let mut files = every(file_interval);
                loop {
                    tokio::select! {
                        _ = writes.tick() => self.spawn_write(None).await,
                        _ = files.tick(), if file.is_some() => self.spawn_write(file.clone()).await,
                    }
                }
            };
            tokio::select! { () = buffering => {}, () = writing => {} }
            self.spawn_write(file).await;
        }
    }

    fn add(&self, shipment: &ShipmentHandle, redaction: &Redaction) {
        let (reporter, mut buffer) = (self.reporter.get(), self.buffer.lock());
        for case in &shipment.cases {
            if contain(|| buffer.add_redacted(&reporter, case, redaction)).is_none() {
                let cause = "adding a case to the report panicked";
                self.metrics.dropped(case.evaluations.len(), DropReason::InternalError, cause);
            }
        }
        buffer.shipment = Some(shipment.number());
    }

    async fn spawn_write(self: &Arc<Self>, file: Option<Arc<Mutex<ReportFile>>>) {
        let writer = Arc::clone(self);
        let write = move || {
            writer.write();
            if let Some(file) = file.as_deref().map(Mutex::lock)
                && let Err(error) = writer.write_file(&file)
            {
                tracing::error!("cannot write the report {}: {error}", file.path.display());
            }
        };
        let _ = tokio::task::spawn_blocking(write).await;
    }

    /// Moves the buffered cases to the history. It blocks.
    pub(super) fn write(&self) {
        let acker = self.acker.lock();
        let buffer = std::mem::take(&mut *self.buffer.lock());
        match self.history.write(&buffer, Time::wall()) {
            Ok(()) => self.metrics.answered(buffer.evaluations, &ExportResponse::default()),
            Err(error) => {
                self.metrics.dropped(buffer.evaluations, DropReason::Refused, &error.to_string());
            }
        }
        buffer.shipment.inspect(|&number| acker.ack_through(number));
    }

    /// Replaces the file atomically, so that a reader never finds half of one.
    fn write_file(&self, file: &ReportFile) -> Result<(), Box<dyn std::error::Error>> {
        let report = PageData::load(&file.state, Selection::last(file.window))?.full_report()?;
        let directory = file.path.parent().unwrap_or(Path::new(""));
        let mut temporary = tempfile::NamedTempFile::new_in(Path::new(".").join(directory))?;
        temporary.write_all(file.format.render(&report).as_bytes())?;
        Ok(temporary.persist(&file.path).map(drop)?)
    }
}

/// Ticks first after one `period`, which is capped so that a deadline cannot overflow.
fn every(period: Duration) -> Interval {
    let period = period.min(Duration::from_secs(365 * 86_400));
    let mut ticks = interval(period);
    ticks.reset();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
