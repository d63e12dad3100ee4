//! Asks the cluster where partitions begin and end. Only that tells an idle partition from a lost broker.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Weak;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::Sender;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART as UNKNOWN_TOPIC;
use rdkafka::{Offset, TopicPartitionList};

use super::client::Client;
use crate::util::clock::Time;

/// Records wait for the next survey, so this adds to the delay of live traffic.
const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
/// Beginnings move only as records expire, so one survey in this many asks for them.
const BEGINNINGS_EVERY: u64 = 50;
/// Well within the default `quiet`, so that a trace which added partitions split is still open when they are seen.
const WIDTHS_INTERVAL: Duration = Duration::from_secs(2);

/// An offset for each topic and partition.
#[derive(Default)]
pub(super) struct Offsets(HashMap<(String, i32), Offset>);

impl Offsets {
    /// Asks for the beginning, the end, or the first offset from a time in milliseconds.
    pub(super) fn ask(
        client: &Client,
        partitions: &TopicPartitionList,
        place: Offset,
        timeout: Duration,
    ) -> KafkaResult<Self> {
        if partitions.count() == 0 {
            return Ok(Self::default());
        }
        let mut question = partitions.clone();
        question.set_all_offsets(place)?;
        let answer = client.offsets_for_times(question, timeout)?;
        answer.elements().iter().try_for_each(|element| element.error())?;
        Ok(Self(answer.to_topic_map()))
    }

    /// What follows the records that have been polled, and the markers of transactions among them.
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

/// Asks how many partitions a topic has. A broker that cannot or may not say gives none.
pub(super) fn width_of(client: &Client, topic: &str, timeout: Duration) -> KafkaResult<usize> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    Ok(metadata.topics().iter().map(|it| it.partitions().len()).sum())
}

/// Whether the cluster says that it has no such topic.
pub(super) fn is_missing(client: &Client, topic: &str, timeout: Duration) -> bool {
    let metadata = client.fetch_metadata(Some(topic), timeout);
    metadata.is_ok_and(|it| it.topics().iter().any(|topic| topic.error() == Some(UNKNOWN_TOPIC)))
}

/// Where the assigned partitions ended at some moment between two times.
pub(super) struct Survey {
    pub ends: Offsets,
    pub beginnings: Offsets,
    /// How many partitions each topic had afterwards. Most surveys do not ask.
    pub widths: HashMap<String, usize>,
    pub asked: Time,
    pub answered: Time,
    /// When the cluster could not be reached, if that was just before.
    pub outage: Option<Range<Time>>,
}

/// Surveys again and again, until nobody listens. It has a thread of its own, since a question waits
/// behind the fetch that is in flight.
pub(super) fn keep_surveying(
    client: &Weak<Client>,
    timeout: Duration,
    surveys: &Sender<Survey>,
    is_in_touch: &AtomicBool,
) {
    let (mut count, mut failing_since, mut widths_at) = (0, None, Time(0));
    loop {
        std::thread::sleep(SURVEY_INTERVAL);
        let Some(client) = client.upgrade() else { return };
        let began = Time::now();
        let survey = client.assignment().and_then(|partitions| {
            let ask = |place| Offsets::ask(&client, &partitions, place, timeout);
            let beginnings = match count % BEGINNINGS_EVERY {
                0 => ask(Offset::Beginning)?,
                _ => Offsets::default(),
            };
            let (asked, ends, answered) = (Time::now(), ask(Offset::End)?, Time::now());
            let mut widths = HashMap::new();
            if answered - widths_at >= WIDTHS_INTERVAL {
                for topic in BTreeSet::from_iter(ends.0.keys().map(|(topic, _)| topic)) {
                    widths.insert(topic.clone(), width_of(&client, topic, timeout)?);
                }
                widths_at = answered;
            }
            let outage = failing_since.map(|since| since..asked);
            Ok(Survey { ends, beginnings, widths, asked, answered, outage })
        });
        // With no partitions there is nothing to ask, so nothing would take back a failure.
        if client.assignment().is_ok_and(|partitions| partitions.count() > 0) {
            is_in_touch.store(survey.is_ok(), Relaxed);
        }
        drop(client);
        match survey {
            Ok(survey) if survey.ends.0.is_empty() => {}
            Ok(survey) => {
                (count, failing_since) = (count + 1, None);
                if surveys.send(survey).is_err() {
                    return;
                }
            }
            Err(_) => failing_since = failing_since.or(Some(began)),
        }
    }
}
