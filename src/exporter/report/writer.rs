//! Gathers shipments in memory, and writes them to the history now and then, and before each read.
//!
//! Invariant: a shipment is settled only once it is written, and its number is written with it, so
//! one that the journal replays after a crash is counted once.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::delivery::{Acker, Outbox, ShipmentHandle};
use crate::exporter::helper::counters::{DropReason, LaneMetrics};
use crate::otlp::response::ExportResponse;
use crate::redact::Redaction;
use crate::report::CurrentReporter;
use crate::report::format::Format;
use crate::store::{History, WriteBuffer};
use crate::ui::{PageData, PageState, Selection};
use crate::util::clock::Time;

const WRITE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct ReportFile {
    pub path: PathBuf,
    pub format: Format,
    pub interval: Duration,
    pub window: Duration,
    pub source: Arc<PageState>,
}

/// Buffers the cases of an outbox, and writes them to the history.
pub(super) struct HistoryWriter {
    history: Arc<History>,
    reporter: CurrentReporter,
    gathered: Mutex<WriteBuffer>,
    /// Held through a write, so that writes keep the order of shipments.
    acker: Mutex<Acker>,
    tally: LaneMetrics,
}

impl HistoryWriter {
    pub(super) fn new(
        history: Arc<History>,
        acker: Acker,
        tally: LaneMetrics,
        reporter: CurrentReporter,
    ) -> Self {
        Self { history, reporter, gathered: Mutex::default(), acker: Mutex::new(acker), tally }
    }

    /// Runs until `outbox` ends. The history already has the shipments up to `counted`.
    pub(super) fn run(
        self: Arc<Self>,
        mut outbox: Outbox,
        counted: u64,
        redaction: Redaction,
        file: Option<ReportFile>,
    ) -> impl Future<Output = ()> {
        // A journal that was removed numbers its shipments afresh.
        let counted = counted.min(outbox.last_offered());
        let file_interval = file.as_ref().map_or(WRITE_INTERVAL, |file| file.interval);
        // Locked while it is written, so that an earlier report cannot replace the last.
        let file = file.map(|file| Arc::new(Mutex::new(file)));
        async move {
            let gathering = async {
                while let Some(parcel) = outbox.next().await {
                    if parcel.number() <= counted {
                        parcel.ack();
                    } else {
                        self.gather(&parcel, &redaction);
                    }
                    tokio::task::coop::consume_budget().await;
                }
            };
            let writing = async {
                let mut writes = every(WRITE_INTERVAL);
                let mut files = every(file_interval);
                loop {
                    tokio::select! {
                        _ = writes.tick() => self.write_aside(None).await,
                        _ = files.tick(), if file.is_some() => self.write_aside(file.clone()).await,
                    }
                }
            };
            tokio::select! { () = gathering => {}, () = writing => {} }
            self.write_aside(file).await;
        }
    }

    fn gather(&self, parcel: &ShipmentHandle, redaction: &Redaction) {
        let (reporter, mut gathered) = (self.reporter.get(), self.gathered.lock());
        parcel.cases.iter().for_each(|case| gathered.add(&reporter, &redaction.case(case)));
        gathered.shipment = Some(parcel.number());
    }

    async fn write_aside(self: &Arc<Self>, file: Option<Arc<Mutex<ReportFile>>>) {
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

    /// Moves what is gathered to the history. It blocks.
    pub(super) fn write(&self) {
        let acker = self.acker.lock();
        let gathered = std::mem::take(&mut *self.gathered.lock());
        match self.history.write(&gathered, Time::now()) {
            Ok(()) => self.tally.answered(gathered.evaluations, &ExportResponse::default()),
            Err(error) => {
                self.tally.dropped(gathered.evaluations, DropReason::Refused, &error.to_string());
            }
        }
        gathered.shipment.inspect(|&number| acker.ack_through(number));
    }

    /// Replaces the file whole, so that a reader never finds half of one.
    fn write_file(&self, file: &ReportFile) -> Result<(), Box<dyn std::error::Error>> {
        let report = PageData::load(&file.source, Selection::last(file.window))?.full_report()?;
        let directory = file.path.parent().unwrap_or(Path::new(""));
        let mut fresh = tempfile::NamedTempFile::new_in(Path::new(".").join(directory))?;
        fresh.write_all(file.format.render(&report).as_bytes())?;
        Ok(fresh.persist(&file.path).map(drop)?)
    }
}

fn every(period: Duration) -> Interval {
    let period = period.min(Duration::from_secs(365 * 86_400));
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
