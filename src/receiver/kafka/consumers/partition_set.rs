//! The partitions that have the same number in every topic. They are assembled together, so that logs
//! meet their spans. This module decodes their records and builds their commits.

use std::time::Duration;

use bytes::Bytes;
use rdkafka::error::KafkaResult;
use rdkafka::message::{BorrowedMessage, Message as _};
use rdkafka::{Offset, TopicPartitionList};

use super::Member;
use super::metrics::{Metrics, Problem};
use super::snapshot::{ClusterSnapshot, Offsets};
use crate::assembler::Released;
use crate::delivery::DeliveryToken;
use crate::model::case;
use crate::otlp::response::Encoding;
use crate::otlp::{Request, Signal, json};
use crate::processor::Scorer;
use crate::receiver::kafka::partition::{
    Checkpoint, EndOffsets, PartitionState, Pass, Record, ShipmentTokens, StepOutcome,
};
use crate::util::clock::Time;

/// A topic that is read.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Topic {
    pub name: String,
    /// Empty if the cluster gives none.
    pub id: String,
    pub signal: Signal,
    pub encoding: Encoding,
    /// How many partitions it has.
    pub partition_count: usize,
}

impl Topic {
    fn decode(&self, value: &[u8]) -> Result<Request, Box<dyn std::error::Error>> {
        let body = match self.encoding {
            Encoding::Proto => Bytes::copy_from_slice(value),
            Encoding::Json => json::to_wire(self.signal, value)?.into(),
        };
        Ok(Request::decode(self.signal, body)?)
    }

    fn report_unkeyed(&self, request: &Request, metrics: &Metrics) {
        let (problem, setting, harm) = match self.signal {
            Signal::Traces => (Problem::UnkeyedSpans, "partition_traces_by_id", "count as partial"),
            _ if case::evidence_in(request).next().is_none() => return,
            _ => (Problem::UnkeyedLogs, "partition_logs_by_trace_id", "lack their messages"),
        };
        let when = if self.partition_count > 1 { "" } else { " once it has a second partition" };
        metrics.report(
            problem,
            format_args!(
                "records of the topic {} have no key, so traces are scattered and {harm}{when}; \
                 set `{setting}: true` in the Collector's kafka exporter",
                self.name
            ),
        );
    }
}

/// A record was fetched twice, so its partition was truncated or recreated.
pub(super) struct Rewound;

pub(super) struct PartitionSet {
    pub number: i32,
    /// One topic for each stream of the `state`.
    pub topics: Vec<Topic>,
    pub state: PartitionState<DeliveryToken>,
    /// The group's commits, as far as they are known. It is empty unless every topic has one.
    pub committed: Vec<Checkpoint>,
}

impl PartitionSet {
    /// Decodes a record and queues it. A record that is not OTLP is reported and skipped.
    pub(super) fn take(
        &mut self,
        message: &BorrowedMessage<'_>,
        scorer: &Scorer,
        metrics: &Metrics,
    ) -> Result<(), Rewound> {
        let (name, offset) = (message.topic(), message.offset());
        let Some(index) = self.topics.iter().position(|topic| topic.name == name) else {
            return Ok(());
        };
        if offset < self.state.streams()[index].fetched() {
            return Err(Rewound);
        }
        self.skip_to(index, offset, metrics);
        let (topic, is_uncounted) = (&self.topics[index], self.state.is_uncounted(index, offset));
        let stream = &mut self.state.streams()[index];
        match topic.decode(message.payload().unwrap_or_default()).map(|it| scorer.drop_looped(it)) {
            Ok(request) if request.items() > 0 => {
                let is_keyed = message.key().is_some_and(|key| !key.is_empty());
                if is_uncounted {
                    scorer.count_request(&request);
                    if !is_keyed {
                        topic.report_unkeyed(&request, metrics);
                    }
                }
                request.charge(scorer.dispatcher().memory());
                let millis = message.timestamp().to_millis().unwrap_or_default();
                let time = Time(0) + Duration::from_millis(millis.try_into().unwrap_or_default());
                let polled_at = Time::now();
                let is_scattered = !is_keyed && topic.partition_count > 1;
                stream.push(Record { offset, time, polled_at, request, is_scattered });
                return Ok(());
            }
            Err(error) if is_uncounted => metrics.report(
                Problem::MalformedRecord,
                format_args!(
                    "passed over offset {offset} of {name} [{}]: {error}; check its `encoding`",
                    self.number
                ),
            ),
            Ok(_) | Err(_) => {}
        }
        stream.skip_to(offset + 1);
        Ok(())
    }

    fn skip_to(&mut self, index: usize, offset: i64, metrics: &Metrics) {
        if self.state.streams()[index].skip_to(offset) {
            self.report_expired(index, offset, metrics);
        }
    }

