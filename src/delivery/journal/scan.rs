//! One pass over the segments, oldest first, to find the items that no shipment took.
//!
//! Invariant: whatever cannot be read is noted as damage, and reading goes on after it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use indexmap::IndexMap;
use prost::Message;

use super::backlog::request_in;
use super::checkpoint::Checkpoint;
use super::ledger::{Ledger, Live};
use super::record::{Carried, Evidence, References, StoredShipment, evidence_key};
use super::segment::{Header, Kind, Position, Segment};
use super::{Metrics, Recovered};
use crate::model::case;
use crate::otlp::{LogRecord, Request, Signal, Span, TraceId};
use crate::util::clock::Time;
use crate::util::memory::{Memory, MemoryPlan};

const REMEMBERED_SHIPMENTS: usize = 2_000;

/// What the segments say, besides what waits.
#[derive(Default)]
pub(super) struct Findings {
    pub ledger: Ledger,
    /// Traces whose evidence was left out for lack of room.
    pub bereft: Vec<TraceId>,
    /// Where the last shipments are.
    pub shipments: VecDeque<(Arc<Segment>, u32, Header)>,
    pub last_shipment: u64,
    /// The end of the last sound record.
    pub end: Position,
    pub is_damaged: bool,
}

/// Puts what waits in `segments` into `recovered`, and removes those that were given up.
pub(super) fn scan(
    segments: Vec<Segment>,
    checkpoint: &Checkpoint,
    memory: &Memory,
    metrics: &Metrics,
    recovered: &mut Recovered,
) -> io::Result<Findings> {
    let mut scan = Scan {
        metrics,
        floor: checkpoint.floor,
        waiting: BTreeMap::new(),
        evidence: IndexMap::new(),
        evidence_bytes: 0,
        evidence_room: MemoryPlan::open_traces(memory.limit()),
        found: Findings::default(),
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
    Ok(scan.found)
}

struct Scan<'a> {
    metrics: &'a Metrics,
    floor: u32,
    /// For each record with items that no shipment has taken so far: which, and how many.
    waiting: BTreeMap<Position, (Vec<bool>, usize)>,
    evidence: IndexMap<u64, (Position, LogRecord)>,
    evidence_bytes: usize,
    /// No more than this was held. The journal may have more, since it is not told of evidence that found no case.
    evidence_room: usize,
    found: Findings,
}

impl Scan<'_> {
    fn segment(&mut self, segment: Segment) -> io::Result<()> {
        let (number, size) = (segment.number, segment.file.metadata()?.len() as u32);
        let live = Live::new(segment, 0, size, Time::now());
        let segment = Arc::clone(&live.segment);
        self.found.ledger.segments.insert(number, live);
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
        self.found.ledger.segments.entry(number).and_modify(|live| live.end = next);
        Ok(())
    }

    /// Records are known to have reached `end`.
    fn expect_end(&mut self, end: Position) {
        let reached = self.found.ledger.segments.get(&end.segment()).map_or(0, |live| live.end);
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
            Kind::Start => self.expect_end(Position(header.tag)),
            Kind::Traces | Kind::Metrics => self.add_items(position, header),
            Kind::Logs => {
                self.add_items(position, header);
                let request = request_in(header.kind, body)?;
                self.add_evidence(position, case::evidence_in(&request));
            }
            Kind::Evidence => self.add_evidence(
                position,
                Evidence::decode(body).ok()?.logs.into_iter().map(|log| LogRecord(log.into())),
            ),
            Kind::Carried => {
                self.remove_items(&Carried::decode(body).ok()?.from);
                self.add_items(position, header);
            }
            Kind::Shipment => {
                let StoredShipment { items, cases, .. } = StoredShipment::decode(body).ok()?;
                self.remove_items(&items);
                cases
                    .iter()
                    .flat_map(|case| &case.evidence)
                    .for_each(|&key| self.remove_evidence(key));
                self.found.ledger.note_shipment(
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
                self.found.bereft.extend(log.trace_id());
            }
            self.found.bereft.dedup();
        }
    }

    fn remove_evidence(&mut self, key: u64) {
        self.evidence_bytes -=
            self.evidence.swap_remove(&key).map_or(0, |(_, log)| log.bytes().len());
    }

    /// Reads back what no shipment took, and enters it in the ledger.
    fn take_waiting(&mut self, recovered: &mut Recovered, memory: &Memory) {
        for (position, (waits, _)) in std::mem::take(&mut self.waiting) {
            let indexes: Vec<u32> =
                (0..).zip(waits).filter_map(|(index, waits)| waits.then_some(index)).collect();
            let Some(request) = self.items_at(position, &indexes) else {
                self.note_damage(position);
                continue;
            };
            match request.signal() {
                Signal::Traces => recovered.spans.extend(request.spans()),
                Signal::Logs | Signal::Metrics => recovered.passthrough.push(request.clone()),
            }
            request.charge(memory);
            request.number_from(self.found.ledger.add(position, indexes, request.body().len()));
        }
        self.evidence.sort_by(|_, (left, _), _, (right, _)| left.cmp(right));
        for (position, log) in std::mem::take(&mut self.evidence).into_values() {
            self.found
                .ledger
                .segments
                .entry(position.segment())
                .and_modify(|live| live.evidence.push(Arc::downgrade(&log.0)));
            recovered.evidence.push(log);
        }
    }

    /// A request with only the items at `indexes` of a record.
    fn items_at(&self, position: Position, indexes: &[u32]) -> Option<Request> {
        let segment = &self.found.ledger.segments.get(&position.segment())?.segment;
        let request = segment.request_at(position.offset())?;
        if request.signal() != Signal::Traces || indexes.len() == request.items() {
            return Some(request);
        }
        let spans =
            Vec::from_iter(indexes.iter().filter_map(|&index| request.span(index as usize)));
        Request::of_valid_spans(Span::request_of(&spans).into()).ok()
    }
}
