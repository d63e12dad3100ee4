//! Assembles and scores live traffic on worker threads, each of which owns the traces of its shard.
//!
//! Invariant: a request is taken whole or refused whole.
//! Invariant: every span of a request that was taken is shipped exactly once before [`Processor::close`] returns.

mod counters;
mod hold;
mod loops;
mod scorer;
mod senders;
#[cfg(test)]
mod tests;
mod worker;

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use counters::Counters;
use futures_util::future::BoxFuture;
use hold::Holds;
use loops::Loops;
use parking_lot::{Mutex, RwLock};
pub(crate) use scorer::Scorer;
use senders::{Senders, Wanted};
use tokio::sync::{Notify, Semaphore};
use worker::{Arrival, Inbox, Message, Worker};

use crate::assembler::{AdaptiveQuiet, Assembler, AssemblerConfig, AssemblerLimits, Released};
use crate::delivery::journal::{Full, Recovered};
use crate::delivery::storage::SyncPolicy;
use crate::delivery::{Dispatcher, Intake, Refusal};
use crate::evaluator::Engine;
use crate::model::case::feedback;
use crate::model::shipment::Shipment;
use crate::otlp::{LogRecord, Request, Signal, TraceId};
use crate::telemetry::Telemetry;
use crate::util::clock::Time;
use crate::util::memory::{Memory, MemoryPlan};

/// How many requests may wait for the workers. Senders wait for a place; their bytes are counted in [`Memory`].
const QUEUED_REQUESTS: u32 = 256;

/// What a reload may replace.
#[derive(Clone)]
pub(crate) struct ActiveEvaluators {
    /// The evaluators.
    pub engine: Arc<Engine>,
    /// How long a case's spans wait for results that come later.
    pub hold: Duration,
}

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
}

/// What the workers share.
struct Shared {
    assembler: AssemblerConfig,
    /// For all of one thread's assemblers.
    bounds: AssemblerLimits,
    patience: Arc<AdaptiveQuiet>,
    workers: usize,
    rules: RwLock<ActiveEvaluators>,
    dispatcher: Arc<Dispatcher>,
    holds: Holds,
    memory: Memory,
    /// The most bytes that open traces may hold. The rest is for the roots they wait for, and for what is on its way out.
    room: usize,
    counters: Counters,
    loops: Loops,
    senders: Senders,
    feedback: Mutex<feedback::Seen>,
    /// Notified when a thread releases its last open trace.
    emptied: Notify,
}

impl Shared {
    fn assembler(&self, count: usize) -> Assembler {
        let bounds = AssemblerLimits {
            history_bytes: self.bounds.history_bytes / count.max(1),
            ..self.bounds
        };
        Assembler::new(self.assembler.clone(), bounds, Arc::clone(&self.patience))
    }

    fn note_refusal(&self, wanted: Wanted) {
        self.senders.note_refusal(wanted);
        self.holds.release_for_room();
    }

    /// Ships logs and metrics with the feedback among them, which the journal then records as one.
    fn pass_on(&self, passthrough: Vec<Request>) {
        let (engine, now) = (Arc::clone(&self.rules.read().engine), Time::now());
        passthrough.iter().for_each(|request| self.loops.note_request(request, now));
        let events = passthrough.iter().flat_map(|request| engine.feedback_in(request));
        let events = events.filter(|event| self.feedback.lock().note(event));
        let cases = events.filter_map(|event| engine.score_feedback(event, now)).collect();
        self.dispatcher.ship(Shipment { cases, passthrough, ..Shipment::default() });
    }
}

/// The assembler and evaluator stage.
pub(crate) struct Processor {
    shards: Vec<Inbox>,
    sharding: Sharding,
    places: Arc<Semaphore>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Taken on closing, which lets the dispatcher go and so ends the outboxes.
    shared: RwLock<Option<Arc<Shared>>>,
}

