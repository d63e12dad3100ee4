//! Assembles and scores live traffic on worker threads, each of which owns the traces of its shard.
//!
//! A span takes this path:
//!
//! 1. `intake` accepts its request, records it in the journal, and sends the span to a worker.
//! 2. The `worker` admits the span to its [`Assembler`], which later releases the whole trace.
//! 3. The worker's [`Scorer`] scores the trace and ships it to the [`Dispatcher`].
//! 4. If a result is still out, such as a judge's, `holds` keeps the case for a while and ships it then.
//!
//! The journal, and the files of `restart`, let the next process go on where this one ended.
//!
//! Invariant: a request is accepted whole or refused whole.
//! Invariant: every span of an accepted request is shipped exactly once before [`Processor::close`] returns.

mod holds;
mod in_flight;
mod intake;
#[cfg(feature = "kafka")]
mod kafka;
mod loop_detector;
mod metrics;
pub(crate) mod pressure;
mod restart;
mod scorer;
mod shared;
#[cfg(test)]
mod tests;
mod worker;

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use self::holds::Holds;
use self::in_flight::InFlightRequests;
use self::loop_detector::LoopDetector;
use self::metrics::ProcessorMetrics;
use self::restart::{LearnedQuiet, Quarantine, Waits};
pub(crate) use self::scorer::Scorer;
pub(crate) use self::shared::ActiveEvaluators;
use self::shared::Shared;
use self::worker::{Inbox, Message, Worker};
use crate::assembler::{Assembler, AssemblerConfig, AssemblerLimits, Released, Waited};
use crate::delivery::Dispatcher;
use crate::delivery::journal::Recovered;
use crate::otlp::TraceId;
use crate::telemetry::Telemetry;
use crate::util::clock::Time;
use crate::util::memory::{Memory, MemoryPlan};
use crate::util::panic::exit_on_panic;

/// How many requests may be queued for the workers. Further senders wait for a permit.
const MAX_QUEUED_REQUESTS: u32 = 256;

/// What is fixed while the processor runs.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// When a trace is ready.
    pub assembler: AssemblerConfig,
    /// The most spans that one trace may have.
    pub spans_per_trace: usize,
    /// The most bytes that one trace may have.
    pub bytes_per_trace: usize,
    /// How many threads assemble and score.
    pub workers: NonZeroUsize,
    /// The storage directory, if there is one.
    pub storage: Option<PathBuf>,
}

/// The assembler and evaluator stage.
pub(crate) struct Processor {
    /// One for each worker.
    inboxes: Vec<Inbox>,
    sharding: Sharding,
    permits: Arc<Semaphore>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Closing takes this, which drops the dispatcher and so ends the outboxes.
    shared: RwLock<Option<Arc<Shared>>>,
    /// When it started, if senders may have found the ports closed before that.
    restarted_at: Option<Time>,
    /// The task that records how long the resumed traces have waited.
    waits: AbortOnDropHandle<()>,
}

impl Processor {
    /// Starts the workers on what the journal `recovered`. Results that come later are awaited on the current tokio runtime.
    pub(crate) fn start(
        settings: &Settings,
        evaluators: ActiveEvaluators,
        dispatcher: Dispatcher,
        mut recovered: Recovered,
        memory: Memory,
        telemetry: &Telemetry,
    ) -> std::io::Result<Self> {
        let workers = settings.workers.get();
        let limits = AssemblerLimits {
            spans_per_trace: settings.spans_per_trace,
            bytes_per_trace: settings.bytes_per_trace.min(memory.plan().max_trace),
            history_bytes: memory.plan().released_traces / workers,
        };
        let disk = dispatcher
            .journal()
            .map_or(usize::MAX, |journal| journal.settings().max_bytes as usize);
        let max_open_bytes =
            MemoryPlan::open_traces(memory.limit()).min(MemoryPlan::open_traces_in_journal(disk));
        let (dispatcher, storage) = (Arc::new(dispatcher), settings.storage.as_deref());
        let quarantine = Quarantine::open(storage, recovered.spans.len() + recovered.pending.len());
        let shared = Arc::new(Shared {
            assembler: settings.assembler.clone(),
            limits,
            learned_quiet: LearnedQuiet::open(storage, &settings.assembler),
            quarantine: quarantine.into(),
            workers,
            evaluators: RwLock::new(evaluators),
            holds: Holds::new(Arc::clone(&dispatcher)),
            dispatcher,
            memory,
            max_open_bytes,
            metrics: ProcessorMetrics::new(telemetry),
            loops: LoopDetector::new(telemetry),
            in_flight: InFlightRequests::new(workers),
            feedback: Mutex::new(std::mem::take(&mut recovered.feedback)),
            emptied: Notify::new(),
        });
        if storage.is_some() {
            shared.quarantine.name_slow_cases()?;
        }
        let sharding = Sharding { hasher: <_>::default(), shards: workers };
        let pending = std::mem::take(&mut recovered.pending);
        recovered.shipped_cases.extend(pending.iter().map(|case| case.trace.clone()));
        let scorer = Scorer::new(Arc::clone(&shared));
        pending.into_iter().for_each(|case| scorer.resume(case));
        let ((waits, waited), now) = (Waits::open(storage), Time::now());
        let restarted_at = recovered.expect_retries.then_some(now);
        let assemblers = resume(&sharding, recovered, &waited, &shared, now);
        let waited = assemblers.iter().flat_map(|(assembler, _)| assembler.waited(now));
        let weak = Arc::downgrade(&shared);
        let refused_at = move || weak.upgrade()?.in_flight.refused_at();
        let waits = waits.begin(waited, settings.assembler.max_hold.0, refused_at);
        let (mut inboxes, mut threads) = (Vec::new(), Vec::new());
        for (index, (assembler, released)) in assemblers.into_iter().enumerate() {
            // The extra slot is for the message to stop.
            let (sender, receiver) = crossbeam_channel::bounded(MAX_QUEUED_REQUESTS as usize + 1);
            let mut worker = Worker::new(assembler, Scorer::new(Arc::clone(&shared)), index);
            worker.score_and_ship(released);
            let thread = std::thread::Builder::new().name(format!("worker-{index}"));
            let thread =
                thread.spawn(move || exit_on_panic("a worker", || worker.run(&receiver)))?;
            inboxes.push(Inbox { messages: sender, worker: thread.thread().clone() });
            threads.push(thread);
        }
        Ok(Self {
            inboxes,
            sharding,
            permits: Arc::new(Semaphore::new(MAX_QUEUED_REQUESTS as usize)),
            threads: Mutex::new(threads),
            shared: RwLock::new(Some(shared)),
            restarted_at,
            waits: AbortOnDropHandle::new(waits),
        })
    }

