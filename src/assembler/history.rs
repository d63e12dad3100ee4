//! What the assembler remembers of traces that have left, within a bound in bytes.

use foldhash::HashMap;

use super::patience::RootKey;
use crate::clock::Time;
use crate::otlp::{Span, SpanId, TraceId};
use crate::trace::Trace;

/// A span id that matters to spans which arrive later under the same trace id.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mark {
    id: SpanId,
    /// Enough of the resource's id to tell the processes of one trace apart.
    resource: u16,
    /// The case that the span left in, or `None` if it never came but was taken for a root's remote parent.
    pub case: Option<RootKey>,
}

impl Mark {
    fn new(id: SpanId, beside: &Span, case: Option<RootKey>) -> Self {
        Self { id, resource: beside.origin().resource_id() as u16, case }
    }

    pub(super) fn shares_resource_with(self, span: &Span) -> bool {
        self.resource == span.origin().resource_id() as u16
    }
}

/// The cases that have left under one trace id.
#[derive(Debug, Default)]
pub(super) struct Departed {
    /// Sorted by id.
    marks: Vec<Mark>,
    /// When the last span before the departure arrived.
    pub last_arrival: Time,
}

impl Departed {
    pub(super) fn mark(&self, id: SpanId) -> Option<Mark> {
        self.marks.binary_search_by_key(&id, |mark| mark.id).ok().map(|at| self.marks[at])
    }
}

pub(super) struct History {
    departed: Generations<Departed>,
    /// Apart, so that healthy traffic never pushes these out: forgetting one could mean a verdict on a fragment.
    lost: Generations<()>,
}

impl History {
    pub(super) fn new(bytes: usize) -> Self {
        Self { departed: Generations::new(bytes), lost: Generations::new(bytes) }
    }

    pub(super) fn departed(&self, trace: TraceId) -> Option<&Departed> {
        self.departed.get(trace)
    }

    /// Whether spans of this trace left without their root.
    pub(super) fn has_lost_spans(&self, trace: TraceId) -> bool {
        self.lost.get(trace).is_some()
    }

    pub(super) fn note_lost_spans(&mut self, trace: TraceId) {
        self.lost.insert(trace, (), 0);
    }

    pub(super) fn note_cases(&mut self, cases: &[Trace], last_arrival: Time) {
        let Some(first) = cases.first() else { return };
        let marks = cases.iter().flat_map(|case| {
            let (root, key) = (case.root(), RootKey::of(case.root()));
            let remote_parent = root.parent_id().map(|parent| Mark::new(parent, root, None));
            case.spans()
                .iter()
                .map(move |span| Mark::new(span.id(), span, Some(key)))
                .chain(remote_parent)
        });
        let count = cases.iter().map(|case| case.spans().len() + 1).sum();
        self.note(first.id(), marks, count, Some(last_arrival));
    }

    /// Late spans join their case, so that their own children are late too.
    pub(super) fn note_late(&mut self, trace: TraceId, spans: &[(Span, RootKey)]) {
        self.note(
            trace,
            spans.iter().map(|(span, case)| Mark::new(span.id(), span, Some(*case))),
            spans.len(),
            None,
        );
    }

    fn note(
        &mut self,
        trace: TraceId,
        marks: impl Iterator<Item = Mark>,
        count: usize,
        last_arrival: Option<Time>,
    ) {
        let mut departed = self.departed.remove(trace).unwrap_or_default();
        departed.last_arrival = last_arrival.unwrap_or(departed.last_arrival);
        departed.marks.reserve_exact(count);
        departed.marks.extend(marks);
        departed.marks.sort_by_key(|mark| (mark.id, mark.case.is_none()));
        departed.marks.dedup_by_key(|mark| mark.id);
        let bytes = departed.marks.capacity() * size_of::<Mark>();
        self.departed.insert(trace, departed, bytes);
    }
}

/// A map that forgets its older half whenever the newer half has filled.
struct Generations<V> {
    young: HashMap<TraceId, (V, u32)>,
    old: HashMap<TraceId, (V, u32)>,
    young_bytes: usize,
    limit: usize,
}

impl<V> Generations<V> {
    /// A hash table is between half and seven eighths full.
    const ENTRY_BYTES: usize = size_of::<(TraceId, (V, u32))>() * 3 / 2;

    fn new(limit: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), young_bytes: 0, limit }
    }

    fn get(&self, trace: TraceId) -> Option<&V> {
        self.young.get(&trace).or_else(|| self.old.get(&trace)).map(|(value, _)| value)
    }

    fn remove(&mut self, trace: TraceId) -> Option<V> {
        let young =
            self.young.remove(&trace).inspect(|&(_, bytes)| self.young_bytes -= bytes as usize);
        young.or_else(|| self.old.remove(&trace)).map(|(value, _)| value)
    }

    fn insert(&mut self, trace: TraceId, value: V, heap_bytes: usize) {
        if self.young_bytes >= self.limit / 2 {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_bytes = 0;
        }
        let bytes = Self::ENTRY_BYTES + heap_bytes;
        self.young_bytes += bytes;
        if let Some((_, replaced)) = self.young.insert(trace, (value, bytes as u32)) {
            self.young_bytes -= replaced as usize;
        }
    }
}
