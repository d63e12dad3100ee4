//! OTLP over gRPC: the method paths, and how a message is framed.

use super::Signal;

/// A message follows a flag for compression and a big-endian length.
pub(crate) const PREFIX_BYTES: usize = 5;

/// The path of the `Export` method for `signal`.
pub fn export_path(signal: Signal) -> &'static str {
    match signal {
        Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        Signal::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
        Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    }
}