    /// Scores the traces that are released from now on with other evaluators.
    pub(crate) fn replace_evaluators(&self, evaluators: ActiveEvaluators) {
        if let Some(shared) = self.shared() {
            *shared.evaluators.write() = evaluators;
        }
    }

    /// Completes once no trace is open and no request is on its way to a worker.
    pub(crate) async fn idle(&self) {
        let Some(shared) = self.shared() else { return };
        let has_open_traces = || shared.metrics.open_traces.get() > 0;
        loop {
            let emptied = shared.emptied.notified();
            if !has_open_traces() {
                // A request keeps its permit until the gauge shows its traces.
                let _permits = self.permits.acquire_many(MAX_QUEUED_REQUESTS).await;
                if !has_open_traces() {
                    return;
                }
            }
            emptied.await;
        }
    }

    /// When a sender was last told to retry or found the ports closed, if ever.
    pub(crate) fn refused_at(&self) -> Option<Time> {
        self.shared()?.in_flight.refused_at().max(self.restarted_at)
    }

    /// Refuses further requests, and ships the spans of unfinished traces and of held cases. Results
    /// that are still out may come until `grace` completes. A journal leaves the rest to the next start.
    pub(crate) async fn close(&self, grace: impl Future) {
        self.waits.abort();
        // Once every permit is taken, no request is between a receiver and a worker.
        let _permits = self.permits.acquire_many(MAX_QUEUED_REQUESTS).await;
        self.permits.close();
        for inbox in &self.inboxes {
            let _ = inbox.send(Message::Stop, true);
        }
        let threads = std::mem::take(&mut *self.threads.lock());
        let _ = tokio::task::spawn_blocking(move || {
            threads.into_iter().for_each(|thread| drop(thread.join()))
        })
        .await;
        let shared = self.shared.write().take();
        if let Some(shared) = shared {
            shared.holds.close(grace).await;
            shared.quarantine.close();
        }
    }

    fn shared(&self) -> Option<Arc<Shared>> {
        self.shared.read().clone()
    }
}

/// Maps trace ids to shards.
struct Sharding {
    hasher: foldhash::fast::RandomState,
    shards: usize,
}

impl Sharding {
    fn of(&self, trace: TraceId) -> usize {
        (((self.hasher.hash_one(trace) >> 32) * self.shards as u64) >> 32) as usize
    }
}

/// Rebuilds each shard's assembler from the journal. Also returns what each released while it was rebuilt.
fn resume(
    sharding: &Sharding,
    recovered: Recovered,
    waited: &[Waited],
    shared: &Shared,
    now: Time,
) -> Vec<(Assembler, Released)> {
    let Recovered { spans, evidence, passthrough, shipped_cases, lost, expect_retries, .. } =
        recovered;
    shared.ship_passthrough(passthrough);
    let resume_shard = |shard| {
        let owns = |trace: TraceId| sharding.of(trace) == shard;
        let mut assembler = shared.new_assembler(1);
        let mut out = Released::default();
        let shipped_cases = shipped_cases.iter().filter(|case| owns(case.id())).cloned();
        assembler.remember(lost.iter().copied().filter(|&trace| owns(trace)), shipped_cases, now);
        assembler.admit(spans.iter().filter(|span| owns(span.trace_id())).cloned(), now, &mut out);
        for log in evidence.iter().filter(|log| log.trace_id().is_some_and(owns)) {
            assembler.admit_content_log(log.clone(), now, &mut out);
        }
        waited.iter().for_each(|waited| assembler.backdate(waited, now));
        if expect_retries {
            assembler.restart_at(now);
        }
        (assembler, out)
    };
    (0..sharding.shards).map(resume_shard).collect()
}
