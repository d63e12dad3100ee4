//! The first stage of the pipeline: where telemetry comes in.
//!
//! `otlp` serves gRPC and HTTP, `kafka` consumes topics, and `file` reads recordings for commands
//! such as `evalcol eval`. This module checks the `receivers` block and opens its ports.

mod config;
pub(crate) mod file;
mod kafka;
mod otlp;

use self::otlp::{OtlpConfig, OtlpServer, UnboundPort};
use crate::config::{Components, ConfigError, Located};
use crate::net::listener::BindError;

pub(crate) use self::config::ReceiverConfig;
pub(crate) use self::kafka::{Consumers, KafkaConfig};

/// Why a receiver cannot start. The message names the config key.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The port cannot be opened.
    #[error(transparent)]
    Bind(#[from] BindError),
    /// A setting, such as a certificate, cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

/// Whether telemetry comes from Kafka. If so, Kafka stores it and there is no journal.
pub(crate) fn reads_kafka(configs: &Components<ReceiverConfig>) -> bool {
    configs.values().any(is_kafka)
}

fn is_kafka(config: &Located<ReceiverConfig>) -> bool {
    matches!(config.value, ReceiverConfig::Kafka(_))
}

/// An error if a valid receiver needs a feature that this build lacks.
pub(crate) fn missing_requirement(configs: &Components<ReceiverConfig>) -> Option<ConfigError> {
    let kafka = configs.values().find(|config| is_kafka(config) && !cfg!(feature = "kafka"))?;
    let fix = "use the container image, or install with `--features kafka`";
    Some(kafka.error(format!("this build has no Kafka client; {fix}")))
}

/// Checks what parsing the config cannot, such as certificates. Opens no port.
pub(crate) fn check(configs: &Components<ReceiverConfig>) -> Result<(), ConfigError> {
    checked_ports(configs).map(drop)
}

/// Checks every receiver, and then opens the OTLP ports.
pub(crate) async fn bind(configs: &Components<ReceiverConfig>) -> Result<OtlpServer, StartError> {
    Ok(OtlpServer::bind(checked_ports(configs)?).await?)
}

/// Checks every receiver, and returns the ports to open. An empty block means a default `otlp:`.
fn checked_ports(configs: &Components<ReceiverConfig>) -> Result<Vec<UnboundPort>, ConfigError> {
    if configs.is_empty() {
        return UnboundPort::all_of("otlp", &OtlpConfig::default()).map_err(ConfigError::new);
    }
    let mut ports = Vec::new();
    for (id, config) in configs.iter() {
        match &config.value {
            ReceiverConfig::Kafka(kafka) => kafka::check(kafka).map_err(|why| config.error(why))?,
            ReceiverConfig::Otlp(_) if reads_kafka(configs) => {
                return Err(config.error(
                    "with a `kafka` receiver there is no journal to keep what this one acknowledges; \
                     send through Kafka, or run it in an instance of its own",
                ));
            }
            ReceiverConfig::Otlp(otlp) => {
                let own = UnboundPort::all_of(id.as_str(), otlp);
                ports.extend(own.map_err(|why| config.error(why))?);
            }
        }
    }
    Ok(ports)
}
