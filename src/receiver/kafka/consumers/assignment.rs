//! Works out where each partition that the group has given to a consumer goes on.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::bundle::{Bundle, Topic};
use super::client::Client;
use super::metrics::{Metrics, Problem};
use super::survey::Offsets;
use crate::assembler::partition::{Checkpoint, Partition};
use crate::clock::Time;
use crate::otlp::Signal;
use crate::processor::Scorer;
use crate::receiver::kafka::config::{InitialOffset, KafkaConfig};

const TIMEOUT: Duration = Duration::from_secs(10);

/// What the cluster knows of one topic's partition.
struct Start {
    topic: Topic,
    committed: Option<Checkpoint>,
    /// Where to go on if no instance of evalcol has said.
    otherwise: Checkpoint,
    beginning: i64,
}

/// The partitions of a consumer, by number.
pub(super) struct Assignment(BTreeMap<i32, Vec<Start>>);

impl Assignment {
    /// Asks the cluster about the partitions that were `given`. The process has run since `started`.
    pub(super) fn look_up(
        client: &Client,
        given: &TopicPartitionList,
        config: &KafkaConfig,
        started: Time,
    ) -> KafkaResult<Self> {
        let (mut topics, mut wanted) = (BTreeMap::new(), TopicPartitionList::new());
        for element in given.elements() {
            let name = element.topic().to_owned();
            let Some((signal, encoding)) = config.content_of(&name) else { continue };
            wanted.add_partition(&name, element.partition());
            if let Entry::Vacant(entry) = topics.entry(name.clone()) {
                let metadata = client.fetch_metadata(Some(&name), TIMEOUT)?;
                let width = metadata.topics().iter().map(|it| it.partitions().len()).sum();
                entry.insert(Topic { name, signal, encoding, width });
            }
        }
        let mut starts = BTreeMap::<_, Vec<_>>::new();
        if topics.is_empty() {
            return Ok(Self(starts));
        }
        let commits = client.committed_offsets(wanted.clone(), TIMEOUT)?;
        let ask = |place| Offsets::ask(client, &wanted, place, TIMEOUT);
        // The ends come first, so that none is past a record which the search by time was too early for.
        let (beginnings, ends) = (ask(Offset::Beginning)?, ask(Offset::End)?);
        // By time, or the first records of a topic that is made later would be passed over.
        let since_start = ask(Offset::Offset((started - Time(0)).as_millis() as i64))?;
        for commit in commits.elements() {
            commit.error()?;
            let (name, number) = (commit.topic(), commit.partition());
            let Some(topic) = topics.get(name).cloned() else { continue };
            let [beginning, end] = [&beginnings, &ends].map(|it| it.get(name, number).unwrap_or(0));
            let (offset, committed) = match (commit.offset(), config.initial_offset) {
                (Offset::Offset(offset), _) => {
                    let checkpoint = Checkpoint::read(offset, commit.metadata());
                    // A commit past the end is of a topic that has been made anew since.
                    let is_stale = checkpoint.as_ref().map_or(offset, Checkpoint::read_until) > end;
                    if is_stale { (beginning, None) } else { (offset, checkpoint) }
                }
                (_, InitialOffset::Latest) => (since_start.get(name, number).unwrap_or(end), None),
                (_, InitialOffset::Earliest) => (beginning, None),
            };
            let unread_until = if topic.signal == Signal::Metrics { Time(0) } else { started };
            let otherwise = Checkpoint::at(offset, unread_until);
            let start = Start { topic, committed, otherwise, beginning };
            starts.entry(number).or_default().push(start);
        }
        starts.values_mut().for_each(|it| it.sort_by(|a, b| a.topic.name.cmp(&b.topic.name)));
        Ok(Self(starts))
    }

    /// The bundles. One of those `before` the rebalance goes on as it was, unless another member has had it.
    pub(super) fn into_bundles(
        self,
        mut before: Vec<Bundle>,
        scorer: &Scorer,
        metrics: &Metrics,
    ) -> Vec<Bundle> {
        self.check_widths(metrics);
        let count = self.0.len();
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
                let from = starts.iter().map(|it| it.committed.as_ref().unwrap_or(&it.otherwise));
                let partition = Partition::resume(scorer.assembler(count), from.cloned().collect());
                Bundle { number, topics, partition, committed: committed.unwrap_or_default() }
            });
            for (index, start) in starts.iter().enumerate() {
                bundle.begin_at(index, start.beginning, metrics);
            }
            bundle
        };
        self.0.into_iter().map(bundle).collect()
    }

    /// Whoever has partition 0 has it of every topic, so one member sees them all.
    fn check_widths(&self, metrics: &Metrics) {
        let topics = self.0.get(&0).into_iter().flatten().map(|start| &start.topic);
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
