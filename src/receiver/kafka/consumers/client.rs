//! Turns the config into a librdkafka client, and receives that client's callbacks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use super::describe_topics::{TopicDescription, describe_topics};
use super::metrics::{Metrics, Problem};
use super::topic_ids::TopicIds;
use crate::config::{Duration, Secret};
use crate::net::tls::{ClientTls, Version};
use crate::receiver::KafkaConfig;
use crate::util::clock::Time;

/// The most that librdkafka fetches ahead for one consumer.
const MAX_PREFETCH_BYTES: usize = 8 << 20;
/// The ratio to plan for. A fetch is decompressed all at once, and prompts compress very well.
const COMPRESSION_RATIO: usize = 16;

pub(super) type Client = BaseConsumer<GroupContext>;

/// What the group has decided.
pub(super) enum Rebalance {
    Assigned(TopicPartitionList),
    Revoked,
}

/// Receives librdkafka's callbacks. A rebalance is stored for the consumer's loop, and the group waits
/// until the loop has acted on it.
pub(super) struct GroupContext {
    pub rebalance: Mutex<Option<Rebalance>>,
    /// Set once the loop has ended.
    pub is_closing: AtomicBool,
    /// Set once a topic has been recreated, because the client keeps the old one's offsets and leader
    /// epochs.
    pub is_outdated: AtomicBool,
    topic_ids: Arc<TopicIds>,
    /// The topics whose absence is reported as a problem.
    required: Vec<String>,
    metrics: Arc<Metrics>,
}

impl GroupContext {
    /// librdkafka names the topic only in the `reason`.
    fn report_missing(&self, reason: &str) {
        match self.required.iter().find(|name| reason.contains(&format!(": {name}:"))) {
            Some(name) => self.metrics.report_missing_topic(name),
            None => tracing::info!("Kafka: {reason}"),
        }
    }
}

impl ClientContext for GroupContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "Kafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => self.report_missing(reason),
            // Each broker's failure has already been reported with its reason.
            Some(RDKafkaErrorCode::AllBrokersDown) => {}
            _ => self.metrics.report(Problem::Broker, reason),
        }
    }
}

impl ConsumerContext for GroupContext {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, given: &mut TopicPartitionList) {
        if self.is_closing.load(Relaxed) {
            let _ = client.unassign();
        } else if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            *self.rebalance.lock() = Some(Rebalance::Assigned(given.clone()));
        } else {
            *self.rebalance.lock() = Some(Rebalance::Revoked);
        }
    }
}

/// The next record that has been fetched. Errors before it go to the client's context.
pub(super) fn next_record(client: &Client) -> Option<BorrowedMessage<'_>> {
    std::iter::from_fn(|| client.poll(std::time::Duration::ZERO)).find_map(Result::ok)
}

/// Describes topics, and marks the client as outdated if one of them has been recreated.
pub(super) fn check_topics(
    client: &Client,
    names: &BTreeSet<String>,
    timeout: std::time::Duration,
) -> KafkaResult<BTreeMap<String, TopicDescription>> {
    let (context, topics) = (client.context(), describe_topics(client.client(), names, timeout)?);
    for (name, topic) in &topics {
        if context.topic_ids.record(name, &topic.id, Time::now()) {
            context.is_outdated.store(true, Relaxed);
            context.metrics.report(
                Problem::ExpiredRecords,
                format_args!(
                    "the topic {name} was made anew, and is read from its start; \
                     records of the old one that were not read yet are lost"
                ),
            );
        }
    }
    Ok(topics)
}

/// The names of the topics in `partitions`.
pub(super) fn topic_names(partitions: &TopicPartitionList) -> BTreeSet<String> {
    partitions.elements().iter().map(|element| element.topic().to_owned()).collect()
}

/// Checks what parsing the config does not: certificates, and librdkafka's limits on values.
pub(in crate::receiver) fn check(config: &KafkaConfig) -> Result<(), String> {
    settings(config, 0, usize::MAX)?
        .create_native_config()
        .map(drop)
        .map_err(|error| error.to_string())
}

/// Creates the client of the process's consumer number `index`. It joins the group once it subscribes.
pub(super) fn connect(
    config: &KafkaConfig,
    index: usize,
    prefetch_bytes: usize,
    metrics: Arc<Metrics>,
    topic_ids: Arc<TopicIds>,
) -> Result<Client, String> {
    let mut required = config.subscription();
    required.retain(|name| !config.is_optional(name));
    let context = GroupContext {
        rebalance: Mutex::new(None),
        is_closing: false.into(),
        is_outdated: false.into(),
        topic_ids,
        required,
        metrics,
    };
    let client = settings(config, index, prefetch_bytes)?.create_with_context::<_, Client>(context);
    client.map_err(|error| error.to_string())
}

fn millis(duration: Duration) -> String {
    duration.0.as_millis().to_string()
}

