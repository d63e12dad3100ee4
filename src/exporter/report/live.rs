//! Gathers shipments in memory, and writes them to the history now and then, and before each read.
//!
//! Invariant: a shipment is settled only once it is written, and its number is written with it, so
//! one that the journal replays after a crash is counted once.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::scene::Scene;
use super::selection::Selection;
use crate::clock::Time;
use crate::delivery::{Outbox, Parcel, Settler};
use crate::exporter::counters::{DropReason, Tally};
use crate::exporter::{Readiness, Shared};
use crate::otlp::response::ExportResponse;
use crate::redact::Redaction;
use crate::report::Reporter;
use crate::report::format::Format;
use crate::report::history::{Gathered, History};
use crate::telemetry::Telemetry;

const WRITE_INTERVAL: Duration = Duration::from_secs(10);

/// The reporter of the config that is running, which a reload replaces.
#[derive(Clone, Default)]
pub(crate) struct CurrentReporter(Arc<RwLock<Arc<Reporter>>>);

impl CurrentReporter {
    /// Reports by `reporter` from now on.
    pub(crate) fn replace(&self, reporter: Reporter) {
        *self.0.write() = Arc::new(reporter);
    }

    pub(super) fn get(&self) -> Arc<Reporter> {
        Arc::clone(&self.0.read())
    }
}

pub(super) struct ReportFile {
    pub path: PathBuf,
    pub format: Format,
    pub interval: Duration,
    pub window: Duration,
}

/// What the lane and the page share.
pub(super) struct Live {
    pub history: History,
    pub reporter: CurrentReporter,
    pub telemetry: Arc<Telemetry>,
    pub readiness: Readiness,
    pub started: Time,
    gathered: Mutex<Gathered>,
    /// Held through a write, so that writes keep the order of shipments.
    settler: Mutex<Settler>,
    tally: Tally,
}

impl Live {
    pub(super) fn new(history: History, settler: Settler, tally: Tally, shared: &Shared) -> Self {
        Self {
            history,
            reporter: shared.reporter.clone(),
            telemetry: Arc::clone(&shared.telemetry),
            readiness: shared.readiness.clone(),
            started: Time::now(),
            gathered: Mutex::default(),
            settler: Mutex::new(settler),
            tally,
        }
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
                        parcel.settle();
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

    fn gather(&self, parcel: &Parcel, redaction: &Redaction) {
        let (reporter, mut gathered) = (self.reporter.get(), self.gathered.lock());
        parcel.cases.iter().for_each(|case| gathered.add(&reporter, &redaction.case(case)));
        gathered.shipment = Some(parcel.number());
    }

    async fn write_aside(self: &Arc<Self>, file: Option<Arc<Mutex<ReportFile>>>) {
        let live = Arc::clone(self);
        let write = move || {
            live.write();
            if let Some(file) = file.as_deref().map(Mutex::lock)
                && let Err(error) = live.write_file(&file)
            {
                tracing::error!("cannot write the report {}: {error}", file.path.display());
            }
        };
        let _ = tokio::task::spawn_blocking(write).await;
    }

    /// Moves what is gathered to the history. It blocks.
    pub(super) fn write(&self) {
        let settler = self.settler.lock();
        let gathered = std::mem::take(&mut *self.gathered.lock());
        match self.history.write(&gathered, Time::now()) {
            Ok(()) => self.tally.answered(gathered.evaluations, &ExportResponse::default()),
            Err(error) => {
                self.tally.dropped(gathered.evaluations, DropReason::Refused, &error.to_string());
            }
        }
        gathered.shipment.inspect(|&number| settler.settle_through(number));
    }

    /// Replaces the file whole, so that a reader never finds half of one.
    fn write_file(&self, file: &ReportFile) -> Result<(), Box<dyn std::error::Error>> {
        let report = Scene::load(self, Selection::last(file.window))?.full_report()?;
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
