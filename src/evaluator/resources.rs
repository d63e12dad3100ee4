//! What evaluators keep from one config to the next.
//!
//! A command makes one [`Resources`], and every config that it loads reaches it through the build
//! [`Context`](super::Context). Whatever must survive a reload belongs here, not in an evaluator.

use std::sync::Arc;

use crate::llm::JudgeResources;
use crate::net::limiter::{LimiterPool, TrafficSource};

/// The state that evaluators share across reloads. The default is for recorded traces, and keeps
/// nothing on disk.
#[derive(Default)]
pub(crate) struct Resources {
    /// Whether evaluators shed the calls that they cannot keep up with.
    pub traffic: TrafficSource,
    /// The concurrency limit, circuit breaker and `Retry-After` pause of each outside service.
    pub limiters: Arc<LimiterPool>,
    /// The judges' budget, verdict cache and metrics.
    pub judges: JudgeResources,
}

impl Resources {
    pub(crate) fn new(traffic: TrafficSource, judges: JudgeResources) -> Self {
        Self { traffic, limiters: Arc::default(), judges }
    }
}
