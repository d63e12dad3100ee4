//! The processor's output: cases with their scores, and the data that is only passed on.
//!
//! Invariant: a case is whole in one shipment, so exporters ack by case and not by request.

use std::sync::Arc;

use super::score::{Evaluation, Outcome};
use super::trace::Trace;
use crate::otlp::{LogRecord, Request, Span, SpanId};
use crate::util::clock::Time;

/// Which part of a case's evaluations a [`ScoredCase`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// All of them. The spans are to be exported.
    Final,
    /// The evaluations known so far, while a verdict is still pending. The spans are to be exported.
    Pending,
    /// Evaluations that finished after their spans were exported. The spans are here only to be read.
    Late,
}

/// A case with its evaluations.
#[derive(Debug, Clone)]
pub struct ScoredCase {
    /// The spans.
    pub trace: Trace,
    /// The case's name, if it has one.
    pub name: Option<Arc<str>>,
    /// The evaluations, each of which names the span it belongs on.
    pub evaluations: Vec<Evaluation>,
    /// Whether more evaluations follow, or these are the ones that followed.
    pub stage: Stage,
    /// When the evaluations were made.
    pub time: Time,
}

impl ScoredCase {
    /// Roughly the bytes that it holds besides its spans and logs.
    pub(crate) fn overhead(&self) -> usize {
        /// What the allocator's rounding adds to an evaluation and its text.
        const ROUNDING: usize = 32;
        let bytes =
            |it: &Evaluation| size_of_val(it) + ROUNDING + it.explanation().map_or(0, str::len);
        size_of::<Self>() + self.evaluations.iter().map(bytes).sum::<usize>()
    }

    /// The evaluations that ended in a score or an error. Skips are not added to traffic.
    pub(crate) fn results(&self) -> impl Iterator<Item = &Evaluation> + Clone {
        self.evaluations.iter().filter(|evaluation| {
            !matches!(&evaluation.result, Err(why) if why.reason.outcome() == Outcome::Skipped)
        })
    }

    /// Drops the skips and errors of an unfinished case, since the whole trace may do better.
    pub(crate) fn keep_only_verdicts(&mut self) {
        self.evaluations.retain(|evaluation| evaluation.result.is_ok());
    }

    /// The spans that are to be exported.
    pub(crate) fn unsent_spans(&self) -> impl Iterator<Item = &Span> {
        let spans = if self.stage == Stage::Late { &[] } else { self.trace.spans() };
        spans.iter().filter(|span| !span.is_sent)
    }

    /// Whether any result belongs on a span that has been exported without it.
    pub(crate) fn has_late_results(&self) -> bool {
        let sent = self.trace.spans().iter().filter(|span| span.is_sent);
        let sent: foldhash::HashSet<SpanId> = sent.map(Span::id).collect();
        self.stage == Stage::Late
            || (!sent.is_empty() && self.results().any(|result| sent.contains(&result.span_id)))
    }
}

/// A case that was shipped before a restart, while it was unfinished or a result was still out.
#[derive(Debug)]
pub(crate) struct PendingCase {
    /// The spans. Those that arrived after the restart have not been sent.
    pub trace: Trace,
    /// The evaluations that must not be made again.
    pub shipped: Vec<ShippedScore>,
}

/// An evaluation that was shipped before a restart, as far as other evaluators depend on it.
#[derive(Debug)]
pub(crate) struct ShippedScore {
    pub name: String,
    pub span_id: SpanId,
    pub passed: bool,
    pub weight: f64,
}

/// Whether the journal keeps a shipment's spans, marked as sent, so that a later process can score them.
///
/// Unless this is `No`, the shipment holds one case at most, and no span of another trace beside it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Keep {
    /// Nothing more will be scored.
    #[default]
    No,
    /// The spans belong to unfinished traces, which the next process assembles again.
    Unfinished,
    /// A result of the case is still out.
    Yes,
    /// These are the last results of a case that was kept.
    NoLonger,
}

/// The data that the processor hands to the exporters in one step.
#[derive(Debug, Default)]
pub struct Shipment {
    /// Spans that belong to no case: rootless, late, repeated or unusable. They are exported first.
    pub unscored: Vec<Span>,
    /// The cases, with their evaluations.
    pub cases: Vec<ScoredCase>,
    /// Logs and metrics, to be passed on as they came.
    pub passthrough: Vec<Request>,
    /// Whether the journal keeps the spans.
    pub keep: Keep,
    /// Whether an earlier owner of its Kafka partition has counted it, and given it to the reports and
    /// score files. It then goes only to the exporters of traffic, and to the backends that follow them.
    pub is_repeat: bool,
}

impl Shipment {
    /// Whether there is nothing in it.
    pub(crate) fn is_empty(&self) -> bool {
        self.cases.is_empty() && self.unscored.is_empty() && self.passthrough.is_empty()
    }

    /// The cases whose spans are to be exported.
    pub(crate) fn exported_cases(&self) -> impl Iterator<Item = &ScoredCase> {
        self.cases.iter().filter(|case| case.stage != Stage::Late)
    }

    /// How many spans are to be exported.
    pub(crate) fn span_count(&self) -> usize {
        self.unscored.len()
            + self.cases.iter().map(|case| case.unsent_spans().count()).sum::<usize>()
    }

    /// How many evaluations it holds.
    pub(crate) fn evaluation_count(&self) -> usize {
        self.cases.iter().map(|case| case.evaluations.len()).sum()
    }

    /// A copy of its cases that keeps no request allocated.
    pub(crate) fn detached_cases(&self) -> Self {
        let mut cases = self.cases.clone();
        cases.iter_mut().for_each(|case| case.trace.detach());
        Self { cases, ..Self::default() }
    }

    /// Roughly the bytes that it holds besides its requests, which were counted when they were received.
    pub(crate) fn overhead(&self) -> usize {
        let evidence = self.cases.iter().flat_map(|case| &case.trace.logs);
        self.cases.iter().map(ScoredCase::overhead).sum::<usize>()
            + evidence.map(LogRecord::footprint).sum::<usize>()
            + self.span_count() * 2 * size_of::<Span>()
    }

    /// Roughly the bytes it keeps allocated.
    pub(crate) fn footprint(&self) -> usize {
        let cases = self.cases.iter().map(|case| case.trace.footprint());
        let spans = self.unscored.iter().map(Span::footprint);
        self.overhead()
            + cases
                .chain(spans)
                .chain(self.passthrough.iter().map(Request::footprint))
                .sum::<usize>()
    }
}
