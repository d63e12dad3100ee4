//! Keeps a consumer subscribed to the topics that the config asks for.
//!
//! librdkafka is given only plain names. Its own patterns are in POSIX syntax, which lacks `\d` and
//! more, so the config's patterns are matched here against the cluster's list of topics.

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;

use super::client::Client;
use super::metrics::{Metrics, Problem};
use crate::otlp::Signal;
use crate::otlp::response::Encoding;
use crate::receiver::kafka::config::KafkaConfig;
use crate::receiver::kafka::topics::{TopicName, TopicPattern};
use crate::util::clock::Time;

/// How long the consumer's loop waits for the list of topics.
const LIST_TIMEOUT: Duration = Duration::from_secs(2);
/// The wait before a refresh that failed is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// What one client is subscribed to.
#[derive(Default)]
pub(super) struct Subscription {
    names: BTreeSet<String>,
    /// The patterns that matched no topic at the last refresh. Each is reported only once.
    unmatched: BTreeSet<String>,
    next_refresh: Time,
}

impl Subscription {
    /// The subscribed topics that hold spans.
    pub(super) fn span_topics(&self, config: &KafkaConfig) -> BTreeSet<String> {
        let has_spans =
            |name: &&String| matches!(config.content_of(name), Some((Signal::Traces, _)));
        self.names.iter().filter(has_spans).cloned().collect()
    }

    /// Refreshes the subscription every `metadata.refresh_interval`.
    pub(super) fn refresh_if_due(
        &mut self,
        client: &Client,
        config: &KafkaConfig,
        metrics: &Metrics,
    ) {
        if self.next_refresh <= Time::now() {
            self.refresh(client, config, metrics);
        }
    }

    /// Subscribes to the named topics, and to those that match a pattern now.
    pub(super) fn refresh(&mut self, client: &Client, config: &KafkaConfig, metrics: &Metrics) {
        let delay = match self.try_refresh(client, config, metrics) {
            Ok(()) => config.metadata.refresh_interval.0,
            Err(error) => {
                metrics.report(Problem::Broker, format_args!("cannot look for topics: {error}"));
                RETRY_DELAY
            }
        };
        self.next_refresh = Time::now() + delay;
    }

    fn try_refresh(
        &mut self,
        client: &Client,
        config: &KafkaConfig,
        metrics: &Metrics,
    ) -> KafkaResult<()> {
        // A named topic is subscribed to even if it is missing. librdkafka notices when it appears.
        let (patterns, mut names): (BTreeSet<_>, BTreeSet<_>) =
            config.subscription().into_iter().partition(|name| name.starts_with('^'));
        if !patterns.is_empty() {
            let metadata = client.fetch_metadata(None, LIST_TIMEOUT)?;
            let existing = Vec::from_iter(metadata.topics().iter().map(|topic| topic.name()));
            let wanted = existing.iter().filter(|name| config.content_of(name).is_some());
            names.extend(wanted.map(|&name| name.to_owned()));
            let unmatched = &config.unmatched(&existing) & &patterns;
            unmatched.difference(&self.unmatched).for_each(|it| metrics.report_missing_topic(it));
            self.unmatched = unmatched;
        }
        if names != self.names {
            match Vec::from_iter(names.iter().map(String::as_str)).as_slice() {
                [] => client.unsubscribe(),
                names => client.subscribe(names)?,
            }
            self.names = names;
        }
        Ok(())
    }
}

impl KafkaConfig {
    /// Whether `name` is a topic of logs or metrics that is read only by default. Many set-ups have none.
    pub(super) fn is_optional(&self, name: &str) -> bool {
        self.signals().any(|(signal, settings, names)| {
            signal != Signal::Traces
                && settings.topics.is_none()
                && names.iter().any(|default| default.matches(name, &[]))
        })
    }

    /// What the records of `topic` hold, or `None` if the topic is not to be read.
    pub(super) fn content_of(&self, topic: &str) -> Option<(Signal, Encoding)> {
        self.signals().find_map(|(signal, settings, names)| {
            let is_wanted = |name: &TopicName| name.matches(topic, &settings.exclude_topics);
            names.iter().any(is_wanted).then_some((signal, settings.encoding.into()))
        })
    }

    /// The names and patterns that match none of the `existing` topics.
    fn unmatched(&self, existing: &[&str]) -> BTreeSet<String> {
        let names = self.signals().flat_map(|(.., names)| names);
        let is_unmatched =
            |name: &TopicName| !existing.iter().any(|topic| name.matches(topic, &[]));
        names.filter(is_unmatched).map(String::from).collect()
    }
}

impl TopicName {
    fn matches(&self, topic: &str, excluded: &[TopicPattern]) -> bool {
        let is_match = |pattern: &TopicPattern| pattern.0.is_match(topic);
        match self {
            Self::Exact(name) => name == topic,
            Self::Matching(pattern) => is_match(pattern) && !excluded.iter().any(is_match),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_read_as_the_signal_that_lists_it() {
        let config: KafkaConfig = crate::config::from_str(
            "metrics: {topics: []}\n\
             traces: {topics: ['^spans-', spans-test2], exclude_topics: [test], encoding: otlp_json}",
        )
        .unwrap();
        for (topic, want) in [
            ("spans-eu", Some((Signal::Traces, Encoding::Json))),
            ("spans-test", None),
            ("spans-test2", Some((Signal::Traces, Encoding::Json))),
            ("otlp_spans", None),
            ("otlp_logs", Some((Signal::Logs, Encoding::Proto))),
            ("otlp_metrics", None),
        ] {
            assert_eq!(config.content_of(topic), want, "{topic}");
            assert_eq!(config.is_optional(topic), topic == "otlp_logs", "{topic}");
        }
    }
}
