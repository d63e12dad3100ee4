//! Finds the cases that end the process when they are scored, so that none causes a lasting crash loop.
//!
//! A case that is *watched* is named in a file for as long as its evaluators run. The next start counts
//! a death for each case that it finds there. Only large cases and those that follow a death are
//! watched, so ordinary traffic causes no write.
//!
//! Invariant: a case with one death is scored while no other is watched, so it never shares its second
//! death with a bystander.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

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
}

impl Quarantine {
    /// `recovered` is an upper bound on the cases that came from the journal.
    pub(in crate::processor) fn open(storage: Option<&Path>, recovered: usize) -> Self {
        let (file, last): (_, Stored) = StateFile::open_message(storage, "scoring");
        let mut deaths = [last.deaths, last.scoring].concat();
        deaths.drain(..deaths.len().saturating_sub(REMEMBERED_DEATHS));
        let stored = Stored { is_running: true, scoring: Vec::new(), deaths: deaths.clone() };
        file.write_message(&stored);
        let to_watch = if last.is_running { recovered + WATCHED_AFTER_DEATH } else { 0 };
        Self {
            file,
            stored: Mutex::new(stored),
            deaths,
            left_to_watch: to_watch.into(),
            turn: RwLock::new(()),
        }
    }

    /// Whether `trace` must be forwarded unscored.
    pub(in crate::processor) fn contains(&self, trace: &Trace) -> bool {
        self.deaths_of(trace) >= MAX_DEATHS
    }

    /// Decides whether `trace` is watched.
    pub(in crate::processor) fn watch(self: &Arc<Self>, trace: &Trace) -> Watch {
        let take_one = |left: usize| left.checked_sub(1);
        let is_watched = self.left_to_watch.fetch_update(Relaxed, Relaxed, take_one).is_ok()
            || trace.footprint() >= LARGE_CASE_BYTES
            || self.deaths_of(trace) > 0;
        Watch(is_watched.then(|| (Arc::clone(self), key_of(trace))))
    }

    /// Notes that the process stops in order.
    pub(in crate::processor) fn close(&self) {
        self.update(|stored| stored.is_running = false);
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

/// Runs the evaluators of one case. It holds the case's key if the case is watched.
pub(in crate::processor) struct Watch(Option<(Arc<Quarantine>, u64)>);

impl Watch {
    /// A panic in `score` leaves the case named, because it ends the process.
    pub(in crate::processor) fn run<T>(&self, score: impl FnOnce() -> T) -> T {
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
