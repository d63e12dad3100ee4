//! What leaves an assembler, and why.

use strum::EnumCount;

use super::Roots;
use super::shape::Shape;
use crate::model::trace::Trace;
use crate::otlp::{LogRecord, Span, TraceId};
use crate::util::clock::Time;

/// Why a span leaves outside any case.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum UnscoredReason {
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
pub(crate) struct ArrivalWindow {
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
    pub(super) fn momentary(id: TraceId, now: Time) -> Self {
        Self { id, first_arrival: now, last_arrival: now, has_lost_spans: false }
    }
}

/// What leaves the assembler.
#[derive(Debug, Default)]
pub struct Released {
    /// A trace for each root.
    pub traces: Vec<Trace>,
    /// Spans that are to be forwarded unscored.
    pub strays: Vec<Span>,
    /// In a recording, the events that may be [feedback](crate::model::case::feedback) on these traces.
    pub feedback: Vec<Span>,
    /// In live traffic, a stay for each trace id among them.
    pub(crate) stays: Vec<ArrivalWindow>,
    /// One for each of `strays`.
    reasons: Vec<UnscoredReason>,
}

impl Released {
    /// Adds the cases among all that a recording holds under one trace id. Ids must be usable.
    pub(crate) fn add_recorded(
        &mut self,
        spans: Vec<Span>,
        mut logs: Vec<LogRecord>,
        roots: &Roots,
    ) {
        Span::preload(&spans);
        let shape =
            self.straying(UnscoredReason::Repeated, |repeats| Shape::of(spans, roots, repeats));
        let complete = !shape.has_gap;
        let traces = self.straying(shape.rest, |rest| shape.cut(complete, &mut logs, rest));
        self.traces.extend(traces);
    }

    /// How many of the strays there are for each [`UnscoredReason`].
    pub(crate) fn stray_counts(&self) -> [u64; UnscoredReason::COUNT] {
        let mut counts = [0; UnscoredReason::COUNT];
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
        reason: UnscoredReason,
        add: impl FnOnce(&mut Vec<Span>) -> T,
    ) -> T {
        let added = add(&mut self.strays);
        self.reasons.resize(self.strays.len(), reason);
        added
    }

    /// Lets a span go in the moment that it arrives.
    pub(super) fn turn_away(&mut self, span: Span, reason: UnscoredReason, now: Time) {
        self.stays.push(ArrivalWindow::momentary(span.trace_id(), now));
        self.straying(reason, |strays| strays.push(span));
    }

    /// Keeps only what has a trace id that is `wanted`.
    pub(crate) fn retain(&mut self, wanted: impl Fn(TraceId) -> bool) {
        self.traces.retain(|trace| wanted(trace.id()));
        self.stays.retain(|stay| wanted(stay.id));
        let strays = self.strays.drain(..).zip(self.reasons.drain(..));
        (self.strays, self.reasons) = strays.filter(|(span, _)| wanted(span.trace_id())).unzip();
    }
}
