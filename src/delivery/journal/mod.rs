//! A log of the requests that were acknowledged, and of the shipments that took their spans.
//!
//! Invariant: after a restart, each journaled span either lies in a recorded shipment, with its
//! scores, or waits to be assembled again. If it does both, it is marked as sent.
//! Invariant: space is reused only after the records that make it unnecessary have been synced.

mod backlog;
mod checkpoint;
mod cursors;
mod index;
mod pending;
mod record;
mod recovery;
mod scan;
mod segment;
mod snapshot;
mod space;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use prost::Message;
use tokio::sync::watch;

pub(super) use self::backlog::BacklogReader;
pub(crate) use self::cursors::{Fingerprints, RetiredCursor};
pub(super) use self::cursors::{Retention, Run, cursor_name};
use self::record::{Carried, StoredShipment};
pub use self::recovery::Recovered;
pub(super) use self::segment::Position;
use self::segment::{Header, RecordKind};
pub(crate) use self::snapshot::Snapshot;
use self::writer::Writer;
use super::storage::SyncPolicy;
use crate::model::shipment::Shipment;
use crate::otlp::{LogRecord, Request, Signal, Span, TraceId};
use crate::telemetry::{Telemetry, Throttle};
use crate::util::clock::Time;
use crate::util::memory::Memory;

/// The settings that are fixed while a journal is open.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// How large it may grow.
    pub max_bytes: u64,
    /// When it is forced to disk.
    pub sync: SyncPolicy,
    /// How long most traces stay open. Spans that wait longer are moved forward to free their segment.
    pub usual_wait: Duration,
}

/// The journal has no space for a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Full;

/// The journal of one storage directory.
pub struct Journal {
    settings: Settings,
    writer: Mutex<Writer>,
    checkpoint_file: File,
    /// Held during a round of upkeep.
    upkeep: Mutex<()>,
    /// Held during a sync, so that no caller returns while another is still syncing its records.
    syncing: Mutex<()>,
    /// Wakes the upkeep thread.
    wake_upkeep: Sender<()>,
    upkeep_wakeups: Receiver<()>,
    /// The shipments up to this number hold space that requests need, or soon will.
    overflow: watch::Sender<u64>,
    memory: Memory,
    metrics: Metrics,
}

struct Metrics {
    bytes: IntGauge,
    damaged: IntCounter,
    errors: IntCounter,
    replayed: IntCounter,
    error_log: Throttle,
}

impl Metrics {
    fn new(telemetry: &Telemetry) -> Self {
        Self {
            bytes: telemetry
                .gauge("evalcol_journal_bytes", "Bytes of the journal that are in use."),
            damaged: telemetry.counter(
                "evalcol_journal_damaged_total",
                "Damaged stretches of the journal that were skipped.",
            ),
            errors: telemetry.counter(
                "evalcol_journal_errors_total",
                "Writes and syncs of the journal that failed.",
            ),
            replayed: telemetry.counter(
                "evalcol_spans_replayed_total",
                "Spans that were read back from the journal.",
            ),
            error_log: Throttle::new(Duration::from_secs(10)),
        }
    }

    fn note_error(&self, error: &io::Error) {
        self.errors.inc();
        if self.error_log.allows(Time::now()) {
            tracing::error!("storage: cannot write the journal: {error}");
        }
    }

    fn note_damage(&self, at: Position) {
        self.damaged.inc();
        tracing::error!(
            "storage: skipping damage in journal segment {} at byte {}",
            at.segment(),
            at.offset()
        );
    }
}

impl Journal {
    /// The settings that it was opened with.
    pub(crate) fn settings(&self) -> Settings {
        self.settings
    }

    /// Writes `request` and gives its items serial numbers. `evidence` lists the log records that
    /// traces will keep.
    pub fn record_request(&self, request: &Request, evidence: &[LogRecord]) -> Result<(), Full> {
        let (body, items) =
            (request.body(), if request.signal() == Signal::Traces { request.items() } else { 1 });
        let header = Header::new(RecordKind::of(request.signal()), items as u64, body);
        let mut writer = self.writer.lock();
        if !self.has_capacity(&writer, header.frame_bytes().into()) {
            writer.refused_bytes = writer.refused_bytes.max(Some(header.frame_bytes()));
            self.publish_overflow(&mut writer);
            let _ = self.wake_upkeep.try_send(());
            return Err(Full);
        }
        let position = self.append(&mut writer, header, body).ok_or(Full)?;
        // A smaller record, such as a shipment, may fit on a disk that takes no request.
        if writer.failed_bytes.take().is_some() {
            self.publish_overflow(&mut writer);
        }
        writer.checkpoint.last_request = Time::wall().0;
        request.set_first_serial(writer.index.add(
            position,
            (0..items as u32).collect(),
            body.len(),
        ));
        if let Some(live) = writer.index.segments.get_mut(&position.segment()) {
            live.evidence.extend(evidence.iter().map(|log| Arc::downgrade(&log.0)));
        }
        Ok(())
    }

    /// Notes the traces that are about to be released without some of their spans.
    pub(crate) fn record_lost(&self, traces: &[TraceId]) {
        let mut writer = self.writer.lock();
        writer.unsynced.lost = true;
        if let Err(error) = writer.lost.append(traces, (self.settings.max_bytes / 64).min(2 << 20))
        {
            self.metrics.note_error(&error);
            self.note_incomplete(&mut writer);
        }
    }

