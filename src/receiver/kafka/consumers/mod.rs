//! Starts and stops this process's members of each consumer group.

mod assignment;
mod bundle;
mod client;
mod consumer;
mod metrics;
mod pace;
mod subscription;
mod survey;
mod topic_ids;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use client::Client;
pub(in crate::receiver) use client::check;
use consumer::Consumer;
use metrics::{Metrics, Problem};
use tokio_util::task::TaskTracker;
use topic_ids::TopicIds;

use crate::config::{Components, ConfigError};
use crate::processor::{Processor, Scorer};
use crate::receiver::{KafkaConfig, ReceiverConfig};
use crate::telemetry::Telemetry;
use crate::util::clock::Time;

/// The wait before a client that is beyond repair is replaced.
const REJOIN: Duration = Duration::from_secs(5);

/// The threads that read from Kafka.
#[derive(Default)]
pub(crate) struct Consumers {
    grace: Arc<OnceLock<Duration>>,
    threads: TaskTracker,
    in_touch: Vec<Arc<AtomicBool>>,
}

impl Consumers {
    /// Starts a consumer for each of the processor's workers and each `kafka` receiver.
    pub(crate) fn start(
        configs: &Components<ReceiverConfig>,
        processor: &Processor,
        telemetry: &Telemetry,
    ) -> Result<Self, ConfigError> {
        let (mut consumers, started, metrics) = (Self::default(), Time::now(), OnceLock::new());
        for written in configs.values() {
            let ReceiverConfig::Kafka(config) = &written.value else { continue };
            let scorers = processor.scorers();
            let count = scorers.len() * configs.len();
            for (index, scorer) in scorers.into_iter().enumerate() {
                scorer.dispatcher().pace();
                let room = scorer.dispatcher().memory().plan().kafka_prefetch / count;
                let metrics = Arc::clone(metrics.get_or_init(|| Arc::new(Metrics::new(telemetry))));
                let (config, grace) = (config.clone(), Arc::clone(&consumers.grace));
                let is_in_touch = Arc::<AtomicBool>::default();
                consumers.in_touch.push(Arc::clone(&is_in_touch));
                let member = Member {
                    config,
                    index,
                    room,
                    started,
                    metrics,
                    grace,
                    is_in_touch,
                    topic_ids: Arc::default(),
                };
                let client = member.connect().map_err(|error| written.error(error))?;
                let running = consumers.threads.token();
                let run = move || {
                    member.run(client, scorer);
                    drop(running);
                };
                let spawned = thread::Builder::new().name(format!("kafka-{index}")).spawn(run);
                spawned
                    .map_err(|error| written.error(format!("cannot start a thread: {error}")))?;
            }
        }
        Ok(consumers)
    }

    /// Says whether every consumer is in its group and is answered by the cluster.
    pub(crate) fn probe(&self) -> impl Fn() -> Result<(), String> + Send + Sync + use<> {
        let in_touch = self.in_touch.clone();
        move || {
            let is_reading = in_touch.iter().all(|is_in_touch| is_in_touch.load(Relaxed));
            is_reading.then_some(()).ok_or("evalcol is not reading from Kafka; see its log".into())
        }
    }

    /// Stops reading, commits what is delivered within `grace`, and leaves the groups.
    pub(crate) async fn stop(&mut self, grace: Duration) {
        self.grace.get_or_init(|| grace);
        self.threads.close();
        self.threads.wait().await;
    }
}

impl Drop for Consumers {
    fn drop(&mut self) {
        self.grace.get_or_init(|| Duration::ZERO);
    }
}

/// What a consumer is given.
struct Member {
    config: Box<KafkaConfig>,
    index: usize,
    /// For the records that wait their turn, and again for those that the client fetches ahead.
    room: usize,
    started: Time,
    metrics: Arc<Metrics>,
    /// Set to stop it: how long it may wait for what has left to be delivered.
    grace: Arc<OnceLock<Duration>>,
    /// Whether it has joined its group, and the cluster has answered since.
    is_in_touch: Arc<AtomicBool>,
    topic_ids: Arc<TopicIds>,
}

impl Member {
    fn connect(&self) -> Result<Client, String> {
        let (metrics, topic_ids) = (Arc::clone(&self.metrics), Arc::clone(&self.topic_ids));
        client::connect(&self.config, self.index, self.room, metrics, topic_ids)
    }

    fn run(&self, first: Client, mut scorer: Scorer) {
        let mut client = Ok(first);
        loop {
            let consumer = client.and_then(|client| {
                Consumer::new(self, &mut scorer, client).map_err(|error| error.to_string())
            });
            match consumer.map(Consumer::run) {
                Ok(farewell) if self.grace.get().is_some() => {
                    drop(scorer);
                    return farewell.say();
                }
                Ok(farewell) => farewell.say(),
                Err(error) => self.metrics.report(Problem::Broker, error),
            }
            self.is_in_touch.store(false, Relaxed);
            thread::sleep(REJOIN);
            if self.grace.get().is_some() {
                return;
            }
            client = self.connect();
        }
    }
}
