//! Evaluators, and the engine that runs them. An evaluator is one file and one line of the registry.

mod agent;
mod builtin;
mod compare;
mod contract;
mod dataset;
mod engine;
mod expression;
mod feedback;
mod judges;
mod load;
mod mapping;
mod registry;
mod remote;
mod spans;
#[cfg(test)]
pub(crate) mod testing;
mod text;
mod types;

use contract::{Complaint, failure, verdict};
pub use contract::{Evaluator, Input, Profile, Reply, ResultNames, Results};
pub(crate) use dataset::DatasetCase;
pub(crate) use engine::{Account, Finding, Scope};
#[doc(hidden)]
pub use engine::{Engine, Pending, Scoring};
pub(crate) use feedback::FeedbackEntry;
#[cfg(test)]
pub(crate) use load::CommonKeys;
pub use registry::{Context, Definition, Registry};
pub(crate) use remote::{RemoteConfig, Remotes};
pub(crate) use types::Types;

pub use crate::redact::Redaction;
