//! The `limits` block of the config.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{ConfigError, Located};
use crate::util::memory::{Memory, ResidentPlan, allowance};

const MIB: usize = 1 << 20;
const MIN_MIB: usize = 64;

/// What evalcol may use.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// The most resident memory, at least 64. By default 512, or the cgroup's limit if that is lower.
    pub memory_mib: Option<Located<usize>>,
    /// A trace with more spans than this is forwarded at once, as partial.
    pub max_trace_spans: NonZeroUsize,
    /// A trace that is larger than this, or than about a quarter of `memory_mib`, is forwarded at once, as partial.
    pub max_trace_mib: NonZeroUsize,
    /// Threads that assemble and score. By default one for every two cores, and at most 8.
    pub workers: Option<NonZeroUsize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_mib: None,
            max_trace_spans: at_least_one(250_000),
            max_trace_mib: at_least_one(256),
            workers: None,
        }
    }
}

impl Limits {
    /// The most resident memory, and how it is divided.
    pub(crate) fn memory_plan(&self) -> Result<ResidentPlan, ConfigError> {
        let mib = match &self.memory_mib {
            Some(mib) if **mib < MIN_MIB => {
                return Err(mib.error(format!("must be at least {MIN_MIB}")));
            }
            Some(mib) => **mib,
            None => {
                let bytes = cgroup_limit().unwrap_or(usize::MAX).min(ResidentPlan::DEFAULT_LIMIT);
                (bytes / MIB).max(MIN_MIB)
            }
        };
        Ok(ResidentPlan::new(mib.saturating_mul(MIB)))
    }

    /// Gives each case of a recording the memory that it would have in live traffic.
    pub(crate) fn apply_to_recordings(&self) -> Result<(), ConfigError> {
        allowance::draw_on(Memory::new(self.memory_plan()?.budget));
        Ok(())
    }

    pub(super) fn trace_bytes(&self) -> usize {
        self.max_trace_mib.get().saturating_mul(MIB)
    }

    pub(super) fn workers(&self) -> NonZeroUsize {
        self.workers.unwrap_or_else(|| Threads::of_this_machine().workers)
    }
}

/// How the cores are divided. Receiving and exporting take as much CPU as scoring does, so each
/// side gets half. A spare thread would be woken for nothing.
pub(crate) struct Threads {
    /// For the async runtime.
    pub io: NonZeroUsize,
    workers: NonZeroUsize,
}

impl Threads {
    pub(crate) fn of_this_machine() -> Self {
        const MAX_PER_SIDE: usize = 8;
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let side = |cores: usize| at_least_one(cores.min(MAX_PER_SIDE));
        Self { io: side(cores.div_ceil(2)), workers: side(cores / 2) }
    }
}

fn at_least_one(number: usize) -> NonZeroUsize {
    NonZeroUsize::new(number).unwrap_or(NonZeroUsize::MIN)
}

/// The memory limit of this container, under cgroup v2 or v1.
fn cgroup_limit() -> Option<usize> {
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .into_iter()
        .find_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok())
}
