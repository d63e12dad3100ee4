//! Finds the cases that end the process when they are scored, so that none causes a lasting crash loop.
//!
//! A case that is *watched* is named in a file for as long as its evaluators run. The next start counts
//! a death for each case that it finds there. Only large cases and those that follow a death are
//! watched, so ordinary traffic causes no write. Any other case is named once it is slow or panics.
//!
//! Invariant: a case with one death is scored while no other is watched, so it never shares its second
//! death with a bystander.

use std::path::Path;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Mutex, RwLock};
use prost::Message;

use super::state_file::StateFile;
use crate::model::trace::Trace;
use crate::util::splitmix::finalise;

/// After this many deaths, a case is no longer scored.
const MAX_DEATHS: usize = 2;
const REMEMBERED_DEATHS: usize = 256;
/// A case of this size is always watched. The writes cost little beside receiving it.
const LARGE_CASE_BYTES: usize = 1 << 20;
/// How many cases are watched after a death besides the recovered ones. Those that a sender retries or
/// that Kafka delivers again are among them.
const WATCHED_AFTER_DEATH: usize = 100_000;
/// A case that is being scored at two checks in a row is slow.
const SLOW_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Cases are named by [`key_of`].
#[derive(Message)]
struct Stored {
    /// Whether the process is running, or was when it died.
    #[prost(bool, tag = "1")]
    is_running: bool,
    /// The watched cases that are being scored.
    #[prost(fixed64, repeated, tag = "2")]
    scoring: Vec<u64>,
    /// The cases that were being scored at earlier deaths, once for each death and oldest first.
    #[prost(fixed64, repeated, tag = "3")]
    deaths: Vec<u64>,
    /// The other cases that are being scored, if they are slow.
    #[prost(fixed64, repeated, tag = "4")]
    slow: Vec<u64>,
}

pub(in crate::processor) struct Quarantine {
    file: StateFile,
    stored: Mutex<Stored>,
    /// A copy of [`Stored::deaths`], which can be read without the lock.
    deaths: Vec<u64>,
    /// How many more cases are watched whatever their size.
    left_to_watch: AtomicUsize,
    /// A case with a death holds this exclusively while it is scored. Other watched cases share it.
    turn: RwLock<()>,
    /// The [`Watcher::unwatched`] of each thread that scores.
    unwatched: Mutex<Vec<Weak<AtomicU64>>>,
}

impl Quarantine {
    /// `recovered` is an upper bound on the cases that came from the journal.
    pub(in crate::processor) fn open(storage: Option<&Path>, recovered: usize) -> Self {
        let (file, last): (_, Stored) = StateFile::open_message(storage, "scoring");
        let mut deaths = [last.deaths, last.scoring, last.slow].concat();
        deaths.drain(..deaths.len().saturating_sub(REMEMBERED_DEATHS));
        let stored = Stored { is_running: true, deaths: deaths.clone(), ..Stored::default() };
        file.write_message(&stored);
        let to_watch = if last.is_running { recovered + WATCHED_AFTER_DEATH } else { 0 };
        Self {
            file,
            stored: Mutex::new(stored),
            deaths,
            left_to_watch: to_watch.into(),
            turn: RwLock::new(()),
            unwatched: Mutex::default(),
        }
    }

    /// The watcher for one thread that scores.
    pub(in crate::processor) fn watcher(self: &Arc<Self>) -> Watcher {
        let unwatched = Arc::default();
        let mut all = self.unwatched.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&unwatched));
        Watcher { quarantine: Arc::clone(self), unwatched }
    }

    /// Starts the thread that names slow cases. It ends when the quarantine is dropped.
    pub(in crate::processor) fn name_slow_cases(self: &Arc<Self>) -> io::Result<()> {
        let (quarantine, mut before) = (Arc::downgrade(self), Vec::new());
        let check = move || {
            while let Some(quarantine) = quarantine.upgrade() {
                let keys = |all: &[Weak<AtomicU64>]| {
                    Vec::from_iter(all.iter().filter_map(|key| Some(key.upgrade()?.load(Relaxed))))
                };
                let now = keys(&quarantine.unwatched.lock());
                let slow = now.iter().copied().filter(|key| *key != 0 && before.contains(key));
                let slow = Vec::from_iter(slow);
                if slow != quarantine.stored.lock().slow {
                    quarantine.update(|stored| stored.slow = slow);
                }
                before = now;
                thread::sleep(SLOW_CHECK_INTERVAL);
            }
        };
        thread::Builder::new().name("quarantine".into()).spawn(check).map(drop)
    }

    /// Whether `trace` must be forwarded unscored.
    pub(in crate::processor) fn contains(&self, trace: &Trace) -> bool {
        self.deaths_of(trace) >= MAX_DEATHS
    }

    /// Decides whether `trace` is watched.
    fn watch(self: &Arc<Self>, trace: &Trace) -> Watch {
        let take_one = |left: usize| left.checked_sub(1);
        let is_watched = self.left_to_watch.fetch_update(Relaxed, Relaxed, take_one).is_ok()
            || trace.footprint() >= LARGE_CASE_BYTES
            || self.deaths_of(trace) > 0;
        Watch(is_watched.then(|| (Arc::clone(self), key_of(trace))))
    }

    /// Notes that the process stops in order.
    pub(in crate::processor) fn close(&self) {
        self.update(|stored| (stored.is_running, stored.slow) = (false, Vec::new()));
    }

    fn deaths_of(&self, trace: &Trace) -> usize {
        let key = key_of(trace);
        self.deaths.iter().filter(|&&dead| dead == key).count()
    }

    fn update(&self, change: impl FnOnce(&mut Stored)) {
        let mut stored = self.stored.lock();
        change(&mut stored);
        self.file.write_message(&*stored);
    }
}

