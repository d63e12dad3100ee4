//! `EqualsExpected`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{EXPECTED_KEYS, OUTPUT_KEYS, restore_wide_integers};
use crate::evaluator::{Evaluator, Input, Profile, Reply, verdict};
use crate::model::score::Unscored;
use crate::model::value;

/// Passes if the output equals the expected output, as `Equals` compares. It is skipped if that is absent or `null`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EqualsExpected {}

impl Evaluator for EqualsExpected {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let expected = input.get("expected_output")?;
        if expected.is_null() {
            return Err(input.missing("expected_output"));
        }
        let output = input.get("output")?;
        // An expected output from a dataset has no source text to restore digits from. Both values
        // then stay rounded.
        let exact = restore_wide_integers(input, &output, OUTPUT_KEYS).zip(restore_wide_integers(
            input,
            &expected,
            EXPECTED_KEYS,
        ));
        let equal = match &exact {
            Some((output, expected)) => value::equal(output, expected),
            None => value::equal(&output, &expected),
        };
        Ok(verdict(equal, "the output is not the expected output"))
    }

    fn profile(&self) -> Profile {
        Profile::of_fields(&["output", "expected_output"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer_and_expected, verdict};

    #[test]
    fn only_null_is_no_expectation() {
        for (output, expected, want) in [
            ("null", "null", "missing_input"),
            ("\"\"", "\"\"", "pass"),
            ("0", "false", "fail"),
            ("[1, {\"a\": 2}]", "[1.0, {\"a\": 2}]", "pass"),
            ("123456789012345678901", "123456789012345678902", "fail"),
        ] {
            let got = verdict("EqualsExpected", &answer_and_expected(output, expected));
            assert!(got.starts_with(want), "{output} and {expected}: {got}");
        }
    }
}
