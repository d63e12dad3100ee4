//! Keeps the process's resident memory under the limit, including what [`Memory`] does not count.
//!
//! The allocator keeps freed pages for seconds, and nothing counts connections, reports or
//! fragmentation. Near the limit, freed pages go back at once, and the uncounted rest is taken out of
//! the budget.
//!
//! Invariant: less than half of the budget is taken in that way, so the largest request still fits.

use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{RecvTimeoutError, Sender};

use crate::util::allocator;
use crate::util::memory::{Memory, ResidentPlan, allowance};
use crate::util::panic::exit_on_panic;

/// About the fastest that memory can fill, which says how soon to look again.
const BYTES_PER_MILLISECOND: usize = 2 << 20;

/// Far from the limit, this much may be resident beyond twice what is held before buffers are given back.
const SPARE_BYTES: usize = 16 << 20;

/// Watches until it is dropped.
pub(super) struct ResidentWatcher {
    _stop: Sender<()>,
}

/// Charges parsed values to `memory`, and starts to watch. Watching works only on Linux.
pub(super) fn watch(memory: Memory, plan: ResidentPlan) -> io::Result<ResidentWatcher> {
    allowance::draw_on(memory.clone());
    let (_stop, stopped) = crossbeam_channel::bounded(0);
    let run = move || {
        allocator::set_eager_purge(false);
        let mut was_near = false;
        while let Some(mut resident) = heap_bytes() {
            // Giving pages back costs CPU, so it starts only here, and stops well below.
            let is_near = resident > if was_near { plan.stop_purging } else { plan.start_purging };
            if is_near != std::mem::replace(&mut was_near, is_near) {
                allocator::set_eager_purge(is_near);
                continue;
            }
            let counted = memory.used().saturating_sub(memory.uncharged());
            let expected = if is_near {
                counted + plan.uncharged_allowance
            } else {
                2 * counted + SPARE_BYTES
            };
            if resident > expected {
                allocator::trim();
                resident = heap_bytes().unwrap_or(resident);
            }
            let excess = if is_near { resident.saturating_sub(expected) } else { 0 };
            memory.set_uncharged(excess.min(memory.plan().max_uncharged));
            let wait =
                (plan.limit.saturating_sub(resident) / 2 / BYTES_PER_MILLISECOND).clamp(10, 1000);
            if stopped.recv_timeout(Duration::from_millis(wait as u64))
                != Err(RecvTimeoutError::Timeout)
            {
                break;
            }
        }
    };
    thread::Builder::new()
        .name("memory".into())
        .spawn(|| exit_on_panic("the memory watcher", run))
        .map(|_| ResidentWatcher { _stop })
}

/// Resident memory, without the program's code.
fn heap_bytes() -> Option<usize> {
    crate::util::memory::of_process("RssAnon:")
}
