//! Evaluators, and the engine that runs them. An evaluator is one file and one line of the registry.

mod builtin;
mod context;
mod contract;
mod dataset;
mod engine;
mod feedback;
mod load;
mod mapping;
mod registry;
mod resources;
#[cfg(test)]
pub(crate) mod testing;
mod types;

pub(crate) use builtin::remote::RemoteConfig;
pub use context::Context;
pub use contract::{Evaluator, Input, Profile, Reply, ResultNames, Results};
use contract::{StaticExplanation, failure, verdict};
pub(crate) use dataset::DatasetCase;
pub(crate) use engine::{Disposition, Scope, ScoreExplanation};
#[doc(hidden)]
pub use engine::{Engine, Pending, Scoring};
pub(crate) use feedback::FeedbackEntry;
#[cfg(test)]
pub(crate) use load::CommonKeys;
pub use registry::{Definition, Registry};
pub(crate) use resources::Resources;
pub(crate) use types::Types;

pub use crate::redact::Redaction;
