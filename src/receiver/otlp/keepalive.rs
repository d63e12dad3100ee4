//! The Collector's `keepalive` blocks, as limits on a listener's connections.
//!
//! Invariant: a duration of zero leaves the default, as it does in Go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Duration;
use crate::net::listener::Limits;

/// How long gRPC connections are kept.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GrpcKeepalive {
    /// When evalcol pings and closes connections.
    server_parameters: ServerParameters,
    /// Which pings a client may send. evalcol answers every ping, so these keys have no effect.
    enforcement_policy: EnforcementPolicy,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ServerParameters {
    /// Replaces `idle_timeout`.
    max_connection_idle: Option<Duration>,
    /// A client is asked to reconnect after this long, give or take a tenth, so that a load balancer can move it.
    max_connection_age: Option<Duration>,
    /// How long its requests in progress then get. By default `idle_timeout`.
    max_connection_age_grace: Option<Duration>,
    /// A client that has been silent for this long is pinged.
    time: Option<Duration>,
    /// Its connection is closed if it does not answer within this. By default 20s.
    timeout: Option<Duration>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct EnforcementPolicy {
    /// Pings may come this often.
    min_time: Option<Duration>,
    /// Pings may come between requests.
    permit_without_stream: Option<bool>,
}

impl GrpcKeepalive {
    pub(super) fn applied_to(&self, limits: Limits) -> Limits {
        let server = &self.server_parameters;
        Limits {
            idle_timeout: non_zero(server.max_connection_idle).unwrap_or(limits.idle_timeout),
            max_age: non_zero(server.max_connection_age),
            max_age_grace: non_zero(server.max_connection_age_grace),
            ping_after: non_zero(server.time),
            ping_timeout: non_zero(server.timeout).unwrap_or(limits.ping_timeout),
            ..limits
        }
    }
}

/// How long HTTP connections are kept.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HttpKeepalive {
    /// If false, an HTTP/1.1 connection is closed after each answer.
    enabled: Option<bool>,
    /// Replaces the `idle_timeout` beside this block.
    idle_timeout: Option<Duration>,
}

impl HttpKeepalive {
    pub(super) fn applied_to(&self, limits: Limits) -> Limits {
        Limits {
            idle_timeout: non_zero(self.idle_timeout).unwrap_or(limits.idle_timeout),
            http1_keep_alive: self.enabled != Some(false),
            ..limits
        }
    }
}

fn non_zero(duration: Option<Duration>) -> Option<std::time::Duration> {
    duration.map(|duration| duration.0).filter(|duration| !duration.is_zero())
}
