//! Works out where to resume each partition that the group has assigned to a consumer.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::Member;
use super::client::{self, Client};
use super::metrics::{Metrics, Problem};
use super::partition_set::{PartitionSet, Topic};
use super::snapshot::Offsets;
use crate::otlp::Signal;
use crate::processor::Scorer;
use crate::receiver::kafka::config::InitialOffset;
use crate::receiver::kafka::partition::{Checkpoint, NoCommitReason, PartitionState};
use crate::util::clock::Time;

const TIMEOUT: Duration = Duration::from_secs(10);

/// What the cluster knows of one topic's partition.
struct PartitionStart {
    topic: Topic,
    committed: Option<Checkpoint>,
    /// Where to resume.
    from: Checkpoint,
    beginning: i64,
}

/// The partitions of a consumer.
pub(super) struct Assignment {
    /// By partition number.
    starts: BTreeMap<i32, Vec<PartitionStart>>,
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
        let ask = |position| Offsets::ask(client, &wanted, position, TIMEOUT);
        // The ends are read first. A record that the search by time misses is then never before an end.
        let (beginnings, ends) = (ask(Offset::Beginning)?, ask(Offset::End)?);
        // `latest` is found by time. Otherwise the first records of a topic that is created later would
        // be skipped.
        let since_start = ask(Offset::Offset((member.started - Time(0)).as_millis() as i64))?;
        for element in wanted.elements() {
            let (name, number) = (element.topic(), element.partition());
            let topic = topics[name].clone();
            let [beginning, end] = [&beginnings, &ends].map(|it| it.get(name, number).unwrap_or(0));
            let commit = |number| commits.get(&(name.to_owned(), number));
            let recreated_by = member.topic_ids.of(name).recreated_by;
            let noticed = recreated_by.unwrap_or(asked);
            let reason = commit(0)
                .and_then(|(_, first)| {
                    first.as_ref()?.no_commit_reason(number as usize, &topic.id, noticed)
                })
                .or(recreated_by.map(NoCommitReason::Recreated));
            let has_traces = topic.signal != Signal::Metrics;
            let at =
                |offset| Checkpoint::at(offset, if has_traces { member.started } else { Time(0) });
            let anew =
                |by| at(beginning).in_topic_recreated_by(if has_traces { by } else { Time(0) });
            let mut committed = None;
            let from = match (commit(number), reason) {
                (Some((_, Some(it))), _) if it.is_of_another_topic(&topic.id) => anew(noticed),
                // The commit is past the end, so the partition was truncated, or recreated in a cluster
                // without ids.
                (Some((offset, it)), _)
                    if it.as_ref().map_or(*offset, Checkpoint::read_until) > end =>
                {
                    at(beginning)
                }
                (Some((_, Some(it))), _) => committed.insert(it.clone()).clone(),
                (Some((offset, None)), _) => at(*offset),
                (None, Some(NoCommitReason::Recreated(by))) => anew(by),
                (None, Some(NoCommitReason::Added)) => {
                    at(beginning).in_added_partition(number as usize)
                }
                (None, None) => at(match member.config.initial_offset {
                    InitialOffset::Latest => since_start.get(name, number).unwrap_or(end),
                    InitialOffset::Earliest => beginning,
                }),
            };
            let from = from.of_topic(&topic.id);
            starts.entry(number).or_default().push(PartitionStart {
                topic,
                committed,
                from,
                beginning,
            });
        }
        starts.values_mut().for_each(|it| it.sort_by(|a, b| a.topic.name.cmp(&b.topic.name)));
        Ok(Self { starts, asked })
    }

    /// Builds the partition sets. A set from `before` the rebalance keeps its state, unless another
    /// member has owned it since.
    pub(super) fn into_sets(
        self,
        mut before: Vec<PartitionSet>,
        scorer: &Scorer,
        member: &Member,
    ) -> Vec<PartitionSet> {
        let metrics = &member.metrics;
        self.check_partition_counts(metrics);
        let count = self.starts.len();
        let set = |(number, starts): (i32, Vec<PartitionStart>)| {
            let topics = Vec::from_iter(starts.iter().map(|start| start.topic.clone()));
            let committed =
                Option::<Vec<_>>::from_iter(starts.iter().map(|it| it.committed.clone()));
            let is_same = |set: &mut PartitionSet| {
                (set.number, &set.topics, Some(&set.committed))
                    == (number, &topics, committed.as_ref())
            };
            let kept = before.extract_if(.., is_same).next();
            let mut set = kept.unwrap_or_else(|| {
                let from = starts.iter().map(|it| it.from.clone());
                let state = PartitionState::resume(scorer.new_assembler(count), from.collect());
                PartitionSet { number, topics, state, committed: committed.unwrap_or_default() }
            });
            for (index, start) in starts.iter().enumerate() {
                set.begin_at(index, start.beginning, metrics);
                set.note_partition_count(index, start.topic.partition_count, self.asked, member);
            }
            set
        };
        self.starts.into_iter().map(set).collect()
    }

    /// Reports span and log topics whose partition counts differ. The owner of partition 0 owns it in
    /// every topic, so that member sees them all.
    fn check_partition_counts(&self, metrics: &Metrics) {
        let topics = self.starts.get(&0).into_iter().flatten().map(|start| &start.topic);
        let topics = Vec::from_iter(topics.filter(|topic| topic.signal != Signal::Metrics));
        if let Some([one, other]) =
            topics.array_windows().find(|[a, b]| a.partition_count != b.partition_count)
        {
            metrics.report(
                Problem::UnequalPartitions,
                format_args!(
                    "the topic {} has {} partitions and {} has {}, so the records of one trace do \
                     not meet; give both the same number",
                    one.name, one.partition_count, other.name, other.partition_count
                ),
            );
        }
    }
}

/// The topics among those `given` that are to be read, by name.
fn describe(
    client: &Client,
    given: &TopicPartitionList,
    member: &Member,
) -> KafkaResult<BTreeMap<String, Topic>> {
    let mut topics = BTreeMap::new();
    for (name, description) in client::check_topics(client, &client::topic_names(given), TIMEOUT)? {
        let Some((signal, encoding)) = member.config.content_of(&name) else { continue };
        let (id, partition_count) = (member.topic_ids.of(&name).id, description.partition_count);
        topics.insert(name.clone(), Topic { name, id, signal, encoding, partition_count });
    }
    Ok(topics)
}

/// For each topic and partition that has a commit, its offset and what evalcol noted with it.
type Commits = BTreeMap<(String, i32), (i64, Option<Checkpoint>)>;

/// The commits of `partitions`, and of each topic's partition 0, which tells whether the others are new.
fn commits_of(client: &Client, partitions: &TopicPartitionList) -> KafkaResult<Commits> {
    let mut request = partitions.clone();
    for element in partitions.elements() {
        if request.find_partition(element.topic(), 0).is_none() {
            request.add_partition(element.topic(), 0);
        }
    }
    let mut commits = Commits::new();
    for commit in client.committed_offsets(request, TIMEOUT)?.elements() {
        commit.error()?;
        if let Offset::Offset(offset) = commit.offset() {
            let checkpoint = Checkpoint::read(offset, commit.metadata());
            commits.insert((commit.topic().to_owned(), commit.partition()), (offset, checkpoint));
        }
    }
    Ok(commits)
}
