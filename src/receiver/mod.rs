//! Takes OTLP from senders over gRPC and HTTP, and hands it to an [`Intake`]; or reads it from Kafka.
//!
//! Invariant: a sender is told to try again exactly when that can help, since SDKs drop the rest.
//! Invariant: a request is counted against the memory limit from its first byte.

pub(crate) mod file;
mod kafka;
mod otlp;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::otlp::config::Port;
use self::otlp::handler::{Metrics, RequestHandler};
use self::otlp::{grpc, http};
use crate::config::{Components, ConfigError, Located};
use crate::delivery::Intake;
use crate::net::listener::{BindError, Listener};
use crate::net::tls::Acceptor;
use crate::telemetry::Telemetry;
use crate::util::memory::Memory;

pub(crate) use self::kafka::{Consumers, KafkaConfig};
pub(crate) use self::otlp::config::{OtlpConfig, ReceiverConfig};
pub(crate) use crate::net::listener::Auth;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Protocol {
    Grpc,
    Http,
}

/// Receivers whose ports are open. Senders wait until they are served.
#[derive(Debug)]
pub(crate) struct Receivers {
    ports: Vec<(Port, Listener)>,
}

/// Whether telemetry comes from Kafka, which then keeps it in place of the journal.
pub(crate) fn reads_kafka(configs: &Components<ReceiverConfig>) -> bool {
    configs.values().any(is_kafka)
}

fn is_kafka(config: &Located<ReceiverConfig>) -> bool {
    matches!(config.value, ReceiverConfig::Kafka(_))
}

/// Why this build cannot run receivers that are valid, if it cannot.
pub(crate) fn missing_requirement(configs: &Components<ReceiverConfig>) -> Option<ConfigError> {
    let kafka = configs.values().find(|config| is_kafka(config) && !cfg!(feature = "kafka"))?;
    let fix = "use the container image, or install with `--features kafka`";
    Some(kafka.error(format!("this build has no Kafka client; {fix}")))
}

/// Checks what reading a config does not, such as certificates. Opens no port.
pub(crate) fn check(configs: &Components<ReceiverConfig>) -> Result<(), ConfigError> {
    prepare(configs).map(drop)
}

/// Opens the ports of the `receivers` block, or of `otlp:` if it is empty, once all of it is checked.
pub(crate) async fn bind(configs: &Components<ReceiverConfig>) -> Result<Receivers, StartError> {
    let mut ports = Vec::new();
    for Prepared { id, port, tls } in prepare(configs)? {
        let key = format!("receivers.{id}.protocols.{}.endpoint", port.protocol);
        let listener = Listener::bind(&key, &port.endpoint).await?;
        let listener = listener.with_tls(tls).with_limits(port.connections);
        ports.push((port, listener));
    }
    Ok(Receivers { ports })
}

/// A port that is not open yet, with its certificates read.
struct Prepared<'a> {
    id: &'a str,
    port: Port,
    tls: Option<Acceptor>,
}

fn prepare(configs: &Components<ReceiverConfig>) -> Result<Vec<Prepared<'_>>, ConfigError> {
    if configs.is_empty() {
        let ports = OtlpConfig::default().ports();
        return Ok(ports.map(|port| Prepared { id: "otlp", port, tls: None }).collect());
    }
    let mut prepared = Vec::new();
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
                for port in otlp.ports() {
                    let tls = port.tls.as_ref().map(|tls| tls.acceptor()).transpose();
                    let tls = tls.map_err(|why| {
                        config.error(format!("protocols.{}.{why}", port.protocol))
                    })?;
                    prepared.push(Prepared { id: id.as_str(), port, tls });
                }
            }
        }
    }
    Ok(prepared)
}

impl Receivers {
    /// The first address that serves gRPC.
    pub(crate) fn grpc_address(&self) -> Option<SocketAddr> {
        self.address(Protocol::Grpc)
    }

    /// The first address that serves HTTP.
    pub(crate) fn http_address(&self) -> Option<SocketAddr> {
        self.address(Protocol::Http)
    }

    fn address(&self, protocol: Protocol) -> Option<SocketAddr> {
        let (_, listener) = self.ports.iter().find(|(port, _)| port.protocol == protocol)?;
        Some(listener.address())
    }

    /// Serves until `stop`, and ends once the requests in progress have been answered.
    ///
    /// This registers the receivers' metrics, which a `telemetry` takes only once.
    pub(crate) fn serve(
        self,
        intake: Arc<dyn Intake>,
        memory: Memory,
        telemetry: &Telemetry,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + Send + use<> {
        let metrics = Metrics::new(telemetry);
        let servers = join_all(self.ports.into_iter().map(|(port, listener)| {
            tracing::info!(protocol = %port.protocol, address = %listener.address(), "receiving OTLP");
            let door = Arc::new(RequestHandler::new(port, Arc::clone(&intake), memory.clone(), &metrics));
            let handler = tower::service_fn(move |request| {
                let door = Arc::clone(&door);
                async move {
                    Ok::<_, Infallible>(match door.port.protocol {
                        Protocol::Grpc => grpc::answer(&door, request).await,
                        Protocol::Http => http::answer(&door, request).await,
                    })
                }
            });
            listener.serve(handler, stop.clone())
        }));
        async move {
            servers.await;
        }
    }
}
