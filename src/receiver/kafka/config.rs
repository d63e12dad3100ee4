//! The `kafka` receiver's settings, under the Collector's names.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::topics::{TopicName, Topics};
use crate::config::{self, ConfigError, Duration, Node, Secret};
use crate::net::tls::ClientTls;
use crate::otlp::Signal;

/// Reads OTLP from Kafka as a member of a consumer group.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KafkaConfig {
    /// Where to find the cluster: a list of `host:port`, or one text with commas.
    pub brokers: Brokers,
    /// Where spans are. The topic is `otlp_spans` unless named.
    pub traces: Topics,
    /// Where logs are. The topic is `otlp_logs` unless named.
    pub logs: Topics,
    /// Where metrics are. The topic is `otlp_metrics` unless named.
    pub metrics: Topics,
    /// The consumer group that instances share. It must have no other members.
    pub group_id: String,
    /// A name that is this instance's alone and outlives a restart, which then causes no rebalance.
    pub group_instance_id: Option<String>,
    /// The name that brokers know the client by.
    pub client_id: String,
    /// The client's rack, to fetch from the nearest replica.
    pub rack_id: Option<String>,
    /// Where a group with no committed offset begins.
    pub initial_offset: InitialOffset,
    /// How long after an instance's last heartbeat its partitions go to others.
    pub session_timeout: Duration,
    /// How often an instance tells the group that it is alive.
    pub heartbeat_interval: Duration,
    /// The bytes that a broker waits for before it answers a fetch.
    pub min_fetch_size: u32,
    /// How long it waits for them.
    pub max_fetch_wait: Duration,
    /// The bytes to ask for in one fetch. A larger batch still comes.
    pub max_fetch_size: u32,
    /// The same, for each partition.
    pub max_partition_fetch_size: u32,
    /// How long connecting to a broker may take.
    pub dial_timeout: Duration,
    /// How long an unused connection stays open.
    pub conn_idle_timeout: Duration,
    /// Connect with TLS. Certificates are read once, at the start.
    #[serde(deserialize_with = "config::present")]
    pub tls: Option<ClientTls>,
    /// How to sign in.
    pub auth: KafkaAuth,
    /// How the cluster's topics are followed.
    pub metadata: KafkaMetadata,
    /// How offsets are committed. They pass only what has been delivered.
    pub autocommit: Autocommit,
    /// Has no effect, since the version is negotiated with each broker.
    pub protocol_version: Option<String>,
}

impl Default for KafkaConfig {
    fn default() -> Self {
        Self {
            brokers: Brokers(vec!["localhost:9092".into()]),
            traces: Topics::default(),
            logs: Topics::default(),
            metrics: Topics::default(),
            group_id: "evalcol".into(),
            group_instance_id: None,
            client_id: "evalcol".into(),
            rack_id: None,
            initial_offset: InitialOffset::Latest,
            session_timeout: Duration::from_secs(10),
            heartbeat_interval: Duration::from_secs(3),
            min_fetch_size: 1,
            max_fetch_wait: Duration(std::time::Duration::from_millis(250)),
            max_fetch_size: 1 << 20,
            max_partition_fetch_size: 1 << 20,
            dial_timeout: Duration::from_secs(10),
            conn_idle_timeout: Duration::from_secs(9 * 60),
            tls: None,
            auth: KafkaAuth::default(),
            metadata: KafkaMetadata::default(),
            autocommit: Autocommit::default(),
            protocol_version: None,
        }
    }
}

impl KafkaConfig {
    /// Reads the block, and explains the keys of the Collector's that it lacks.
    pub(in crate::receiver) fn read<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Box<Self>, D::Error> {
        CheckedConfig::deserialize(deserializer).map(|checked| checked.0)
    }

    /// The names and patterns to subscribe to.
    pub(super) fn subscription(&self) -> Vec<String> {
        self.signals().flat_map(|(.., names)| names).map(String::from).collect()
    }

    /// Each signal with its settings, and with the topics that it names or has by default.
    pub(super) fn signals(&self) -> impl Iterator<Item = (Signal, &Topics, Vec<TopicName>)> {
        [
            (Signal::Traces, &self.traces, "otlp_spans"),
            (Signal::Logs, &self.logs, "otlp_logs"),
            (Signal::Metrics, &self.metrics, "otlp_metrics"),
        ]
        .into_iter()
        .map(|(signal, settings, default)| {
            let default = || vec![TopicName::Exact(default.into())];
            (signal, settings, settings.topics.clone().unwrap_or_else(default))
        })
    }
}

/// The Collector's keys that evalcol does not let users set, each with the reason.
const FIXED_KEYS: [(&str, &str); 5] = [
    ("group_rebalance_strategy", ALWAYS_RANGE),
    ("group_rebalance_strategies", ALWAYS_RANGE),
    ("message_marking", "offsets always advance after delivery, and past an unreadable record"),
    ("error_backoff", "reading waits by itself while exporters are behind"),
    ("partition_processing", "`limits.workers` says how many threads read"),
];
const ALWAYS_RANGE: &str =
    "partitions are always assigned by range, which keeps a trace's logs with its spans";

