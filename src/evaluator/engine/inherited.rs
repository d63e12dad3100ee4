//! The scores that an earlier hop left on a case's spans, or that were shipped before a restart.
//! Live traffic takes them as they are.
//!
//! Invariant: an inherited score yields no evaluation, so nothing counts or exports it a second time.
//! Invariant: the spans of a case without `eval.` attributes are not read.

use foldhash::HashMap;

use super::{ConfiguredEvaluator, Engine, Job, Requirement, Scope, ScoringState, draw};
use crate::model::case::Case;
use crate::model::score::{self, Outcome, Score, ScoreSpec, ScoreValue};
use crate::model::shipment::ShippedScore;
use crate::otlp::{Span, SpanId};

/// What one span says under one score's name. An error has neither.
#[derive(Default)]
struct RecordedScore<'a> {
    number: Option<f64>,
    label: Option<&'a str>,
}

impl RecordedScore<'_> {
    fn passes(&self, spec: &ScoreSpec, configured: &ConfiguredEvaluator) -> bool {
        let rank = self.label.and_then(|label| configured.profile.ranks.get(label)).copied();
        let score = match (self.label, self.number) {
            // A class does not say whether it passed; the classifier's choices do.
            (Some(label), _) if rank.is_some() => {
                Score { rank, ..ScoreValue::Label(label.into()).into() }
            }
            (Some(label), _) => return label.parse() == Ok(Outcome::Pass),
            (None, Some(number)) => number.into(),
            (None, None) => return false,
        };
        spec.grade(&score) == Outcome::Pass
    }
}

/// Each inherited score, by its spec and its span, in order.
#[derive(Default)]
pub(super) struct Inherited(Vec<(usize, SpanId)>);

impl Inherited {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn has(&self, spec: usize, span: SpanId) -> bool {
        self.0.binary_search(&(spec, span)).is_ok()
    }

    /// Whether any span of the case has this score.
    #[inline]
    pub(super) fn has_anywhere(&self, spec: usize) -> bool {
        self.0.binary_search_by_key(&spec, |&(spec, _)| spec).is_ok()
    }

    /// Whether every result of `configured` is on `span`, so that it need not run there.
    #[inline]
    pub(super) fn covers(&self, configured: &ConfiguredEvaluator, span: SpanId) -> bool {
        !self.0.is_empty() && configured.specs.clone().all(|spec| self.has(spec, span))
    }
}

impl Engine {
    /// Notes which of this engine's scores `case` came with, and whether the required ones passed.
    pub(super) fn inherit(
        &self,
        case: &Case<'_>,
        spans: &[Span],
        shipped: &[ShippedScore],
        state: &mut ScoringState,
    ) {
        for &ShippedScore { ref name, span_id, passed, weight } in shipped {
            let Some(&(spec, _)) = self.by_name.get(name) else { continue };
            state.inherited.0.push((spec, span_id));
            if self.is_required[spec] {
                state.record_requirement(spec, span_id, Requirement { passed, weight });
            }
        }
        for span in spans.iter().filter(|span| span.has_eval_attributes()) {
            for ((spec, configured), recorded) in self.recorded_scores(span) {
                let configured = &self.evaluators[configured];
                // Below the root, this name scores another case: that of a service further down.
                if configured.scope == Scope::Trace && span.id() != case.root().id() {
                    continue;
                }
                state.inherited.0.push((spec, span.id()));
                if self.is_required[spec] {
                    // Our own `sample` still decides, since the earlier hop's share is unknown.
                    let requirement = if draw(span.trace_id()) < configured.sample {
                        let passed = recorded.passes(self.specs[spec], configured);
                        Requirement { passed, weight: Job::sampled(configured, case).weight }
                    } else {
                        Requirement { passed: false, weight: 0.0 }
                    };
                    state.record_requirement(spec, span.id(), requirement);
                }
            }
        }
        state.inherited.0.sort_unstable();
    }

    /// The scores on `span`, by the indexes of their spec and configured.
    fn recorded_scores<'a>(&self, span: &'a Span) -> HashMap<(usize, usize), RecordedScore<'a>> {
        let mut recorded_scores = HashMap::<_, RecordedScore<'a>>::default();
        for attribute in span.attributes().iter() {
            let Some((name, field)) = score::name_and_field(attribute.key()) else { continue };
            let Some(&indexes) = self.by_name.get(name) else { continue };
            match field {
                "score" => {
                    recorded_scores.entry(indexes).or_default().number = attribute.value().as_f64()
                }
                "label" => {
                    recorded_scores.entry(indexes).or_default().label = attribute.value().as_str()
                }
                "error" => _ = recorded_scores.entry(indexes).or_default(),
                _ => {}
            }
        }
        recorded_scores
    }
}
