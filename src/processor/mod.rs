//! Assembles and scores live traffic on worker threads, each of which owns the traces of its shard.
//!
//! Invariant: a request is taken whole or refused whole.
//! Invariant: every span of a request that was taken is shipped exactly once before [`Processor::close`] returns.

mod counters;
mod hold;
#[cfg(test)]
mod tests;
mod worker;

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use counters::Counters;
use crossbeam_channel::Sender;
use futures_util::future::BoxFuture;
use hold::Holds;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use worker::{Arrival, Message, Worker};

use crate::assembler::{Assembler, AssemblerConfig, Bounds, Patience};
use crate::case;
use crate::clock::Time;
use crate::delivery::{Dispatcher, Intake, Refusal, Shipment};
use crate::evaluator::Engine;
use crate::memory::Memory;
use crate::otlp::{Request, Signal, TraceId};
use crate::telemetry::Telemetry;

/// How many requests may wait for the workers. Senders wait for a place; their bytes are counted in [`Memory`].
const QUEUED_REQUESTS: u32 = 256;

/// What a reload may replace.
#[derive(Clone)]
pub struct Rules {
    /// The evaluators.
    pub engine: Arc<Engine>,
    /// How long a case's spans wait for results that come later.
    pub hold: Duration,
}

/// What is fixed while the processor runs.
#[derive(Debug, Clone)]
pub struct Settings {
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
    rules: RwLock<Rules>,
    dispatcher: Arc<Dispatcher>,
    holds: Holds,
    memory: Memory,
    counters: Counters,
    /// The [`Time`] at which a sender was last told to retry; 0 for never.
    refused_at: AtomicU64,
}

/// The assembler and evaluator stage.
pub struct Processor {
    shards: Vec<Sender<Message>>,
    sharding: foldhash::fast::RandomState,
    places: Arc<Semaphore>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Taken on closing, which lets the dispatcher go and so ends the outboxes.
    shared: RwLock<Option<Arc<Shared>>>,
}

impl Processor {
    /// Starts the workers. Results that come later are awaited on the current tokio runtime.
    pub fn start(
        settings: &Settings,
        rules: Rules,
        dispatcher: Dispatcher,
        memory: Memory,
        telemetry: &Telemetry,
    ) -> std::io::Result<Self> {
        let workers = settings.workers.get();
        let bounds = Bounds {
            spans_per_trace: settings.spans_per_trace,
            bytes_per_trace: settings.bytes_per_trace,
            history_bytes: (memory.limit() / 48).min(32 << 20) / workers,
        };
        let dispatcher = Arc::new(dispatcher);
        let shared = Arc::new(Shared {
            rules: RwLock::new(rules),
            holds: Holds::new(Arc::clone(&dispatcher)),
            dispatcher,
            memory,
            counters: Counters::new(telemetry),
            refused_at: AtomicU64::new(0),
        });
        let patience = Arc::<Patience>::default();
        let (mut shards, mut threads) = (Vec::new(), Vec::new());
        for index in 0..workers {
            // One more than the places, for the message to stop.
            let (sender, receiver) = crossbeam_channel::bounded(QUEUED_REQUESTS as usize + 1);
            let assembler =
                Assembler::new(settings.assembler.clone(), bounds, Arc::clone(&patience));
            let worker = Worker::new(assembler, Arc::clone(&shared), workers);
            threads.push(
                std::thread::Builder::new()
                    .name(format!("worker-{index}"))
                    .spawn(move || worker.run(&receiver))?,
            );
            shards.push(sender);
        }
        Ok(Self {
            shards,
            sharding: <_>::default(),
            places: Arc::new(Semaphore::new(QUEUED_REQUESTS as usize)),
            threads: Mutex::new(threads),
            shared: RwLock::new(Some(shared)),
        })
    }

    /// Scores the traces that leave from now on by other rules.
    pub fn replace_rules(&self, rules: Rules) {
        if let Some(shared) = self.shared() {
            *shared.rules.write() = rules;
        }
    }

    /// Whether any trace is open, or any request is on its way to a worker.
    pub fn is_busy(&self) -> bool {
        self.places.available_permits() < QUEUED_REQUESTS as usize
            || self.shared().is_some_and(|shared| shared.counters.open_traces.get() > 0)
    }

    /// Refuses further requests and ships everything: unfinished traces as partial, and held spans at
    /// once. Results that are still out get `grace` to come.
    pub async fn close(&self, grace: Duration) {
        // With every place taken, no request is between the door and a worker.
        let _places = self.places.acquire_many(QUEUED_REQUESTS).await;
        self.places.close();
        for shard in &self.shards {
            let _ = shard.send(Message::Stop);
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

    fn shard_of(&self, trace: TraceId) -> usize {
        (((self.sharding.hash_one(trace) >> 32) * self.shards.len() as u64) >> 32) as usize
    }

    async fn take(&self, request: Request) -> Result<(), Refusal> {
        let place = Arc::new(
            Arc::clone(&self.places).acquire_owned().await.map_err(|_| Refusal::ShuttingDown)?,
        );
        let shared = self.shared().ok_or(Refusal::ShuttingDown)?;
        if !request.try_charge(&shared.memory) {
            return Err(Refusal::MemoryFull);
        }
        shared.counters.count_request(&request);
        let time = Time::now();
        let room = (request.spans().len() / self.shards.len()) * 5 / 4;
        let arrival = || Arrival {
            spans: Vec::with_capacity(room),
            logs: Vec::new(),
            time,
            _place: Arc::clone(&place),
        };
        let mut arrivals: Vec<Arrival> =
            std::iter::repeat_with(arrival).take(self.shards.len()).collect();
        for span in request.spans() {
            arrivals[self.shard_of(span.trace_id())].spans.push(span);
        }
        for (_, log) in request.log_records().filter(|(_, log)| case::is_evidence(log)) {
            if let Some(trace) = log.trace_id() {
                arrivals[self.shard_of(trace)].logs.push(log.detached());
            }
        }
        for (shard, arrival) in self.shards.iter().zip(arrivals) {
            if !(arrival.spans.is_empty() && arrival.logs.is_empty()) {
                // Never blocks, since there is room for every place.
                shard.send(Message::Arrival(arrival)).map_err(|_| Refusal::ShuttingDown)?;
            }
        }
        if request.signal() != Signal::Traces && request.items() > 0 {
            shared.dispatcher.ship(Shipment { passthrough: vec![request], ..Shipment::default() });
        }
        Ok(())
    }
}

impl Intake for Processor {
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>> {
        Box::pin(async move { self.take(request).await.inspect_err(|_| self.note_refusal()) })
    }

    fn note_refusal(&self) {
        if let Some(shared) = self.shared() {
            shared.refused_at.store(Time::now().0, Relaxed);
            shared.holds.release_for_room();
        }
    }
}
