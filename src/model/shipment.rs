//! The processor's output: cases with their scores, and the data that is only passed on.
//!
//! Invariant: a case is whole in one shipment, so exporters ack by case and not by request.

use std::sync::Arc;

use super::score::{Evaluation, Outcome};
use super::trace::Trace;
use crate::otlp::{LogRecord, Request, Span};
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
    /// The evaluations that ended in a score or an error. Skips are not added to traffic.
    pub(crate) fn results(&self) -> impl Iterator<Item = &Evaluation> + Clone {
        self.evaluations.iter().filter(|evaluation| {
            !matches!(&evaluation.result, Err(why) if why.reason.outcome() == Outcome::Skipped)
        })
    }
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
            + self.exported_cases().map(|case| case.trace.spans().len()).sum::<usize>()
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
        const EXPLANATION: usize = 32;
        let evidence = self.cases.iter().flat_map(|case| &case.trace.logs);
        self.evaluation_count() * (size_of::<Evaluation>() + EXPLANATION)
            + evidence.map(LogRecord::footprint).sum::<usize>()
            + self.cases.len() * size_of::<ScoredCase>()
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
