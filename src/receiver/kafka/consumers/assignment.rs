//! Works out where each partition that the group has given to a consumer goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::Member;
use super::bundle::{Bundle, Topic};
use super::client::{self, Client};
use super::metrics::{Metrics, Problem};
use super::survey::{self, Offsets};
use crate::otlp::Signal;
use crate::processor::Scorer;
use crate::receiver::kafka::config::InitialOffset;
use crate::receiver::kafka::partition::{Checkpoint, Origin, Partition};
use crate::util::clock::Time;

const TIMEOUT: Duration = Duration::from_secs(10);

/// What the cluster knows of one topic's partition.
struct Start {
    topic: Topic,
    committed: Option<Checkpoint>,
    /// Where to go on.
    from: Checkpoint,
    beginning: i64,
}

/// The partitions of a consumer.
pub(super) struct Assignment {
    /// By number.
    starts: BTreeMap<i32, Vec<Start>>,
    asked: Time,
}

impl Assignment {
    /// Asks the cluster about the partitions that were `given`. The client must have none at present.
    pub(super) fn look_up(
        client: &Client,
        given: &TopicPartitionList,
        member: &Member,
    ) -> KafkaResult<Self> {
        let (asked, topics) = (Time::now(), describe(client, given, member)?);
        let (mut starts, mut wanted) = (BTreeMap::<_, Vec<_>>::new(), TopicPartitionList::new());
        if topics.is_empty() {
            return Ok(Self { starts, asked });
        }
        for element in given.elements().iter().filter(|it| topics.contains_key(it.topic())) {
            wanted.add_partition(element.topic(), element.partition());
        }
        let commits = commits_of(client, &wanted)?;
        let ask = |place| Offsets::ask(client, &wanted, place, TIMEOUT);
        // The ends come first, so that none is past a record which the search by time was too early for.
        let (beginnings, ends) = (ask(Offset::Beginning)?, ask(Offset::End)?);
        // By time, or the first records of a topic that is made later would be passed over.
        let since_start = ask(Offset::Offset((member.started - Time(0)).as_millis() as i64))?;
        for element in wanted.elements() {
            let (name, number) = (element.topic(), element.partition());
            let topic = topics[name].clone();
            let [beginning, end] = [&beginnings, &ends].map(|it| it.get(name, number).unwrap_or(0));
            let commit = |number| commits.get(&(name.to_owned(), number));
            let remade_by = member.topic_ids.of(name).remade_by;
            let noticed = remade_by.unwrap_or(asked);
            let origin = commit(0)
                .and_then(|(_, first)| {
                    first.as_ref()?.origin_of(number as usize, &topic.id, noticed)
                })
                .or(remade_by.map(Origin::Remade));
            let has_traces = topic.signal != Signal::Metrics;
            let at =
                |offset| Checkpoint::at(offset, if has_traces { member.started } else { Time(0) });
            let anew = |by| at(beginning).in_topic_remade_by(if has_traces { by } else { Time(0) });
            let mut committed = None;
            let from = match (commit(number), origin) {
                (Some((_, Some(it))), _) if it.is_of_other_than(&topic.id) => anew(noticed),
                // Past the end, so the partition was cut short, or made anew in a cluster without ids.
                (Some((offset, it)), _)
                    if it.as_ref().map_or(*offset, Checkpoint::read_until) > end =>
                {
                    at(beginning)
                }
                (Some((_, Some(it))), _) => committed.insert(it.clone()).clone(),
                (Some((offset, None)), _) => at(*offset),
                (None, Some(Origin::Remade(by))) => anew(by),
                (None, Some(Origin::Added)) => at(beginning).in_added_partition(number as usize),
                (None, None) => at(match member.config.initial_offset {
                    InitialOffset::Latest => since_start.get(name, number).unwrap_or(end),
                    InitialOffset::Earliest => beginning,
                }),
            };
            let from = from.of_topic(&topic.id);
            starts.entry(number).or_default().push(Start { topic, committed, from, beginning });
        }
        starts.values_mut().for_each(|it| it.sort_by(|a, b| a.topic.name.cmp(&b.topic.name)));
        Ok(Self { starts, asked })
    }

