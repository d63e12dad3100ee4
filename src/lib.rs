//! evalcol rebuilds span trees from OpenTelemetry traffic, scores them, and passes them on.
//!
//! ```text
//! receivers -> assembler -> evaluator processor -> exporters
//! ```

pub mod config;
pub mod otlp;
