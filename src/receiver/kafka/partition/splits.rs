//! The times during which a change to a topic may have sent one trace's records to several places.
//!
//! Invariant: the ranges are sorted, disjoint, and few enough for a checkpoint. Joining two only
//! withholds verdicts.

use std::ops::Range;

use crate::util::clock::Time;

/// Each change to a topic within one backlog needs a range.
const MAX_RANGES: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Splits(Vec<Range<Time>>);

impl Splits {
    pub(super) fn iter(&self) -> impl Iterator<Item = Range<Time>> {
        self.0.iter().cloned()
    }

    pub(super) fn add(&mut self, time: Range<Time>) {
        let all = &mut self.0;
        all.extend((!time.is_empty()).then_some(time));
        all.sort_by_key(|it| it.start);
        while let Some(at) = (1..all.len()).min_by_key(|&at| all[at].start - all[at - 1].end)
            && (all[at].start <= all[at - 1].end || all.len() > MAX_RANGES)
        {
            let later = all.remove(at);
            all[at - 1].end = all[at - 1].end.max(later.end);
        }
    }

    pub(super) fn forget_before(&mut self, time: Time) {
        self.0.retain(|it| it.end >= time);
    }
}

impl FromIterator<Range<Time>> for Splits {
    fn from_iter<I: IntoIterator<Item = Range<Time>>>(times: I) -> Self {
        let mut splits = Self::default();
        times.into_iter().for_each(|time| splits.add(time));
        splits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_joined_only_if_they_touch_or_are_too_many() {
        for (added, want) in [
            (vec![50..60, 7..7, 10..20], vec![10..20, 50..60]),
            (vec![10..20, 30..40, 90..99, 5..35], vec![5..40, 90..99]),
            (vec![0..10, 40..50, 55..60, 90..99], vec![0..10, 40..60, 90..99]),
        ] {
            let splits = Splits::from_iter(added.iter().map(|it| Time(it.start)..Time(it.end)));
            assert_eq!(Vec::from_iter(splits.iter().map(|it| it.start.0..it.end.0)), want);
        }
    }
}
