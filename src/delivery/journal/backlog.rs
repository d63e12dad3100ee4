//! Reads shipments back, for an exporter that fell behind or was cut off by a restart.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::Journal;
use super::cursors::Run;
use super::record::{Carried, LoadedItem, StoredShipment};
use super::segment::{Header, Position, RecordKind, Segment};
use crate::model::shipment::Shipment;
use crate::otlp::{Request, Signal, Span};
use crate::util::memory::Memory;

/// The request in a record of any kind that holds one.
pub(super) fn request_in(kind: RecordKind, body: Bytes) -> Option<Request> {
    let (signal, body) = match kind {
        RecordKind::Traces => (Signal::Traces, body),
        RecordKind::Logs => (Signal::Logs, body),
        RecordKind::Metrics => (Signal::Metrics, body),
        RecordKind::Carried => (Signal::Traces, Carried::decode(body).ok()?.request),
        RecordKind::Start | RecordKind::Shipment | RecordKind::Evidence => return None,
    };
    Request::decode(signal, body).ok()
}

impl Segment {
    pub(super) fn frame_bytes_at(&self, offset: u32) -> usize {
        self.header_at(offset).map_or(0, |header| header.frame_bytes() as usize)
    }

    pub(super) fn request_at(&self, offset: u32) -> Option<Request> {
        let header = self.header_at(offset)?;
        request_in(header.kind, self.body(offset, header)?)
    }
}

/// Where a [`BacklogReader`] finds the segments.
pub(super) trait Segments: Send + Sync {
    /// The oldest segment with at least this number, and where its records end.
    fn first_from(&self, number: u32) -> Option<(Arc<Segment>, u32)>;

    fn note_damage(&self, at: Position);
}

impl Segments for Journal {
    fn first_from(&self, number: u32) -> Option<(Arc<Segment>, u32)> {
        let writer = self.writer.lock();
        let (_, live) = writer.index.segments.range(number..).next()?;
        Some((Arc::clone(&live.segment), live.end))
    }

    fn note_damage(&self, at: Position) {
        self.metrics.note_damage(at);
    }
}

/// A reader of the journal's shipments. Its calls block.
pub(crate) struct BacklogReader {
    journal: Arc<dyn Segments>,
    memory: Memory,
    next: Position,
    cache: Vec<(Position, Option<Request>)>,
}

impl BacklogReader {
    /// Starts at `from`, and counts what it reads against `memory`.
    pub(crate) fn new(journal: Arc<Journal>, memory: Memory, from: Position) -> Self {
        Self { journal, memory, next: from, cache: Vec::new() }
    }

    /// The shipments of `runs`, with their numbers.
    pub(super) fn of_runs(
        journal: Arc<dyn Segments>,
        memory: Memory,
        runs: Vec<Run>,
    ) -> impl Iterator<Item = (u64, Shipment)> {
        runs.into_iter().filter(|run| run.after < run.through).flat_map(move |run| {
            let (journal, memory) = (Arc::clone(&journal), memory.clone());
            let mut reader = Self { journal, memory, next: Position::default(), cache: Vec::new() };
            std::iter::from_fn(move || reader.next(run.after, run.through))
        })
    }

    /// The next shipment whose number is above `after` and at most `through`.
    pub(crate) fn next(&mut self, after: u64, through: u64) -> Option<(u64, Shipment)> {
        loop {
            let (segment, offset, header) = self.next_record()?;
            if header.kind != RecordKind::Shipment || header.tag <= after {
                continue;
            }
            if header.tag > through {
                return None;
            }
            match self.read(&segment, offset, header) {
                Some(shipment) => return Some((header.tag, shipment)),
                None => self.journal.note_damage(Position::new(segment.number, offset)),
            }
        }
    }

    pub(super) fn read(
        &mut self,
        segment: &Segment,
        offset: u32,
        header: Header,
    ) -> Option<Shipment> {
        let stored = StoredShipment::decode(segment.body(offset, header)?).ok()?;
        // Each request is read once. If few of its spans are needed they are copied out of it, so
        // that little more than the shipment stays in memory.
        let mut wanted = indexmap::IndexMap::<Position, Vec<usize>>::new();
        stored
            .items
            .iter()
            .for_each(|(position, index)| wanted.entry(position).or_default().push(index));
        wanted.sort_keys();
        let mut items: foldhash::HashMap<_, _> = wanted
            .into_iter()
            .map(|(position, indexes)| (position, self.items(position, &indexes).into_iter()))
            .collect();
        Some(stored.restore(|position, _| items.get_mut(&position)?.next()))
    }

    fn items(&mut self, position: Position, indexes: &[usize]) -> Vec<LoadedItem> {
        match self.request(position) {
            Some(request) if request.signal() == Signal::Traces => {
                let mut spans: Vec<Span> =
                    indexes.iter().filter_map(|&index| request.span(index)).collect();
                if spans.iter().map(Span::footprint).sum::<usize>() < request.footprint() / 4 * 3 {
                    Span::detach(&mut spans);
                }
                spans.into_iter().map(LoadedItem::Span).collect()
            }
            request => request.into_iter().map(LoadedItem::Whole).collect(),
        }
    }

    fn request(&mut self, position: Position) -> Option<Request> {
        if let Some((_, request)) = self.cache.iter().find(|(cached, _)| *cached == position) {
            return request.clone();
        }
        // A segment that is gone held only what the exporters of traffic had acked.
        let found = self.journal.first_from(position.segment());
        let (segment, _) = found.filter(|(it, _)| it.number == position.segment())?;
        let reserved = self.memory.reserve(segment.frame_bytes_at(position.offset()));
        let request = segment.request_at(position.offset());
        drop(reserved);
        match &request {
            Some(request) => request.charge(&self.memory),
            None => self.journal.note_damage(position),
        }
        self.cache.push((position, request.clone()));
        let cached_bytes = |cache: &[(_, Option<Request>)]| {
            cache.iter().flat_map(|(_, one)| one).map(Request::footprint).sum::<usize>()
        };
        while self.cache.len() > 64 || cached_bytes(&self.cache) > self.memory.plan().backlog_cache
        {
            // Requests are read in order, so the earliest is the least likely to be wanted again.
            let oldest = (0..self.cache.len()).min_by_key(|&index| self.cache[index].0);
            self.cache.swap_remove(oldest.unwrap_or_default());
        }
        request
    }

    fn next_record(&mut self) -> Option<(Arc<Segment>, u32, Header)> {
        loop {
            let (segment, end) = self.journal.first_from(self.next.segment())?;
            let from = if segment.number == self.next.segment() { self.next.offset() } else { 0 };
            match (from < end)
                .then(|| segment.next_header(from))
                .flatten()
                .filter(|&(offset, _)| offset < end)
            {
                Some((offset, header)) => {
                    self.next = Position::new(segment.number, offset + header.frame_bytes());
                    return Some((segment, offset, header));
                }
                None => self.next = Position::new(segment.number + 1, 0),
            }
        }
    }
}
