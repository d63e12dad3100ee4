//! Sockets in both directions, and the pacing of calls to outside services.

pub(crate) mod client;
pub(crate) mod credentials;
pub(crate) mod limiter;
pub(crate) mod listener;
pub(crate) mod retry;
pub(crate) mod tls;
