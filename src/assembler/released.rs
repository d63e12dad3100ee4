//! What an assembler releases, and why.

use strum::EnumCount;

use super::Roots;
use super::topology::Topology;
use crate::model::trace::Trace;
use crate::otlp::{LogRecord, Span, TraceId};
use crate::util::clock::Time;

/// Why a span is released outside any case.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum UnscoredReason {
    /// Its case had already been released.
    Late,
    /// It was sent twice.
    Repeated,
    /// Its trace id or span id is zero, or an id has the wrong length.
    UnusableId,
    /// No root leads to it: its ancestors never came, or its parents form a cycle.
    Rootless,
    /// It is around or beside the cases of an experiment.
    Harness,
    /// The process died twice while its case was being scored.
    Quarantined,
}

/// When the spans and logs that were released under one trace id arrived.
#[derive(Debug, Clone, Copy)]
pub struct ArrivalWindow {
    /// The trace id.
    pub id: TraceId,
    /// When the first came.
    pub first_arrival: Time,
    /// When the last came.
    pub last_arrival: Time,
    /// Whether any root that comes later under this id will lack spans.
    pub has_lost_spans: bool,
}

impl ArrivalWindow {
    pub(super) fn instant(id: TraceId, now: Time) -> Self {
        Self { id, first_arrival: now, last_arrival: now, has_lost_spans: false }
    }
}

/// What an assembler has released.
#[derive(Debug, Default)]
pub struct Released {
    /// A trace for each root.
    pub traces: Vec<Trace>,
    /// Spans that are to be forwarded unscored.
    pub unscored: Vec<Span>,
    /// In a recording, the events that may be feedback on these traces.
    pub feedback: Vec<Span>,
    /// In live traffic, when the items of each trace id arrived.
    pub windows: Vec<ArrivalWindow>,
    /// Why each of the `unscored` is unscored.
    pub(super) reasons: Vec<UnscoredReason>,
}

impl Released {
    /// Adds the cases among a recording's spans and logs of one trace id. Their ids must be usable.
    pub(crate) fn add_recorded(
        &mut self,
        spans: Vec<Span>,
        mut logs: Vec<LogRecord>,
        roots: &Roots,
    ) {
        Span::preload(&spans);
        let topology = self
            .add_unscored(UnscoredReason::Repeated, |repeats| Topology::of(spans, roots, repeats));
        let complete = !topology.has_gap;
        let traces = self
            .add_unscored(topology.unscored_reason, |rest| topology.cut(complete, &mut logs, rest));
        self.traces.extend(traces);
    }

    /// Turns the traces that are `chosen` into unscored spans.
    pub(crate) fn quarantine(&mut self, mut chosen: impl FnMut(&Trace) -> bool) {
        for trace in Vec::from_iter(self.traces.extract_if(.., |trace| chosen(trace))) {
            self.add_unscored(UnscoredReason::Quarantined, |unscored| {
                unscored.extend_from_slice(trace.spans())
            });
        }
    }

    /// Every span, except for the further copies of one that was sent twice.
    pub(crate) fn distinct_spans(&self) -> impl Iterator<Item = &Span> {
        let unscored = self.unscored.iter().zip(&self.reasons);
        let unscored = unscored.filter(|(_, reason)| **reason != UnscoredReason::Repeated);
        self.traces.iter().flat_map(Trace::spans).chain(unscored.map(|(span, _)| span))
    }

    /// How many spans are unscored for each [`UnscoredReason`].
    pub(crate) fn unscored_counts(&self) -> [u64; UnscoredReason::COUNT] {
        let mut counts = [0; UnscoredReason::COUNT];
        self.reasons.iter().for_each(|&reason| counts[reason as usize] += 1);
        counts
    }

    /// The traces that are now known to have lost spans.
    pub(crate) fn lost(&self) -> Vec<TraceId> {
        self.windows.iter().filter(|window| window.has_lost_spans).map(|window| window.id).collect()
    }

    /// Gives `reason` to every span that `add` appends to the unscored spans.
    pub(super) fn add_unscored<T>(
        &mut self,
        reason: UnscoredReason,
        add: impl FnOnce(&mut Vec<Span>) -> T,
    ) -> T {
        let added = add(&mut self.unscored);
        self.reasons.resize(self.unscored.len(), reason);
        added
    }

    /// Releases a span unscored in the moment that it arrives.
    pub(super) fn release_unscored(&mut self, span: Span, reason: UnscoredReason, now: Time) {
        self.windows.push(ArrivalWindow::instant(span.trace_id(), now));
        self.add_unscored(reason, |unscored| unscored.push(span));
    }
}
