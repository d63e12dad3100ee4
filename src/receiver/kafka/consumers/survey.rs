//! Asks the cluster where partitions begin and end. Only that tells an idle partition from a lost broker.

use std::collections::HashMap;
use std::sync::Weak;
use std::time::Duration;

use crossbeam_channel::Sender;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::client::Client;
use crate::clock::Time;

/// Records wait for the next survey, so this adds to the delay of live traffic.
const SURVEY_INTERVAL: Duration = Duration::from_millis(100);
/// Beginnings move only as records expire, so one survey in this many asks for them.
const BEGINNINGS_EVERY: u64 = 50;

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

/// Where the assigned partitions ended at some moment between two times.
pub(super) struct Survey {
    pub ends: Offsets,
    pub beginnings: Offsets,
    pub asked: Time,
    pub answered: Time,
    /// Whether the cluster could not be reached before.
    pub follows_outage: bool,
}

/// Surveys again and again, until nobody listens. It has a thread of its own, since a question waits
/// behind the fetch that is in flight.
pub(super) fn keep_surveying(client: &Weak<Client>, timeout: Duration, surveys: &Sender<Survey>) {
    let (mut count, mut follows_outage) = (0, false);
    loop {
        std::thread::sleep(SURVEY_INTERVAL);
        let Some(client) = client.upgrade() else { return };
        let survey = client.assignment().and_then(|partitions| {
            let ask = |place| Offsets::ask(&client, &partitions, place, timeout);
            let beginnings = match count % BEGINNINGS_EVERY {
                0 => ask(Offset::Beginning)?,
                _ => Offsets::default(),
            };
            let (asked, ends, answered) = (Time::now(), ask(Offset::End)?, Time::now());
            Ok(Survey { ends, beginnings, asked, answered, follows_outage })
        });
        drop(client);
        match survey {
            Ok(survey) if survey.ends.0.is_empty() => {}
            Ok(survey) => {
                (count, follows_outage) = (count + 1, false);
                if surveys.send(survey).is_err() {
                    return;
                }
            }
            Err(_) => follows_outage = true,
        }
    }
}
