//! Watches each topic's `max.message.bytes`. A producer drops a record that its topic refuses, and the
//! rest of that trace can look whole, so nothing that evalcol reads would show the loss.
//!
//! Invariant: nothing here stops or delays reading, whatever the cluster answers.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use prometheus::IntGaugeVec;
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, OwnedResourceSpecifier, ResourceSpecifier};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use tokio::runtime::Handle;

use super::client;
use super::stop::StopSignal;
use crate::receiver::KafkaConfig;

/// The `producer.max_message_bytes` of `config/kafka/collector.yaml`.
const RECOMMENDED_BYTES: i64 = 10_000_000;
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The limit of each topic by name, or `None` if the cluster does not tell it.
type Limits = BTreeMap<String, Option<i64>>;

/// Checks the topics at once and then at intervals, until the `stop`. Each change is logged once.
pub(super) fn watch(
    config: &KafkaConfig,
    gauges: &IntGaugeVec,
    runtime: &Handle,
    stop: &StopSignal,
) {
    let mut known = Limits::new();
    loop {
        match look_up(config, runtime) {
            Ok(limits) => {
                for name in
                    known.keys().filter(|name| limits.get(*name).is_none_or(Option::is_none))
                {
                    let _ = gauges.remove_label_values(&[name]);
                }
                for (name, limit) in limits.iter().filter(|it| known.get(it.0) != Some(it.1)) {
                    report(name, *limit, gauges);
                }
                known = limits;
            }
            // The consumers report a cluster that cannot be reached.
            Err(error) => tracing::debug!("Kafka: cannot read the topics' limits: {error}"),
        }
        // Before the first answer about a topic, the cluster or the topics may be about to appear.
        let wait =
            if known.is_empty() { config.metadata.refresh_interval.0 } else { CHECK_INTERVAL };
        if stop.wait(wait) {
            return;
        }
    }
}

fn report(topic: &str, limit: Option<i64>, gauges: &IntGaugeVec) {
    let Some(limit) = limit else {
        return tracing::info!(
            "Kafka: cannot check that the topic {topic} has a `max.message.bytes` of at least \
             {RECOMMENDED_BYTES}; that needs the right to DescribeConfigs"
        );
    };
    gauges.with_label_values(&[topic]).set(limit);
    if limit < RECOMMENDED_BYTES {
        tracing::warn!(
            "Kafka: the topic {topic} takes messages of only {limit} bytes. The Collector drops \
             larger ones, and their traces are scored without them; set the topic's \
             `max.message.bytes`, and then the Collector's `producer.max_message_bytes`, to \
             {RECOMMENDED_BYTES}"
        );
    }
}

/// Asks about every existing topic that `config` reads.
fn look_up(config: &KafkaConfig, runtime: &Handle) -> Result<Limits, Box<dyn std::error::Error>> {
    let admin: AdminClient<_> = client::connection_settings(config)?.create_with_context(Quiet)?;
    let metadata = admin.inner().fetch_metadata(None, TIMEOUT)?;
    let names = metadata.topics().iter().map(|topic| topic.name());
    let names = Vec::from_iter(names.filter(|name| config.content_of(name).is_some()));
    let topics = Vec::from_iter(names.iter().copied().map(ResourceSpecifier::Topic));
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let mut limits = HashMap::new();
    if !topics.is_empty() {
        // A topic whose config may not be read comes back with no entries.
        for topic in
            runtime.block_on(admin.describe_configs(&topics, &options))?.into_iter().flatten()
        {
            let limit =
                topic.get("max.message.bytes").and_then(|it| it.value.as_ref()?.parse().ok());
            if let (OwnedResourceSpecifier::Topic(name), Some(limit)) = (topic.specifier, limit) {
                limits.insert(name, limit);
            }
        }
    }
    Ok(names.into_iter().map(|name| (name.to_owned(), limits.get(name).copied())).collect())
}

/// Keeps the admin client from repeating what the consumers log.
struct Quiet;

impl ClientContext for Quiet {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, _: KafkaError, _: &str) {}
}
