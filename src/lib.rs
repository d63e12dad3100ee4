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

pub mod case;
pub mod cli;
pub mod config;
pub mod evaluator;
pub mod otlp;
pub mod query;
pub mod report;
pub mod score;
pub mod service;
pub mod trace;

// Open only to the benchmarks, the fuzz targets and the integration tests.
#[doc(hidden)]
pub mod assembler;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod delivery;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod shipment;
#[doc(hidden)]
pub mod storage;
#[doc(hidden)]
pub mod telemetry;
#[doc(hidden)]
pub mod tls;
#[doc(hidden)]
pub mod value;

mod allocator;
mod client;
mod executor;
mod exporter;
mod expression;
mod judge;
mod listener;
mod pii;
mod processor;
mod receiver;
mod recording;
mod redact;
mod splitmix;
#[cfg(test)]
mod testing;
mod text;

pub use allocator::Allocator;
