//! One member of the consumer group: the loop that fetches, scores and commits its partitions.
//!
//! Invariant: open traces never leave because of a rebalance or a stop. The next owner reads them again,
//! unless their topic is gone.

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
use super::bundle::{Bundle, Rewound, Topic};
use super::client::{self, Client, Rebalance};
use super::metrics::{Problem, Share};
use super::pace::{self, Permit};
use super::survey::{self, Offsets, Survey};
use crate::delivery::Awaited;
use crate::processor::Scorer;
use crate::receiver::kafka::partition::Step;
use crate::util::clock::Time;

/// How long the loop rests when it has nothing to do. What comes meanwhile is taken in one go.
const REST: Duration = Duration::from_millis(20);
/// A member that does not poll misses rebalances, and is put out of the group in the end.
const MAX_WITHOUT_POLL: Duration = Duration::from_millis(200);
/// Fetched records are few enough to be still in the CPU's cache when they are assembled.
const POLL_BYTES: usize = 512 << 10;
const SETTLE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a rebalance waits for what has left to be delivered, which the next owner would send again.
const HANDOVER: Duration = Duration::from_secs(8);
/// The group waits for a member to take its partitions, so one that cannot, as when they are gone, joins anew.
const MAX_REBALANCE: Duration = Duration::from_secs(30);

/// A bundle's number, and the index of a topic in it.
type StreamId = (i32, usize);

pub(super) struct Consumer<'a> {
    member: &'a Member,
    scorer: &'a mut Scorer,
    client: Arc<Client>,
    surveys: Receiver<Survey>,
    /// By number.
    bundles: Vec<Bundle>,
    /// The bundles of before a rebalance, most of which come back.
    parked: Vec<Bundle>,
    paused: Vec<StreamId>,
    /// The last time that the cluster could not be reached, for the bundles that come afterwards too.
    outage: Option<Range<Time>>,
    /// Since when a rebalance has been failing.
    stuck_since: Option<Time>,
    /// The index of the bundle whose turn is next.
    turn: usize,
    polled_at: Time,
    settled_at: Time,
    committed_at: Time,
    partitions: Share,
    lag: Share,
}

impl<'a> Consumer<'a> {
    pub(super) fn new(
        member: &'a Member,
        scorer: &'a mut Scorer,
        client: Client,
    ) -> std::io::Result<Self> {
        let (client, (sender, surveys)) = (Arc::new(client), crossbeam_channel::bounded(1));
        let (surveyed, is_in_touch) = (Arc::downgrade(&client), Arc::clone(&member.is_in_touch));
        let timeout = member.config.max_fetch_wait.0 + Duration::from_secs(3);
        thread::Builder::new()
            .name("kafka-survey".into())
            .spawn(move || survey::keep_surveying(&surveyed, timeout, &sender, &is_in_touch))?;
        Ok(Self {
            member,
            scorer,
            client,
            surveys,
            bundles: Vec::new(),
            parked: Vec::new(),
            paused: Vec::new(),
            outage: None,
            stuck_since: None,
            turn: 0,
            polled_at: Time(0),
            settled_at: Time(0),
            committed_at: Time(0),
            partitions: Share::of(&member.metrics.partitions),
            lag: Share::of(&member.metrics.lag),
        })
    }

    /// Consumes until it is told to stop, or the client is beyond repair.
    pub(super) fn run(mut self) -> Farewell {
        let mut is_starved = false;
        while self.member.grace.get().is_none() && !self.is_beyond_repair() {
            self.follow_the_group();
            let has_fetched = self.fetch(is_starved);
            let steps = self.step();
            is_starved = steps.contains(&Step::Starved);
            self.keep_books();
            if !has_fetched && !steps.contains(&Step::Busy) {
                thread::sleep(if is_starved { REST / 10 } else { REST });
            }
        }
        self.abandon_old_topics(&BTreeSet::new());
        match self.member.grace.get() {
            // A backend's queue may take longer than the process has left.
            Some(&grace) => self.await_delivery(Awaited::Backends, grace),
            None => self.await_delivery(Awaited::Traffic, HANDOVER),
        }
        let mut commit = TopicPartitionList::new();
        self.bundles.iter_mut().for_each(|bundle| drop(bundle.add_to(&mut commit)));
        Farewell { client: self.client, commit }
    }

    fn is_beyond_repair(&self) -> bool {
        self.client.client().fatal_error().is_some()
            || self.is_outdated()
            || self.stuck_since.is_some_and(|since| Time::now() - since > MAX_REBALANCE)
    }

    /// Whether the client's records and positions may be of a topic that has taken another's place.
    fn is_outdated(&self) -> bool {
        self.client.context().is_outdated.load(Relaxed)
    }

    /// The topics being read that the cluster says it no longer has. Deleting one causes a rebalance.
    fn deleted_topics(&self) -> BTreeSet<String> {
        let topics = self.bundles.iter().flat_map(|bundle| &bundle.topics);
        let mut names = BTreeSet::from_iter(topics.map(|topic| topic.name.clone()));
        names.retain(|name| survey::is_missing(&self.client, name, HANDOVER / 4));
        names
    }

