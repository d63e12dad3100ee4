//! A map of bounded size that forgets its oldest entries a generation at a time.

use std::hash::Hash;

use foldhash::HashMap;

/// A map with two generations. New entries go into the young one. When that is full, it becomes the
/// old one, and the entries that were old are forgotten.
///
/// This costs less than an LRU cache, which must update a list on every use.
#[derive(Debug)]
pub(crate) struct GenerationalMap<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    young_weight: usize,
    generation_weight: usize,
    weigh: fn(&V) -> usize,
}

impl<K: Hash + Eq, V> GenerationalMap<K, V> {
    /// A map that remembers the last `entries` entries, and at most twice as many.
    pub(crate) fn new(entries: usize) -> Self {
        Self::weighted(entries, |_| 1)
    }

    /// A map whose young generation is full once its values weigh `generation_weight` together.
    pub(crate) fn weighted(generation_weight: usize, weigh: fn(&V) -> usize) -> Self {
        let (young, old) = Default::default();
        Self { young, old, young_weight: 0, generation_weight, weigh }
    }

    /// The value that was last inserted for `key`, unless it has been forgotten.
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// Takes the value of `key` out of the map.
    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let young = self.young.remove(key);
        self.young_weight -= young.as_ref().map_or(0, self.weigh);
        let old = self.old.remove(key);
        young.or(old)
    }

    /// Sets the value of `key`, and makes the entry young.
    pub(crate) fn insert(&mut self, key: K, value: V) {
        if self.young_weight >= self.generation_weight {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_weight = 0;
        }
        self.young_weight += (self.weigh)(&value);
        let replaced = self.young.insert(key, value);
        self.young_weight -= replaced.as_ref().map_or(0, self.weigh);
    }

    /// How many entries the two generations hold together.
    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.young.len() + self.old.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_entries_are_kept_and_earlier_ones_are_forgotten() {
        let mut map = GenerationalMap::new(3);
        for key in 0..100_usize {
            map.insert(key, ());
            assert!((key.saturating_sub(2)..=key).all(|recent| map.get(&recent).is_some()));
            assert!(map.len() <= 6);
        }
    }

    #[test]
    fn a_replaced_or_removed_value_gives_back_its_weight() {
        let mut map = GenerationalMap::weighted(10, |weight: &usize| *weight);
        map.insert("kept", 1);
        for _ in 0..100 {
            map.insert("replaced", 3);
            map.insert("removed", 2);
            assert_eq!(map.remove(&"removed"), Some(2));
        }
        assert_eq!(map.get(&"kept"), Some(&1));
    }

    #[test]
    fn removing_a_key_does_not_uncover_its_earlier_value() {
        let mut map = GenerationalMap::new(1);
        map.insert("key", 1);
        map.insert("key", 2);
        assert_eq!(map.remove(&"key"), Some(2));
        assert_eq!(map.get(&"key"), None);
    }
}
