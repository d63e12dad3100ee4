//! Scores a recording with the engine that scores live traffic, and waits for results that take time.
//!
//! Invariant: each case is handed over once, with all its evaluations, in an order that does not
//! depend on how long any of them took.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Recording;
use crate::assembler::{Released, Roots, UnscoredReason};
use crate::evaluator::{Engine, Scoring};
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::otlp::Span;

/// Reading pauses when the cases that wait for results pass this count or this size.
const MAX_PENDING_CASES: usize = 1024;
const MAX_PENDING_BYTES: usize = 32 << 20;

/// The spans of a recording that are in no case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct UnscoredCounts {
    /// Spans that descend from no root.
    pub rootless: u64,
    /// Duplicates of another span.
    pub repeated: u64,
}

/// A case that is waiting for results, and the bytes that it holds.
type PendingCase = (JoinHandle<ScoredCase>, usize);

impl Recording {
    /// Scores every case. As in [`Recording::map`], `work` gets batches and `take` its results in order;
    /// a case that had to wait, as for a judge, comes later than those around it. Every span is in one batch, once.
    ///
    /// Slow results are awaited on `runtime`, which must have threads of its own.
    pub(crate) fn score<T: Send, E: From<io::Error>>(
        &self,
        (engine, roots): (&Arc<Engine>, &Roots),
        runtime: &Handle,
        work: impl Fn(Shipment) -> T + Sync,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<UnscoredCounts, E> {
        let (mut unscored_counts, mut queue) = (UnscoredCounts::default(), PendingCases::default());
        let score = |mut released: Released| {
            let (counts, unscored) = (released.unscored_counts(), take_unscored(&mut released));
            let (cases, waiting) = start_scoring(released, engine, runtime);
            (work(Shipment { unscored, cases, ..Shipment::default() }), waiting, counts)
        };
        self.map(roots, score, |(result, waiting, counts)| {
            unscored_counts.rootless += counts[UnscoredReason::Rootless as usize];
            unscored_counts.repeated += counts[UnscoredReason::Repeated as usize];
            take(result)?;
            queue.extend(waiting);
            while queue.is_full() {
                take(work(queue.wait_for_oldest(runtime)?))?;
            }
            Ok::<_, E>(())
        })?;
        while !queue.cases.is_empty() {
            take(work(queue.wait_for_oldest(runtime)?))?;
        }
        Ok(unscored_counts)
    }
}

/// The spans that are in no case, without duplicates.
fn take_unscored(released: &mut Released) -> Vec<Span> {
    let mut spans = std::mem::take(&mut released.unscored);
    if released.unscored_counts()[UnscoredReason::Repeated as usize] > 0 {
        let key = |span: &Span| (span.trace_id(), span.id());
        let in_cases = released.traces.iter().flat_map(|trace| trace.spans());
        let mut seen: foldhash::HashSet<_> = in_cases.map(key).collect();
        spans.retain(|span| seen.insert(key(span)));
    }
    spans
}

/// Runs the evaluators, and returns the finished cases and the pending ones.
///
/// A pending case is spawned at once, because an evaluator with a full queue may block the next
/// trace until earlier calls have ended.
fn start_scoring(
    released: Released,
    engine: &Arc<Engine>,
    runtime: &Handle,
) -> (Vec<ScoredCase>, Vec<PendingCase>) {
    let _context = runtime.enter();
    let (mut done, mut waiting) = (Vec::with_capacity(released.traces.len()), Vec::new());
    for trace in released.traces {
        engine.wait_for_capacity();
        let Scoring { name, evaluations, pending } = engine.score(&trace);
        let time = trace.root().end();
        let mut case = ScoredCase { trace, name, evaluations, stage: Stage::Final, time };
        let Some(mut pending) = pending else {
            done.push(case);
            continue;
        };
        case.trace.detach();
        let (bytes, engine) = (case.trace.footprint(), Arc::clone(engine));
        let finish = async move {
            while let Some(evaluations) = pending.next(&case.trace).await {
                case.evaluations.extend(evaluations);
            }
            case.evaluations.sort_by_cached_key(|evaluation| {
                let mut specs = engine.specs().iter();
                (specs.position(|spec| std::ptr::eq(*spec, evaluation.spec)), evaluation.span_id)
            });
            case
        };
        waiting.push((runtime.spawn(finish), bytes));
    }
    done.extend(released.feedback.into_iter().filter_map(|event| {
        let time = event.end();
        engine.score_feedback(event, time)
    }));
    (done, waiting)
}

#[derive(Default)]
struct PendingCases {
    cases: VecDeque<PendingCase>,
    bytes: usize,
}

impl PendingCases {
    fn extend(&mut self, cases: Vec<PendingCase>) {
        self.bytes += cases.iter().map(|(_, bytes)| bytes).sum::<usize>();
        self.cases.extend(cases);
    }

    fn is_full(&self) -> bool {
        self.cases.len() > MAX_PENDING_CASES || self.bytes > MAX_PENDING_BYTES
    }

    /// Waits for the few oldest cases.
    fn wait_for_oldest(&mut self, runtime: &Handle) -> io::Result<Shipment> {
        let few = self.cases.len().min(16);
        let finish = |(case, bytes): PendingCase| {
            self.bytes -= bytes;
            Ok(runtime.block_on(case)?)
        };
        let cases = self.cases.drain(..few).map(finish).collect::<io::Result<_>>()?;
        Ok(Shipment { cases, ..Shipment::default() })
    }
}