/// How any kind of client reaches the cluster and signs in.
pub(super) fn connection_settings(config: &KafkaConfig) -> Result<ClientConfig, String> {
    let tls = config.tls.as_ref().filter(|tls| !tls.is_off());
    let protocol = match (&config.auth.sasl, tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    let mut client = ClientConfig::new();
    client
        .set("bootstrap.servers", config.brokers.0.join(","))
        .set("client.id", &config.client_id)
        .set("security.protocol", protocol)
        .set("enable.metrics.push", "false")
        .set_log_level(RDKafkaLogLevel::Debug)
        .set("socket.connection.setup.timeout.ms", millis(config.dial_timeout))
        .set("connections.max.idle.ms", millis(config.conn_idle_timeout));
    if let Some(sasl) = &config.auth.sasl {
        client
            .set("sasl.mechanism", <&str>::from(sasl.mechanism))
            .set("sasl.username", &sasl.username)
            .set("sasl.password", sasl.password.expose());
    }
    if let Some(tls) = tls {
        set_tls(&mut client, tls)?;
    }
    Ok(client)
}

/// The settings of the process's consumer number `index`.
fn settings(
    config: &KafkaConfig,
    index: usize,
    prefetch_bytes: usize,
) -> Result<ClientConfig, String> {
    // Ranges go to members in the order of their ids. Every instance's first consumer sorts before
    // any second one, so few partitions are still spread over all instances.
    let client_id = match index {
        0 => config.client_id.clone(),
        _ => format!("{}.{index}", config.client_id),
    };
    let fetch_bytes =
        (config.max_fetch_size as usize).min((prefetch_bytes / COMPRESSION_RATIO).max(1 << 16));
    let mut client = connection_settings(config)?;
    client
        .set("client.id", client_id)
        .set("group.id", &config.group_id)
        // Gives one member the partitions of one number in every topic.
        .set("partition.assignment.strategy", "range")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // Only for an offset that has expired. The first one is chosen by `initial_offset`.
        .set("auto.offset.reset", "earliest")
        .set("session.timeout.ms", millis(config.session_timeout))
        .set("heartbeat.interval.ms", millis(config.heartbeat_interval))
        .set("topic.metadata.refresh.interval.ms", millis(config.metadata.refresh_interval))
        .set("fetch.wait.max.ms", millis(config.max_fetch_wait))
        .set("fetch.min.bytes", config.min_fetch_size.to_string())
        .set("fetch.max.bytes", fetch_bytes.to_string())
        .set("max.partition.fetch.bytes", config.max_partition_fetch_size.to_string())
        // A producer's limit, which must not exceed `fetch.max.bytes`.
        .set("message.max.bytes", fetch_bytes.min(1_000_000).to_string())
        .set(
            "queued.max.messages.kbytes",
            prefetch_bytes.min(MAX_PREFETCH_BYTES).div_ceil(1024).to_string(),
        )
        .set("fetch.queue.backoff.ms", "10");
    if let Some(id) = config.group_instance_id.as_ref().filter(|id| !id.is_empty()) {
        client.set("group.instance.id", format!("{index}-{id}"));
    }
    if let Some(rack) = &config.rack_id {
        client.set("client.rack", rack);
    }
    Ok(client)
}

fn set_tls(client: &mut ClientConfig, tls: &ClientTls) -> Result<(), String> {
    let has_ca = tls.has_authority();
    let renames = tls.server_name_override.as_ref().is_some_and(|name| !name.is_empty());
    for (key, is_set) in [
        ("server_name_override", renames),
        ("include_system_ca_certs_pool", tls.include_system_ca_certs_pool && has_ca),
        ("min_version", tls.min_version != Version::V1_2),
    ] {
        if is_set {
            return Err(format!("tls.{key}: the Kafka client has no such setting; remove it"));
        }
    }
    // This gives the same messages about a bad file as every other `tls` block.
    tls.client_config().map_err(|error| error.to_string())?;
    let mut set = |name: &str, file: &Option<PathBuf>, text: &Option<Secret>| {
        if let Some(file) = file {
            client.set(format!("ssl.{name}.location"), file.to_string_lossy());
        } else if let Some(text) = text {
            client.set(format!("ssl.{name}.pem"), text.expose());
        }
    };
    set("ca", &tls.ca_file, &tls.ca_pem);
    set("certificate", &tls.cert_file, &tls.cert_pem);
    set("key", &tls.key_file, &tls.key_pem);
    if !has_ca {
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        client.set("ssl.ca.location", "probe");
    }
    if tls.insecure_skip_verify {
        client
            .set("enable.ssl.certificate.verification", "false")
            .set("ssl.endpoint.identification.algorithm", "none");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_with_little_memory_fetches_less() {
        for (prefetch_bytes, want) in
            [(64 << 20, ["1048576", "8192"]), (2 << 20, ["131072", "2048"]), (9, ["65536", "1"])]
        {
            let client = settings(&KafkaConfig::default(), 0, prefetch_bytes).unwrap();
            let keys = ["fetch.max.bytes", "queued.max.messages.kbytes"];
            assert_eq!(keys.map(|key| client.get(key).unwrap()), want);
        }
    }
}
