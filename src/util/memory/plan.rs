//! How `limits.memory_mib` is divided. Every share of the memory limit is derived here.
//!
//! ```text
//! resident limit = the program itself + the budget + buffers and the allocator's spare pages
//! ```
//!
//! The budget is what [`Memory`](super::Memory) counts. Its shares are ceilings, not reservations:
//! they add up to more than the budget, and whatever is really held is charged to the one account.

const MIB: usize = 1 << 20;

/// What the program takes before it holds a span.
const BASELINE: usize = 24 * MIB;

/// The division of the process's resident memory, in bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ResidentPlan {
    /// The most resident memory.
    pub limit: usize,
    /// The part of the limit that telemetry may take, which [`MemoryPlan`] divides further.
    pub budget: usize,
    /// Above this, freed pages go back to the system at once, which costs CPU.
    pub start_purging: usize,
    /// Below this, the allocator keeps freed pages again.
    pub stop_purging: usize,
    /// While purging, this much may be resident beyond what is charged before the budget shrinks.
    pub uncharged_allowance: usize,
}

impl ResidentPlan {
    /// The limit if neither the config nor the cgroup sets one.
    pub(crate) const DEFAULT_LIMIT: usize = 512 * MIB;

    /// The plan for a process whose resident memory must stay under `limit`.
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            budget: limit.saturating_sub(BASELINE) / 10 * 7,
            start_purging: limit / 2,
            stop_purging: limit / 3,
            uncharged_allowance: limit / 32,
        }
    }
}

/// The most that each user of the budget may take, and the levels at which behaviour changes, in bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MemoryPlan {
    /// The largest request. A larger one might never fit, and its sender would retry for ever.
    pub max_request: usize,
    /// The most that uncharged memory may take from the budget, so that the largest request still fits.
    pub max_uncharged: usize,
    /// The largest trace. While it is exported it exists up to three times: as is, encoded, and split.
    pub max_trace: usize,
    /// The assemblers' record of released cases, and again their record of traces that lost spans.
    pub released_traces: usize,
    /// Judge calls that are queued or in flight.
    pub judge_queue: usize,
    /// One exporter's queued shipments. Further ones are read back from the journal.
    pub outbox: usize,
    /// One lane's requests in flight.
    pub lane_in_flight: usize,
    /// The most that one request counts against `lane_in_flight`. It is less than the whole, so a
    /// request that keeps failing blocks no others, and more than half, so two huge ones never overlap.
    pub request_in_flight: usize,
    /// The requests that one reader of the journal keeps, since neighbouring shipments share them.
    pub backlog_cache: usize,
    /// The cases that are read back at start, in order to recognise spans that senders repeat.
    pub recovered_cases: usize,
    /// The values that are parsed out of one case. With `shared_values` and their copies, they fit
    /// in the resident memory that is left over when the budget is full.
    pub case_values: usize,
    /// The values of all cases that are read at once, except for one that may be larger.
    pub shared_values: usize,
    /// The counts behind the metrics of scores, past which no combination of dimensions is added.
    pub score_counts: usize,

    /// After releasing this much at once, the dispatcher waits for exporters that would drop data.
    pub release_burst: usize,
    /// A charge above this size waits a moment for free memory if it does not fit.
    pub large_charge: usize,
    /// With more than this in use, a worker is woken for each request instead of in rounds.
    pub busy_level: usize,
    /// Open traces that hold less than this are not evicted for a refused request.
    pub min_eviction: usize,

    /// The shares and levels of the Kafka receiver.
    #[cfg(feature = "kafka")]
    pub kafka: KafkaPlan,
}

/// The Kafka receiver's part of a [`MemoryPlan`], in bytes.
#[cfg(feature = "kafka")]
#[derive(Debug, Clone, Copy)]
pub(crate) struct KafkaPlan {
    /// Records that were fetched and wait for their turn, over all consumers.
    pub prefetch: usize,
    /// With this much in use, consumers pause.
    pub pause_level: usize,
    /// Open traces that hold less than this are not evicted to let a paused consumer go on.
    pub min_eviction: usize,
}

impl MemoryPlan {
    /// The share of the open traces' bytes that is evicted when they fill the journal.
    pub(crate) const FULL_JOURNAL_EVICTION: f64 = 0.25;

    /// How often a parsed value exists at once: evaluators and exporters may each make one copy of
    /// it, or write it as text, without asking.
    pub(super) const VALUE_COPIES: usize = 2;

    /// The shares of `budget`.
    pub(super) fn new(budget: usize) -> Self {
        let lane_in_flight = (budget / 32).clamp(2, 1 << 30);
        Self {
            max_request: budget / 2,
            max_uncharged: budget / 20 * 9,
            max_trace: budget / 5 * 2,
            released_traces: (budget / 56).min(32 * MIB),
            judge_queue: budget / 16,
            outbox: budget / 8,
            lane_in_flight,
            request_in_flight: lane_in_flight / 8 * 5,
            backlog_cache: budget / 12,
            recovered_cases: budget / 8,
            case_values: budget / 6,
            shared_values: budget / 24,
            score_counts: budget / 4,
            release_burst: budget / 16,
            large_charge: budget / 12,
            busy_level: budget / 2,
            min_eviction: budget / 64,
            #[cfg(feature = "kafka")]
            kafka: KafkaPlan {
                prefetch: budget / 8,
                pause_level: budget / 8 * 7,
                min_eviction: budget / 8,
            },
        }
    }

    /// The part of `available` bytes that open traces may hold. The rest is for the roots that they
    /// wait for, and for what is being exported.
    pub(crate) fn open_traces(available: usize) -> usize {
        available / 3 * 2
    }

    /// The part of a journal of `max_bytes` that open traces may hold.
    pub(crate) fn open_traces_in_journal(max_bytes: usize) -> usize {
        max_bytes / 5 * 2
    }

    /// The bytes to evict down to when at most `max_bytes` may stay. It is a little lower, so that the
    /// open traces are not sorted again for every request.
    pub(crate) fn eviction_target(max_bytes: usize) -> usize {
        max_bytes / 16 * 15
    }
}
