//! Remembers verdicts, and merges identical calls in flight.
//!
//! Invariant: only valid verdicts are kept; a failure is shared with those who waited, and forgotten.
//! Invariant: a key is a hash, so no prompt is kept.

mod disk;

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared, ready};
use parking_lot::Mutex;

pub(super) use self::disk::Disk;
use super::Verdict;
use crate::model::score::Unscored;

/// Bytes in each of the two generations.
const GENERATION_BYTES: usize = 2 << 20;
/// What an entry takes beside its text.
const ENTRY_BYTES: usize = 512;

/// The SHA-256 of all that decides a verdict.
pub(super) type Key = [u8; 32];
pub(super) type Call = BoxFuture<'static, Result<Verdict, Unscored>>;

#[derive(Default)]
pub(super) struct Cache {
    memory: Mutex<Memory>,
    disk: Option<Disk>,
}

/// When `recent` is full it replaces `older`, so what is in use stays and the rest goes.
#[derive(Default)]
struct Memory {
    recent: HashMap<Key, Verdict>,
    recent_bytes: usize,
    older: HashMap<Key, Verdict>,
    in_flight: HashMap<Key, WeakShared<Call>>,
}

impl Memory {
    fn get(&mut self, key: &Key) -> Option<Verdict> {
        if let Some(verdict) = self.older.remove(key) {
            self.put(*key, verdict);
        }
        self.recent.get(key).cloned()
    }

    fn put(&mut self, key: Key, verdict: Verdict) {
        if self.recent_bytes > GENERATION_BYTES {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent_bytes += ENTRY_BYTES
            + verdict.values().filter_map(|value| value.as_str()).map(str::len).sum::<usize>();
        self.recent.insert(key, verdict);
    }
}

impl Cache {
    pub(super) fn new(disk: Option<Disk>) -> Self {
        Self { memory: Mutex::default(), disk }
    }

    pub(super) fn get(&self, key: &Key) -> Option<Verdict> {
        let remembered = self.memory.lock().get(key);
        remembered.or_else(|| self.disk.as_ref()?.get(key))
    }

    /// Joins the call for `key`. Only if there is none does `start` make one.
    pub(super) fn join(
        self: &Arc<Self>,
        key: Key,
        start: impl FnOnce() -> Result<Call, Unscored>,
    ) -> Result<Call, Unscored> {
        let mut memory = self.memory.lock();
        if let Some(verdict) = memory.get(&key) {
            return Ok(ready(Ok(verdict)).boxed());
        }
        if let Some(call) = memory.in_flight.get(&key).and_then(WeakShared::upgrade) {
            return Ok(call.boxed());
        }
        let call = start()?;
        let flight = Flight { cache: Arc::clone(self), key };
        let call = flight.fly(call).boxed().shared();
        memory.in_flight.extend(call.downgrade().map(|call| (key, call)));
        Ok(call.boxed())
    }
}

/// An entry of `in_flight`, which goes when its call ends or nobody waits for it.
struct Flight {
    cache: Arc<Cache>,
    key: Key,
}

impl Flight {
    async fn fly(self, call: Call) -> Result<Verdict, Unscored> {
        let verdict = call.await?;
        self.cache.memory.lock().put(self.key, verdict.clone());
        if self.cache.disk.is_some() {
            let (cache, key, verdict) = (Arc::clone(&self.cache), self.key, verdict.clone());
            _ = tokio::task::spawn_blocking(move || {
                cache.disk.as_ref().map(|disk| disk.put(&key, &verdict))
            })
            .await;
        }
        Ok(verdict)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.cache.memory.lock().in_flight.remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Map;

    use super::*;
    use crate::model::score::Reason;

    fn verdict(reason: &str) -> Verdict {
        Arc::new(Map::from_iter([("reason".to_owned(), reason.into())]))
    }

    fn call(result: Result<Verdict, Unscored>) -> impl FnOnce() -> Result<Call, Unscored> {
        || Ok(ready(result).boxed())
    }

    #[tokio::test]
    async fn identical_calls_are_made_once_and_failures_are_not_kept() {
        let cache = Arc::new(Cache::default());
        let failing = cache.join([1; 32], call(Err(Reason::Timeout.into()))).unwrap();
        let merged = cache.join([1; 32], call(Ok(verdict("unused")))).unwrap();
        drop(failing);
        assert_eq!(merged.await, Err(Reason::Timeout.into()));
        assert_eq!(
            cache.join([1; 32], call(Ok(verdict("first")))).unwrap().await,
            Ok(verdict("first"))
        );
        assert_eq!(
            cache.join([1; 32], call(Ok(verdict("second")))).unwrap().await,
            Ok(verdict("first"))
        );

        drop(cache.join([2; 32], call(Ok(verdict("cancelled")))));
        assert!(cache.memory.lock().in_flight.is_empty());
    }

    #[test]
    fn memory_is_bounded_and_keeps_what_is_used() {
        let mut memory = Memory::default();
        for key in 0..=255 {
            memory.put([key; 32], verdict(&"x".repeat(100_000)));
            assert!(memory.get(&[0; 32]).is_some());
        }
        assert!(memory.recent.len() + memory.older.len() < 50);
    }

    #[tokio::test]
    async fn verdicts_on_disk_outlive_the_process_and_are_private() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("new");
        let open = || Arc::new(Cache::new(Some(Disk::open(&path).unwrap())));
        open().join([1; 32], call(Ok(verdict("é")))).unwrap().await.unwrap();
        let cache = open();
        assert_eq!((cache.get(&[1; 32]), cache.get(&[2; 32])), (Some(verdict("é")), None));
        #[cfg(unix)]
        for file in std::fs::read_dir(&path).unwrap() {
            assert_eq!(
                std::os::unix::fs::MetadataExt::mode(&file.unwrap().metadata().unwrap()) & 0o077,
                0
            );
        }
    }
}
