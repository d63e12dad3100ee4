//! A log of the requests that were acknowledged, and of the shipments in which their spans left.
//!
//! Invariant: after a restart, each journaled span either lies in a recorded shipment, with its
//! scores, or waits to be assembled again; never both.
//! Invariant: space is reused only after a sync has made durable whatever says that it is not needed.

mod backlog;
mod checkpoint;
mod ledger;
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

pub(crate) use backlog::Backlog;
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use prost::Message;
use record::StoredShipment;
pub use recovery::Recovered;
pub(crate) use segment::Position;
use segment::{Header, Kind};
use writer::Writer;

use super::storage::SyncPolicy;
use crate::model::shipment::Shipment;
use crate::otlp::{LogRecord, Request, Signal, TraceId};
use crate::telemetry::{Telemetry, Throttle};
use crate::util::clock::Time;
use crate::util::memory::Memory;

/// What is fixed while a journal is open.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// How large it may grow.
    pub max_bytes: u64,
    /// When it is forced to disk.
    pub sync: SyncPolicy,
    /// How long most traces stay open. Spans that wait longer are moved forward to free their segment.
    pub usual_wait: Duration,
}

/// The journal has no room for a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Full;

/// Where a shipment was recorded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Receipt {
    /// Shipments are numbered from 1, in the order recorded.
    pub number: u64,
    /// `None` if it could not be written.
    pub position: Option<Position>,
}

/// The journal of one storage directory.
pub struct Journal {
    settings: Settings,
    writer: Mutex<Writer>,
    checkpoint_file: File,
    /// Each exporter, and whether segments are kept for it.
    enrolled: Mutex<Vec<(String, bool)>>,
    /// Held through a round of upkeep.
    upkeep: Mutex<()>,
    /// Held through a sync, so that nobody takes another's unfinished sync for their own.
    syncing: Mutex<()>,
    /// Wakes the upkeep thread.
    nudge: Sender<()>,
    nudges: Receiver<()>,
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
        writer.has_failed || !self.has_room(&writer, 0)
    }

    /// Whether requests are refused, or soon will be unless space is freed.
    pub(crate) fn is_nearly_full(&self) -> bool {
        let writer = self.writer.lock();
        writer.has_failed || !self.has_room(&writer, self.settings.max_bytes / 8)
    }

    /// Whether a request of `bytes` would be refused, and only traces that are still open can free space.
    pub(crate) fn is_full_of_open_traces(&self, bytes: usize) -> bool {
        let mut writer = self.writer.lock();
        // Upkeep clears waste by moving spans, unless it cannot write.
        (writer.has_failed || !(self.has_room(&writer, bytes as u64) || writer.is_mostly_waste(0)))
            && self.settled(&writer) == writer.last_shipment
            && writer.ledger.segments.values_mut().next().is_some_and(ledger::Live::is_awaited)
    }

    /// Requests stop short of the limit, since the shipments of traces that are open must still fit.
    /// A journal that holds next to nothing takes a request of any size, or that one would never get in.
    fn has_room(&self, writer: &Writer, bytes: u64) -> bool {
        let used = writer.ledger.used_bytes();
        used + bytes.max(writer.segment_bytes.into()) <= self.settings.max_bytes / 8 * 7
            || used <= 2 * u64::from(writer.segment_bytes)
    }

    /// Writes `request` and gives its items their serials. `evidence` are those of its logs that traces will keep.
    pub fn record_request(&self, request: &Request, evidence: &[LogRecord]) -> Result<(), Full> {
        let (body, items) =
            (request.body(), if request.signal() == Signal::Traces { request.items() } else { 1 });
        let header = Header::new(Kind::of(request.signal()), items as u64, body);
        let mut writer = self.writer.lock();
        if !self.has_room(&writer, header.frame_bytes().into()) {
            let _ = self.nudge.try_send(());
            return Err(Full);
        }
        let position = self.append(&mut writer, header, body).ok_or(Full)?;
        writer.checkpoint.last_request = Time::now().0;
        request.number_from(writer.ledger.add(position, (0..items as u32).collect(), body.len()));
        if let Some(live) = writer.ledger.segments.get_mut(&position.segment()) {
            live.evidence.extend(evidence.iter().map(|log| Arc::downgrade(&log.0)));
        }
        Ok(())
    }

    /// Notes traces whose spans are about to leave without the rest.
    pub(crate) fn record_lost(&self, traces: &[TraceId]) {
        let mut writer = self.writer.lock();
        writer.unsynced.lost = true;
        if let Err(error) = writer.lost.append(traces, (self.settings.max_bytes / 64).min(2 << 20))
        {
            self.metrics.note_error(&error);
            self.note_incomplete(&mut writer);
        }
    }

    /// Writes `shipment`, and calls `queue` with it before any later one is written. That is also
    /// given a way to settle the shipment for exporters that have nothing to do, at no cost in I/O.
    pub(crate) fn record_shipment(
        &self,
        shipment: &Shipment,
        queue: impl FnOnce(Receipt, &mut dyn FnMut(&str)),
    ) {
        let (mut body, mut rest) = StoredShipment::begin(shipment);
        let spans = shipment
            .unscored
            .iter()
            .chain(shipment.departing_cases().flat_map(|case| case.trace.spans()));
        let mut serials = Vec::with_capacity(shipment.span_count() + shipment.passthrough.len());
        spans.for_each(|span| serials.push(span.serial()));
        serials.extend(shipment.passthrough.iter().map(Request::serial));
        let mut writer = self.writer.lock();
        writer.last_shipment += 1;
        let number = writer.last_shipment;
        rest.items = writer.ledger.take(serials.into_iter(), number);
        rest.encode_raw(&mut body);
        let position = self.append(&mut writer, Header::new(Kind::Shipment, number, &body), &body);
        match position {
            Some(position) => writer.ledger.note_shipment([position].into_iter(), number),
            None => self.note_incomplete(&mut writer),
        }
        queue(Receipt { number, position }, &mut |exporter| {
            writer
                .checkpoint
                .cursors
                .get_mut(exporter)
                .into_iter()
                .for_each(|cursor| *cursor = number);
        });
    }

    /// Adds an exporter, and gives the shipment up to which it has settled all and the last one recorded.
    ///
    /// An exporter that is new takes over from those that carried traffic, so renaming one loses nothing.
    pub(crate) fn enrol(&self, exporter: &str, keeps_segments: bool) -> (u64, u64) {
        self.enrolled.lock().push((exporter.to_owned(), keeps_segments));
        let Writer { checkpoint, last_shipment, .. } = &mut *self.writer.lock();
        let cursor = checkpoint.cursors.entry(exporter.to_owned()).or_insert(checkpoint.settled);
        if keeps_segments {
            *cursor = checkpoint.settled.max(*cursor);
        }
        (*cursor, *last_shipment)
    }

    /// Notes that `exporter` has settled every shipment up to `number`.
    pub(crate) fn settle(&self, exporter: &str, number: u64) {
        let mut writer = self.writer.lock();
        if let Some(cursor) =
            writer.checkpoint.cursors.get_mut(exporter).filter(|cursor| **cursor < number)
        {
            *cursor = number;
            self.write_checkpoint(&mut writer);
        }
    }

    /// Counts a shipment that was read back and is handed to an exporter.
    pub(crate) fn count_replayed(&self, shipment: &Shipment) {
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
            // Or the next sync would find nothing to do, and vouch for what this one did not write.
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
            let _ = self.nudge.try_send(());
        }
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
