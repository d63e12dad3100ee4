//! One pass over the segments, oldest first, to find the items that no shipment took.
//!
//! Invariant: whatever cannot be read is noted as damage, and reading goes on after it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use prost::Message;

use super::backlog::request_in;
use super::checkpoint::Checkpoint;
use super::index::{LiveSegment, SENT, SegmentIndex};
use super::pending::{CaseKey, Progress};
use super::record::{Carried, Evidence, References, StoredShipment, evidence_key};
use super::segment::{Header, Position, RecordKind, Segment};
use super::{Metrics, Recovered};
use crate::model::case;
use crate::otlp::{LogRecord, Request, Signal, Span, TraceId};
use crate::util::clock::Time;
use crate::util::memory::{Memory, MemoryPlan};

const REMEMBERED_SHIPMENTS: usize = 2_000;

/// What a scan finds, besides the waiting items.
#[derive(Default)]
pub(super) struct ScanResult {
    pub index: SegmentIndex,
    /// Traces whose evidence was left out because it did not fit in memory.
    pub lost_evidence: Vec<TraceId>,
    /// Where the last shipments are.
    pub shipments: VecDeque<(Arc<Segment>, u32, Header)>,
    pub last_shipment: u64,
    /// The end of the last valid record.
    pub end: Position,
    pub is_damaged: bool,
}

/// Puts the waiting items of `segments` into `recovered`, and deletes the segments below the floor.
pub(super) fn scan(
    segments: Vec<Segment>,
    checkpoint: &Checkpoint,
    memory: &Memory,
    metrics: &Metrics,
    recovered: &mut Recovered,
) -> io::Result<ScanResult> {
    let mut scan = Scan {
        metrics,
        floor: checkpoint.floor,
        waiting: BTreeMap::new(),
        pending: IndexMap::new(),
        evidence: IndexMap::new(),
        evidence_bytes: 0,
        max_evidence_bytes: MemoryPlan::open_traces(memory.limit()),
        found: ScanResult::default(),
    };
    for segment in segments {
        if segment.number < checkpoint.floor {
            fs::remove_file(&segment.path)?;
        } else {
            scan.segment(segment)?;
        }
    }
    scan.expect_end(Position(checkpoint.written));
    scan.take_waiting(recovered, memory);
    scan.take_pending(recovered, memory);
    scan.evidence.sort_by(|_, (left, _), _, (right, _)| left.cmp(right));
    recovered.evidence.extend(scan.evidence.into_values().map(|(_, log)| log));
    Ok(scan.found)
}

/// What the shipments so far have done with an item.
#[derive(Clone, Copy, PartialEq)]
enum ItemState {
    Unsent,
    Sent,
    Taken,
}

struct Scan<'a> {
    metrics: &'a Metrics,
    floor: u32,
    /// For each record with items that wait: the state of each item, and how many are not taken.
    waiting: BTreeMap<Position, (Vec<ItemState>, usize)>,
    /// Each pending case, with the segment from which its progress is recorded.
    pending: IndexMap<CaseKey, (u32, Progress)>,
    evidence: IndexMap<u64, (Position, LogRecord)>,
    evidence_bytes: usize,
    /// The previous process held no more than this. The journal may have more, because it is not
    /// told when evidence is discarded without a case.
    max_evidence_bytes: usize,
    found: ScanResult,
}

