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

/// Reading goes on until this many cases wait for results, or cases of this many bytes.
const MAX_WAITING: usize = 1024;
const MAX_WAITING_BYTES: usize = 32 << 20;

/// The spans of a recording that are in no case.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct UnscoredCounts {
    /// No root leads to these.
    pub rootless: u64,
    /// These are further copies of a span.
    pub repeated: u64,
}

/// A case whose last results are on their way, and the bytes that it holds.
type Waiting = (JoinHandle<ScoredCase>, usize);

impl Recording {
    /// Scores every case. As in [`Recording::map`], `work` gets batches and `take` its results in order;
    /// a case that had to wait, as for a judge, comes later than those around it. Every span is in one batch, once.
    ///
    /// Such results are awaited on `runtime`, which must have threads of its own.
    pub(crate) fn score<T: Send, E: From<io::Error>>(
        &self,
        (engine, roots): (&Arc<Engine>, &Roots),
        runtime: &Handle,
        work: impl Fn(Shipment) -> T + Sync,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<UnscoredCounts, E> {
        let (mut leftovers, mut queue) = (UnscoredCounts::default(), Queue::default());
        let score = |mut departures: Released| {
            let (counts, unscored) = (departures.stray_counts(), take_strays(&mut departures));
            let (cases, waiting) = start(departures, engine, runtime);
            (work(Shipment { unscored, cases, ..Shipment::default() }), waiting, counts)
        };
        self.map(roots, score, |(result, waiting, counts)| {
            leftovers.rootless += counts[UnscoredReason::Rootless as usize];
            leftovers.repeated += counts[UnscoredReason::Repeated as usize];
            take(result)?;
            queue.extend(waiting);
            while queue.is_full() {
                take(work(queue.oldest(runtime)?))?;
            }
            Ok::<_, E>(())
        })?;
        while !queue.cases.is_empty() {
            take(work(queue.oldest(runtime)?))?;
        }
        Ok(leftovers)
    }
}

/// The spans that are in no case, without further copies of any span.
fn take_strays(departures: &mut Released) -> Vec<Span> {
    let mut strays = std::mem::take(&mut departures.strays);
    if departures.stray_counts()[UnscoredReason::Repeated as usize] > 0 {
        let key = |span: &Span| (span.trace_id(), span.id());
        let in_cases = departures.traces.iter().flat_map(|trace| trace.spans());
        let mut seen: foldhash::HashSet<_> = in_cases.map(key).collect();
        strays.retain(|span| seen.insert(key(span)));
    }
    strays
}

/// Runs the evaluators, and sets each case that then has results out going at once: an evaluator
/// with a full queue may wait for earlier calls to end.
fn start(
    departures: Released,
    engine: &Arc<Engine>,
    runtime: &Handle,
) -> (Vec<ScoredCase>, Vec<Waiting>) {
    let _context = runtime.enter();
    let (mut done, mut waiting) = (Vec::with_capacity(departures.traces.len()), Vec::new());
    for trace in departures.traces {
        engine.judges().wait_for_room();
        engine.remotes().wait_for_room();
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
    done.extend(departures.feedback.into_iter().filter_map(|event| {
        let time = event.end();
        engine.score_feedback(event, time)
    }));
    (done, waiting)
}

#[derive(Default)]
struct Queue {
    cases: VecDeque<Waiting>,
    bytes: usize,
}

impl Queue {
    fn extend(&mut self, cases: Vec<Waiting>) {
        self.bytes += cases.iter().map(|(_, bytes)| bytes).sum::<usize>();
        self.cases.extend(cases);
    }

    fn is_full(&self) -> bool {
        self.cases.len() > MAX_WAITING || self.bytes > MAX_WAITING_BYTES
    }

    /// Waits for the few oldest cases.
    fn oldest(&mut self, runtime: &Handle) -> io::Result<Shipment> {
        let few = self.cases.len().min(16);
        let finish = |(case, bytes): Waiting| {
            self.bytes -= bytes;
            Ok(runtime.block_on(case)?)
        };
        let cases = self.cases.drain(..few).map(finish).collect::<io::Result<_>>()?;
        Ok(Shipment { cases, ..Shipment::default() })
    }
}
