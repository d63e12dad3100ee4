//! Starts and stops this process's members of each consumer group.

mod assignment;
mod backpressure;
mod client;
mod consumer;
mod describe_topics;
mod message_limits;
mod metrics;
mod partition_set;
mod partition_share;
mod snapshot;
mod stop;
mod subscription;
mod topic_ids;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use self::client::Client;
pub(in crate::receiver) use self::client::check;
use self::consumer::Consumer;
use self::metrics::{Metrics, Problem};
use self::partition_share::PartitionShare;
use self::stop::StopSignal;
use self::topic_ids::TopicIds;
use crate::config::{Components, ConfigError};
use crate::llm::BudgetShare;
use crate::processor::{Processor, Scorer};
use crate::receiver::{KafkaConfig, ReceiverConfig, reads_kafka};
use crate::telemetry::Telemetry;
use crate::util::clock::Time;
use crate::util::panic::exit_on_panic;

/// The wait before a client that has failed for good is replaced.
const REJOIN_DELAY: Duration = Duration::from_secs(5);

/// The threads that read from Kafka.
#[derive(Default)]
pub(crate) struct Consumers {
    stop: Arc<StopSignal>,
    threads: TaskTracker,
    connected: Vec<Arc<AtomicBool>>,
}

impl Consumers {
    /// Starts a consumer for each of the processor's workers and each `kafka` receiver.
    pub(crate) fn start(
        configs: &Components<ReceiverConfig>,
        processor: &Processor,
        budget_share: &BudgetShare,
        telemetry: &Telemetry,
    ) -> Result<Self, ConfigError> {
        let (mut consumers, started) = (Self::default(), Time::now());
        if !reads_kafka(configs) {
            return Ok(consumers);
        }
        let metrics = Arc::new(Metrics::new(telemetry));
        let share = Arc::new(PartitionShare::new(budget_share.clone(), metrics.share.clone()));
        for (receiver, written) in configs.values().enumerate() {
            let ReceiverConfig::Kafka(config) = &written.value else { continue };
            let scorers = processor.scorers();
            let count = scorers.len() * configs.len();
            for (index, scorer) in scorers.into_iter().enumerate() {
                scorer.dispatcher().pace();
                let prefetch_bytes = scorer.dispatcher().memory().plan().kafka.prefetch / count;
                let (config, stop) = (config.clone(), Arc::clone(&consumers.stop));
                let is_connected = Arc::<AtomicBool>::default();
                consumers.connected.push(Arc::clone(&is_connected));
                let member = Member {
                    config,
                    receiver,
                    index,
                    prefetch_bytes,
                    started,
                    metrics: Arc::clone(&metrics),
                    share: Arc::clone(&share),
                    stop,
                    is_connected,
                    topic_ids: Arc::default(),
                };
                let client = member.connect().map_err(|error| written.error(error))?;
                let running = consumers.threads.token();
                let run = move || {
                    exit_on_panic("a Kafka consumer", || member.run(client, scorer));
                    drop(running);
                };
                spawn(format!("kafka-{index}"), run).map_err(|error| written.error(error))?;
            }
            let (config, stop) = (config.clone(), Arc::clone(&consumers.stop));
            let (gauges, runtime) = (metrics.message_limits.clone(), Handle::current());
            let watch = move || message_limits::watch(&config, &gauges, &runtime, &stop);
            spawn("kafka-limits".into(), watch).map_err(|error| written.error(error))?;
        }
        Ok(consumers)
    }

    /// A readiness check that passes while every consumer is in its group and reaches the cluster.
    pub(crate) fn probe(&self) -> impl Fn() -> Result<(), String> + Send + Sync + use<> {
        let connected = self.connected.clone();
        move || {
            let is_reading = connected.iter().all(|is_connected| is_connected.load(Relaxed));
            is_reading.then_some(()).ok_or("evalcol is not reading from Kafka; see its log".into())
        }
    }

    /// Stops reading, commits what is delivered within `grace`, and leaves the groups.
    pub(crate) async fn stop(&mut self, grace: Duration) {
        self.stop.send(grace);
        self.threads.close();
        self.threads.wait().await;
    }
}

impl Drop for Consumers {
    fn drop(&mut self) {
        self.stop.send(Duration::ZERO);
    }
}

fn spawn(name: String, run: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let spawned = thread::Builder::new().name(name).spawn(run);
    spawned.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
}

/// The settings and state of one group member, which outlive its clients.
struct Member {
    config: Box<KafkaConfig>,
    /// The index of its receiver in the config.
    receiver: usize,
    /// Its index among that receiver's members in this process.
    index: usize,
    /// The most bytes of records that wait to be admitted. The client may fetch as many again ahead.
    prefetch_bytes: usize,
    started: Time,
    metrics: Arc<Metrics>,
    share: Arc<PartitionShare>,
    stop: Arc<StopSignal>,
    /// Whether it has joined its group, and the cluster has answered since.
    is_connected: Arc<AtomicBool>,
    topic_ids: Arc<TopicIds>,
}

impl Member {
    fn connect(&self) -> Result<Client, String> {
        let (metrics, topic_ids) = (Arc::clone(&self.metrics), Arc::clone(&self.topic_ids));
        client::connect(&self.config, self.index, self.prefetch_bytes, metrics, topic_ids)
    }

    fn run(&self, first: Client, mut scorer: Scorer) {
        let mut client = Ok(first);
        loop {
            let consumer = client.and_then(|client| {
                Consumer::new(self, &mut scorer, client).map_err(|error| error.to_string())
            });
            match consumer.map(Consumer::run) {
                Ok(final_commit) if self.stop.grace().is_some() => {
                    drop(scorer);
                    return final_commit.send();
                }
                Ok(final_commit) => final_commit.send(),
                Err(error) => self.metrics.report(Problem::Broker, error),
            }
            self.is_connected.store(false, Relaxed);
            if self.stop.wait(REJOIN_DELAY) {
                return;
            }
            client = self.connect();
        }
    }
}
