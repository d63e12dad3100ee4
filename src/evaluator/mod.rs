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

pub use contract::{Evaluator, Input, Profile, Reply, ResultNames, Results};
use contract::{failure, verdict, yes};
pub use dataset::DatasetCase;
pub(crate) use engine::{Account, Finding};
pub use engine::{Engine, Pending, Scope, Scoring};
pub use feedback::{FeedbackEntry, FeedbackSettings};
#[cfg(test)]
pub(crate) use load::CommonKeys;
pub use registry::{Context, Definition, Registry};
pub use remote::{RemoteConfig, Remotes};
pub use types::Types;
