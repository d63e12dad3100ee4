//! Remembers verdicts, and merges identical calls in flight.
//!
//! Invariant: only valid verdicts are kept; a failure is shared with those who waited, and forgotten.
//! Invariant: a key is a hash, so no prompt is kept.

mod disk;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared, ready};
use parking_lot::Mutex;
use serde_json::Value;

use self::disk::DiskCache;
use super::Verdict;
use crate::model::score::Unscored;
use crate::util::generational::GenerationalMap;

/// Bytes in each of the two generations.
const GENERATION_BYTES: usize = 2 << 20;
/// What an entry takes beside its text.
const ENTRY_BYTES: usize = 512;

/// The SHA-256 of all that decides a verdict.
pub(super) type Key = [u8; 32];
pub(super) type VerdictFuture = BoxFuture<'static, Result<Verdict, Unscored>>;

pub(super) struct Cache {
    memory: Mutex<MemoryCache>,
    /// It is opened at its first use, so that a config without judges creates no file.
    disk: LazyLock<Option<DiskCache>, Box<dyn FnOnce() -> Option<DiskCache> + Send>>,
}

struct MemoryCache {
    verdicts: GenerationalMap<Key, Verdict>,
    in_flight: HashMap<Key, WeakShared<VerdictFuture>>,
}

impl Default for MemoryCache {
    fn default() -> Self {
        let weigh = |verdict: &Verdict| {
            ENTRY_BYTES + verdict.values().filter_map(Value::as_str).map(str::len).sum::<usize>()
        };
        let verdicts = GenerationalMap::weighted(GENERATION_BYTES, weigh);
        Self { verdicts, in_flight: HashMap::default() }
    }
}

impl MemoryCache {
    /// A hit makes the entry young again, so that verdicts in use are kept.
    fn get(&mut self, key: &Key) -> Option<Verdict> {
        let verdict = self.verdicts.remove(key)?;
        self.verdicts.insert(*key, Arc::clone(&verdict));
        Some(verdict)
    }
}

impl Cache {
    /// A cache that also keeps its verdicts in `directory`, if there is one.
    pub(super) fn new(directory: Option<PathBuf>) -> Self {
        let open = move || {
            DiskCache::open(&directory?)
                .inspect_err(|error| tracing::warn!("{error}; verdicts will not be kept"))
                .ok()
        };
        Self { memory: Mutex::default(), disk: LazyLock::new(Box::new(open)) }
    }

    pub(super) fn get(&self, key: &Key) -> Option<Verdict> {
        let remembered = self.memory.lock().get(key);
        remembered.or_else(|| self.disk.as_ref()?.get(key))
    }

    /// Joins the call in flight for `key`. If there is none, `start` makes one.
    pub(super) fn join_or_start(
        self: &Arc<Self>,
        key: Key,
        start: impl FnOnce() -> Result<VerdictFuture, Unscored>,
    ) -> Result<VerdictFuture, Unscored> {
        let mut memory = self.memory.lock();
        if let Some(verdict) = memory.get(&key) {
            return Ok(ready(Ok(verdict)).boxed());
        }
        if let Some(call) = memory.in_flight.get(&key).and_then(WeakShared::upgrade) {
            return Ok(call.boxed());
        }
        let call = start()?;
        let entry = InFlightEntry { cache: Arc::clone(self), key };
        let call = entry.store_verdict_of(call).boxed().shared();
        memory.in_flight.extend(call.downgrade().map(|call| (key, call)));
        Ok(call.boxed())
    }
}

/// An entry of `in_flight`, which is removed when its call ends or nobody waits for it.
struct InFlightEntry {
    cache: Arc<Cache>,
    key: Key,
}

impl InFlightEntry {
    async fn store_verdict_of(self, call: VerdictFuture) -> Result<Verdict, Unscored> {
        let verdict = call.await?;
        self.cache.memory.lock().verdicts.insert(self.key, verdict.clone());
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

impl Drop for InFlightEntry {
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

    fn call(result: Result<Verdict, Unscored>) -> impl FnOnce() -> Result<VerdictFuture, Unscored> {
        || Ok(ready(result).boxed())
    }

    #[tokio::test]
    async fn identical_calls_are_made_once_and_failures_are_not_kept() {
        let cache = Arc::new(Cache::new(None));
        let failing = cache.join_or_start([1; 32], call(Err(Reason::Timeout.into()))).unwrap();
        let merged = cache.join_or_start([1; 32], call(Ok(verdict("unused")))).unwrap();
        drop(failing);
        assert_eq!(merged.await, Err(Reason::Timeout.into()));
        assert_eq!(
            cache.join_or_start([1; 32], call(Ok(verdict("first")))).unwrap().await,
            Ok(verdict("first"))
        );
        assert_eq!(
            cache.join_or_start([1; 32], call(Ok(verdict("second")))).unwrap().await,
            Ok(verdict("first"))
        );

        drop(cache.join_or_start([2; 32], call(Ok(verdict("cancelled")))));
        assert!(cache.memory.lock().in_flight.is_empty());
    }

    #[test]
    fn memory_is_bounded_and_keeps_what_is_used() {
        let mut memory = MemoryCache::default();
        for key in 0..=255 {
            memory.verdicts.insert([key; 32], verdict(&"x".repeat(100_000)));
            assert!(memory.get(&[0; 32]).is_some());
        }
        assert!(memory.verdicts.len() < 50);
    }

    #[tokio::test]
    async fn verdicts_on_disk_outlive_the_process_and_are_private() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("new");
        let open = || Arc::new(Cache::new(Some(path.clone())));
        open().join_or_start([1; 32], call(Ok(verdict("é")))).unwrap().await.unwrap();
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
