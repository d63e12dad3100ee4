//! What an evaluator is built with, beside its own arguments.

use std::sync::Arc;

use super::builtin::remote::RemoteServers;
use super::{Resources, Types};
use crate::llm::{JudgeConfig, Judges};
use crate::net::limiter::ByteQuota;

/// What the rest of a config offers to an evaluator that is being built.
#[derive(Default)]
pub struct Context {
    /// The config's LLM judges.
    pub(crate) judges: Judges,
    /// The servers of the config's remote evaluators.
    pub(crate) remotes: RemoteServers,
    /// The top-level `types`.
    pub(crate) types: Types,
}

impl Context {
    /// The context of one config, whose evaluators draw on `resources`.
    pub(crate) fn new(resources: &Resources, judge: JudgeConfig, types: Types) -> Self {
        let Resources { traffic, limiters, judges } = resources;
        Self {
            judges: Judges::new(judge, *traffic, judges.clone(), Arc::clone(limiters)),
            remotes: RemoteServers::new(*traffic, Arc::clone(limiters)),
            types,
        }
    }

    /// The queues of outside calls of all the evaluators that were built so far.
    pub(super) fn queues(&self) -> Vec<Arc<ByteQuota>> {
        self.judges.queue().into_iter().chain(self.remotes.queues()).collect()
    }
}
