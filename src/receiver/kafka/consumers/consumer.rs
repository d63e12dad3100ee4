//! One member of the consumer group: the loop that fetches, scores and commits its partitions.
//!
//! Invariant: open traces are never released because of a rebalance or a stop. The next owner reads
//! them again, unless their topic is gone.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Receiver;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::Member;
use super::assignment::Assignment;
use super::backpressure::{self, Action};
use super::client::{self, Client, Rebalance};
use super::describe_topics::describe_topics;
use super::metrics::{GaugeShare, Problem};
use super::partition_set::{PartitionSet, Rewound, Topic};
use super::partition_share::SpanPartitions;
use super::snapshot::{self, ClusterSnapshot, Offsets};
use super::subscription::Subscription;
use crate::delivery::Awaited;
use crate::processor::Scorer;
use crate::receiver::kafka::partition::StepOutcome;
use crate::util::clock::Time;
use crate::util::panic::exit_on_panic;

/// How long the loop sleeps when it has nothing to do. Records that arrive meanwhile are handled together.
const IDLE_SLEEP: Duration = Duration::from_millis(20);
/// A member that does not poll misses rebalances, and is finally removed from the group.
const MAX_WITHOUT_POLL: Duration = Duration::from_millis(200);
/// One poll takes few enough bytes that they are still in the CPU's cache when they are assembled.
const POLL_BYTES: usize = 512 << 10;
const ACK_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a rebalance waits for shipments to be delivered. The next owner would send them again.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(8);
/// The whole group waits until a member takes its partitions. A member that cannot do so within this
/// time, perhaps because they are gone, leaves and joins again.
const MAX_REBALANCE: Duration = Duration::from_secs(30);

/// A partition number, and the index of a topic in that number's set.
type StreamId = (i32, usize);

pub(super) struct Consumer<'a> {
    member: &'a Member,
    scorer: &'a mut Scorer,
    client: Arc<Client>,
    subscription: Subscription,
    snapshots: Receiver<ClusterSnapshot>,
    /// Sorted by partition number.
    sets: Vec<PartitionSet>,
    /// The sets that a rebalance revoked. Most of them are assigned to this member again.
    revoked: Vec<PartitionSet>,
    paused: Vec<StreamId>,
    /// The cluster's last outage. It is kept for sets that are assigned later.
    outage: Option<Range<Time>>,
    /// Since when a rebalance has been failing.
    stuck_since: Option<Time>,
    /// The index of the set whose turn is next.
    turn: usize,
    polled_at: Time,
    acks_checked_at: Time,
    committed_at: Time,
    partitions: GaugeShare,
    lag: GaugeShare,
}

impl<'a> Consumer<'a> {
    pub(super) fn new(
        member: &'a Member,
        scorer: &'a mut Scorer,
        client: Client,
    ) -> std::io::Result<Self> {
        let (client, (sender, snapshots)) = (Arc::new(client), crossbeam_channel::bounded(1));
        let (weak_client, is_connected) =
            (Arc::downgrade(&client), Arc::clone(&member.is_connected));
        let timeout = member.config.max_fetch_wait.0 + Duration::from_secs(3);
        thread::Builder::new().name("kafka-snapshot".into()).spawn(move || {
            exit_on_panic("a Kafka consumer's offset lookup", || {
                snapshot::take_snapshots(&weak_client, timeout, &sender, &is_connected)
            })
        })?;
        Ok(Self {
            member,
            scorer,
            client,
            subscription: Subscription::default(),
            snapshots,
            sets: Vec::new(),
            revoked: Vec::new(),
            paused: Vec::new(),
            outage: None,
            stuck_since: None,
            turn: 0,
            polled_at: Time(0),
            acks_checked_at: Time(0),
            committed_at: Time(0),
            partitions: GaugeShare::of(&member.metrics.partitions),
            lag: GaugeShare::of(&member.metrics.lag),
        })
    }

    /// Consumes until it is told to stop, or until the client must be replaced.
    pub(super) fn run(mut self) -> FinalCommit {
        let mut is_starved = false;
        while self.member.stop.grace().is_none() && !self.needs_new_client() {
            self.handle_rebalance();
            let has_fetched = self.fetch(is_starved);
            let steps = self.step();
            is_starved = steps.contains(&StepOutcome::Starved);
            self.report_and_commit();
            if !has_fetched && !steps.contains(&StepOutcome::Busy) {
                self.member.stop.wait(if is_starved { IDLE_SLEEP / 10 } else { IDLE_SLEEP });
            }
        }
        self.abandon_old_topics(&BTreeSet::new());
        match self.member.stop.grace() {
            // A backend's queue may take longer than the process has left.
            Some(grace) => self.await_delivery(Awaited::Backends, grace),
            None => self.await_delivery(Awaited::Traffic, HANDOVER_TIMEOUT),
        }
        let mut commit = TopicPartitionList::new();
        self.sets.iter_mut().for_each(|set| drop(set.add_to(&mut commit)));
        FinalCommit { client: self.client, commit }
    }

