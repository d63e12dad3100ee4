//! What the assembler remembers of released traces, within a limit in bytes.

use smallvec::SmallVec;

use super::adaptive_quiet::RootKey;
use crate::model::trace::Trace;
use crate::otlp::{Span, SpanId, TraceId};
use crate::util::clock::Time;
use crate::util::generational::GenerationalMap;

/// A span id that matters to spans which arrive later under the same trace id.
#[derive(Debug, Clone, Copy)]
pub(super) struct KnownSpan {
    id: SpanId,
    /// Enough of the resource's id to tell the processes of one trace apart.
    resource: u16,
    /// The case that the span was released in. `None` if the span never arrived, but was taken for a
    /// root's remote parent.
    pub case: Option<RootKey>,
}

impl KnownSpan {
    fn new(id: SpanId, beside: &Span, case: Option<RootKey>) -> Self {
        Self { id, resource: beside.origin().resource_id() as u16, case }
    }

    pub(super) fn shares_resource_with(self, span: &Span) -> bool {
        self.resource == span.origin().resource_id() as u16
    }
}

/// The cases that have been released under one trace id.
#[derive(Debug, Default)]
pub(super) struct ReleasedCases {
    /// Sorted by id.
    known_spans: Box<[KnownSpan]>,
    /// When the last span before the release arrived.
    pub last_arrival: Time,
}

impl ReleasedCases {
    pub(super) fn known_span(&self, id: SpanId) -> Option<KnownSpan> {
        self.known_spans
            .binary_search_by_key(&id, |known_span| known_span.id)
            .ok()
            .map(|at| self.known_spans[at])
    }
}

pub(super) struct ReleaseHistory {
    released: GenerationalMap<TraceId, ReleasedCases>,
    /// The traces that lost spans. They have their own map so that healthy traffic never pushes them
    /// out, because forgetting one could mean a verdict on a fragment.
    lost: GenerationalMap<TraceId, ()>,
}

impl ReleaseHistory {
    pub(super) fn new(bytes: usize) -> Self {
        let weigh = |cases: &ReleasedCases| {
            entry_bytes::<ReleasedCases>() + size_of_val(&*cases.known_spans)
        };
        Self {
            released: GenerationalMap::weighted(bytes / 2, weigh),
            lost: GenerationalMap::weighted(bytes / 2, |()| entry_bytes::<()>()),
        }
    }

    pub(super) fn released(&self, trace: TraceId) -> Option<&ReleasedCases> {
        self.released.get(&trace)
    }

    /// Whether spans of this trace were released without their root.
    pub(super) fn has_lost_spans(&self, trace: TraceId) -> bool {
        self.lost.get(&trace).is_some()
    }

    pub(super) fn note_lost_spans(&mut self, trace: TraceId) {
        self.lost.insert(trace, ());
    }

    pub(super) fn note_cases(&mut self, cases: &[Trace], last_arrival: Time) {
        let Some(first) = cases.first() else { return };
        let known_spans = cases.iter().flat_map(|case| {
            let (root, key) = (case.root(), RootKey::of(case.root()));
            let remote_parent = root.parent_id().map(|parent| KnownSpan::new(parent, root, None));
            case.spans()
                .iter()
                .map(move |span| KnownSpan::new(span.id(), span, Some(key)))
                .chain(remote_parent)
        });
        self.note(first.id(), known_spans, Some(last_arrival));
    }

    /// Late spans join their case, so that their own children are late too.
    pub(super) fn note_late(&mut self, trace: TraceId, spans: &[(Span, RootKey)]) {
        self.note(
            trace,
            spans.iter().map(|(span, case)| KnownSpan::new(span.id(), span, Some(*case))),
            None,
        );
    }

    fn note(
        &mut self,
        trace: TraceId,
        known_spans: impl Iterator<Item = KnownSpan>,
        last_arrival: Option<Time>,
    ) {
        let before = self.released.remove(&trace).unwrap_or_default();
        let mut all = SmallVec::<[KnownSpan; 32]>::from_slice(&before.known_spans);
        known_spans.for_each(|known_span| all.push(known_span));
        all.sort_by_key(|known_span| (known_span.id, known_span.case.is_none()));
        all.dedup_by_key(|known_span| known_span.id);
        let last_arrival = last_arrival.unwrap_or(before.last_arrival);
        self.released.insert(trace, ReleasedCases { known_spans: all[..].into(), last_arrival });
    }
}

/// The bytes that one entry takes in a hash table, which is between half and seven eighths full.
const fn entry_bytes<V>() -> usize {
    size_of::<(TraceId, V)>() * 3 / 2
}