impl Processor {
    /// Starts the workers on what the journal `recovered`. Results that come later are awaited on the current tokio runtime.
    pub(crate) fn start(
        settings: &Settings,
        rules: ActiveEvaluators,
        dispatcher: Dispatcher,
        mut recovered: Recovered,
        memory: Memory,
        telemetry: &Telemetry,
    ) -> std::io::Result<Self> {
        let workers = settings.workers.get();
        let bounds = AssemblerLimits {
            spans_per_trace: settings.spans_per_trace,
            bytes_per_trace: settings.bytes_per_trace.min(memory.plan().max_trace),
            history_bytes: memory.plan().released_traces / workers,
        };
        let disk = dispatcher
            .journal()
            .map_or(usize::MAX, |journal| journal.settings().max_bytes as usize);
        let room = MemoryPlan::open_traces(memory.limit()).min(disk / 5 * 2);
        let dispatcher = Arc::new(dispatcher);
        let shared = Arc::new(Shared {
            assembler: settings.assembler.clone(),
            bounds,
            patience: Arc::default(),
            workers,
            rules: RwLock::new(rules),
            holds: Holds::new(Arc::clone(&dispatcher)),
            dispatcher,
            memory,
            room,
            counters: Counters::new(telemetry),
            loops: Loops::new(telemetry),
            senders: Senders::new(workers),
            feedback: Mutex::new(std::mem::take(&mut recovered.feedback)),
            emptied: Notify::new(),
        });
        if recovered.expect_retries {
            shared.note_refusal(Wanted::default());
        }
        let sharding = Sharding { hasher: <_>::default(), shards: workers };
        let assemblers = resume(&sharding, recovered, &shared);
        let (mut shards, mut threads) = (Vec::new(), Vec::new());
        for (index, (assembler, left_at_once)) in assemblers.into_iter().enumerate() {
            // One more than the places, for the message to stop.
            let (sender, receiver) = crossbeam_channel::bounded(QUEUED_REQUESTS as usize + 1);
            let mut worker = Worker::new(assembler, Scorer::new(Arc::clone(&shared)), index);
            worker.ship(left_at_once);
            let thread = std::thread::Builder::new().name(format!("worker-{index}"));
            let thread = thread.spawn(move || worker.run(&receiver))?;
            shards.push(Inbox { messages: sender, worker: thread.thread().clone() });
            threads.push(thread);
        }
        Ok(Self {
            shards,
            sharding,
            places: Arc::new(Semaphore::new(QUEUED_REQUESTS as usize)),
            threads: Mutex::new(threads),
            shared: RwLock::new(Some(shared)),
        })
    }

    /// Scores the traces that leave from now on by other rules.
    pub(crate) fn replace_evaluators(&self, rules: ActiveEvaluators) {
        if let Some(shared) = self.shared() {
            *shared.rules.write() = rules;
        }
    }

