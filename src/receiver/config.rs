//! The `receivers` block.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Auth, Protocol};
use crate::config::{self, Duration};
use crate::listener::{Endpoint, Limits};
use crate::tls::ServerTls;

const DEFAULT_MAX_MIB: u32 = 64;
const DEFAULT_READ_TIMEOUT: Duration = Duration::from_secs(30);

/// A receiver of any type.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReceiverConfig {
    /// Receives traces, logs and metrics as OTLP, over gRPC and HTTP.
    Otlp(OtlpConfig),
}

impl config::Component for ReceiverConfig {
    const NOUN: &'static str = "receiver";
}

/// Receives OTLP: traces, logs and metrics.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OtlpConfig {
    /// The protocols to serve. One that is left out is off; without this key, both are on.
    #[serde(deserialize_with = "at_least_one")]
    pub protocols: Protocols,
}

/// The protocols of OTLP. A key with no body turns one on with its defaults.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Protocols {
    /// OTLP over gRPC.
    #[serde(default, deserialize_with = "config::present")]
    pub grpc: Option<GrpcConfig>,
    /// OTLP over HTTP, in protobuf or JSON.
    #[serde(default, deserialize_with = "config::present")]
    pub http: Option<HttpConfig>,
}

impl Default for OtlpConfig {
    fn default() -> Self {
        let (grpc, http) = (Some(GrpcConfig::default()), Some(HttpConfig::default()));
        Self { protocols: Protocols { grpc, http } }
    }
}

impl OtlpConfig {
    pub(super) fn ports(&self) -> impl Iterator<Item = Port> + use<> {
        let Protocols { grpc, http } = self.protocols.clone();
        grpc.map(Port::from).into_iter().chain(http.map(Port::from))
    }
}

fn at_least_one<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Protocols, D::Error> {
    match Protocols::deserialize(deserializer)? {
        Protocols { grpc: None, http: None } => {
            Err(de::Error::custom("no protocol is on; add `grpc:` or `http:` under `protocols`"))
        }
        protocols => Ok(protocols),
    }
}

/// One protocol's settings, in the terms that both share.
#[derive(Debug)]
pub(super) struct Port {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    pub tls: Option<ServerTls>,
    pub auth: Option<Auth>,
    pub connections: Limits,
    pub read_timeout: std::time::Duration,
    pub max_bytes: usize,
    /// The key that sets `max_bytes`.
    pub max_bytes_key: &'static str,
}

/// Declares a protocol's config. The two differ only in their port and in the Collector's name and
/// unit for the size limit; `#[serde(flatten)]` would lose the line numbers of errors.
macro_rules! protocol_config {
    ($(#[$doc:meta])* $name:ident, $protocol:ident, $port:literal, $(#[$size_doc:meta])* $size:ident, $unit:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            /// Where to listen. In a container, use the host `0.0.0.0`.
            pub endpoint: Endpoint,
            $(#[$size_doc])*
            pub $size: NonZeroU32,
            /// Serve TLS.
            #[serde(deserialize_with = "config::present")]
            pub tls: Option<ServerTls>,
            /// Ask senders for a token.
            #[serde(deserialize_with = "config::present")]
            pub auth: Option<Auth>,
            /// How many connections may be open. At the limit, the longest idle makes way for a new one.
            pub max_connections: NonZeroU32,
            /// How long a connection may stay open without a request.
            #[serde(deserialize_with = "positive")]
            pub idle_timeout: Duration,
            /// How long the body of a request may take to arrive.
            #[serde(deserialize_with = "positive")]
            pub read_timeout: Duration,
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    endpoint: Endpoint::localhost($port),
                    $size: const { NonZeroU32::new((DEFAULT_MAX_MIB << 20) / $unit).unwrap() },
                    tls: None,
                    auth: None,
                    max_connections: const { NonZeroU32::new(Limits::DEFAULT.max_connections as u32).unwrap() },
                    idle_timeout: Duration(Limits::DEFAULT.idle_timeout),
                    read_timeout: DEFAULT_READ_TIMEOUT,
                }
            }
        }

        impl From<$name> for Port {
            fn from(config: $name) -> Self {
                Self {
                    protocol: Protocol::$protocol,
                    endpoint: config.endpoint,
                    tls: config.tls,
                    auth: config.auth,
                    connections: Limits {
                        max_connections: config.max_connections.get() as usize,
                        idle_timeout: config.idle_timeout.0,
                    },
                    read_timeout: config.read_timeout.0,
                    max_bytes: config.$size.get().saturating_mul($unit) as usize,
                    max_bytes_key: stringify!($size),
                }
            }
        }
    };
}

protocol_config!(
    /// OTLP over gRPC.
    GrpcConfig, Grpc, 4317,
    /// The largest request in MiB, before and after decompression.
    max_recv_msg_size_mib, 1 << 20
);

protocol_config!(
    /// OTLP over HTTP.
    HttpConfig, Http, 4318,
    /// The largest request in bytes, before and after decompression.
    max_request_body_size, 1
);

/// The Collector reads a zero timeout as none, but here a client is never waited for without end.
fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration =
        Some(Duration::deserialize(deserializer)?).filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| de::Error::custom("a timeout must be longer than zero"))
}