    /// Keeps the evidence of unfinished traces for the next start.
    pub(crate) fn keep_evidence(&self, logs: Vec<LogRecord>) {
        self.writer.lock().index.kept_evidence.extend(logs);
    }

    /// Stops keeping spans that have been sent, and will never be scored.
    pub(crate) fn discard_sent(&self, spans: &[Span]) {
        let serials = Vec::from_iter(spans.iter().map(Span::serial));
        let mut writer = self.writer.lock();
        let from = writer.index.take(&serials, 0);
        let body = Carried { from, ..Carried::default() }.encode_to_vec();
        self.append(&mut writer, Header::new(RecordKind::Carried, 0, &body), &body);
    }

    /// Writes `shipment`, and calls `enqueue` before any later one is written.
    ///
    /// `enqueue` gets the shipment's number, counted from 1, and its position unless the write
    /// failed. It also gets a function that acks the shipment for an idle exporter without any I/O.
    pub(super) fn record_shipment(
        &self,
        shipment: &Shipment,
        enqueue: impl FnOnce(u64, Option<Position>, &mut dyn FnMut(&str)),
    ) {
        let (mut body, mut rest) = StoredShipment::begin(shipment);
        let spans = shipment
            .unscored
            .iter()
            .chain(shipment.exported_cases().flat_map(|case| case.trace.spans()));
        let mut serials = Vec::with_capacity(shipment.span_count() + shipment.passthrough.len());
        spans.for_each(|span| serials.push(span.serial()));
        serials.extend(shipment.passthrough.iter().map(Request::serial));
        let mut writer = self.writer.lock();
        writer.last_shipment += 1;
        let number = writer.last_shipment;
        let max_kept =
            self.memory.plan().recovered_cases.min((self.settings.max_bytes / 8) as usize);
        let (keep, progress) =
            writer.index.pending.track(shipment, &mut serials, max_kept, &self.memory);
        (rest.items, rest.progress) = (writer.index.take(&serials, keep), progress);
        writer.index.note_shipment(rest.items.records.iter().copied().map(Position), number);
        rest.encode_raw(&mut body);
        let position =
            self.append(&mut writer, Header::new(RecordKind::Shipment, number, &body), &body);
        match position {
            Some(position) => writer.index.note_shipment([position].into_iter(), number),
            None => self.note_incomplete(&mut writer),
        }
        if let Some(progress) = &rest.progress {
            let head = writer.head.segment();
            writer.index.note_progress(progress, head);
        }
        writer.end_retired_backlogs();
        enqueue(number, position, &mut |exporter| {
            if let Some(cursor) = writer.checkpoint.cursors.get_mut(exporter) {
                *cursor = number;
            }
        });
    }

    /// Counts a shipment that was read back and is handed to an exporter.
    pub(super) fn count_replayed(&self, shipment: &Shipment) {
        self.metrics.replayed.inc_by(shipment.span_count() as u64);
    }

    /// Forces everything that has been written to disk. It blocks.
    pub(crate) fn sync(&self) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        let (unsynced, directory, lost) = {
            let mut writer = self.writer.lock();
            let unsynced = std::mem::take(&mut writer.unsynced);
            let lost = unsynced.lost.then(|| writer.lost.file.try_clone());
            (unsynced, writer.directory.clone(), lost)
        };
        let synced = (|| {
            lost.map_or(Ok(()), |file| file?.sync_data())?;
            unsynced.segments.iter().try_for_each(|segment| segment.file.sync_data())?;
            if unsynced.directory { File::open(directory)?.sync_all() } else { Ok(()) }
        })();
        synced.inspect_err(|error| {
            self.metrics.note_error(error);
            // Otherwise the next sync would find nothing to do, and report these writes as durable.
            let mut writer = self.writer.lock();
            writer.unsynced.add(unsynced);
            if self.settings.sync == SyncPolicy::Always {
                writer.failed_bytes.get_or_insert(0);
            }
        })
    }

    fn append(&self, writer: &mut Writer, header: Header, body: &[u8]) -> Option<Position> {
        let before = writer.head.segment();
        let appended = writer
            .append(header, body, Time::now())
            .inspect_err(|error| self.metrics.note_error(error));
        if appended.is_err() {
            writer.failed_bytes = writer.failed_bytes.max(Some(header.frame_bytes()));
            // On a full disk this file cannot grow, but a spare can be written over.
            writer.is_sealed |= !writer.spares.is_empty();
        }
        if appended.is_err() || writer.head.segment() != before {
            let _ = self.wake_upkeep.try_send(());
        }
        self.publish_overflow(writer);
        appended.ok()
    }

    fn note_incomplete(&self, writer: &mut Writer) {
        writer.checkpoint.incomplete_through = Some(writer.head.segment());
        self.write_checkpoint(writer);
    }

    fn write_checkpoint(&self, writer: &mut Writer) {
        writer.checkpoint.written = writer.head.0;
        if let Err(error) = writer.checkpoint.write(&self.checkpoint_file) {
            self.metrics.note_error(&error);
        }
    }
}