#[derive(Deserialize)]
#[serde(try_from = "Node")]
struct CheckedConfig(Box<KafkaConfig>);

impl TryFrom<Node> for CheckedConfig {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        for (key, why) in FIXED_KEYS {
            if let Some(block) = node.get(key) {
                return Err(block.error(format!("{why}; remove this key")));
            }
        }
        let config: KafkaConfig = node.deserialize()?;
        let mut names = config.subscription();
        names.sort_unstable();
        if let Some([twice, _]) = names.array_windows().find(|[one, next]| one == next) {
            return Err(node.error(format!("the topic `{twice}` is listed twice")));
        }
        if names.is_empty() {
            return Err(node.error("no topic is left to read"));
        }
        if config.heartbeat_interval.0 >= config.session_timeout.0 {
            return Err(node.error("`heartbeat_interval` must be shorter than `session_timeout`"));
        }
        Ok(Self(Box::new(config)))
    }
}

/// Addresses of brokers.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(inline, !try_from, extend("type" = ["array", "string"]))]
pub(crate) struct Brokers(pub Vec<String>);

impl TryFrom<Node> for Brokers {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        let texts: Vec<String> = match node.as_str() {
            Some(text) => vec![text.to_owned()],
            None => node.deserialize()?,
        };
        let addresses = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
        let addresses = Vec::from_iter(addresses.filter(|it| !it.is_empty()).map(String::from));
        if addresses.is_empty() {
            return Err(node.error("expected at least one `host:port`"));
        }
        Ok(Self(addresses))
    }
}

/// Where a group with no committed offset begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InitialOffset {
    /// At what was written since this instance started.
    Latest,
    /// At the oldest record.
    Earliest,
}

/// How to sign in to Kafka.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KafkaAuth {
    /// With a name and a password.
    pub sasl: Option<Sasl>,
}

/// A name and a password.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sasl {
    /// How the password is proved.
    pub mechanism: Mechanism,
    /// The name.
    pub username: String,
    /// The password.
    pub password: Secret,
}

/// A SASL mechanism.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema, strum::IntoStaticStr,
)]
pub(crate) enum Mechanism {
    /// The password is sent as it is, so use TLS.
    #[serde(rename = "PLAIN")]
    #[strum(serialize = "PLAIN")]
    Plain,
    /// SCRAM with SHA-256.
    #[serde(rename = "SCRAM-SHA-256")]
    #[strum(serialize = "SCRAM-SHA-256")]
    ScramSha256,
    /// SCRAM with SHA-512.
    #[serde(rename = "SCRAM-SHA-512")]
    #[strum(serialize = "SCRAM-SHA-512")]
    ScramSha512,
}

/// How the cluster's topics are followed.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct KafkaMetadata {
    /// How often to look for new topics and partitions.
    pub refresh_interval: Duration,
    /// The longest that a producer takes to learn of added partitions. Cases are partial for that long.
    pub producer_refresh_interval: Duration,
}

impl Default for KafkaMetadata {
    fn default() -> Self {
        Self {
            // Within the default `quiet`, so that a new topic's first logs still meet their spans.
            refresh_interval: Duration::from_secs(5),
            // The Collector's `metadata.refresh_interval`.
            producer_refresh_interval: Duration::from_secs(10 * 60),
        }
    }
}

/// How offsets are committed.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Autocommit {
    /// With `false`, offsets are committed as soon as they can advance.
    pub enable: bool,
    /// How often to commit otherwise.
    pub interval: Duration,
}

impl Default for Autocommit {
    fn default() -> Self {
        Self { enable: true, interval: Duration::from_secs(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Box<KafkaConfig>, ConfigError> {
        config::from_str::<CheckedConfig>(text).map(|checked| checked.0)
    }

    #[test]
    fn brokers_may_be_one_text_with_commas() {
        assert_eq!(read("brokers: 'a:1, b:2'").unwrap().brokers.0, ["a:1", "b:2"]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, want) in [
            ("brokers: []", "brokers: expected at least one"),
            ("traces: {topic: spans}", "did you mean `topics`?"),
            ("traces: {topics: ['spans.*']}", "a regular expression begins with `^`"),
            ("traces: {topics: ['^(']}", "unclosed group"),
            ("traces: {topics: [otlp_logs]}", "`otlp_logs` is listed twice"),
            ("traces: {encoding: zipkin_json}", "otlp_json"),
            ("group_rebalance_strategy: sticky", "always assigned by range"),
            ("session_timeout: 2s", "must be shorter than `session_timeout`"),
            ("auth: {sasl: {mechanism: GSSAPI, username: a, password: b}}", "SCRAM-SHA-512"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(want), "{text}: {error}");
        }
    }
}
