//! Tells a topic from an earlier one of the same name, which librdkafka reads on at the old offsets.
//!
//! It knows each topic's id, but without `unsafe` gives it only in a line of its debug log. That line
//! is in the same queue as the records, so it is polled before any record of the topic that it names.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::util::clock::Time;

/// The `debug` setting under which librdkafka writes the line.
pub(super) const DEBUG_CONTEXT: &str = "metadata";
/// Sixteen zero bytes: what a broker gives that has no ids, even if others in its cluster do.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// Which topic has a name.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Identity {
    /// Empty if the cluster gives none, as before Kafka 2.8.
    pub id: String,
    /// When it was seen to have taken another's place.
    pub remade_by: Option<Time>,
}

/// What a member's clients have learned, by name.
#[derive(Default)]
pub(super) struct TopicIds(Mutex<HashMap<String, Identity>>);

impl TopicIds {
    pub(super) fn of(&self, name: &str) -> Identity {
        self.0.lock().get(name).cloned().unwrap_or_default()
    }

    /// Learns from a `line` of the log. Gives a topic's name if it says that the topic was made anew.
    pub(super) fn learn<'a>(&self, line: &'a str, now: Time) -> Option<&'a str> {
        let (before, ids) = line.split_once(" changed id from ")?;
        let (name, id) =
            (before.rsplit(' ').next()?, ids.rsplit(' ').next().filter(|&id| id != NO_ID)?);
        let mut all = self.0.lock();
        let known = all.entry(name.to_owned()).or_default();
        let previous = std::mem::replace(&mut known.id, id.to_owned());
        (!previous.is_empty() && previous != id).then(|| {
            known.remade_by = Some(now);
            name
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_id_shows_a_topic_made_anew() {
        let ids = TopicIds::default();
        for (from, to, want) in [
            (NO_ID, "first", None),
            ("first", NO_ID, None),
            (NO_ID, "first", None),
            ("first", NO_ID, None),
            (NO_ID, "second", Some("spans")),
        ] {
            let line = format!("[thrd:main]: Topic spans changed id from {from} to {to}");
            assert_eq!(ids.learn(&line, Time(1)), want, "{line}");
        }
        assert_eq!(ids.of("spans"), Identity { id: "second".into(), remade_by: Some(Time(1)) });
    }
}
