//! Opens a journal and works out what the last process left undone.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use bytes::Bytes;
use indexmap::IndexMap;
use parking_lot::Mutex;
use prost::Message;

use super::backlog::{Backlog, request_in};
use super::checkpoint::{Checkpoint, LostTraces};
use super::ledger::{Ledger, Live};
use super::record::{Carried, Evidence, References, StoredShipment, evidence_key};
use super::segment::{Header, Kind, Position, Segment};
use super::writer::Writer;
use super::{Journal, Metrics, Settings, upkeep};
use crate::case::{self, feedback};
use crate::clock::Time;
use crate::memory::Memory;
use crate::otlp::{LogRecord, Request, Signal, Span, TraceId};
use crate::shipment::Stage;
use crate::storage::{Storage, StorageError, SyncPolicy, create_private_directory, open_private};
use crate::telemetry::Telemetry;
use crate::trace::Trace;

const FORMAT: &str = "evalcol journal 1\n";
/// How many spans of the last shipments are read back, so that a sender's retry of one is known for a repeat.
const REMEMBERED_SPANS: usize = 20_000;
const REMEMBERED_SHIPMENTS: usize = 2_000;
/// Senders that were heard this recently may have gone on sending while the ports were closed.
const SENDERS_STAY: Duration = Duration::from_secs(24 * 3600);

/// What the last process left.
#[derive(Debug, Default)]
pub struct Recovered {
    /// Spans that had not left.
    pub spans: Vec<Span>,
    /// The evidence of traces that had not left.
    pub(crate) evidence: Vec<LogRecord>,
    /// Logs and metrics that had not been passed on.
    pub passthrough: Vec<Request>,
    /// The cases that left last.
    pub(crate) departed: Vec<Trace>,
    /// The feedback that was counted last.
    pub(crate) feedback: feedback::Seen,
    /// Traces that are known, or after damage suspected, to have lost spans.
    pub(crate) lost: Vec<TraceId>,
    /// Whether senders may be retrying what that process did not acknowledge, or what found no process.
    pub(crate) expect_retries: bool,
}

impl Journal {
    /// Opens or creates the journal in `storage`. What it holds of open traces is counted against `memory`.
    pub fn open(
        storage: &Storage,
        settings: Settings,
        memory: &Memory,
        telemetry: &Telemetry,
    ) -> Result<(Arc<Self>, Recovered), StorageError> {
        let directory = storage.path().join("journal");
        Self::open_directory(&directory, settings, memory, Metrics::new(telemetry))
            .map_err(|error| StorageError::Unusable(directory, error))
    }

    fn open_directory(
        directory: &Path,
        settings: Settings,
        memory: &Memory,
        metrics: Metrics,
    ) -> io::Result<(Arc<Self>, Recovered)> {
        create_private_directory(directory)?;
        check_format(&directory.join("format"))?;
        let checkpoint_file = open_private(&directory.join("checkpoint"))?;
        let mut checkpoint = Checkpoint::read(&checkpoint_file)?.unwrap_or_else(|| {
            metrics.damaged.inc();
            tracing::error!("storage: the journal's checkpoint is damaged, so all that it holds is delivered again");
            Checkpoint { is_running: true, incomplete_through: Some(0), ..Checkpoint::default() }
        });
        let state = ScanState { evidence_room: memory.limit() / 3 * 2, ..ScanState::default() };
        let mut scan = Scan { metrics: &metrics, floor: checkpoint.floor, state };
        for segment in Segment::list(directory)? {
            if segment.number < checkpoint.floor {
                fs::remove_file(&segment.path)?
            } else {
                scan.segment(segment)?
            }
        }
        scan.expect_end(Position(checkpoint.written));
        let mut scan = scan.state;

        let (lost, lost_ids) = LostTraces::open(directory)?;
        let mut recovered = Recovered {
            lost: lost_ids,
            expect_retries: checkpoint.is_running
                || Time::now() - Time(checkpoint.last_request) < SENDERS_STAY,
            ..Recovered::default()
        };
        scan.take_waiting(&mut recovered, memory);
        metrics.replayed.inc_by(recovered.spans.len() as u64);
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let lost_power = !checkpoint.unsynced_boot.is_empty() && checkpoint.unsynced_boot != boot;
        let is_in_doubt =
            scan.is_damaged || lost_power || checkpoint.incomplete_through.take().is_some();
        checkpoint.is_running = true;
        checkpoint.unsynced_boot =
            if settings.sync == SyncPolicy::Always { String::new() } else { boot };

        let (nudge, nudges) = crossbeam_channel::bounded(1);
        let writer = Writer {
            directory: directory.to_owned(),
            segment_bytes: (settings.max_bytes / 32).min(16 << 20) as u32,
            last_shipment: checkpoint
                .cursors
                .values()
                .copied()
                .fold(scan.last_shipment.max(checkpoint.settled), u64::max),
            head: scan.end.max(Position::new(
                checkpoint.floor.saturating_sub(1).max(Position(checkpoint.written).segment()),
                0,
            )),
            ledger: scan.ledger,
            checkpoint,
            lost,
            is_sealed: true,
            has_failed: false,
            spares: Vec::new(),
            unsynced: <_>::default(),
        };
        let journal = Arc::new(Self {
            settings,
            writer: Mutex::new(writer),
            checkpoint_file,
            enrolled: <_>::default(),
            syncing: <_>::default(),
            upkeep: <_>::default(),
            nudge,
            nudges,
            memory: memory.clone(),
            metrics,
        });
        journal.record_lost(&scan.bereft);
        recovered.lost.extend(scan.bereft);
        if is_in_doubt {
            journal.doubt(&mut recovered);
        }
        recovered.departed =
            journal.last_cases(scan.shipments.into(), memory, &mut recovered.feedback);
        // Also shows that the directory can be written, before any sender is told so.
        let mut writer = journal.writer.lock();
        writer.checkpoint.written = writer.head.0;
        writer
            .checkpoint
            .write(&journal.checkpoint_file)
            .and_then(|()| journal.checkpoint_file.sync_data())?;
        drop(writer);
        Ok((journal, recovered))
    }

