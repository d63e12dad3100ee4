//! Tells a topic from a deleted one of the same name. librdkafka does not: it goes on reading the new
//! topic at the old one's offsets.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::util::clock::Time;

/// Which topic has a name at present.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct TopicIdentity {
    /// Empty if the cluster gives none, as before Kafka 2.8.
    pub id: String,
    /// When the topic was seen to have replaced another.
    pub recreated_by: Option<Time>,
}

/// The ids that a member's clients have learned, by topic name.
#[derive(Default)]
pub(super) struct TopicIds(Mutex<HashMap<String, TopicIdentity>>);

impl TopicIds {
    pub(super) fn of(&self, name: &str) -> TopicIdentity {
        self.0.lock().get(name).cloned().unwrap_or_default()
    }

    /// Records the `id` that the cluster gave for a topic, and says whether the topic was recreated.
    pub(super) fn record(&self, name: &str, id: &str, now: Time) -> bool {
        if id.is_empty() {
            return false;
        }
        let mut all = self.0.lock();
        let known = all.entry(name.to_owned()).or_default();
        let previous = std::mem::replace(&mut known.id, id.to_owned());
        let is_recreated = !previous.is_empty() && previous != id;
        if is_recreated {
            known.recreated_by = Some(now);
        }
        is_recreated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_id_shows_that_a_topic_was_recreated() {
        let ids = TopicIds::default();
        for (id, want) in
            [("first", false), ("", false), ("first", false), ("", false), ("second", true)]
        {
            assert_eq!(ids.record("spans", id, Time(1)), want, "{id}");
        }
        assert_eq!(
            ids.of("spans"),
            TopicIdentity { id: "second".into(), recreated_by: Some(Time(1)) }
        );
    }
}