    /// Notes that the cluster has deleted a stream's records before `offset`.
    pub(super) fn begin_at(&mut self, index: usize, offset: i64, metrics: &Metrics) {
        if self.state.streams()[index].begin_at(offset) {
            self.report_expired(index, offset, metrics);
        }
    }

    fn report_expired(&self, index: usize, offset: i64, metrics: &Metrics) {
        metrics.report(
            Problem::ExpiredRecords,
            format_args!(
                "records of {} [{}] before offset {offset} were deleted undelivered; \
                 raise the topic's retention, and do not compact it",
                self.topics[index].name, self.number
            ),
        );
    }

    /// Notes how many partitions a stream's topic had when it was `asked`.
    pub(super) fn note_partition_count(
        &mut self,
        index: usize,
        partition_count: usize,
        asked: Time,
        member: &Member,
    ) {
        let topic = &mut self.topics[index];
        topic.partition_count = topic.partition_count.max(partition_count);
        let grew_after = self.state.note_partition_count(index, partition_count, asked);
        if let Some(after) = grew_after.filter(|_| topic.signal != Signal::Metrics) {
            // Until every producer has noticed, some send a trace to its old partition and some to its
            // new one.
            let wait = member.config.metadata.producer_refresh_interval;
            self.state.note_split(after..Time::now() + wait.0);
            member.metrics.report(
                Problem::AddedPartitions,
                format_args!(
                    "the topic {} has grown to {partition_count} partitions, which splits traces, so those \
                     that begin in the next {wait} count as partial; \
                     `metadata.producer_refresh_interval` says how long",
                    topic.name
                ),
            );
        }
    }

    pub(super) fn observe(
        &mut self,
        snapshot: &ClusterSnapshot,
        polled: &Offsets,
        member: &Member,
    ) {
        let metrics = &member.metrics;
        for index in 0..self.topics.len() {
            let of = |offsets: &Offsets| offsets.get(&self.topics[index].name, self.number);
            let [polled, beginning] = [polled, &snapshot.beginnings].map(|it| of(it).unwrap_or(0));
            self.skip_to(index, polled, metrics);
            self.begin_at(index, beginning, metrics);
        }
        let ends = self.topics.iter().map(|topic| snapshot.ends.get(&topic.name, self.number));
        if let Some(ends) = ends.collect() {
            let end_offsets =
                EndOffsets { ends, asked: snapshot.asked, answered: snapshot.answered };
            self.state.observe(end_offsets);
        }
        for index in 0..self.topics.len() {
            if let Some(topic) = snapshot.topics.get(&self.topics[index].name) {
                self.note_partition_count(index, topic.partition_count, snapshot.asked, member);
            }
        }
    }

    /// Assembles, scores and ships one step's worth of records.
    pub(super) fn step(
        &mut self,
        max_held_bytes: usize,
        scorer: &Scorer,
        metrics: &Metrics,
    ) -> StepOutcome {
        self.state.step(max_held_bytes, ship_with(scorer, metrics))
    }

    /// Ships what it holds of each topic that `is_gone`.
    pub(super) fn abandon(
        &mut self,
        is_gone: impl Fn(&Topic) -> bool,
        scorer: &Scorer,
        metrics: &Metrics,
    ) {
        for (index, topic) in self.topics.iter().enumerate().filter(|(_, topic)| is_gone(topic)) {
            self.state.abandon(index, topic.signal == Signal::Traces, ship_with(scorer, metrics));
            // The broker drops a deleted topic's commits. Committing again with the old id tells the
            // next owner why.
            self.committed.clear();
        }
    }

    /// Returns the set's checkpoints, and adds them to `commit` unless the group already has them.
    pub(super) fn add_to(
        &mut self,
        commit: &mut TopicPartitionList,
    ) -> KafkaResult<Vec<Checkpoint>> {
        let checkpoints = self.state.checkpoints();
        if checkpoints != self.committed {
            for (topic, checkpoint) in self.topics.iter().zip(&checkpoints) {
                let mut element = commit.add_partition(&topic.name, self.number);
                element.set_offset(Offset::Offset(checkpoint.offset()))?;
                element.set_metadata(checkpoint.note());
            }
        }
        Ok(checkpoints)
    }
}

fn ship_with(
    scorer: &Scorer,
    metrics: &Metrics,
) -> impl FnMut(Pass, Released, Vec<Request>) -> ShipmentTokens<DeliveryToken> {
    |pass, released, passthrough| {
        let mut held = Vec::new();
        match pass {
            Pass::First => {
                held = scorer.score_and_ship(released);
                scorer.ship_passthrough(passthrough);
            }
            Pass::Repeat => {
                metrics.repeated_cases.inc_by(released.traces.len() as u64);
                scorer.ship_again(released, passthrough);
            }
        }
        ShipmentTokens { token: DeliveryToken::default(), held }
    }
}