    /// Ships what is held of topics that were `deleted` or made anew.
    fn abandon_old_topics(&mut self, deleted: &BTreeSet<String>) {
        let is_gone = |topic: &Topic| {
            let is_remade =
                !topic.id.is_empty() && topic.id != self.member.topic_ids.of(&topic.name).id;
            is_remade || deleted.contains(&topic.name)
        };
        for bundle in self.bundles.iter_mut().chain(&mut self.parked) {
            bundle.abandon(is_gone, self.scorer);
        }
    }

    fn follow_the_group(&mut self) {
        let Some(rebalance) = self.client.context().rebalance.lock().take() else { return };
        let followed = match &rebalance {
            Rebalance::Assigned(given) => self.assign(given),
            Rebalance::Revoked => self.revoke(),
        };
        self.stuck_since = followed.is_err().then(|| self.stuck_since.unwrap_or(Time::now()));
        if let Err(error) = followed {
            self.member.is_in_touch.store(false, Relaxed);
            self.member.metrics.report(Problem::Broker, format_args!("cannot rebalance: {error}"));
            self.client.context().rebalance.lock().get_or_insert(rebalance);
            thread::sleep(MAX_WITHOUT_POLL);
        }
    }

    fn assign(&mut self, given: &TopicPartitionList) -> KafkaResult<()> {
        let assignment = Assignment::look_up(&self.client, given, self.member)?;
        self.abandon_old_topics(&BTreeSet::new());
        let parked = std::mem::take(&mut self.parked);
        self.bundles = assignment.into_bundles(parked, self.scorer, self.member);
        self.note_outage();
        let mut from = TopicPartitionList::new();
        for Bundle { number, topics, partition, .. } in &mut self.bundles {
            for (topic, stream) in topics.iter().zip(partition.streams()) {
                from.add_partition_offset(&topic.name, *number, Offset::Offset(stream.fetched()))?;
            }
        }
        self.client.assign(&from)?;
        self.member.is_in_touch.store(true, Relaxed);
        // At once, so that no successor has to choose a first offset again.
        self.commit();
        let numbers = Vec::from_iter(self.bundles.iter().map(|bundle| bundle.number));
        tracing::info!(group = self.member.config.group_id, partitions = ?numbers, "reading from Kafka");
        Ok(())
    }

    fn revoke(&mut self) -> KafkaResult<()> {
        if !self.client.assignment_lost() {
            self.abandon_old_topics(&self.deleted_topics());
            self.await_delivery(Awaited::Traffic, HANDOVER);
            self.commit();
        }
        // librdkafka keeps a partition paused from one assignment to the next.
        self.pause_only(Vec::new());
        self.parked.append(&mut self.bundles);
        self.client.unassign()
    }

    /// Polls for records while there is room for them, or while a bundle needs some to go on.
    fn fetch(&mut self, is_starved: bool) -> bool {
        let room = self.member.room;
        let streams = self.bundles.iter_mut().flat_map(|bundle| {
            let (number, streams) = (bundle.number, bundle.partition.streams().iter().enumerate());
            streams.map(move |(index, stream)| ((number, index), stream.waiting_bytes()))
        });
        let waiting = Vec::from_iter(streams);
        let total = waiting.iter().map(|(_, bytes)| bytes).sum::<usize>();
        let is_full = total >= room;
        if is_full && !is_starved && Time::now() - self.polled_at < MAX_WITHOUT_POLL {
            return false;
        }
        // Pausing discards what was fetched ahead, so it is only for a stream that crowds others out.
        let share = room / waiting.len().max(1);
        let crowding = waiting.into_iter().filter(|&(stream, bytes)| {
            if total >= 2 * room && !is_starved {
                true
            } else if self.paused.contains(&stream) {
                bytes > share / 2
            } else {
                is_full && bytes >= share
            }
        });
        self.pause_only(crowding.map(|(stream, _)| stream).collect());
        self.polled_at = Time::now();
        // A poll's records are mostly of one stream, and must not take each in turn far past its share.
        self.poll(if is_full { POLL_BYTES.min(share / 2) } else { POLL_BYTES }).unwrap_or_else(
            |Rewound| {
                let problem = "a partition was cut short or made anew, and is read again";
                self.member.metrics.report(Problem::ExpiredRecords, problem);
                self.pause_only(Vec::new());
                self.bundles.clear();
                let again = self.client.assignment().map(Rebalance::Assigned);
                // Or the client's old positions would pass for those of the new bundles.
                let _ = self.client.unassign();
                *self.client.context().rebalance.lock() = again.ok();
                false
            },
        )
    }

