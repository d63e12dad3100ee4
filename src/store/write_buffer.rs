//! The cases since the last write, added up by minute, and the choice of which to sample.
//!
//! Invariant: whether a case is sampled is decided from counts, before anything of it is copied.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::sample::{Cause, Sample};
use super::{WIDTHS, seconds};
use crate::model::score::Evaluation;
use crate::model::shipment::ScoredCase;
use crate::redact::Redaction;
use crate::report::{Reporter, Summary};

/// How many cases with the same score, cause and dimensions may be sampled.
const MAX_REPEATS: u64 = 5;
/// Once there are this many samples, repeats are no longer taken.
const REPEATS_UNTIL: usize = 16;
/// Once there are this many samples, a case is taken only for a score and cause that has none yet.
const FIRSTS_UNTIL: usize = 32;
const MAX_BYTES: usize = 16 << 20;

/// What one write adds to a [`History`](super::History).
#[derive(Default)]
pub struct WriteBuffer {
    /// The summary of each minute, by the minute's first second.
    pub(super) minutes: BTreeMap<i64, Summary>,
    pub(super) samples: Vec<Sample>,
    sample_bytes: usize,
    /// The causes that are sampled, by score.
    sampled_causes: HashMap<String, Vec<Cause>>,
    /// The number of the last shipment that was added. It is stored with the cases.
    pub(crate) shipment: Option<u64>,
    /// How many evaluations it holds.
    pub evaluations: usize,
}

impl WriteBuffer {
    /// Adds a case, or the late part of one.
    pub fn add(&mut self, reporter: &Reporter, scored: &ScoredCase) {
        self.add_redacted(reporter, scored, &Redaction::default());
    }

    /// As [`Self::add`], keeping nothing that `redaction` hides.
    ///
    /// Redacting costs many times more than counting, so a case is redacted only if it is sampled
    /// or its counts could differ.
    pub(crate) fn add_redacted(
        &mut self,
        reporter: &Reporter,
        scored: &ScoredCase,
        redaction: &Redaction,
    ) {
        let redacted = reporter.counts_depend_on(redaction, scored).then(|| redaction.case(scored));
        let minute = seconds(scored.time) / WIDTHS[0] * WIDTHS[0];
        let summary = self.minutes.entry(minute).or_insert_with(|| reporter.summary());
        let counted = redacted.as_deref().unwrap_or(scored);
        let rarest = reporter.count(counted, summary);
        self.evaluations += scored.evaluations.len();
        if rarest <= MAX_REPEATS && self.should_sample(scored, rarest == 1) {
            let sample = Sample::of(scored, redaction, counted, reporter.dimensions());
            for (spec, cause) in &sample.causes {
                if !self.has_sample(&spec.name, *cause) {
                    self.sampled_causes.entry(spec.name.clone()).or_default().push(*cause);
                }
            }
            self.sample_bytes += sample.body.len();
            self.samples.push(sample);
        }
    }

    fn has_sample(&self, score: &str, cause: Cause) -> bool {
        self.sampled_causes.get(score).is_some_and(|causes| causes.contains(&cause))
    }

    fn should_sample(&self, scored: &ScoredCase, is_first: bool) -> bool {
        let is_new = |it: &Evaluation| {
            Cause::of(it).is_some_and(|cause| !self.has_sample(&it.spec.name, cause))
        };
        self.sample_bytes < MAX_BYTES
            && match self.samples.len() {
                ..REPEATS_UNTIL => true,
                REPEATS_UNTIL..FIRSTS_UNTIL => is_first,
                _ => is_first && scored.evaluations.iter().any(is_new),
            }
    }
}
