//! The config of an `otlp` receiver.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::cors::{Cors, CorsPolicy};
use super::keepalive::{GrpcKeepalive, HttpKeepalive};
use super::port::{PortSettings, Protocol};
use crate::config::{self, Duration};
use crate::net::listener::{Auth, Endpoint, Limits};
use crate::net::tls::ServerTls;
use crate::otlp::Signal;

const DEFAULT_MAX_MIB: u32 = 64;
const DEFAULT_READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Receives OTLP: traces, logs and metrics.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OtlpConfig {
    /// The protocols to serve. One that is left out is off; without this key, both are on.
    #[serde(deserialize_with = "valid_protocols")]
    pub protocols: Protocols,
}

/// The protocols of OTLP. A key with no body turns one on with its defaults.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Protocols {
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
    pub(super) fn ports(&self) -> impl Iterator<Item = PortSettings> + use<> {
        let Protocols { grpc, http } = self.protocols.clone();
        grpc.map(PortSettings::from).into_iter().chain(http.map(PortSettings::from))
    }
}

fn valid_protocols<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Protocols, D::Error> {
    match Protocols::deserialize(deserializer)? {
        Protocols { grpc: None, http: None } => {
            Err(de::Error::custom("no protocol is on; add `grpc:` or `http:` under `protocols`"))
        }
        Protocols { http: Some(http), .. } if http.has_duplicate_path() => {
            Err(de::Error::custom("each signal needs a `*_url_path` of its own"))
        }
        protocols => Ok(protocols),
    }
}

/// Declares a protocol's config: the keys that gRPC and HTTP share, and then its own.
///
/// The two differ in their default port, and in the Collector's name and unit for the size limit.
/// This is a macro because `#[serde(flatten)]` would lose the line numbers of errors.
macro_rules! protocol_config {
    ($(#[$doc:meta])* $name:ident, $protocol:ident, $port:literal, $(#[$size_doc:meta])* $size:ident, $unit:expr,
     $($(#[$own_doc:meta])* $own:ident: $type:ty = $default:expr,)*) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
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
            /// How many connections may be open. At the limit, the one that has been idle longest is closed for a new one.
            pub max_connections: NonZeroU32,
            /// How long a connection may stay open without a request.
            #[serde(deserialize_with = "positive")]
            pub idle_timeout: Duration,
            /// How long the body of a request may take to arrive.
            #[serde(deserialize_with = "positive")]
            pub read_timeout: Duration,
            $($(#[$own_doc])* pub $own: $type,)*
            /// Must be `tcp`.
            pub transport: Transport,
            /// Must be false: a request's headers are not kept, so no exporter can pass them on.
            #[serde(deserialize_with = "no_metadata")]
            pub include_metadata: bool,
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
                    $($own: $default,)*
                    transport: Transport::Tcp,
                    include_metadata: false,
                }
            }
        }

        impl From<$name> for PortSettings {
            fn from(config: $name) -> Self {
                Self {
                    protocol: Protocol::$protocol,
                    connection_limits: config.limits(Limits {
                        max_connections: config.max_connections.get() as usize,
                        idle_timeout: config.idle_timeout.0,
                        ..Limits::DEFAULT
                    }),
                    paths: [Signal::Traces, Signal::Logs, Signal::Metrics].map(|it| (it, config.path(it))),
                    cors: config.cors().map(CorsPolicy::new),
                    endpoint: config.endpoint,
                    tls: config.tls,
                    auth: config.auth,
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
    max_recv_msg_size_mib, 1 << 20,
    /// How many requests one connection may have in progress.
    max_concurrent_streams: NonZeroU32 = const { NonZeroU32::new(Limits::DEFAULT.max_streams).unwrap() },
    /// How long connections are kept.
    keepalive: GrpcKeepalive = GrpcKeepalive::default(),
);

impl GrpcConfig {
    fn limits(&self, shared: Limits) -> Limits {
        self.keepalive
            .applied_to(Limits { max_streams: self.max_concurrent_streams.get(), ..shared })
    }

    fn path(&self, signal: Signal) -> String {
        crate::otlp::grpc::export_path(signal).to_owned()
    }

    fn cors(&self) -> Option<Cors> {
        None
    }
}

protocol_config!(
    /// OTLP over HTTP.
    HttpConfig, Http, 4318,
    /// The largest request in bytes, before and after decompression.
    max_request_body_size, 1,
    /// Where spans are posted.
    traces_url_path: String = "/v1/traces".into(),
    /// Where logs are posted.
    logs_url_path: String = "/v1/logs".into(),
    /// Where metrics are posted.
    metrics_url_path: String = "/v1/metrics".into(),
    /// Lets web pages on other origins send.
    cors: Option<Cors> = None,
    /// How long connections are kept.
    keepalive: HttpKeepalive = HttpKeepalive::default(),
);

impl HttpConfig {
    fn limits(&self, shared: Limits) -> Limits {
        self.keepalive.applied_to(shared)
    }

    fn path(&self, signal: Signal) -> String {
        let path = match signal {
            Signal::Traces => &self.traces_url_path,
            Signal::Logs => &self.logs_url_path,
            Signal::Metrics => &self.metrics_url_path,
        };
        format!("/{}", path.trim_start_matches('/'))
    }

    fn has_duplicate_path(&self) -> bool {
        let [a, b, c] = [Signal::Traces, Signal::Logs, Signal::Metrics].map(|it| self.path(it));
        a == b || b == c || a == c
    }

    fn cors(&self) -> Option<Cors> {
        self.cors.clone()
    }
}

/// What a receiver listens on.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Transport {
    /// TCP.
    Tcp,
}

fn no_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match bool::deserialize(deserializer)? {
        false => Ok(false),
        true => Err(de::Error::custom(
            "a request's headers are not kept, because traces are put together from many requests; \
             remove it, and set `headers` on the exporter",
        )),
    }
}

/// The Collector reads zero as no timeout, but evalcol never waits for a client forever.
fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration =
        Some(Duration::deserialize(deserializer)?).filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| de::Error::custom("a timeout must be longer than zero"))
}
