//! What judges keep from one config to the next: the spend so far, the cache and the metrics.

use std::path::Path;
use std::sync::Arc;

use super::budget::{Budget, BudgetShare};
use super::cache::Cache;
use super::config::CacheConfig;
use super::metrics::Metrics;
use crate::config::ConfigError;
use crate::telemetry::Telemetry;

/// The judges' part of the resources of a process. The default keeps nothing on disk.
#[derive(Clone)]
pub(crate) struct JudgeResources {
    pub(super) budget: Arc<Budget>,
    /// What this instance may spend of a budget that is `shared`.
    pub budget_share: BudgetShare,
    pub(super) cache: Arc<Cache>,
    pub(super) metrics: Arc<Metrics>,
    /// The most bytes of prompts that may wait, whatever `queue_mib` says.
    pub(super) max_queue_bytes: usize,
}

impl Default for JudgeResources {
    fn default() -> Self {
        Self::recorded(None)
    }
}

impl JudgeResources {
    /// For live traffic. The budget is kept in `storage`, if there is any.
    pub(crate) fn live(
        telemetry: &Telemetry,
        storage: Option<&Path>,
        max_queue_bytes: usize,
    ) -> Result<Self, ConfigError> {
        let open = |directory: &Path| {
            let problem = |error| {
                format!("storage: cannot keep the judge budget in {}: {error}", directory.display())
            };
            Budget::open(directory).map_err(|error| ConfigError::new(problem(error)))
        };
        Ok(Self {
            budget: Arc::new(storage.map(open).transpose()?.unwrap_or_default()),
            budget_share: BudgetShare::default(),
            cache: Arc::new(Cache::new(None)),
            metrics: Arc::new(Metrics::new(telemetry)),
            max_queue_bytes,
        })
    }

    /// For recorded traces. Verdicts are kept on disk if there is a `cache`.
    pub(crate) fn recorded(cache: Option<&CacheConfig>) -> Self {
        Self {
            budget: Arc::default(),
            budget_share: BudgetShare::default(),
            cache: Arc::new(Cache::new(cache.and_then(CacheConfig::directory))),
            metrics: Arc::new(Metrics::new(&Telemetry::default())),
            max_queue_bytes: usize::MAX,
        }
    }
}