    fn needs_new_client(&self) -> bool {
        self.client.client().fatal_error().is_some()
            || self.is_outdated()
            || self.stuck_since.is_some_and(|since| Time::now() - since > MAX_REBALANCE)
    }

    /// Whether the client's records and positions may belong to a recreated topic.
    fn is_outdated(&self) -> bool {
        self.client.context().is_outdated.load(Relaxed)
    }

    /// Asks the cluster about the topics that are being read, and abandons those that are gone.
    fn check_topics(&mut self) {
        let topics = self.sets.iter().flat_map(|set| &set.topics);
        let names = topics.map(|topic| topic.name.clone()).collect();
        let described =
            client::check_topics(&self.client, &names, HANDOVER_TIMEOUT / 4).unwrap_or_default();
        let deleted = described.into_iter().filter(|(_, topic)| topic.is_missing);
        self.abandon_old_topics(&deleted.map(|(name, _)| name).collect());
    }

    /// Ships what is held of topics that were `deleted` or recreated.
    fn abandon_old_topics(&mut self, deleted: &BTreeSet<String>) {
        let is_gone = |topic: &Topic| {
            let is_recreated =
                !topic.id.is_empty() && topic.id != self.member.topic_ids.of(&topic.name).id;
            is_recreated || deleted.contains(&topic.name)
        };
        for set in self.sets.iter_mut().chain(&mut self.revoked) {
            set.abandon(is_gone, self.scorer, &self.member.metrics);
        }
    }

    fn handle_rebalance(&mut self) {
        self.subscription.refresh_if_due(&self.client, &self.member.config, &self.member.metrics);
        let Some(rebalance) = self.client.context().rebalance.lock().take() else { return };
        let handled = match &rebalance {
            Rebalance::Assigned(given) => self.assign(given),
            Rebalance::Revoked => self.revoke(),
        };
        self.stuck_since = handled.is_err().then(|| self.stuck_since.unwrap_or(Time::now()));
        if let Err(error) = handled {
            self.member.is_connected.store(false, Relaxed);
            self.member.metrics.report(Problem::Broker, format_args!("cannot rebalance: {error}"));
            self.client.context().rebalance.lock().get_or_insert(rebalance);
            self.member.stop.wait(MAX_WITHOUT_POLL);
        }
    }

    fn assign(&mut self, given: &TopicPartitionList) -> KafkaResult<()> {
        let assignment = Assignment::look_up(&self.client, given, self.member)?;
        self.update_share(given)?;
        self.abandon_old_topics(&BTreeSet::new());
        let revoked = std::mem::take(&mut self.revoked);
        self.sets = assignment.into_sets(revoked, self.scorer, self.member);
        self.note_outage();
        let mut from = TopicPartitionList::new();
        for PartitionSet { number, topics, state, .. } in &mut self.sets {
            for (topic, stream) in topics.iter().zip(state.streams()) {
                from.add_partition_offset(&topic.name, *number, Offset::Offset(stream.fetched()))?;
            }
        }
        self.client.assign(&from)?;
        self.member.is_connected.store(true, Relaxed);
        // Committing at once means that no successor has to choose a first offset again.
        self.commit();
        let numbers = Vec::from_iter(self.sets.iter().map(|set| set.number));
        tracing::info!(group = self.member.config.group_id, partitions = ?numbers, "reading from Kafka");
        Ok(())
    }

    /// Counts the span partitions that were `given`, and those of the whole group.
    fn update_share(&self, given: &TopicPartitionList) -> KafkaResult<()> {
        let Member { config, receiver, index, share, .. } = self.member;
        let names = self.subscription.span_topics(config);
        let topics = describe_topics(self.client.client(), &names, HANDOVER_TIMEOUT)?;
        let assigned = given.elements().iter().filter(|it| names.contains(it.topic())).count();
        let total = topics.values().map(|topic| topic.partition_count).sum();
        share.record(*receiver, *index, SpanPartitions { assigned, total });
        Ok(())
    }