    /// As many scorers as there are workers, for threads that take the workers' place.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub(crate) fn scorers(&self) -> Vec<Scorer> {
        let for_each_worker = |shared: Arc<Shared>| vec![Arc::clone(&shared); shared.workers];
        self.shared().into_iter().flat_map(for_each_worker).map(Scorer::new).collect()
    }

    /// Whether any trace is open, or any request is on its way to a worker.
    pub(crate) fn is_busy(&self) -> bool {
        self.places.available_permits() < QUEUED_REQUESTS as usize
            || self.shared().is_some_and(|shared| shared.counters.open_traces.get() > 0)
    }

    /// Completes once no trace is open and no request is on its way to a worker.
    pub(crate) async fn idle(&self) {
        let Some(shared) = self.shared() else { return };
        let has_open_traces = || shared.counters.open_traces.get() > 0;
        loop {
            let emptied = shared.emptied.notified();
            if !has_open_traces() {
                // A request keeps its permit until the gauge shows its traces.
                let _permits = self.places.acquire_many(QUEUED_REQUESTS).await;
                if !has_open_traces() {
                    return;
                }
            }
            emptied.await;
        }
    }

    /// When a sender was last told to retry, if ever.
    pub(crate) fn refused_at(&self) -> Option<Time> {
        self.shared()?.senders.refused_at()
    }

    /// Refuses further requests and ships everything: unfinished traces as partial, and held spans at
    /// once. Results that are still out may come until `grace` completes.
    pub(crate) async fn close(&self, grace: impl Future) {
        // With every place taken, no request is between the door and a worker.
        let _places = self.places.acquire_many(QUEUED_REQUESTS).await;
        self.places.close();
        for shard in &self.shards {
            let _ = shard.send(Message::Stop, true);
        }
        let threads = std::mem::take(&mut *self.threads.lock());
        let _ = tokio::task::spawn_blocking(move || {
            threads.into_iter().for_each(|thread| drop(thread.join()))
        })
        .await;
        let shared = self.shared.write().take();
        if let Some(shared) = shared {
            shared.holds.close(grace).await;
        }
    }

    fn shared(&self) -> Option<Arc<Shared>> {
        self.shared.read().clone()
    }

    async fn take(&self, request: Request) -> Result<(), Refusal> {
        let shared = self.shared().ok_or(Refusal::ShuttingDown)?;
        let request = shared.loops.screen(request, Time::now());
        if request.items() == 0 {
            return Ok(());
        }
        let arriving = shared.senders.arrive();
        let place =
            Arc::clone(&self.places).acquire_owned().await.map_err(|_| Refusal::ShuttingDown)?;
        if !request.try_charge(&shared.memory) {
            shared.note_refusal(Wanted { memory: request.footprint(), disk: 0 });
            return Err(Refusal::MemoryFull);
        }
        let evidence = shared.loops.evidence(&request);
        let journal = shared.dispatcher.journal();
        if journal.is_some_and(|journal| journal.record_request(&request, &evidence) == Err(Full)) {
            shared.note_refusal(Wanted { memory: 0, disk: request.body().len() });
            return Err(Refusal::StorageFull);
        }
        // From here to the workers nothing awaits, so a sender that hangs up cannot strand what was recorded.
        shared.counters.count_request(&request);
        let copies = shared.memory.charge(evidence.iter().map(LogRecord::footprint).sum());
        let (place, horizon) = (Arc::new((place, copies)), shared.senders.horizon());
        let room = (request.spans().len() / self.shards.len()) * 5 / 4;
        let arrival = || Arrival {
            spans: Vec::with_capacity(room),
            logs: Vec::new(),
            time: arriving.time,
            horizon,
            place: Arc::clone(&place),
        };
        let mut arrivals: Vec<Arrival> =
            std::iter::repeat_with(arrival).take(self.shards.len()).collect();
        for span in request.spans() {
            arrivals[self.sharding.of(span.trace_id())].spans.push(span);
        }
        for log in evidence {
            if let Some(trace) = log.trace_id() {
                arrivals[self.sharding.of(trace)].logs.push(log);
            }
        }
        // Workers rest between rounds, unless requests pile up or room has to be made.
        let is_urgent = self.places.available_permits() < QUEUED_REQUESTS as usize / 4 * 3
            || shared.memory.used() > shared.memory.plan().busy_level;
        for (shard, arrival) in self.shards.iter().zip(arrivals) {
            if !(arrival.spans.is_empty() && arrival.logs.is_empty()) {
                // Never blocks, since there is room for every place.
                shard
                    .send(Message::Arrival(arrival), is_urgent)
                    .map_err(|_| Refusal::ShuttingDown)?;
            }
        }
        arriving.taken();
        if request.signal() != Signal::Traces {
            shared.pass_on(vec![request]);
        }
        match journal.filter(|journal| journal.settings().sync == SyncPolicy::Always).cloned() {
            Some(journal) => match tokio::task::spawn_blocking(move || journal.sync()).await {
                Ok(Ok(())) => Ok(()),
                _ => {
                    shared.note_refusal(Wanted::default());
                    Err(Refusal::StorageFull)
                }
            },
            None => Ok(()),
        }
    }
}

/// Deals trace ids to shards.
struct Sharding {
    hasher: foldhash::fast::RandomState,
    shards: usize,
}

impl Sharding {
    fn of(&self, trace: TraceId) -> usize {
        (((self.hasher.hash_one(trace) >> 32) * self.shards as u64) >> 32) as usize
    }
}

/// An assembler for each shard that goes on where the last process stopped, with what left it at once.
fn resume(
    sharding: &Sharding,
    recovered: Recovered,
    shared: &Shared,
) -> Vec<(Assembler, Released)> {
    let Recovered { spans, evidence, passthrough, departed, lost, .. } = recovered;
    shared.pass_on(passthrough);
    let now = Time::now();
    let resume_shard = |shard| {
        let owns = |trace: TraceId| sharding.of(trace) == shard;
        let mut assembler = shared.assembler(1);
        let mut out = Released::default();
        let departed = departed.iter().filter(|case| owns(case.id())).cloned();
        assembler.remember(lost.iter().copied().filter(|&trace| owns(trace)), departed, now);
        assembler.admit(spans.iter().filter(|span| owns(span.trace_id())).cloned(), now, &mut out);
        for log in evidence.iter().filter(|log| log.trace_id().is_some_and(owns)) {
            assembler.admit_evidence(log.clone(), now, &mut out);
        }
        (assembler, out)
    };
    (0..sharding.shards).map(resume_shard).collect()
}

impl Intake for Processor {
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>> {
        Box::pin(self.take(request))
    }

    fn note_refusal(&self, bytes: usize) {
        if let Some(shared) = self.shared() {
            shared.note_refusal(Wanted { memory: bytes, disk: 0 });
        }
    }
}
