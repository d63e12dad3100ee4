//! The partitions of one number in every topic: their records on the way in, and their commits.

use std::time::Duration;

use bytes::Bytes;
use rdkafka::error::KafkaResult;
use rdkafka::message::{BorrowedMessage, Message as _};
use rdkafka::{Offset, TopicPartitionList};

use super::Member;
use super::metrics::{Metrics, Problem};
use super::survey::{Offsets, Survey};
use crate::assembler::Released;
use crate::delivery::DeliveryToken;
use crate::model::case;
use crate::otlp::response::Encoding;
use crate::otlp::{Request, Signal, json};
use crate::processor::Scorer;
use crate::receiver::kafka::partition::{Checkpoint, Partition, Record, Shipped, Sighting, Step};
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
    pub width: usize,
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
        let when = if self.width > 1 { "" } else { " once it has a second partition" };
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

/// A record came again that was fetched before, so its partition was cut short or made anew.
pub(super) struct Rewound;

pub(super) struct Bundle {
    pub number: i32,
    /// One for each of the partition's streams.
    pub topics: Vec<Topic>,
    pub partition: Partition<DeliveryToken>,
    /// What the group has, as far as is known; empty unless it has one for every topic.
    pub committed: Vec<Checkpoint>,
}

impl Bundle {
    /// Decodes a record and queues it. One that is not OTLP is reported and passed over.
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
        if offset < self.partition.streams()[index].fetched() {
            return Err(Rewound);
        }
        self.skip_to(index, offset, metrics);
        let (topic, is_news) = (&self.topics[index], self.partition.is_news(index, offset));
        let stream = &mut self.partition.streams()[index];
        match topic.decode(message.payload().unwrap_or_default()).map(|it| scorer.screen(it)) {
            Ok(request) if request.items() > 0 => {
                let is_keyed = message.key().is_some_and(|key| !key.is_empty());
                if is_news {
                    scorer.count(&request);
                    if !is_keyed {
                        topic.report_unkeyed(&request, metrics);
                    }
                }
                request.charge(scorer.dispatcher().memory());
                let millis = message.timestamp().to_millis().unwrap_or_default();
                let time = Time(0) + Duration::from_millis(millis.try_into().unwrap_or_default());
                let is_scattered = !is_keyed && topic.width > 1;
                stream.push(Record { offset, time, request, is_scattered });
                return Ok(());
            }
            Err(error) if is_news => metrics.report(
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
        if self.partition.streams()[index].skip_to(offset) {
            self.report_expired(index, offset, metrics);
        }
    }

    /// Notes that the cluster has deleted a stream's records before `offset`.
    pub(super) fn begin_at(&mut self, index: usize, offset: i64, metrics: &Metrics) {
        if self.partition.streams()[index].begin_at(offset) {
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
    pub(super) fn note_width(&mut self, index: usize, width: usize, asked: Time, member: &Member) {
        let topic = &mut self.topics[index];
        topic.width = topic.width.max(width);
        let grew_after = self.partition.note_width(index, width, asked);
        if let Some(after) = grew_after.filter(|_| topic.signal != Signal::Metrics) {
            // Until the last producer knows, some send a trace to its old partition and some to its new.
            let wait = member.config.metadata.producer_refresh_interval;
            self.partition.note_split(after..Time::now() + wait.0);
            member.metrics.report(
                Problem::AddedPartitions,
                format_args!(
                    "the topic {} has grown to {width} partitions, which splits traces, so those \
                     that begin in the next {wait} count as partial; \
                     `metadata.producer_refresh_interval` says how long",
                    topic.name
                ),
            );
        }
    }

    pub(super) fn observe(&mut self, survey: &Survey, polled: &Offsets, member: &Member) {
        let metrics = &member.metrics;
        for index in 0..self.topics.len() {
            let of = |offsets: &Offsets| offsets.get(&self.topics[index].name, self.number);
            let [polled, beginning] = [polled, &survey.beginnings].map(|it| of(it).unwrap_or(0));
            self.skip_to(index, polled, metrics);
            self.begin_at(index, beginning, metrics);
        }
        let ends = self.topics.iter().map(|topic| survey.ends.get(&topic.name, self.number));
        if let Some(ends) = ends.collect() {
            let sighting = Sighting { ends, asked: survey.asked, answered: survey.answered };
            self.partition.observe(sighting);
        }
        for index in 0..self.topics.len() {
            if let Some(&width) = survey.widths.get(&self.topics[index].name) {
                self.note_width(index, width, survey.asked, member);
            }
        }
    }

    /// Assembles, scores and ships a little.
    pub(super) fn step(&mut self, room: usize, scorer: &Scorer) -> Step {
        self.partition.step(room, ship_with(scorer))
    }

    /// Ships what it holds of each topic that `is_gone`.
    pub(super) fn abandon(&mut self, is_gone: impl Fn(&Topic) -> bool, scorer: &Scorer) {
        for (index, topic) in self.topics.iter().enumerate().filter(|(_, topic)| is_gone(topic)) {
            self.partition.abandon(index, topic.signal == Signal::Traces, ship_with(scorer));
            // The broker drops a deleted topic's commits. One with the old id tells the next owner why.
            self.committed.clear();
        }
    }

    /// Adds the bundle's checkpoints to `commit` unless the group has them, and returns them.
    pub(super) fn add_to(
        &mut self,
        commit: &mut TopicPartitionList,
    ) -> KafkaResult<Vec<Checkpoint>> {
        let checkpoints = self.partition.checkpoints();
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

fn ship_with(scorer: &Scorer) -> impl FnOnce(Released, Vec<Request>) -> Shipped<DeliveryToken> {
    |departures, passthrough| {
        let held = scorer.ship(departures);
        scorer.pass_on(passthrough);
        Shipped { receipt: DeliveryToken::default(), held }
    }
}