    fn revoke(&mut self) -> KafkaResult<()> {
        if !self.client.assignment_lost() {
            // Deleting a topic causes a rebalance.
            self.check_topics();
            self.await_delivery(Awaited::Traffic, HANDOVER_TIMEOUT);
            self.commit();
        }
        // librdkafka keeps a partition paused from one assignment to the next.
        self.pause_only(Vec::new());
        self.revoked.append(&mut self.sets);
        // Another member may have found a new topic. Unless all subscribe to it, its partitions are
        // not assigned together with those of the other topics.
        self.subscription.refresh(&self.client, &self.member.config, &self.member.metrics);
        self.client.unassign()
    }

    /// Polls for records while the prefetch limit allows, or while a set needs some to go on. Says
    /// whether any arrived.
    fn fetch(&mut self, is_starved: bool) -> bool {
        let prefetch_bytes = self.member.prefetch_bytes;
        let streams = self.sets.iter_mut().flat_map(|set| {
            let (number, streams) = (set.number, set.state.streams().iter().enumerate());
            streams.map(move |(index, stream)| ((number, index), stream.waiting_bytes()))
        });
        let waiting = Vec::from_iter(streams);
        let total = waiting.iter().map(|(_, bytes)| bytes).sum::<usize>();
        let is_full = total >= prefetch_bytes;
        if is_full && !is_starved && Time::now() - self.polled_at < MAX_WITHOUT_POLL {
            return false;
        }
        // Pausing discards what was fetched ahead, so it is only for a stream that crowds others out.
        let share = prefetch_bytes / waiting.len().max(1);
        let crowding = waiting.into_iter().filter(|&(stream, bytes)| {
            if total >= 2 * prefetch_bytes && !is_starved {
                true
            } else if self.paused.contains(&stream) {
                bytes > share / 2
            } else {
                is_full && bytes >= share
            }
        });
        self.pause_only(crowding.map(|(stream, _)| stream).collect());
        self.polled_at = Time::now();
        // A poll's records are mostly of one stream, so a large poll would take that stream far past
        // its share.
        let polled = self.poll(if is_full { POLL_BYTES.min(share / 2) } else { POLL_BYTES });
        polled.inspect_err(|Rewound| self.start_over()).unwrap_or(false)
    }

    /// Forgets the assigned partitions after one was rewound, so that they are looked up again.
    fn start_over(&mut self) {
        self.check_topics();
        if self.is_outdated() {
            // A topic was recreated, so the whole client is about to be replaced.
            return;
        }
        let problem = "a partition was cut short or made anew, and is read again";
        self.member.metrics.report(Problem::ExpiredRecords, problem);
        self.pause_only(Vec::new());
        self.sets.clear();
        let again = self.client.assignment().map(Rebalance::Assigned);
        // Otherwise the client's old positions would be taken for those of the new sets.
        let _ = self.client.unassign();
        *self.client.context().rebalance.lock() = again.ok();
    }

    fn poll(&mut self, enough: usize) -> Result<bool, Rewound> {
        let (mut records, mut bytes) = (0, 0);
        while bytes <= enough
            && let Some(message) = client::next_record(&self.client)
            && !self.is_outdated()
        {
            (records, bytes) = (records + 1, bytes + message.payload_len().max(64));
            if let Ok(at) = self.sets.binary_search_by_key(&message.partition(), |it| it.number) {
                self.sets[at].take(&message, self.scorer, &self.member.metrics)?;
            }
        }
        self.member.metrics.records.inc_by(records);
        // The snapshot may have found a recreated topic, so that is checked after receiving it.
        if let Ok(snapshot) = self.snapshots.try_recv()
            && !self.is_outdated()
        {
            if snapshot.outage.is_some() {
                self.outage.clone_from(&snapshot.outage);
                self.note_outage();
            }
            let polled = Offsets::polled(&self.client);
            self.sets.iter_mut().for_each(|it| it.observe(&snapshot, &polled, self.member));
        }
        Ok(records > 0)
    }

    fn note_outage(&mut self) {
        if let Some(outage) = &self.outage {
            self.sets.iter_mut().for_each(|set| set.state.note_outage(outage.clone()));
        }
    }

    fn pause_only(&mut self, streams: Vec<StreamId>) {
        let mut list_of = |these: &[StreamId], except: &[StreamId]| {
            let mut list = TopicPartitionList::new();
            for &(number, index) in these.iter().filter(|stream| !except.contains(stream)) {
                if let Some(set) = self.sets.iter_mut().find(|set| set.number == number) {
                    let next = Offset::Offset(set.state.streams()[index].fetched());
                    let _ = list.add_partition_offset(&set.topics[index].name, number, next);
                }
            }
            list
        };
        if streams != self.paused {
            let _ = self.client.pause(&list_of(&streams, &self.paused));
            let resumed = list_of(&self.paused, &streams);
            // A pause discarded what was fetched ahead, so go on after the last record that was taken.
            let _ = self.client.seek_partitions(resumed.clone(), Duration::ZERO);
            let _ = self.client.resume(&resumed);
            self.paused = streams;
        }
    }

