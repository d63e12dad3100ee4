//! What leaves an assembler, and why.

use strum::EnumCount;

use super::Roots;
use super::shape::Shape;
use crate::clock::Time;
use crate::otlp::{LogRecord, Span, TraceId};
use crate::trace::Trace;

/// Why a span leaves outside any case.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Stray {
    /// Its case had already left.
    Late,
    /// It was sent twice.
    Repeated,
    /// Its trace id or span id is zero, or an id has the wrong length.
    UnusableId,
    /// No root leads to it: its ancestors never came, or its parents form a cycle.
    Rootless,
    /// It is around or beside the cases of an experiment.
    Harness,
}

/// When the spans and logs that leave under one trace id arrived.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stay {
    /// The trace id.
    pub id: TraceId,
    /// When the first came.
    pub first_arrival: Time,
    /// When the last came.
    pub last_arrival: Time,
    /// Whether any root that comes later under this id will lack spans.
    pub has_lost_spans: bool,
}

impl Stay {
    pub(super) fn momentary(id: TraceId, now: Time) -> Self {
        Self { id, first_arrival: now, last_arrival: now, has_lost_spans: false }
    }
}

/// What leaves the assembler.
#[derive(Debug, Default)]
pub struct Departures {
    /// A trace for each root.
    pub traces: Vec<Trace>,
    /// Spans that are to be forwarded unscored.
    pub strays: Vec<Span>,
    /// In a recording, the events that may be [feedback](crate::case::feedback) on these traces.
    pub feedback: Vec<Span>,
    /// In live traffic, a stay for each trace id among them.
    pub(crate) stays: Vec<Stay>,
    /// One for each of `strays`.
    reasons: Vec<Stray>,
}

impl Departures {
    /// Adds the cases among all that a recording holds under one trace id. Ids must be usable.
    pub(crate) fn add_recorded(
        &mut self,
        spans: Vec<Span>,
        mut logs: Vec<LogRecord>,
        roots: &Roots,
    ) {
        Span::preload(&spans);
        let shape = self.straying(Stray::Repeated, |repeats| Shape::of(spans, roots, repeats));
        let complete = !shape.has_gap;
        let traces = self.straying(shape.rest, |rest| shape.cut(complete, &mut logs, rest));
        self.traces.extend(traces);
    }

    /// How many of the strays there are for each [`Stray`].
    pub(crate) fn stray_counts(&self) -> [u64; Stray::COUNT] {
        let mut counts = [0; Stray::COUNT];
        self.reasons.iter().for_each(|&reason| counts[reason as usize] += 1);
        counts
    }

    /// The traces that are now known to have lost spans.
    pub(crate) fn lost(&self) -> Vec<TraceId> {
        self.stays.iter().filter(|stay| stay.has_lost_spans).map(|stay| stay.id).collect()
    }

    /// Puts down to `reason` whatever `add` appends to the strays.
    pub(super) fn straying<T>(
        &mut self,
        reason: Stray,
        add: impl FnOnce(&mut Vec<Span>) -> T,
    ) -> T {
        let added = add(&mut self.strays);
        self.reasons.resize(self.strays.len(), reason);
        added
    }

    /// Lets a span go in the moment that it arrives.
    pub(super) fn turn_away(&mut self, span: Span, reason: Stray, now: Time) {
        self.stays.push(Stay::momentary(span.trace_id(), now));
        self.straying(reason, |strays| strays.push(span));
    }

    /// Keeps only what has a trace id that is `wanted`.
    pub(super) fn retain(&mut self, wanted: impl Fn(TraceId) -> bool) {
        self.traces.retain(|trace| wanted(trace.id()));
        self.stays.retain(|stay| wanted(stay.id));
        let strays = self.strays.drain(..).zip(self.reasons.drain(..));
        (self.strays, self.reasons) = strays.filter(|(span, _)| wanted(span.trace_id())).unzip();
    }
}
