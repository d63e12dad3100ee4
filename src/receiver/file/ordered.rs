//! A parallel map that keeps the order, and runs only a little ahead of whoever takes the results.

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
        // A place in this queue is taken with each item, and later filled with its result.
        let (places, queue) = bounded(workers + 2);
        for places in std::iter::repeat_n(places, workers) {
            scope.spawn(move || {
                let claim = || {
                    let mut items = items.lock();
                    let (item, (result, place)) = (items.next()?, bounded(1));
                    places.send(place).ok().map(|()| (item, result))
                };
                while let Some((item, result)) = claim() {
                    let _unwanted = result.send(work(item));
                }
            });
        }
        // A place stays empty only if its worker panicked, which the scope then passes on.
        queue.into_iter().map_while(|place| place.recv().ok()).try_for_each(take)
    })
}

/// What a thread returned; its panic goes on in this one.
pub(super) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
