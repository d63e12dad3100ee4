//! Bounds the memory of the values that are parsed or copied out of spans.
//!
//! JSON takes up to a hundred times its size once it is parsed, so code calls [`take`] before it
//! builds a value. The count is kept for each thread, which lets a parser deep inside an evaluator
//! reach it. Threads that need little share a pool, and those that need more take turns.
//!
//! Invariant: whether [`take`] succeeds depends on the case and the limit alone. Other threads can
//! only delay it, so the same trace gets the same scores with any number of workers.
//! Invariant: work that was refused memory may have mistaken a value for an absent one, so
//! [`attempt`] discards its result.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard, RwLock};

use super::{Charge, Memory, MemoryPlan, ResidentPlan};
use crate::util::allocator;

/// A thread reserves in steps of this size. The first step is free, so a usual case takes no lock.
const STEP_BYTES: usize = 128 << 10;

/// The accounts that all threads draw on.
struct Accounts {
    /// The pipeline's account, whose plan has the limits.
    memory: Memory,
    /// What the threads that do not have the turn may reserve together.
    pool: Memory,
}

impl Accounts {
    fn new(memory: Memory) -> Self {
        Self { pool: Memory::new(memory.plan().shared_values), memory }
    }
}

static ACCOUNTS: LazyLock<RwLock<Accounts>> = LazyLock::new(|| {
    RwLock::new(Accounts::new(Memory::new(ResidentPlan::new(ResidentPlan::DEFAULT_LIMIT).budget)))
});

/// Held by the one thread that may use a whole allowance outside the pool.
static TURN: Mutex<()> = Mutex::new(());

/// One thread's count, in bytes.
struct Usage {
    /// How many [`Scope`]s are open.
    scopes: Cell<usize>,
    /// What open cases have cached.
    kept: Cell<usize>,
    /// What the work in progress has taken.
    working: Cell<usize>,
    /// What may be used before the [`Reservation`] must grow.
    reserved: Cell<usize>,
    was_refused: Cell<bool>,
}

/// What a thread holds of the [`Accounts`] until its last scope ends.
struct Reservation {
    charge: Charge,
    pooled: Charge,
    turn: Option<MutexGuard<'static, ()>>,
}

thread_local! {
    static USAGE: Usage = const {
        Usage {
            scopes: Cell::new(0),
            kept: Cell::new(0),
            working: Cell::new(0),
            reserved: Cell::new(STEP_BYTES),
            was_refused: Cell::new(false),
        }
    };
    static RESERVATION: RefCell<Option<Reservation>> = const { RefCell::new(None) };
}

/// Takes the limits from the plan of `memory`, and charges values to it, for the whole process.
pub(crate) fn draw_on(memory: Memory) {
    *ACCOUNTS.write() = Accounts::new(memory);
}

/// The most bytes of values that one case may have.
pub(crate) fn limit() -> usize {
    ACCOUNTS.read().memory.plan().case_values
}

/// Some work needed more memory than one case may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TooLarge;

/// Counts what its thread takes, and gives that back when it is dropped. Nothing is counted or
/// refused outside a scope.
#[derive(Debug)]
pub(crate) struct Scope {
    working: usize,
    /// The cached bytes to return to, if this scope owns the caches that are filled within it.
    kept: Option<usize>,
    /// The count belongs to a thread, so a scope must stay on it.
    _thread: PhantomData<*const ()>,
}

impl Scope {
    /// The scope of a case, which lasts as long as the values that it caches.
    #[inline]
    pub(crate) fn of_case() -> Self {
        Self::open(true)
    }

    /// The scope of work whose values are freed when it ends, except for those that a case caches.
    #[inline]
    pub(crate) fn temporary() -> Self {
        Self::open(false)
    }

    #[inline]
    fn open(owns_caches: bool) -> Self {
        USAGE.with(|usage| {
            usage.scopes.set(usage.scopes.get() + 1);
            let kept = owns_caches.then(|| usage.kept.get());
            Self { working: usage.working.get(), kept, _thread: PhantomData }
        })
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        USAGE.with(|usage| {
            usage.scopes.set(usage.scopes.get() - 1);
            if usage.scopes.get() > 0 {
                usage.working.set(usage.working.get().min(self.working));
                usage.kept.set(usage.kept.get().min(self.kept.unwrap_or(usize::MAX)));
                return;
            }
            usage.working.set(0);
            usage.kept.set(0);
            if usage.reserved.replace(STEP_BYTES) > STEP_BYTES {
                release();
            }
        });
    }
}

