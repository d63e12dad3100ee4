//! The `otlp` receiver: takes OTLP from senders over gRPC and HTTP.
//!
//! A request takes this path:
//!
//! 1. `OtlpServer::serve` runs a `net::listener::Listener` on each port.
//! 2. `grpc::handle` or `http::handle` checks the headers.
//! 3. `BodyReader::read_to_end` reads the body and charges it to the memory limit.
//! 4. `RequestHandler::decode_and_submit` decompresses and validates it, and calls `Intake::accept`.
//!
//! A step that fails returns a `Rejection`, which knows its status in both protocols.
//!
//! Invariant: a sender is told to retry exactly when a retry can help, since SDKs drop the rest.
//! Invariant: a request is counted against the memory limit from its first byte.

mod body;
mod config;
mod cors;
mod grpc;
mod handler;
mod http;
mod keepalive;
mod port;
mod rejection;
mod server;
#[cfg(test)]
mod tests;

pub(super) use self::config::OtlpConfig;
pub(super) use self::server::{OtlpServer, UnboundPort};