    /// Starts syncing and reusing space. Every exporter must have been enrolled.
    pub(crate) fn start_upkeep(self: &Arc<Self>) -> io::Result<()> {
        let (journal, nudges) = (Arc::downgrade(self), self.nudges.clone());
        thread::Builder::new()
            .name("journal".into())
            .spawn(move || upkeep::run(&journal, &nudges))
            .map(drop)
    }

    /// What is missing may have belonged to any trace that is open, so none of them can be called complete.
    fn doubt(&self, recovered: &mut Recovered) {
        let spans = recovered.spans.iter().map(Span::trace_id);
        let mut open: Vec<_> =
            spans.chain(recovered.evidence.iter().filter_map(LogRecord::trace_id)).collect();
        open.sort_unstable();
        open.dedup();
        tracing::warn!(
            "storage: the journal may lack records, so its {} open traces will leave as partial",
            open.len()
        );
        self.record_lost(&open);
        recovered.lost.extend(open);
    }

    fn last_cases(
        self: &Arc<Self>,
        shipments: Vec<(Arc<Segment>, u32, Header)>,
        memory: &Memory,
        seen: &mut feedback::Seen,
    ) -> Vec<Trace> {
        let mut backlog = Backlog::new(Arc::clone(self), memory.clone(), Position::default());
        let (mut cases, mut spans, mut bytes) = (Vec::new(), 0, 0);
        for (segment, offset, header) in shipments.into_iter().rev() {
            if spans > REMEMBERED_SPANS || bytes > memory.limit() / 8 {
                break;
            }
            for case in
                backlog.read(&segment, offset, header).iter().flat_map(|shipment| &shipment.cases)
            {
                if case.stage == Stage::Late {
                    if feedback::is_event(case.trace.root()) {
                        seen.note(case.trace.root());
                    }
                    continue;
                }
                (spans, bytes) = (spans + case.trace.spans().len(), bytes + case.trace.footprint());
                cases.push(case.trace.clone());
            }
        }
        cases.reverse();
        cases
    }
}

fn check_format(path: &Path) -> io::Result<()> {
    let mut file = open_private(path)?;
    match io::read_to_string(&file)?.as_str() {
        "" => file.write_all(FORMAT.as_bytes()).and_then(|()| file.sync_data()),
        FORMAT => Ok(()),
        other => Err(io::Error::other(format!(
            "it has the format {:?}, and this version reads {:?}",
            other.trim(),
            FORMAT.trim()
        ))),
    }
}

/// One pass over the segments, oldest first.
struct Scan<'a> {
    metrics: &'a Metrics,
    floor: u32,
    state: ScanState,
}

#[derive(Default)]
struct ScanState {
    ledger: Ledger,
    /// For each record with items that no shipment has taken so far: which, and how many.
    waiting: BTreeMap<Position, (Vec<bool>, usize)>,
    evidence: IndexMap<u64, (Position, LogRecord)>,
    evidence_bytes: usize,
    /// No more than this was held. The journal may have more, since it is not told of evidence that found no case.
    evidence_room: usize,
    /// Traces whose evidence was left out for lack of room.
    bereft: Vec<TraceId>,
    shipments: std::collections::VecDeque<(Arc<Segment>, u32, Header)>,
    last_shipment: u64,
    /// The end of the last sound record.
    end: Position,
    is_damaged: bool,
}

