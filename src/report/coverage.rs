//! Finds the cases of a dataset that gave no output, which a pass rate would not show.

use serde::{Deserialize, Serialize};

use crate::model::case::Case;
use crate::model::shipment::ScoredCase;
use crate::model::trace::Expectation;
use crate::otlp::{SpanId, TraceId};
use crate::redact::SECRETS_AND_CARDS;
use crate::util::text::shorten;

/// A case that fails the run, whatever the evaluators say.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct FailedCase {
    /// Its name.
    pub case: String,
    /// What went wrong.
    pub reason: FailedCaseReason,
    /// The details, as a message for users.
    pub explanation: String,
    /// The trace of the task that raised.
    pub trace_id: Option<TraceId>,
    /// The root span of that trace.
    pub span_id: Option<SpanId>,
}

/// Why a case has no output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailedCaseReason {
    /// No trace matched it.
    Unmatched,
    /// Its task raised an error.
    TaskRaised,
}

/// Tracks which cases of a dataset have run, and which runs raised an error.
#[derive(Debug, Default)]
pub(crate) struct DatasetCoverage {
    /// The dataset indexes of the cases that a trace has matched.
    matched: foldhash::HashSet<usize>,
    raised: Vec<FailedCase>,
}

impl DatasetCoverage {
    /// Records one run of a case.
    pub(crate) fn record(&mut self, scored: &ScoredCase) {
        let case = Case::new(&scored.trace);
        self.matched.extend(scored.trace.expectation().map(|expected| expected.index));
        if let Some(error) = case.task_error() {
            self.raised.push(FailedCase {
                case: scored.name.as_deref().unwrap_or_default().to_owned(),
                reason: FailedCaseReason::TaskRaised,
                explanation: match &*SECRETS_AND_CARDS.mask(error) {
                    "" => "the task raised an error".to_owned(),
                    error => format!("the task raised {}", shorten(error, 200)),
                },
                trace_id: Some(scored.trace.id()),
                span_id: Some(case.root().id()),
            });
        }
    }

    /// Adds the runs of `other`.
    pub(crate) fn merge(&mut self, other: Self) {
        self.matched.extend(other.matched);
        self.raised.extend(other.raised);
    }

    /// The runs that raised, followed by the `listed` cases that had no run. Each listed case comes
    /// with whether another case has the same inputs.
    pub(crate) fn failed_cases<'a>(
        self,
        listed: impl Iterator<Item = (&'a Expectation, bool)>,
    ) -> Vec<FailedCase> {
        let absent = listed.filter(|(it, _)| !self.matched.contains(&it.index));
        let absent = absent.map(|(it, shares_inputs)| {
            let hint = "; another case has the same inputs, so name it in `eval.case`";
            FailedCase {
                case: it.name.to_string(),
                reason: FailedCaseReason::Unmatched,
                explanation: ["no trace matched", if shares_inputs { hint } else { "" }].concat(),
                trace_id: None,
                span_id: None,
            }
        });
        self.raised.into_iter().chain(absent).collect()
    }
}
