//! evalcol rebuilds span trees from OpenTelemetry traffic, scores them, and passes them on.
//!
//! ```text
//! receivers -> assembler -> evaluator processor -> exporters
//! ```
//!
//! The `evalcol` command is a thin binary over this library, which is for adding evaluators in Rust.
//!
//! # An evaluator
//!
//! An [`Evaluator`](evaluator::Evaluator) is its settings and one method. It gives a boolean, a
//! number or a label, or else the [`Reason`](score::Reason) why there is none.
//!
//! ```no_run
//! use evalcol::case::Role;
//! use evalcol::evaluator::{Evaluator, Input, Registry, Reply};
//! use evalcol::score::{Score, Unscored};
//!
//! /// Fails if a tool calls tools more than `levels` deep.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! #[serde(deny_unknown_fields)]
//! struct MaxToolNesting {
//!     levels: usize,
//! }
//!
//! impl Evaluator for MaxToolNesting {
//!     fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
//!         let is_tool = |span: &evalcol::trace::Node<'_>| Role::of(span) == Some(Role::Tool);
//!         let mut tools = input.case().tree().nodes().filter(is_tool);
//!         Ok(match tools.find(|tool| tool.ancestors().filter(is_tool).count() >= self.levels) {
//!             Some(tool) => Score::from(false).because("nested too deep").blaming(tool.id()).into(),
//!             None => true.into(),
//!         })
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let mut registry = Registry::builtin();
//!     // A config can now say `- MaxToolNesting: 2`.
//!     registry.add::<MaxToolNesting>("MaxToolNesting");
//!     evalcol::cli::main_with(&registry)
//! }
//! ```
//!
//! [`service::Service`] runs the pipeline without the command line, as in `examples/custom_evaluator.rs`.
//!
//! # What an evaluator reads
//!
//! | Type | Is | Gives |
//! |---|---|---|
//! | [`Input`](evaluator::Input) | One call | A field through `input_mapping`, or the skip that its absence causes |
//! | [`Case`](case::Case) | What the trace means, in any convention | Question, answer, tool calls, documents, tokens |
//! | [`Tree`](trace::Tree) | The spans, parents first | An iterator, so `find`, `any`, `all` and `count` are the standard ones |
//! | [`Node`](trace::Node) | A span at its place | Parent, children, ancestors, descendants, depth |
//! | [`Span`](otlp::Span) | A span in wire form | Name, times, status, attributes, events, resource |
//! | [`Query`](query::Query) | A span query, which can be a field of the settings | The spans that match |
//!
//! All of these borrow, and a field is worked out only when it is read. The method runs on the
//! worker threads, so it must not block: for I/O, return [`Reply::Later`](evaluator::Reply::Later).
//! [`Profile`](evaluator::Profile) declares several results, mappable inputs and outside destinations.

#![warn(unreachable_pub)]

pub mod cli;
pub mod config;
pub mod evaluator;
pub mod otlp;
pub mod query;
pub mod report;
pub mod service;

mod assembler;
mod delivery;
mod exporter;
mod expression;
mod llm;
mod model;
mod net;
mod processor;
mod receiver;
mod redact;
mod store;
mod telemetry;
#[cfg(test)]
mod testing;
mod ui;
mod util;

pub use model::{case, score, trace};
pub use util::allocator::Allocator;

/// What the benchmarks, the fuzz targets and the integration tests need. It may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::assembler::{Assembler, AssemblerConfig, AssemblerLimits, Released};
    pub use crate::delivery::journal::{Journal, Recovered, Settings as JournalSettings};
    pub use crate::delivery::storage::{Storage, StorageChoice, SyncPolicy};
    pub use crate::delivery::{Dispatcher, Outbox, WhenFull};
    pub use crate::model::shipment::{ScoredCase, Shipment, Stage};
    pub use crate::model::value::text as value_text;
    pub use crate::net::tls::{ClientTls, ServerTls};
    pub use crate::store::{History, Retention, WriteBuffer};
    pub use crate::telemetry::Telemetry;
    pub use crate::util::clock::Time;
    pub use crate::util::memory::Memory;
}
