//! Evaluators, and the engine that runs them. An evaluator is one file and one line of the registry.

mod builtin;
mod contract;
mod engine;
mod judges;
mod load;
mod registry;

pub use contract::{Evaluator, Input, Profile, Reply, ResultNames, Results};
pub use engine::{Engine, Pending, Scope, Scoring};
#[cfg(test)]
pub(crate) use load::CommonKeys;
pub use registry::{Context, Definition, Registry};
