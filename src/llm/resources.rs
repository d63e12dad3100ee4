//! What judges keep from one config to the next: the spend so far, the cache and the metrics.

use std::path::Path;
use std::sync::Arc;

use super::budget::Budget;
use super::cache::{Cache, Disk};
use super::config::CacheConfig;
use super::metrics::Metrics;
use crate::config::ConfigError;
use crate::telemetry::Telemetry;

/// Made once for a process, and given to [`super::Judges::start`] for each config.
#[derive(Clone)]
pub(crate) struct Resources {
    /// Live traffic cannot wait, and has no end: it is paced, and shed when the queue is full.
    pub(super) is_live: bool,
    pub(super) budget: Arc<Budget>,
    pub(super) cache: Arc<Cache>,
    pub(super) metrics: Arc<Metrics>,
    /// The most bytes of prompts that may wait, whatever `queue_mib` says.
    pub(super) queue_ceiling: usize,
}

impl Resources {
    /// For live traffic. The budget is kept in `storage`, if there is any.
    pub(crate) fn live(
        telemetry: &Telemetry,
        storage: Option<&Path>,
        queue_ceiling: usize,
    ) -> Result<Self, ConfigError> {
        let open = |directory: &Path| {
            let problem = |error| {
                format!("storage: cannot keep the judge budget in {}: {error}", directory.display())
            };
            Budget::open(directory).map_err(|error| ConfigError::new(problem(error)))
        };
        Ok(Self {
            is_live: true,
            budget: Arc::new(storage.map(open).transpose()?.unwrap_or_default()),
            cache: Arc::default(),
            metrics: Arc::new(Metrics::new(telemetry)),
            queue_ceiling,
        })
    }

    /// For recorded traces, with verdicts kept on disk if there is a `cache`.
    pub(crate) fn recorded(cache: Option<&CacheConfig>) -> Self {
        let directory = cache.and_then(CacheConfig::directory);
        let disk = directory.and_then(|directory| {
            Disk::open(&directory)
                .inspect_err(|error| tracing::warn!("{error}; verdicts will not be kept"))
                .ok()
        });
        Self { cache: Arc::new(Cache::new(disk)), ..Self::transient() }
    }

    /// For calls that leave nothing behind.
    pub(crate) fn transient() -> Self {
        let metrics = Arc::new(Metrics::new(&Telemetry::default()));
        Self {
            is_live: false,
            budget: Arc::default(),
            cache: Arc::default(),
            metrics,
            queue_ceiling: usize::MAX,
        }
    }
}
