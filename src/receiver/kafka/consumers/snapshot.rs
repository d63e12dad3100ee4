//! Keeps asking the cluster where partitions begin and end, and whether their topics have changed. Only
//! its answers tell an idle partition from a lost broker.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Weak;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::Sender;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Client};
use super::describe_topics::TopicDescription;
use crate::util::clock::Time;

/// Records wait for the next snapshot, so this adds to the delay of live traffic.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(100);
/// Beginnings move only when records expire, so only one snapshot in this many asks for them.
const BEGINNINGS_EVERY: u64 = 50;

/// An offset for each topic and partition.
#[derive(Default)]
pub(super) struct Offsets(HashMap<(String, i32), Offset>);

impl Offsets {
    /// Asks for the beginning, the end, or the first offset from a time in milliseconds.
    pub(super) fn ask(
        client: &Client,
        partitions: &TopicPartitionList,
        position: Offset,
        timeout: Duration,
    ) -> KafkaResult<Self> {
        if partitions.count() == 0 {
            return Ok(Self::default());
        }
        let mut request = partitions.clone();
        request.set_all_offsets(position)?;
        let answer = client.offsets_for_times(request, timeout)?;
        answer.elements().iter().try_for_each(|element| element.error())?;
        Ok(Self(answer.to_topic_map()))
    }

    /// The offsets after the records that have been polled, and after any transaction markers among them.
    pub(super) fn polled(client: &Client) -> Self {
        Self(client.position().map(|list| list.to_topic_map()).unwrap_or_default())
    }

    pub(super) fn get(&self, topic: &str, partition: i32) -> Option<i64> {
        match self.0.get(&(topic.to_owned(), partition))? {
            Offset::Offset(offset) => Some(*offset),
            _ => None,
        }
    }
}

/// Where the assigned partitions ended at some moment between two times.
pub(super) struct ClusterSnapshot {
    pub ends: Offsets,
    pub beginnings: Offsets,
    /// The topics, described after `answered`. This shows that the `ends` are not those of a recreated topic.
    pub topics: BTreeMap<String, TopicDescription>,
    pub asked: Time,
    pub answered: Time,
    /// When the cluster could not be reached, if that was just before.
    pub outage: Option<Range<Time>>,
}

/// Takes snapshots until the consumer is gone. It needs a thread of its own, because each request waits
/// behind the fetch that is in flight.
pub(super) fn take_snapshots(
    client: &Weak<Client>,
    timeout: Duration,
    snapshots: &Sender<ClusterSnapshot>,
    is_connected: &AtomicBool,
) {
    let (mut count, mut failing_since) = (0, None);
    loop {
        std::thread::sleep(SNAPSHOT_INTERVAL);
        let Some(client) = client.upgrade() else { return };
        let began = Time::now();
        let snapshot = client.assignment().and_then(|partitions| {
            let ask = |position| Offsets::ask(&client, &partitions, position, timeout);
            let beginnings = match count % BEGINNINGS_EVERY {
                0 => ask(Offset::Beginning)?,
                _ => Offsets::default(),
            };
            let (asked, ends, answered) = (Time::now(), ask(Offset::End)?, Time::now());
            let topics = client::check_topics(&client, &client::topic_names(&partitions), timeout)?;
            let outage = failing_since.map(|since| since..asked);
            Ok(ClusterSnapshot { ends, beginnings, topics, asked, answered, outage })
        });
        // Without partitions there is nothing to ask, so no later success would clear a failure.
        let assigned = client.assignment().map(|it| client::topic_names(&it)).unwrap_or_default();
        if !assigned.is_empty() {
            is_connected.store(snapshot.is_ok(), Relaxed);
        }
        if snapshot.is_err() {
            // The cause may be a recreated topic, whose partitions and leader epochs have changed.
            let _ = client::check_topics(&client, &assigned, timeout);
        }
        drop(client);
        match snapshot {
            Ok(snapshot) if snapshot.ends.0.is_empty() => {}
            Ok(snapshot) => {
                (count, failing_since) = (count + 1, None);
                if snapshots.send(snapshot).is_err() {
                    return;
                }
            }
            Err(_) => failing_since = failing_since.or(Some(began)),
        }
    }
}
