//! `ExactMatch`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::with_texts;
use crate::evaluator::{Evaluator, Input, Profile, Reply, verdict};
use crate::model::score::Unscored;

/// Passes if the output is the expected text, with no trimming or change of case. For other types see `EqualsExpected`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExactMatch {}

impl Evaluator for ExactMatch {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let equal = with_texts(input, |output, expected| output == expected)?;
        Ok(verdict(equal, "the output is not the expected text"))
    }

    fn profile(&self) -> Profile {
        super::comparison_profile("string")
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer_and_expected, verdict};

    #[test]
    fn only_the_same_text_passes() {
        for (output, expected, want) in [
            (r#""Paris""#, r#""Paris""#, "pass"),
            (r#""Paris ""#, r#""Paris""#, "fail"),
            ("1", r#""1""#, "invalid_input: `output` is of type int, not text"),
            (r#""1""#, "[]", "invalid_input: `expected` is of type list"),
            (r#""1""#, "null", "missing_input"),
        ] {
            let got = verdict("ExactMatch", &answer_and_expected(output, expected));
            assert!(got.starts_with(want), "{output} and {expected}: {got}");
        }
    }
}