/// A hash of the trace id and the root's id.
fn key_of(trace: &Trace) -> u64 {
    let id = trace.id().number();
    finalise(finalise(finalise(trace.root().id().number()) ^ (id >> 64) as u64) ^ id as u64)
}

/// Scores the cases of one thread.
pub(in crate::processor) struct Watcher {
    quarantine: Arc<Quarantine>,
    /// The key of the case that is being scored if that is not watched, or else zero.
    unwatched: Arc<AtomicU64>,
}

impl Watcher {
    /// Runs `score` on `trace`. Also returns the watch for the evaluators that run later.
    pub(in crate::processor) fn run<T>(
        &self,
        trace: &Trace,
        score: impl FnOnce() -> T,
    ) -> (T, Watch) {
        let watch = self.quarantine.watch(trace);
        if watch.0.is_none() {
            self.unwatched.store(key_of(trace), Relaxed);
        }
        let result = watch.run(score);
        self.unwatched.store(0, Relaxed);
        (result, watch)
    }
}

impl Drop for Watcher {
    /// A case is still noted here only if its scoring panicked, which ends the process.
    fn drop(&mut self) {
        if let key @ 1.. = self.unwatched.swap(0, Relaxed) {
            self.quarantine.update(|stored| {
                stored.slow.retain(|&other| other != key);
                stored.scoring.push(key);
            });
        }
    }
}

/// Runs the evaluators of one case. It holds the case's key if the case is watched.
#[derive(Default)]
pub(in crate::processor) struct Watch(Option<(Arc<Quarantine>, u64)>);

impl Watch {
    /// A panic in `score` leaves the case named, because it ends the process.
    fn run<T>(&self, score: impl FnOnce() -> T) -> T {
        let Some((quarantine, key)) = &self.0 else { return score() };
        let is_suspect = quarantine.deaths.contains(key);
        let _exclusive = is_suspect.then(|| quarantine.turn.write());
        let _shared = (!is_suspect).then(|| quarantine.turn.read());
        quarantine.update(|stored| stored.scoring.push(*key));
        let result = score();
        quarantine.update(|stored| stored.scoring.retain(|other| other != key));
        result
    }

    /// As [`Watch::run`], for each poll of `future`. The time in which it only waits is not watched.
    pub(in crate::processor) async fn poll<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        std::future::poll_fn(|context| self.run(|| future.as_mut().poll(context))).await
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    use super::*;
    use crate::testing::{span, trace};

    fn die() {
        resume_unwind(Box::new(()));
    }

    #[test]
    fn the_first_death_counts_against_a_small_case_that_is_slow_or_panics() {
        let directory = tempfile::tempdir().unwrap();
        let start = || Arc::new(Quarantine::open(Some(directory.path()), 0));
        let [quick, slow, fatal] = [1, 2, 3].map(|id| trace([span(1, 0).trace(id)]));
        let first = start();
        first.name_slow_cases().unwrap();
        let watcher = first.watcher();
        watcher.run(&quick, || ());
        let (second, _) = watcher.run(&slow, || {
            while first.stored.lock().slow.is_empty() {
                thread::sleep(SLOW_CHECK_INTERVAL);
            }
            catch_unwind(AssertUnwindSafe(|| first.watcher().run(&fatal, die).0)).unwrap_err();
            start()
        });
        assert_eq!([&quick, &slow, &fatal].map(|it| second.deaths_of(it)), [0, 1, 1]);
    }

    #[test]
    fn a_case_is_quarantined_at_its_second_watched_death_and_a_bystander_is_not() {
        let directory = tempfile::tempdir().unwrap();
        let start = || Arc::new(Quarantine::open(Some(directory.path()), 0));
        let text = "x".repeat(LARGE_CASE_BYTES);
        let [fatal, bystander] =
            [1, 2].map(|id| trace([span(1, 0).trace(id).attribute("text", text.clone())]));
        let small = trace([span(1, 0).trace(3)]);

        let first = start();
        assert!(first.watch(&small).0.is_none(), "ordinary traffic causes no write");
        let both = || first.watch(&bystander).run(|| first.watch(&fatal).run(die));
        catch_unwind(AssertUnwindSafe(both)).unwrap_err();

        let second = start();
        assert!(!second.contains(&fatal) && second.watch(&small).0.is_some());
        second.watch(&bystander).run(|| assert!(second.turn.is_locked_exclusive()));
        catch_unwind(AssertUnwindSafe(|| second.watch(&fatal).run(die))).unwrap_err();

        let third = start();
        assert_eq!([&fatal, &bystander, &small].map(|it| third.contains(it)), [true, false, false]);
        third.close();
        let fourth = start();
        assert!(fourth.contains(&fatal) && fourth.watch(&small).0.is_none());
    }
}
