//! Decides what must be released early when memory or the journal runs short.
//!
//! Spans that are held for a result go first, because their scores can still follow them. Open
//! traces are evicted next, which makes their cases partial. This module says how much each assembler
//! evicts, and the assembler takes it from the service that holds the most.

use crate::util::memory::MemoryPlan;

/// Why a thread asks whether it must release something.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Pressure {
    /// The open traces of all `workers` together may hold `max_open_bytes`.
    Limit { max_open_bytes: usize, workers: usize },
    /// A request of this many bytes was refused. No trace completes while senders are refused, so
    /// without an eviction the open traces and the senders would wait for each other.
    RequestRefused(usize),
    /// A request was refused because open traces fill the journal.
    JournalFull,
    /// A Kafka consumer with this many `assemblers` has paused for lack of memory, where a receiver
    /// would refuse a request.
    #[cfg(feature = "kafka")]
    ConsumerPaused { assemblers: usize },
}

/// What is held at one moment, in bytes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    /// The memory budget.
    pub limit: usize,
    /// Everything that counts against the budget.
    pub used: usize,
    /// The part of `used` that is resident without being charged to anything.
    pub uncharged: usize,
    /// The open traces of all threads.
    pub all_open: usize,
    /// The open traces of the assembler that would evict.
    pub own_open: usize,
    /// How many threads have open traces.
    pub threads: usize,
}

/// What a thread must do about a [`Pressure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Relief {
    /// Whether to ship the spans that wait for a result.
    pub release_holds: bool,
    /// If traces must be evicted, the most bytes that the assembler may keep.
    pub evict_to: Option<usize>,
}

impl Pressure {
    pub(super) fn relief(self, usage: Usage, plan: &MemoryPlan) -> Relief {
        let Usage { limit, used, uncharged, all_open, own_open, threads } = usage;
        // A few huge traces fill only some assemblers. The others may hold nothing but a quiet
        // service, so one with less than half of the average leaves the eviction to those.
        let holds_much = |assemblers: usize| own_open >= all_open / (2 * assemblers);
        let keep_all_but = |share: f64| {
            let kept = own_open.saturating_sub((own_open as f64 * share).ceil() as usize);
            (kept < own_open && holds_much(threads)).then_some(kept)
        };
        let (release_holds, kept) = match self {
            Self::Limit { max_open_bytes, workers } => {
                let max = max_open_bytes.min(MemoryPlan::open_traces(limit - uncharged));
                // A worker that is within its equal share leaves the eviction to the others.
                let kept = own_open.saturating_sub(all_open.saturating_sub(max)).max(max / workers);
                (used.saturating_sub(uncharged) > max, (kept < own_open).then_some(kept))
            }
            // The refusal itself has released the holds, here and in the next case.
            Self::RequestRefused(bytes) => {
                let excess = |bytes: usize| (used + bytes).saturating_sub(limit);
                let would_help = all_open > plan.min_eviction && excess(bytes) <= all_open;
                // Twice the size is freed, because a body is refused before all of it has been read.
                let share = || excess(2 * bytes) as f64 / all_open as f64;
                (false, would_help.then(share).and_then(keep_all_but))
            }
            Self::JournalFull => (false, keep_all_but(MemoryPlan::FULL_JOURNAL_EVICTION)),
            // If open traces hold little, fetched records fill the memory, and admitting them frees it.
            #[cfg(feature = "kafka")]
            Self::ConsumerPaused { assemblers } => {
                let would_help = all_open >= plan.kafka.min_eviction;
                (true, (would_help && holds_much(threads * assemblers)).then_some(own_open))
            }
        };
        Relief { release_holds, evict_to: kept.map(MemoryPlan::eviction_target) }
    }
}

#[cfg(test)]
mod tests {
    use super::Pressure::*;
    use super::*;
    use crate::util::memory::Memory;

    #[test]
    #[rustfmt::skip]
    fn holds_are_released_first_and_traces_are_evicted_only_where_that_helps() {
        let memory = Memory::new(9600);
        let limit = Limit { max_open_bytes: 6400, workers: 2 };
        // The numbers are the bytes that are used, uncharged, open in all threads, and open in this one.
        for (case, pressure, [used, uncharged, all_open, own_open], release_holds, evict_to) in [
            ("within the limit", limit, [6400, 0, 6400, 6400], false, None),
            ("held spans exceed it", limit, [7000, 0, 6000, 6000], true, None),
            ("open traces exceed it", limit, [7200, 0, 7200, 5600], true, Some(4500)),
            ("another worker exceeds it", limit, [7200, 0, 7200, 1600], true, None),
            ("uncharged memory lowers it", limit, [9600, 4800, 4800, 4800], true, Some(3000)),
            ("the request fits by now", RequestRefused(100), [6400, 0, 6400, 3200], false, None),
            ("open traces keep it out", RequestRefused(2400), [8000, 0, 6400, 3200], false, Some(1500)),
            ("exporters keep it out", RequestRefused(2400), [9600, 0, 1600, 1600], false, None),
            ("too little is open", RequestRefused(100), [9600, 0, 150, 150], false, None),
            ("the journal is full", JournalFull, [6400, 0, 6400, 6400], false, Some(4500)),
            ("another worker fills it", JournalFull, [6400, 0, 6400, 1500], false, None),
            ("another worker keeps a request out", RequestRefused(2400), [8000, 0, 6400, 1500], false, None),
            #[cfg(feature = "kafka")]
            ("another partition pauses a consumer", ConsumerPaused { assemblers: 2 }, [9000, 0, 8000, 900], true, None),
            #[cfg(feature = "kafka")]
            ("open traces pause a consumer", ConsumerPaused { assemblers: 1 }, [9000, 0, 1200, 800], true, Some(750)),
            #[cfg(feature = "kafka")]
            ("fetched records pause it", ConsumerPaused { assemblers: 1 }, [9000, 0, 1199, 800], true, None),
        ] {
            let usage = Usage { limit: memory.limit(), used, uncharged, all_open, own_open, threads: 2 };
            let want = Relief { release_holds, evict_to };
            assert_eq!(pressure.relief(usage, memory.plan()), want, "{case}");
        }
    }
}