/// Runs `work` in a temporary scope, and discards its result if it was refused anything.
#[inline]
pub(crate) fn attempt<T>(work: impl FnOnce() -> T) -> Result<T, TooLarge> {
    let (_scope, before) = (Scope::temporary(), USAGE.with(|it| it.was_refused.replace(false)));
    let result = work();
    if USAGE.with(|it| it.was_refused.replace(before)) { Err(TooLarge) } else { Ok(result) }
}

/// Counts `bytes` that are about to be allocated, until the innermost scope ends. It may block
/// while another thread works on a large case.
#[inline]
pub(crate) fn take(bytes: usize) -> Result<(), TooLarge> {
    USAGE.with(|usage| usage.add(&usage.working, bytes))
}

/// Counts `bytes` that a case caches, until that case is dropped.
#[inline]
pub(crate) fn keep(bytes: usize) -> Result<(), TooLarge> {
    USAGE.with(|usage| usage.add(&usage.kept, bytes))
}

/// Whether [`take`] would grant `bytes`.
#[inline]
pub(crate) fn fits(bytes: usize) -> bool {
    USAGE.with(|usage| {
        let total = usage.total_with(bytes);
        total <= usage.reserved.get() || usage.scopes.get() == 0 || total <= limit()
    })
}

/// Fails the [`attempt`] in progress, because it needs a value that was refused earlier.
pub(crate) fn refuse() -> TooLarge {
    USAGE.with(|usage| usage.was_refused.set(true));
    TooLarge
}

/// Fails if the [`attempt`] in progress has, so that work with side effects can stop before them.
pub(crate) fn check() -> Result<(), TooLarge> {
    if USAGE.with(|usage| usage.was_refused.get()) { Err(TooLarge) } else { Ok(()) }
}

impl Usage {
    #[inline]
    fn total_with(&self, bytes: usize) -> usize {
        (self.kept.get() + self.working.get()).saturating_add(bytes)
    }

    #[inline]
    fn add(&self, count: &Cell<usize>, bytes: usize) -> Result<(), TooLarge> {
        if self.scopes.get() > 0 {
            let total = self.total_with(bytes);
            if total > self.reserved.get() {
                self.reserved.set(reserve(total)?);
            }
            count.set(count.get() + bytes);
        }
        Ok(())
    }
}

/// Grows this thread's reservation to at least `total` bytes, and returns its new size.
#[cold]
fn reserve(total: usize) -> Result<usize, TooLarge> {
    let limit = limit();
    if total > limit {
        return Err(refuse());
    }
    let bytes = total.next_multiple_of(STEP_BYTES).min(limit);
    RESERVATION.with_borrow_mut(|reservation| {
        let Reservation { charge, pooled, turn } = reservation.get_or_insert_with(|| {
            let Accounts { memory, pool } = &*ACCOUNTS.read();
            Reservation { charge: memory.charge(0), pooled: pool.charge(0), turn: None }
        });
        // The thread that has the turn waits for nothing more, so every wait ends.
        if turn.is_none() && !pooled.try_grow(bytes - pooled.bytes()) {
            *turn = Some(TURN.lock());
            pooled.resize(0);
        }
        charge.resize(bytes * MemoryPlan::VALUE_COPIES);
    });
    Ok(bytes)
}

#[cold]
fn release() {
    let Some(Reservation { charge, turn: Some(turn), .. }) = RESERVATION.take() else { return };
    // The next thread has its own heap, and could not reuse the pages that this one has freed.
    if charge.bytes() > charge.memory().plan().large_charge {
        allocator::release_freed();
    }
    MutexGuard::unlock_fair(turn);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn work_gives_back_what_it_took_and_a_case_what_it_kept() {
        let (most, case) = (limit() / 4 * 3, Scope::of_case());
        assert_eq!(attempt(|| take(most)), Ok(Ok(())));
        assert_eq!(attempt(|| keep(most)), Ok(Ok(())));
        assert_eq!(attempt(|| take(most).unwrap_or_default()), Err(TooLarge));
        assert_eq!(attempt(|| attempt(|| take(most))), Ok(Err(TooLarge)));
        drop(case);
        assert_eq!(attempt(|| take(limit())), Ok(Ok(())));
    }

    #[test]
    fn threads_with_large_cases_take_turns_and_none_is_refused() {
        let running = AtomicUsize::new(0);
        let work = || {
            take(limit()).unwrap();
            assert_eq!(running.fetch_add(1, SeqCst), 0);
            std::thread::sleep(std::time::Duration::from_millis(5));
            running.fetch_sub(1, SeqCst);
        };
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| attempt(work).unwrap());
            }
        });
    }
}
