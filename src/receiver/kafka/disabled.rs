//! What a build without the `kafka` feature has in place of consumers. The config is the same.

use crate::config::{Components, ConfigError};
use crate::llm::BudgetShare;
use crate::processor::Processor;
use crate::receiver::{KafkaConfig, ReceiverConfig, missing_requirement};
use crate::telemetry::Telemetry;

pub(in crate::receiver) fn check(_: &KafkaConfig) -> Result<(), String> {
    Ok(())
}

/// No consumers.
pub(crate) struct Consumers;

impl Consumers {
    /// Fails if there is a `kafka` receiver.
    pub(crate) fn start(
        configs: &Components<ReceiverConfig>,
        _: &Processor,
        _: &BudgetShare,
        _: &Telemetry,
    ) -> Result<Self, ConfigError> {
        missing_requirement(configs).map_or(Ok(Self), Err)
    }

    /// A readiness check that always passes.
    pub(crate) fn probe(&self) -> impl Fn() -> Result<(), String> + Send + Sync + use<> {
        || Ok(())
    }

    /// Has nothing to stop.
    pub(crate) async fn stop(&mut self, _: std::time::Duration) {}
}