impl Scan<'_> {
    fn segment(&mut self, segment: Segment) -> io::Result<()> {
        let (number, size) = (segment.number, segment.file.metadata()?.len() as u32);
        let live = Live::new(segment, 0, size, Time::now());
        let segment = Arc::clone(&live.segment);
        self.state.ledger.segments.insert(number, live);
        let mut next = 0;
        while let Some((offset, header)) = segment.next_header(next) {
            let position = Position::new(number, offset);
            if offset > next {
                self.note_damage(Position::new(number, next));
            }
            next = offset.saturating_add(header.frame_bytes());
            if segment
                .body(offset, header)
                .and_then(|body| self.record(&segment, position, header, body))
                .is_none()
            {
                self.note_damage(position);
            }
            self.state.end = Position::new(number, next);
        }
        self.state.end = Position::new(number, next).max(self.state.end);
        self.state.ledger.segments.entry(number).and_modify(|live| live.end = next);
        Ok(())
    }

    /// Records are known to have reached `end`.
    fn expect_end(&mut self, end: Position) {
        let reached = self.state.ledger.segments.get(&end.segment()).map_or(0, |live| live.end);
        if end.segment() >= self.floor && reached < end.offset() {
            self.note_damage(Position::new(end.segment(), reached));
        }
    }

    fn note_damage(&mut self, at: Position) {
        self.state.is_damaged = true;
        self.metrics.note_damage(at);
    }

    fn record(
        &mut self,
        segment: &Arc<Segment>,
        position: Position,
        header: Header,
        body: Bytes,
    ) -> Option<()> {
        let state = &mut self.state;
        match header.kind {
            Kind::Start => self.expect_end(Position(header.tag)),
            Kind::Traces | Kind::Metrics => state.add_items(position, header),
            Kind::Logs => {
                state.add_items(position, header);
                let request = request_in(header.kind, body)?;
                state.add_evidence(position, case::evidence_in(&request));
            }
            Kind::Evidence => state.add_evidence(
                position,
                Evidence::decode(body).ok()?.logs.into_iter().map(|log| LogRecord(log.into())),
            ),
            Kind::Carried => {
                state.remove_items(&Carried::decode(body).ok()?.from);
                state.add_items(position, header);
            }
            Kind::Shipment => {
                let StoredShipment { items, cases, .. } = StoredShipment::decode(body).ok()?;
                state.remove_items(&items);
                cases
                    .iter()
                    .flat_map(|case| &case.evidence)
                    .for_each(|&key| state.remove_evidence(key));
                state.ledger.note_shipment(
                    items.records.into_iter().map(Position).chain([position]),
                    header.tag,
                );
                state.last_shipment = header.tag;
                state.shipments.push_back((Arc::clone(segment), position.offset(), header));
                if state.shipments.len() > REMEMBERED_SHIPMENTS {
                    state.shipments.pop_front();
                }
            }
        }
        Some(())
    }
}

impl ScanState {
    fn add_items(&mut self, position: Position, header: Header) {
        let count = header.tag.min(header.frame_bytes().into()) as usize;
        self.waiting.insert(position, (vec![true; count], count));
    }

    fn remove_items(&mut self, references: &References) {
        for (position, index) in references.iter() {
            let Some((waits, left)) = self.waiting.get_mut(&position) else { continue };
            *left -= usize::from(waits.get_mut(index).is_some_and(std::mem::take));
            if *left == 0 {
                self.waiting.remove(&position);
            }
        }
    }

    fn add_evidence(&mut self, position: Position, logs: impl Iterator<Item = LogRecord>) {
        for log in logs.filter(|log| log.trace_id().is_some()) {
            let key = evidence_key(&log);
            self.remove_evidence(key);
            self.evidence_bytes += log.bytes().len();
            self.evidence.insert(key, (position, log));
        }
        while self.evidence_bytes > self.evidence_room {
            self.evidence.sort_by(|_, (left, _), _, (right, _)| left.cmp(right));
            for (_, (_, log)) in self.evidence.drain(..self.evidence.len().div_ceil(4)) {
                self.evidence_bytes -= log.bytes().len();
                self.bereft.extend(log.trace_id());
            }
            self.bereft.dedup();
        }
    }

    fn remove_evidence(&mut self, key: u64) {
        self.evidence_bytes -=
            self.evidence.swap_remove(&key).map_or(0, |(_, log)| log.bytes().len());
    }

    /// Reads back what no shipment took, and enters it in the ledger.
    fn take_waiting(&mut self, recovered: &mut Recovered, memory: &Memory) {
        for (position, (waits, _)) in std::mem::take(&mut self.waiting) {
            let request = self
                .ledger
                .segments
                .get(&position.segment())
                .and_then(|live| live.segment.request_at(position.offset()));
            let Some(request) = request else { continue };
            let indexes: Vec<u32> =
                (0..).zip(waits).filter_map(|(index, waits)| waits.then_some(index)).collect();
            let request = match request.signal() {
                Signal::Traces => {
                    let spans: Vec<Span> =
                        indexes.iter().filter_map(|&index| request.span(index as usize)).collect();
                    let Ok(waiting) =
                        Request::decode(Signal::Traces, Span::request_of(&spans).into())
                    else {
                        continue;
                    };
                    recovered.spans.extend(waiting.spans());
                    waiting
                }
                Signal::Logs | Signal::Metrics => {
                    recovered.passthrough.push(request.clone());
                    request
                }
            };
            request.charge(memory);
            request.number_from(self.ledger.add(position, indexes, request.body().len()));
        }
        self.evidence.sort_by(|_, (left, _), _, (right, _)| left.cmp(right));
        for (position, log) in std::mem::take(&mut self.evidence).into_values() {
            self.ledger
                .segments
                .entry(position.segment())
                .and_modify(|live| live.evidence.push(Arc::downgrade(&log.0)));
            recovered.evidence.push(log);
        }
    }
}
