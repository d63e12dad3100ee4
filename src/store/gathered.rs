//! The cases since the last write, added up by minute, and the choice of which to sample.
//!
//! Invariant: whether a case is sampled is decided from counts, before anything of it is copied.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::sample::{Cause, Sample};
use super::{WIDTHS, seconds};
use crate::model::score::Evaluation;
use crate::model::shipment::ScoredCase;
use crate::report::{Reporter, Summary};

/// While there are fewer samples than this, the first few of each kind are taken.
const ROOM_FOR_REPEATS: usize = 16;
const REPEATS: u64 = 5;
/// Then, up to this many, only the first for its combination of dimensions; and after that only the
/// first of its score and cause.
const ROOM_FOR_FIRSTS: usize = 32;
const MAX_BYTES: usize = 16 << 20;

/// What one write adds to a [`History`](super::History).
#[derive(Default)]
pub struct WriteBuffer {
    /// By the minute's first second.
    pub(super) minutes: BTreeMap<i64, Summary>,
    pub(super) samples: Vec<Sample>,
    sample_bytes: usize,
    /// The causes that are sampled, by score.
    covered: HashMap<String, Vec<Cause>>,
    /// The number of the last shipment in it, which is stored with it.
    pub(crate) shipment: Option<u64>,
    /// How many evaluations it holds.
    pub evaluations: usize,
}

impl WriteBuffer {
    /// Adds a case, or the late part of one.
    pub fn add(&mut self, reporter: &Reporter, scored: &ScoredCase) {
        let minute = seconds(scored.time) / WIDTHS[0] * WIDTHS[0];
        let summary = self.minutes.entry(minute).or_insert_with(|| reporter.summary());
        let rarest = reporter.count(scored, summary);
        self.evaluations += scored.evaluations.len();
        if rarest <= REPEATS && self.wants(scored, rarest == 1) {
            let sample = Sample::of(scored, reporter.dimensions());
            for (spec, cause) in &sample.causes {
                if !self.covers(&spec.name, *cause) {
                    self.covered.entry(spec.name.clone()).or_default().push(*cause);
                }
            }
            self.sample_bytes += sample.body.len();
            self.samples.push(sample);
        }
    }

    fn covers(&self, score: &str, cause: Cause) -> bool {
        self.covered.get(score).is_some_and(|causes| causes.contains(&cause))
    }

    fn wants(&self, scored: &ScoredCase, is_first: bool) -> bool {
        let is_new =
            |it: &Evaluation| Cause::of(it).is_some_and(|cause| !self.covers(&it.spec.name, cause));
        self.sample_bytes < MAX_BYTES
            && match self.samples.len() {
                ..ROOM_FOR_REPEATS => true,
                ROOM_FOR_REPEATS..ROOM_FOR_FIRSTS => is_first,
                _ => is_first && scored.evaluations.iter().any(is_new),
            }
    }
}
