//! A log of the requests that were acknowledged, and of the shipments that took their spans.
//!
//! Invariant: after a restart, each journaled span either lies in a recorded shipment, with its
//! scores, or waits to be assembled again. If it does both, it is marked as sent.
//! Invariant: space is reused only after the records that make it unnecessary have been synced.

mod backlog;
mod checkpoint;
mod index;
mod pending;
mod record;
mod recovery;
mod scan;
mod segment;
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
use self::record::{Carried, StoredShipment};
pub use self::recovery::Recovered;
pub(super) use self::segment::Position;
use self::segment::{Header, RecordKind};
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
    /// Each exporter, and whether segments are kept for it.
    registered: Mutex<Vec<(String, bool)>>,
    /// Held during a round of upkeep.
    upkeep: Mutex<()>,
    /// Held during a sync, so that no caller returns while another is still syncing its records.
    syncing: Mutex<()>,
    /// Wakes the upkeep thread.
    wake_upkeep: Sender<()>,
    upkeep_wakeups: Receiver<()>,
    /// Whether requests are refused, or soon will be unless space is freed.
    is_nearly_full: watch::Sender<bool>,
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

    /// Whether a small request would be refused.
    pub(crate) fn is_full(&self) -> bool {
        let writer = self.writer.lock();
        writer.has_failed || !self.has_capacity(&writer, 0)
    }

    /// Waits until requests are refused, or soon will be unless space is freed.
    pub(crate) async fn nearly_full(&self) {
        // This cannot fail, because `self` keeps the sender alive.
        let _ = self.is_nearly_full.subscribe().wait_for(|&is_nearly_full| is_nearly_full).await;
    }

    /// Updates `is_nearly_full`. It must follow every change to the space in use.
    fn publish_fullness(&self, writer: &Writer) {
        let new = writer.has_failed || !self.has_capacity(writer, self.settings.max_bytes / 8);
        self.is_nearly_full.send_if_modified(|old| std::mem::replace(old, new) != new);
    }

    /// Whether a request of `bytes` would be refused, and only traces that are still open can free space.
    pub(crate) fn is_full_of_open_traces(&self, bytes: usize) -> bool {
        let mut writer = self.writer.lock();
        // Upkeep can free space by compacting, unless it cannot write.
        (writer.has_failed
            || !(self.has_capacity(&writer, bytes as u64) || writer.is_worth_compacting(0)))
            && self.acked(&writer) == writer.last_shipment
            && writer.index.segments.values_mut().next().is_some_and(index::LiveSegment::is_awaited)
    }

    /// Requests are refused before the limit is reached, because the shipments of open traces must
    /// still fit. An almost empty journal takes a request of any size, which would otherwise be
    /// refused for ever.
    fn has_capacity(&self, writer: &Writer, bytes: u64) -> bool {
        let used = writer.index.used_bytes();
        used + bytes.max(writer.segment_bytes.into()) <= self.settings.max_bytes / 8 * 7
            || used <= 2 * u64::from(writer.segment_bytes)
    }

    /// Writes `request` and gives its items serial numbers. `evidence` lists the log records that
    /// traces will keep.
    pub fn record_request(&self, request: &Request, evidence: &[LogRecord]) -> Result<(), Full> {
        let (body, items) =
            (request.body(), if request.signal() == Signal::Traces { request.items() } else { 1 });
        let header = Header::new(RecordKind::of(request.signal()), items as u64, body);
        let mut writer = self.writer.lock();
        if !self.has_capacity(&writer, header.frame_bytes().into()) {
            let _ = self.wake_upkeep.try_send(());
            return Err(Full);
        }
        let position = self.append(&mut writer, header, body).ok_or(Full)?;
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
        enqueue(number, position, &mut |exporter| {
            if let Some(cursor) = writer.checkpoint.cursors.get_mut(exporter) {
                *cursor = number;
            }
        });
    }

    /// Registers an exporter, and returns its cursor and the number of the last shipment.
    ///
    /// A new exporter starts at the lowest cursor of the exporters of traffic, so renaming one
    /// loses nothing.
    pub(super) fn register(&self, exporter: &str, keeps_segments: bool) -> (u64, u64) {
        self.registered.lock().push((exporter.to_owned(), keeps_segments));
        let Writer { checkpoint, last_shipment, .. } = &mut *self.writer.lock();
        let cursor = checkpoint.cursors.entry(exporter.to_owned()).or_insert(checkpoint.acked);
        if keeps_segments {
            *cursor = checkpoint.acked.max(*cursor);
        }
        (*cursor, *last_shipment)
    }

    /// Notes that `exporter` has acked every shipment up to `number`.
    pub(super) fn ack(&self, exporter: &str, number: u64) {
        let mut writer = self.writer.lock();
        if let Some(cursor) =
            writer.checkpoint.cursors.get_mut(exporter).filter(|cursor| **cursor < number)
        {
            *cursor = number;
            self.write_checkpoint(&mut writer);
        }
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
            self.writer.lock().unsynced.add(unsynced);
        })
    }

    fn append(&self, writer: &mut Writer, header: Header, body: &[u8]) -> Option<Position> {
        let before = writer.head.segment();
        let appended = writer
            .append(header, body, Time::now())
            .inspect_err(|error| self.metrics.note_error(error));
        writer.has_failed = appended.is_err();
        // On a full disk this file cannot grow, but a spare can be written over.
        writer.is_sealed |= writer.has_failed && !writer.spares.is_empty();
        if writer.has_failed || writer.head.segment() != before {
            let _ = self.wake_upkeep.try_send(());
        }
        self.publish_fullness(writer);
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
