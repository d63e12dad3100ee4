//! An entry of the `receivers` block.

use schemars::JsonSchema;
use serde::Deserialize;

use super::kafka::KafkaConfig;
use super::otlp::OtlpConfig;
use crate::config::Component;

/// A receiver of any type.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReceiverConfig {
    /// Receives traces, logs and metrics as OTLP, over gRPC and HTTP.
    Otlp(Box<OtlpConfig>),
    /// Reads traces, logs and metrics from Kafka, sharing the work with other instances; see [Kafka](kafka.md).
    Kafka(#[serde(deserialize_with = "KafkaConfig::read")] Box<KafkaConfig>),
}

impl Component for ReceiverConfig {
    const NOUN: &'static str = "receiver";
}
