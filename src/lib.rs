//! evalcol rebuilds span trees from OpenTelemetry traffic, scores them, and passes them on.
//!
//! ```text
//! receivers -> assembler -> evaluator processor -> exporters
//! ```

pub mod assembler;
pub mod case;
pub mod cli;
pub mod clock;
pub mod config;
pub mod delivery;
pub mod evaluator;
pub mod exporter;
pub mod expression;
pub mod judge;
pub mod listener;
pub mod memory;
pub mod otlp;
pub mod pii;
pub mod processor;
pub mod query;
pub mod receiver;
pub mod recording;
pub mod redact;
pub mod report;
pub mod score;
pub mod service;
pub mod shipment;
pub mod storage;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod tls;
pub mod trace;
pub mod value;
