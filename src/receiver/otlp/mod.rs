//! The `otlp` receiver: takes OTLP from senders over gRPC and HTTP.

mod body;
pub(super) mod config;
mod cors;
pub(super) mod grpc;
pub(super) mod handler;
pub(super) mod http;
mod keepalive;
mod rejection;
#[cfg(test)]
mod tests;
