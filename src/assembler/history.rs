//! What the assembler remembers of traces that have left, within a bound in bytes.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::adaptive_quiet::RootKey;
use crate::model::trace::Trace;
use crate::otlp::{Span, SpanId, TraceId};
use crate::util::clock::Time;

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
    marks: Box<[Mark]>,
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
        self.lost.insert(trace, ());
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
        self.note(first.id(), marks, Some(last_arrival));
    }

    /// Late spans join their case, so that their own children are late too.
    pub(super) fn note_late(&mut self, trace: TraceId, spans: &[(Span, RootKey)]) {
        self.note(
            trace,
            spans.iter().map(|(span, case)| Mark::new(span.id(), span, Some(*case))),
            None,
        );
    }

    fn note(
        &mut self,
        trace: TraceId,
        marks: impl Iterator<Item = Mark>,
        last_arrival: Option<Time>,
    ) {
        let before = self.departed.remove(trace).unwrap_or_default();
        let mut all = SmallVec::<[Mark; 32]>::from_slice(&before.marks);
        marks.for_each(|mark| all.push(mark));
        all.sort_by_key(|mark| (mark.id, mark.case.is_none()));
        all.dedup_by_key(|mark| mark.id);
        let last_arrival = last_arrival.unwrap_or(before.last_arrival);
        self.departed.insert(trace, Departed { marks: all[..].into(), last_arrival });
    }
}

trait Remembered: Sized {
    /// A hash table is between half and seven eighths full.
    const ENTRY_BYTES: usize = size_of::<(TraceId, Self)>() * 3 / 2;

    fn bytes(&self) -> usize {
        Self::ENTRY_BYTES
    }
}

impl Remembered for () {}

impl Remembered for Departed {
    fn bytes(&self) -> usize {
        Self::ENTRY_BYTES + size_of_val(&*self.marks)
    }
}

/// A map that forgets its older half whenever the newer half has filled.
struct Generations<V> {
    young: HashMap<TraceId, V>,
    old: HashMap<TraceId, V>,
    young_bytes: usize,
    limit: usize,
}

impl<V: Remembered> Generations<V> {
    fn new(limit: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), young_bytes: 0, limit }
    }

    fn get(&self, trace: TraceId) -> Option<&V> {
        self.young.get(&trace).or_else(|| self.old.get(&trace))
    }

    fn remove(&mut self, trace: TraceId) -> Option<V> {
        let young = self.young.remove(&trace).inspect(|value| self.young_bytes -= value.bytes());
        young.or_else(|| self.old.remove(&trace))
    }

    fn insert(&mut self, trace: TraceId, value: V) {
        if self.young_bytes >= self.limit / 2 {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_bytes = 0;
        }
        self.young_bytes += value.bytes();
        if let Some(replaced) = self.young.insert(trace, value) {
            self.young_bytes -= replaced.bytes();
        }
    }
}
