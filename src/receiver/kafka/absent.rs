//! What a build without the `kafka` feature has in place of consumers. The config is the same.

use super::KafkaConfig;
use crate::config::{Components, ConfigError};
use crate::processor::Processor;
use crate::receiver::ReceiverConfig;
use crate::telemetry::Telemetry;

pub(in crate::receiver) fn check(_: &KafkaConfig) -> Result<(), String> {
    let fix = "use the container image, or install with `--features kafka`";
    Err(format!("this build has no Kafka client; {fix}"))
}

/// No consumers.
pub struct Consumers;

impl Consumers {
    /// Fails if there is a `kafka` receiver.
    pub fn start(
        configs: &Components<ReceiverConfig>,
        _: &Processor,
        _: &Telemetry,
    ) -> Result<Self, ConfigError> {
        crate::receiver::check(configs).map(|()| Self)
    }

    /// Has nothing to stop.
    pub async fn stop(&mut self, _: std::time::Duration) {}
}
