//! What a report evaluator has recorded: groups of cases, each with a count and a distribution.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;
use indexmap::{Equivalent, IndexMap};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::otlp::TraceId;
use crate::redact::SECRETS_AND_CARDS;
use crate::report::Distribution;
use crate::util::text::shorten;

const MAX_GROUPS: usize = 10_000;
/// The limit on distinct numbers, which the groups share equally.
const MAX_BINS: usize = 65_536;
const MIN_BINS_PER_GROUP: usize = 64;
/// Each stored part of a history has lower limits, because a query merges many parts.
const MAX_STORED_BINS: usize = 1024;
const MAX_STORED_GROUPS: usize = 1024;
const MAX_TRACES: usize = 100;
const MAX_KEY_BYTES: usize = 256;

/// The observations of each report evaluator, by its name and a checksum of its settings.
pub(crate) type ObservationsByKey = IndexMap<String, Observations, RandomState>;

/// Groups of cases. A group's key is a list of strings, in which secrets and payment cards are masked.
///
/// It holds up to 10,000 groups. Their numbers are exact up to 65,536 distinct values, a limit that
/// the groups share equally.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Observations {
    #[serde(with = "indexmap::map::serde_seq")]
    groups: IndexMap<Vec<String>, Group, RandomState>,
    /// How many cases were dropped because the limit on groups was reached.
    left_out: u64,
}

/// The cases under one key.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Group {
    /// How many there are.
    pub count: u64,
    /// The numbers that were measured on them.
    pub values: Distribution,
    /// The first hundred traces that were cited.
    pub traces: Vec<TraceId>,
}

/// The group that a case has just been counted in.
#[derive(Debug)]
pub struct Counted<'a> {
    group: &'a mut Group,
    max_bins: usize,
}

impl Counted<'_> {
    /// Adds a number to the group.
    pub fn measure(&mut self, value: f64, weight: f64) {
        self.group.values.add(value, weight, self.max_bins);
    }

    /// Keeps a trace as an example of the group.
    pub fn cite(&mut self, trace: TraceId) {
        if self.group.traces.len() < MAX_TRACES {
            self.group.traces.push(trace);
        }
    }
}

impl Observations {
    /// Counts a case under `key`. Returns `None` if the key is new and the limit on groups is
    /// reached.
    pub fn count(&mut self, key: &[&str]) -> Option<Counted<'_>> {
        let (group, max_bins) = self.add_cases(&stored(key), 1)?;
        Some(Counted { group, max_bins })
    }

    /// The group of the cases that were counted under `key`.
    pub fn get(&self, key: &[&str]) -> Option<&Group> {
        self.groups.get(&BorrowedKey(&stored(key)))
    }

    /// Every group with its key, in the order first seen.
    pub fn iter(&self) -> impl Iterator<Item = (&[String], &Group)> + Clone {
        self.groups.iter().map(|(key, group)| (key.as_slice(), group))
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.left_out += other.left_out;
        for (key, theirs) in &other.groups {
            if let Some((ours, max_bins)) = self.add_cases(key, theirs.count) {
                ours.values.merge(&theirs.values, max_bins);
                let free = MAX_TRACES.saturating_sub(ours.traces.len());
                ours.traces.extend(theirs.traces.iter().take(free));
            }
        }
    }

    /// Shrinks to the limits for storage, keeping the largest groups.
    pub(crate) fn compact(&mut self) {
        if self.groups.len() > MAX_STORED_GROUPS {
            self.groups.sort_by_key(|_, group| Reverse(group.count));
            let rare = self.groups.drain(MAX_STORED_GROUPS..);
            self.left_out += rare.map(|(_, group)| group.count).sum::<u64>();
        }
        let max_bins = (MAX_STORED_BINS / self.groups.len().max(1)).max(MIN_BINS_PER_GROUP);
        self.groups.values_mut().for_each(|group| group.values.limit_bins(max_bins));
    }

    /// What the reader of an analysis should know about the limits that were reached.
    pub(super) fn caveat(&self) -> Option<String> {
        let count = self.left_out;
        (count > 0).then(|| format!("{count} cases are left out: there are too many groups."))
    }

    fn add_cases(&mut self, key: &[impl AsRef<str>], cases: u64) -> Option<(&mut Group, usize)> {
        let index = match self.groups.get_index_of(&BorrowedKey(key)) {
            Some(index) => index,
            None if self.groups.len() < MAX_GROUPS => {
                let key = key.iter().map(|part| part.as_ref().to_owned()).collect();
                self.groups.insert_full(key, Group::default()).0
            }
            None => {
                self.left_out += cases;
                return None;
            }
        };
        let max_bins = (MAX_BINS / self.groups.len()).max(MIN_BINS_PER_GROUP);
        let group = &mut self.groups[index];
        group.count += cases;
        Some((group, max_bins))
    }
}

/// Masks each part of `key`. A long part is then truncated, and gets its checksum so that distinct
/// parts stay distinct.
fn stored<'a>(key: &[&'a str]) -> SmallVec<[Cow<'a, str>; 2]> {
    let part = |text: &'a str| {
        let text = SECRETS_AND_CARDS.mask(text);
        match shorten(&text, MAX_KEY_BYTES) {
            Cow::Owned(start) => format!("{start}{:08x}", crc32fast::hash(text.as_bytes())).into(),
            Cow::Borrowed(_) => text,
        }
    };
    key.iter().copied().map(part).collect()
}

/// A borrowed key, which hashes as the `Vec<String>` that it stands for.
struct BorrowedKey<'a, S>(&'a [S]);

impl<S: AsRef<str>> Hash for BorrowedKey<'_, S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().map(AsRef::as_ref).collect::<SmallVec<[&str; 4]>>().as_slice().hash(state);
    }
}

impl<S: AsRef<str>> Equivalent<Vec<String>> for BorrowedKey<'_, S> {
    fn equivalent(&self, key: &Vec<String>) -> bool {
        self.0.iter().map(AsRef::as_ref).eq(key)
    }
}
