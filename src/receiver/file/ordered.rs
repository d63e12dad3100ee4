//! A parallel map that keeps the order, and runs only a little ahead of the consumer of its results.

use std::thread::{self, ScopedJoinHandle};

use crossbeam_channel::bounded;
use parking_lot::Mutex;

/// Runs `work` on `workers` threads and `take` on this one, until the items end or `take` fails.
pub(super) fn map<I: Send, T: Send, E>(
    items: impl Iterator<Item = I> + Send,
    workers: usize,
    work: impl Fn(I) -> T + Sync,
    take: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    let (items, work) = (&Mutex::new(items.fuse()), &work);
    thread::scope(|scope| {
        // For each item, a worker queues a slot, which it later fills with the result.
        let (slots, queue) = bounded(workers + 2);
        for slots in std::iter::repeat_n(slots, workers) {
            scope.spawn(move || {
                let claim = || {
                    let mut items = items.lock();
                    let (item, (result, slot)) = (items.next()?, bounded(1));
                    slots.send(slot).ok().map(|()| (item, result))
                };
                while let Some((item, result)) = claim() {
                    let _unwanted = result.send(work(item));
                }
            });
        }
        // A slot stays empty only if its worker panicked, and the scope then propagates the panic.
        queue.into_iter().map_while(|slot| slot.recv().ok()).try_for_each(take)
    })
}

/// Returns the result of `thread`, or resumes its panic on this thread.
pub(super) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
