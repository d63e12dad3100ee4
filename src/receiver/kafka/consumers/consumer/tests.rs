//! Steps a consumer by hand against librdkafka's mock cluster, into states that a broker gives only by chance.

use std::num::NonZeroUsize;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer as _};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::super::describe_topics::elect_mock_controller;
use super::super::metrics::Metrics;
use super::super::partition_share::PartitionShare;
use super::*;
use crate::delivery::Dispatcher;
use crate::processor::{ActiveEvaluators, Processor, Settings};
use crate::telemetry::Telemetry;
use crate::testing::{engine, request, span};
use crate::util::memory::Memory;

const TOPIC: &str = "otlp_spans";
/// Only a fault reaches it.
const DEADLINE: Duration = Duration::from_secs(60);

struct Rig {
    member: Member,
    processor: Processor,
    /// It owns the mock cluster.
    producer: BaseProducer,
}

impl Rig {
    fn new() -> Self {
        Self::reading(TOPIC)
    }

    /// `topics` is the config's list of span topics.
    fn reading(topics: &str) -> Self {
        let mut producer = ClientConfig::new();
        producer.set("test.mock.num.brokers", "1").set("enable.metrics.push", "false");
        let producer: BaseProducer = producer.create().unwrap();
        elect_mock_controller(producer.client());
        let cluster = producer.client().mock_cluster().unwrap();
        cluster.create_topic(TOPIC, 1, 1).unwrap();
        let brokers = cluster.bootstrap_servers();
        drop(cluster);
        let config = format!(
            "{{brokers: '{brokers}', initial_offset: earliest, session_timeout: 6s, \
             heartbeat_interval: 300ms, metadata: {{refresh_interval: 500ms}}, \
             traces: {{topics: [{topics}]}}, logs: {{topics: []}}, metrics: {{topics: []}}}}"
        );
        let (memory, telemetry) = (Memory::new(1 << 30), Arc::<Telemetry>::default());
        let metrics = Arc::new(Metrics::new(&telemetry));
        let member = Member {
            config: crate::config::from_str(&config).unwrap(),
            receiver: 0,
            index: 0,
            prefetch_bytes: 1 << 20,
            started: Time::now(),
            share: Arc::new(PartitionShare::new(<_>::default(), metrics.share.clone())),
            metrics,
            stop: Arc::default(),
            is_connected: Arc::default(),
            topic_ids: Arc::default(),
        };
        let settings = Settings {
            assembler: <_>::default(),
            spans_per_trace: 1000,
            bytes_per_trace: 1 << 20,
            workers: NonZeroUsize::MIN,
            storage: None,
        };
        let rules = ActiveEvaluators { engine: engine("[]").unwrap(), hold: Duration::ZERO };
        let dispatcher = Dispatcher::new(memory.clone(), Arc::clone(&telemetry));
        let processor =
            Processor::start(&settings, rules, dispatcher, <_>::default(), memory, &telemetry);
        Self { member, processor: processor.unwrap(), producer }
    }

    fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.producer.client().mock_cluster().unwrap()
    }

    fn write(&self, trace: u128) {
        let request = request([span(1, 0).trace(trace)]);
        let record = BaseRecord::to(TOPIC).key("key").payload(&request.body()[..]);
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
        self.producer.flush(DEADLINE).unwrap();
    }

    fn consumer<'a>(&'a self, scorer: &'a mut Scorer) -> Consumer<'a> {
        Consumer::new(&self.member, scorer, self.member.connect().unwrap()).unwrap()
    }
}

impl Consumer<'_> {
    /// Polls and follows the group. Nothing is polled after the rebalance that makes it `is_done`.
    fn poll_until(&mut self, is_done: impl Fn(&mut Self) -> bool) {
        let began = Time::now();
        while !is_done(self) {
            if Time::now() - began > DEADLINE {
                // Or dropping the client would wait for this loop to give up its partitions.
                self.client.context().is_closing.store(true, Relaxed);
                panic!("gave up waiting");
            }
            thread::sleep(IDLE_SLEEP);
            self.fetch(false);
            self.handle_rebalance();
        }
    }

    fn fetched(&mut self) -> Option<i64> {
        Some(self.sets.first_mut()?.state.streams()[0].fetched())
    }
}