impl Scan<'_> {
    fn segment(&mut self, segment: Segment) -> io::Result<()> {
        let (number, size) = (segment.number, segment.file.metadata()?.len() as u32);
        let live = LiveSegment::new(segment, 0, size, Time::now());
        let segment = Arc::clone(&live.segment);
        self.found.index.segments.insert(number, live);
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
            self.found.end = Position::new(number, next);
        }
        self.found.end = Position::new(number, next).max(self.found.end);
        self.found.index.segments.entry(number).and_modify(|live| live.end = next);
        Ok(())
    }

    /// Notes damage unless the records reach `end`.
    fn expect_end(&mut self, end: Position) {
        let reached = self.found.index.segments.get(&end.segment()).map_or(0, |live| live.end);
        if end.segment() >= self.floor && reached < end.offset() {
            self.note_damage(Position::new(end.segment(), reached));
        }
    }

    fn note_damage(&mut self, at: Position) {
        self.found.is_damaged = true;
        self.metrics.note_damage(at);
    }

    fn record(
        &mut self,
        segment: &Arc<Segment>,
        position: Position,
        header: Header,
        body: Bytes,
    ) -> Option<()> {
        match header.kind {
            RecordKind::Start => self.expect_end(Position(header.tag)),
            RecordKind::Traces | RecordKind::Metrics => self.add_items(position, header, &[]),
            RecordKind::Logs => {
                self.add_items(position, header, &[]);
                let request = request_in(header.kind, body)?;
                self.add_evidence(position, case::evidence_in(&request));
            }
            RecordKind::Evidence => {
                let Evidence { logs, progress } = Evidence::decode(body).ok()?;
                self.add_evidence(position, logs.into_iter().map(|log| LogRecord(log.into())));
                progress.into_iter().for_each(|progress| self.add_progress(position, progress));
            }
            RecordKind::Carried => {
                let from = Carried::decode(body).ok()?.from;
                self.take_items(&from);
                self.add_items(position, header, &from.sent);
            }
            RecordKind::Shipment => {
                let StoredShipment { items, cases, progress, .. } =
                    StoredShipment::decode(body).ok()?;
                self.take_items(&items);
                if progress.as_ref().is_none_or(|progress| progress.done) {
                    let evidence = cases.iter().flat_map(|case| &case.evidence);
                    evidence.for_each(|&key| self.remove_evidence(key));
                }
                progress.into_iter().for_each(|progress| self.add_progress(position, progress));
                self.found.index.note_shipment(
                    items.records.into_iter().map(Position).chain([position]),
                    header.tag,
                );
                self.found.last_shipment = header.tag;
                self.found.shipments.push_back((Arc::clone(segment), position.offset(), header));
                if self.found.shipments.len() > REMEMBERED_SHIPMENTS {
                    self.found.shipments.pop_front();
                }
            }
        }
        Some(())
    }

    fn add_items(&mut self, position: Position, header: Header, sent: &[u32]) {
        let count = header.tag.min(header.frame_bytes().into()) as usize;
        let mut states = vec![ItemState::Unsent; count];
        for index in sent.iter().map(|&index| index as usize).filter(|&index| index < count) {
            states[index] = ItemState::Sent;
        }
        if count > 0 {
            self.waiting.insert(position, (states, count));
        }
    }

    fn take_items(&mut self, references: &References) {
        for ((position, index), n) in references.iter().zip(0..) {
            let Some((states, left)) = self.waiting.get_mut(&position) else { continue };
            if let Some(state) = states.get_mut(index).filter(|state| **state != ItemState::Taken) {
                *state = if n < references.kept { ItemState::Sent } else { ItemState::Taken };
                *left -= usize::from(*state == ItemState::Taken);
            }
            if *left == 0 {
                self.waiting.remove(&position);
            }
        }
    }

    fn add_progress(&mut self, position: Position, progress: Progress) {
        let key = progress.key();
        if progress.done {
            let evidence = self.pending.swap_remove(&key).map(|(_, known)| known.evidence);
            evidence.into_iter().flatten().for_each(|key| self.remove_evidence(key));
        } else if progress.stands_alone() {
            self.pending.insert(key, (position.segment(), progress));
        } else if let Some((_, known)) = self.pending.get_mut(&key) {
            known.add(progress);
        }
    }

    fn add_evidence(&mut self, position: Position, logs: impl Iterator<Item = LogRecord>) {
        for log in logs.filter(|log| log.trace_id().is_some()) {
            let key = evidence_key(&log);
            self.remove_evidence(key);
            self.evidence_bytes += log.bytes().len();
            self.evidence.insert(key, (position, log));
        }
        while self.evidence_bytes > self.max_evidence_bytes {
            self.evidence.sort_by(|_, (left, _), _, (right, _)| left.cmp(right));
            for (_, (_, log)) in self.evidence.drain(..self.evidence.len().div_ceil(4)) {
                self.evidence_bytes -= log.bytes().len();
                self.found.lost_evidence.extend(log.trace_id());
            }
            self.found.lost_evidence.dedup();
        }
    }

    fn remove_evidence(&mut self, key: u64) {
        self.evidence_bytes -=
            self.evidence.swap_remove(&key).map_or(0, |(_, log)| log.bytes().len());
    }

    /// Reads back what no shipment took, and enters it in the index.
    fn take_waiting(&mut self, recovered: &mut Recovered, memory: &Memory) {
        for (position, (states, _)) in std::mem::take(&mut self.waiting) {
            let indexes = (0..).zip(states).filter_map(|(index, state)| match state {
                ItemState::Unsent => Some(index),
                ItemState::Sent => Some(index | SENT),
                ItemState::Taken => None,
            });
            let indexes: Vec<u32> = indexes.collect();
            let Some(request) = self.items_at(position, &indexes) else {
                self.note_damage(position);
                continue;
            };
            match request.signal() {
                Signal::Traces => {
                    for (mut span, index) in request.spans().zip(&indexes) {
                        span.is_sent = index & SENT != 0;
                        recovered.spans.push(span);
                    }
                }
                Signal::Logs | Signal::Metrics => recovered.passthrough.push(request.clone()),
            }
            request.charge(memory);
            request.set_first_serial(self.found.index.add(position, indexes, request.body().len()));
        }
        for (position, log) in self.evidence.values() {
            self.found
                .index
                .segments
                .entry(position.segment())
                .and_modify(|live| live.evidence.push(Arc::downgrade(&log.0)));
        }
    }

    /// Separates the spans and evidence of pending cases from those of open traces.
    fn take_pending(&mut self, recovered: &mut Recovered, memory: &Memory) {
        let key = |span: &Span| (span.trace_id(), span.id());
        let sent = recovered.spans.iter().filter(|span| span.is_sent);
        let mut sent: HashMap<_, _> = sent.map(|span| (key(span), span.clone())).collect();
        let roots = recovered.spans.iter().map(key).filter(|key| self.pending.contains_key(key));
        let waiting_roots: HashSet<_> = roots.collect();
        for (segment, progress) in std::mem::take(&mut self.pending).into_values() {
            if progress.unfinished {
                if waiting_roots.contains(&progress.key()) {
                    self.found.index.note_progress(&progress, segment);
                    self.found.index.pending.insert(progress, &[], &[], memory);
                }
                continue;
            }
            let logs = progress.evidence.iter().filter_map(|key| self.evidence.swap_remove(key));
            let logs = logs.map(|(_, log)| log).collect();
            let Some(case) = progress.restore(&mut sent, logs) else { continue };
            self.found.index.note_progress(&progress, segment);
            self.found.index.pending.insert(progress, case.trace.spans(), &case.trace.logs, memory);
            recovered.pending.push(case);
        }
        recovered.spans.retain(|span| !span.is_sent || sent.contains_key(&key(span)));
    }

    /// A request with only the items at `indexes` of a record.
    fn items_at(&self, position: Position, indexes: &[u32]) -> Option<Request> {
        let segment = &self.found.index.segments.get(&position.segment())?.segment;
        let request = segment.request_at(position.offset())?;
        if request.signal() != Signal::Traces || indexes.len() == request.items() {
            return Some(request);
        }
        let spans = indexes.iter().filter_map(|&index| request.span((index & !SENT) as usize));
        let spans = Vec::from_iter(spans);
        Request::of_valid_spans(Span::request_of(&spans).into()).ok()
    }
}