    fn poll(&mut self, enough: usize) -> Result<bool, Rewound> {
        let (mut records, mut bytes) = (0, 0);
        while bytes <= enough
            && let Some(message) = client::next_record(&self.client)
            && !self.is_outdated()
        {
            (records, bytes) = (records + 1, bytes + message.payload_len().max(64));
            if let Ok(at) = self.bundles.binary_search_by_key(&message.partition(), |it| it.number)
            {
                self.bundles[at].take(&message, self.scorer, &self.member.metrics)?;
            }
        }
        self.member.metrics.records.inc_by(records);
        if !self.is_outdated()
            && let Ok(survey) = self.surveys.try_recv()
        {
            if survey.outage.is_some() {
                self.outage.clone_from(&survey.outage);
                self.note_outage();
            }
            let polled = Offsets::polled(&self.client);
            self.bundles.iter_mut().for_each(|it| it.observe(&survey, &polled, self.member));
        }
        Ok(records > 0)
    }

    fn note_outage(&mut self) {
        if let Some(outage) = &self.outage {
            self.bundles.iter_mut().for_each(|bundle| bundle.partition.note_outage(outage.clone()));
        }
    }

    fn pause_only(&mut self, streams: Vec<StreamId>) {
        let mut list_of = |these: &[StreamId], except: &[StreamId]| {
            let mut list = TopicPartitionList::new();
            for &(number, index) in these.iter().filter(|stream| !except.contains(stream)) {
                if let Some(bundle) = self.bundles.iter_mut().find(|bundle| bundle.number == number)
                {
                    let next = Offset::Offset(bundle.partition.streams()[index].fetched());
                    let _ = list.add_partition_offset(&bundle.topics[index].name, number, next);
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

    /// Gives each bundle a turn, for as long as the exporters and the memory allow.
    fn step(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for _ in 0..self.bundles.len() {
            let index = self.turn % self.bundles.len();
            let room = match pace::permit(&mut self.bundles, self.scorer) {
                Permit::Read => usize::MAX,
                Permit::MakeRoom => {
                    self.bundles[index].partition.assembler().held_bytes() / 16 * 15
                }
                Permit::Wait => break,
            };
            steps.push(self.bundles[index].step(room, self.scorer));
            self.turn = index + 1;
        }
        steps
    }

    fn keep_books(&mut self) {
        let bundles = self.bundles.iter().chain(&self.parked);
        self.scorer.measure(bundles.map(|bundle| bundle.partition.assembler()));
        let (now, autocommit) = (Time::now(), &self.member.config.autocommit);
        if now - self.settled_at < SETTLE_INTERVAL {
            return;
        }
        self.settled_at = now;
        self.partitions.set(self.bundles.iter().map(|bundle| bundle.topics.len() as i64).sum());
        self.lag.set(self.bundles.iter().map(|bundle| bundle.partition.lag()).sum());
        self.settle(Awaited::All);
        if !autocommit.enable || now - self.committed_at >= autocommit.interval.0 {
            self.commit();
        }
    }

    /// Says whether everything that left is settled.
    fn settle(&mut self, awaited: Awaited) -> bool {
        let is_settled = self.scorer.dispatcher().delivery_check(awaited);
        self.bundles.iter_mut().for_each(|bundle| bundle.partition.settle(&is_settled));
        self.bundles.iter_mut().all(|bundle| bundle.partition.receipts().next().is_none())
    }

    /// Judges get half of the time. Exporters that are not `awaited` finish by themselves.
    fn await_delivery(&mut self, awaited: Awaited, limit: Duration) {
        let began = Time::now();
        while !self.settle(awaited) && Time::now() - began < limit {
            if Time::now() - began >= limit / 2 {
                self.scorer.release_holds();
            }
            thread::sleep(REST);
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
        let checkpoints = self.bundles.iter_mut().map(|bundle| bundle.add_to(&mut list));
        let checkpoints = checkpoints.collect::<KafkaResult<Vec<_>>>()?;
        commit(&self.client, &list)?;
        self.bundles.iter_mut().zip(checkpoints).for_each(|(bundle, its)| bundle.committed = its);
        Ok(())
    }
}

fn commit(client: &Client, list: &TopicPartitionList) -> KafkaResult<()> {
    if list.count() == 0 { Ok(()) } else { client.commit(list, CommitMode::Sync) }
}

/// A consumer's last commit. It needs no more of the pipeline, which can drain while a broker is waited for.
pub(super) struct Farewell {
    client: Arc<Client>,
    commit: TopicPartitionList,
}

impl Farewell {
    /// Commits and leaves the group.
    pub(super) fn say(self) {
        if let Err(error) = commit(&self.client, &self.commit) {
            tracing::warn!("Kafka: some spans will be sent again, after this failure: {error}");
        }
        let events = self.client.context();
        events.is_closing.store(true, Relaxed);
        if events.rebalance.lock().take().is_some() {
            let _ = self.client.unassign();
        }
        if self.client.close_queue().is_ok() {
            while !self.client.closed() {
                self.client.poll(REST);
            }
        }
    }
}

#[cfg(test)]
mod tests;