#[tokio::test]
async fn a_partition_that_is_paused_at_a_rebalance_resumes_without_a_gap() {
    let rig = Rig::new();
    (1..=3).for_each(|trace| rig.write(trace));
    let mut scorer = rig.processor.scorers().remove(0);
    let mut consumer = rig.consumer(&mut scorer);
    consumer.poll_until(|it| it.fetched().is_some());
    // Time to fetch ahead, which the pause discards.
    thread::sleep(Duration::from_secs(1));
    consumer.pause_only(vec![(0, 0)]);
    rig.write(4);
    let given = consumer.client.assignment().unwrap();
    consumer.revoke().unwrap();
    consumer.fetch(false);
    consumer.assign(&given).unwrap();
    // A client cannot close while a list of its partitions lives.
    drop(given);
    consumer.poll_until(|it| it.fetched() == Some(4));
    assert_eq!(rig.member.metrics.records.get(), 4);
    consumer.member.stop.send(Duration::ZERO);
    consumer.run().send();
}

#[tokio::test]
async fn a_member_that_cannot_look_up_its_offsets_leaves_so_as_to_join_anew() {
    let mut rig = Rig::new();
    // On a loaded machine, neither the session nor the client's metadata may expire during a join. The
    // mock cluster never answers a member that expires while it waits.
    let (config, patient) = (&mut rig.member.config, crate::config::Duration(4 * DEADLINE));
    (config.session_timeout, config.metadata.refresh_interval) = (patient, patient);
    rig.write(1);
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 1000];
    rig.cluster().request_errors(RDKafkaApiKey::OffsetFetch, &refusals);
    let mut scorer = rig.processor.scorers().remove(0);
    let mut stuck = rig.consumer(&mut scorer);
    stuck.poll_until(|it| it.stuck_since.is_some());
    stuck.stuck_since = Some(Time::now().earlier_by(MAX_REBALANCE - Duration::from_secs(1)));
    let stop = Arc::clone(&rig.member.stop);
    thread::spawn(move || {
        thread::sleep(DEADLINE);
        stop.send(Duration::ZERO);
    });
    stuck.run().send();
    assert_eq!(rig.member.stop.grace(), None, "it kept the group waiting until it was stopped");
    assert!(!rig.member.is_connected.load(Relaxed));

    rig.cluster().clear_request_errors(RDKafkaApiKey::OffsetFetch);
    // After a member leaves, the mock cluster admits nobody to its group for nearly a whole session.
    rig.member.config.group_id.push_str("-next");
    let mut next = rig.consumer(&mut scorer);
    next.poll_until(|it| it.fetched() == Some(1));
    assert_ne!(next.sets[0].topics[0].id, "", "the topic's id is unknown");
    next.member.stop.send(Duration::ZERO);
    next.run().send();
}

#[tokio::test]
async fn only_a_topic_that_is_unknown_is_taken_to_be_deleted() {
    let rig = Rig::new();
    let client = rig.member.connect().unwrap();
    for (error, want) in [
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE, false),
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, false),
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, true),
    ] {
        rig.cluster().topic_error("other", error).unwrap();
        let topics = client::check_topics(&client, &["other".into()].into(), DEADLINE).unwrap();
        assert_eq!(topics["other"].is_missing, want, "{error:?}");
    }
    client.context().is_closing.store(true, Relaxed);
}

#[tokio::test]
async fn a_pattern_picks_up_a_topic_that_is_created_later() {
    let rig = Rig::reading(r"'^otlp_spans(-\d+)?$'");
    let mut scorer = rig.processor.scorers().remove(0);
    let mut consumer = rig.consumer(&mut scorer);
    consumer.poll_until(|it| it.fetched().is_some());
    for name in ["otlp_spans-x", "otlp_spans-7"] {
        rig.cluster().create_topic(name, 1, 1).unwrap();
    }
    consumer.poll_until(|it| it.sets.first().is_some_and(|set| set.topics.len() > 1));
    let names = Vec::from_iter(consumer.sets[0].topics.iter().map(|topic| topic.name.clone()));
    consumer.member.stop.send(Duration::ZERO);
    consumer.run().send();
    assert_eq!(names, [TOPIC, "otlp_spans-7"]);
}
