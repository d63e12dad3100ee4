//! `MaxDuration`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::EvalDuration;
use crate::evaluator::{Evaluator, Input, Profile, Reply, failure};
use crate::model::score::{Reason, Unscored};

/// Passes if the evaluated span took at most this long. A span that lacks a time, or ends before it starts, is skipped.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MaxDuration {
    /// The limit, which itself passes.
    seconds: EvalDuration,
}

impl Evaluator for MaxDuration {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let (took, limit) = (input.case().duration(), self.seconds.0);
        if !input.case().root().is_timed() {
            return Err(Reason::MissingInput.because("the span lacks a start, or an end after it"));
        }
        if took <= limit {
            return Ok(true.into());
        }
        Ok(failure(format!("took {took:?}, over the limit of {limit:?}")))
    }

    fn profile(&self) -> Profile {
        Profile { reads_no_subtree: true, ..Profile::of_fields(&[]) }
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::verdict;
    use crate::testing::{span, trace};

    #[test]
    fn a_span_that_was_not_timed_gets_no_verdict() {
        for (start, end, want) in [
            (0, 0, "missing_input"),
            (5, 0, "missing_input"),
            (5, 3, "missing_input"),
            (0, 1_800_000_000_000, "missing_input"),
            (0, 5, "pass"),
            (5, 5, "pass"),
        ] {
            let found = verdict("MaxDuration: 1s", &trace([span(1, 0).millis(start, end)]));
            assert!(found.starts_with(want), "{start} to {end}: {found}");
        }
    }

    #[test]
    fn the_limit_is_inclusive_and_rounded_to_the_microsecond() {
        for (limit, want) in [
            ("1.5", "pass"),
            ("1.4999996", "pass"),
            ("1.4999994", "fail: took 1.5s, over the limit of 1.499999s"),
            ("PT1.4999995S", "pass"),
            ("00:00:01.4999999", "fail: took 1.5s, over the limit of 1.499999s"),
            ("PT1S", "fail: took 1.5s, over the limit of 1s"),
        ] {
            let trace = trace([span(1, 0).millis(0, 1500)]);
            assert_eq!(verdict(&format!("MaxDuration: {limit}"), &trace), want);
        }
    }
}
