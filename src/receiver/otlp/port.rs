//! The settings of one port, in the same form for both protocols.

use std::time::Duration;

use super::cors::CorsPolicy;
use crate::net::listener::{Auth, Endpoint, Limits};
use crate::net::tls::ServerTls;
use crate::otlp::Signal;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Protocol {
    Grpc,
    Http,
}

#[derive(Debug)]
pub(super) struct PortSettings {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    pub tls: Option<ServerTls>,
    pub auth: Option<Auth>,
    pub connection_limits: Limits,
    pub read_timeout: Duration,
    /// The largest request, before and after decompression.
    pub max_bytes: usize,
    /// The config key that sets `max_bytes`.
    pub max_bytes_key: &'static str,
    /// The URL path of each signal.
    pub paths: [(Signal, String); 3],
    pub cors: Option<CorsPolicy>,
}

impl PortSettings {
    /// The signal that is sent to `path`.
    pub(super) fn signal_at(&self, path: &str) -> Option<Signal> {
        self.paths.iter().find(|(_, served)| served == path).map(|&(signal, _)| signal)
    }
}