    /// The bundles. One of those `before` the rebalance goes on as it was, unless another member has had it.
    pub(super) fn into_bundles(
        self,
        mut before: Vec<Bundle>,
        scorer: &Scorer,
        member: &Member,
    ) -> Vec<Bundle> {
        let metrics = &member.metrics;
        self.check_widths(metrics);
        let count = self.starts.len();
        let bundle = |(number, starts): (i32, Vec<Start>)| {
            let topics = Vec::from_iter(starts.iter().map(|start| start.topic.clone()));
            let committed =
                Option::<Vec<_>>::from_iter(starts.iter().map(|it| it.committed.clone()));
            let is_same = |bundle: &mut Bundle| {
                (bundle.number, &bundle.topics, Some(&bundle.committed))
                    == (number, &topics, committed.as_ref())
            };
            let kept = before.extract_if(.., is_same).next();
            let mut bundle = kept.unwrap_or_else(|| {
                let from = starts.iter().map(|it| it.from.clone());
                let partition = Partition::resume(scorer.assembler(count), from.collect());
                Bundle { number, topics, partition, committed: committed.unwrap_or_default() }
            });
            for (index, start) in starts.iter().enumerate() {
                bundle.begin_at(index, start.beginning, metrics);
                bundle.note_width(index, start.topic.width, self.asked, member);
            }
            bundle
        };
        self.starts.into_iter().map(bundle).collect()
    }

    /// Whoever has partition 0 has it of every topic, so one member sees them all.
    fn check_widths(&self, metrics: &Metrics) {
        let topics = self.starts.get(&0).into_iter().flatten().map(|start| &start.topic);
        let topics = Vec::from_iter(topics.filter(|topic| topic.signal != Signal::Metrics));
        if let Some([one, other]) = topics.array_windows().find(|[a, b]| a.width != b.width) {
            metrics.report(
                Problem::UnequalPartitions,
                format_args!(
                    "the topic {} has {} partitions and {} has {}, so the records of one trace do \
                     not meet; give both the same number",
                    one.name, one.width, other.name, other.width
                ),
            );
        }
    }
}

/// The topics that are to be read of those `given`, by name.
fn describe(
    client: &Client,
    given: &TopicPartitionList,
    member: &Member,
) -> KafkaResult<BTreeMap<String, Topic>> {
    let mut topics = BTreeMap::new();
    for name in BTreeSet::from_iter(given.elements().iter().map(|it| it.topic().to_owned())) {
        let Some((signal, encoding)) = member.config.content_of(&name) else { continue };
        let width = survey::width_of(client, &name, TIMEOUT)?;
        // Asking has queued the line of the log that has the id.
        while client::next_record(client).is_some() {}
        let id = member.topic_ids.of(&name).id;
        topics.insert(name.clone(), Topic { name, id, signal, encoding, width });
    }
    Ok(topics)
}

/// For each topic and partition that has a commit, its offset and what evalcol noted with it.
type Commits = BTreeMap<(String, i32), (i64, Option<Checkpoint>)>;

/// The commits of `partitions`, and of each topic's first, which tells whether the others are new.
fn commits_of(client: &Client, partitions: &TopicPartitionList) -> KafkaResult<Commits> {
    let mut question = partitions.clone();
    for element in partitions.elements() {
        if question.find_partition(element.topic(), 0).is_none() {
            question.add_partition(element.topic(), 0);
        }
    }
    let mut commits = Commits::new();
    for commit in client.committed_offsets(question, TIMEOUT)?.elements() {
        commit.error()?;
        if let Offset::Offset(offset) = commit.offset() {
            let checkpoint = Checkpoint::read(offset, commit.metadata());
            commits.insert((commit.topic().to_owned(), commit.partition()), (offset, checkpoint));
        }
    }
    Ok(commits)
}