    /// Gives each set a turn, for as long as the exporters and the memory allow.
    fn step(&mut self) -> Vec<StepOutcome> {
        let mut steps = Vec::new();
        for _ in 0..self.sets.len() {
            let index = self.turn % self.sets.len();
            let max_held_bytes = match backpressure::next_action(&mut self.sets, index, self.scorer)
            {
                Action::Admit => usize::MAX,
                Action::EvictTo(bytes) => bytes,
                Action::Pause => break,
            };
            steps.push(self.sets[index].step(max_held_bytes, self.scorer, &self.member.metrics));
            self.turn = index + 1;
        }
        steps
    }

    fn report_and_commit(&mut self) {
        let sets = self.sets.iter().chain(&self.revoked);
        self.scorer.report_usage(sets.map(|set| set.state.assembler()));
        let (now, autocommit) = (Time::now(), &self.member.config.autocommit);
        if now - self.acks_checked_at < ACK_CHECK_INTERVAL {
            return;
        }
        self.acks_checked_at = now;
        self.partitions.set(self.sets.iter().map(|set| set.topics.len() as i64).sum());
        self.lag.set(self.sets.iter().map(|set| set.state.lag()).sum());
        self.ack_delivered(Awaited::All);
        if !autocommit.enable || now - self.committed_at >= autocommit.interval.0 {
            self.commit();
        }
    }

    /// Notes which shipments have been evaluated, acks those that have been delivered, and says whether
    /// all have.
    fn ack_delivered(&mut self, awaited: Awaited) -> bool {
        let is_evaluated = self.scorer.dispatcher().evaluation_check(awaited);
        let is_delivered = self.scorer.dispatcher().delivery_check(awaited);
        for set in &mut self.sets {
            set.state.note_evaluated(&is_evaluated);
            set.state.ack_delivered(&is_delivered);
        }
        self.sets.iter_mut().all(|set| set.state.tokens().next().is_none())
    }

    /// Waits up to `limit` for deliveries. After half of it, spans stop waiting for judges. Exporters
    /// that are not `awaited` finish by themselves.
    fn await_delivery(&mut self, awaited: Awaited, limit: Duration) {
        let began = Time::now();
        while !self.ack_delivered(awaited) && Time::now() - began < limit {
            if Time::now() - began >= limit / 2 {
                self.scorer.release_holds();
            }
            thread::sleep(IDLE_SLEEP);
        }
    }

    fn commit(&mut self) {
        self.committed_at = Time::now();
        match self.try_commit() {
            Ok(()) | Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::RebalanceInProgress)) => {}
            Err(error) => self.member.metrics.report(Problem::Broker, error),
        }
    }

    fn try_commit(&mut self) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        let checkpoints = self.sets.iter_mut().map(|set| set.add_to(&mut list));
        let checkpoints = checkpoints.collect::<KafkaResult<Vec<_>>>()?;
        commit(&self.client, &list)?;
        self.sets
            .iter_mut()
            .zip(checkpoints)
            .for_each(|(set, checkpoints)| set.committed = checkpoints);
        Ok(())
    }
}

fn commit(client: &Client, list: &TopicPartitionList) -> KafkaResult<()> {
    if list.count() == 0 { Ok(()) } else { client.commit(list, CommitMode::Sync) }
}

/// A consumer's last commit. It holds no part of the pipeline, which can drain while this waits for a
/// broker.
pub(super) struct FinalCommit {
    client: Arc<Client>,
    commit: TopicPartitionList,
}

impl FinalCommit {
    /// Commits and leaves the group.
    pub(super) fn send(self) {
        if let Err(error) = commit(&self.client, &self.commit) {
            tracing::warn!("Kafka: some spans will be sent again, after this failure: {error}");
        }
        let context = self.client.context();
        context.is_closing.store(true, Relaxed);
        if context.rebalance.lock().take().is_some() {
            let _ = self.client.unassign();
        }
        if self.client.close_queue().is_ok() {
            while !self.client.closed() {
                self.client.poll(IDLE_SLEEP);
            }
        }
    }
}

#[cfg(test)]
mod tests;
