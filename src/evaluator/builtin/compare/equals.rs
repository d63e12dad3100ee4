//! `Equals`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{exact_output, quote};
use crate::evaluator::{Evaluator, Input, Profile, Reply, StaticExplanation};
use crate::model::score::Unscored;
use crate::model::value::{self, wide::Literal};

/// Passes if the output equals a value. `42` equals `42.0` but not `"42"`, and key order does not matter.
///
/// Integers beyond 64 bits are compared exactly if the root span states the output. In a mapped output or a model's answer, they are rounded to doubles.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The value, which may be `null`.
    value: Literal,
}

pub(super) struct Equals {
    value: Value,
    explanation: StaticExplanation,
}

impl Equals {
    pub(super) fn new(Arguments { value: Literal(value) }: Arguments) -> Self {
        Self { explanation: StaticExplanation::default(), value }
    }
}

impl Evaluator for Equals {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        if value::equal(&*exact_output(input)?, &self.value) {
            return Ok(true.into());
        }
        Ok(self.explanation.failure(|| format!("the output is not {}", quote(&self.value))))
    }

    fn profile(&self) -> Profile {
        Profile::of_fields(&["output"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer, verdict};
    use crate::testing::{span, trace};

    #[test]
    fn integers_of_any_size_are_exact() {
        for (value, output, want) in [
            ("18446744073709551617", "18446744073709551617", "pass"),
            (
                "[18446744073709551617]",
                "[18446744073709551618]",
                "fail: the output is not [18446744073709551617]",
            ),
            ("-9223372036854775808", "-9223372036854775809", "fail"),
            ("1.0e+20", "100000000000000000000", "pass"),
            ("100000000000000000001", "1e20", "fail"),
            ("'100000000000000000001'", "100000000000000000001", "fail"),
            ("null", "null", "pass"),
        ] {
            let got = verdict(&format!("Equals: {value}"), &answer(output));
            assert!(got.starts_with(want), "{value} and {output}: {got}");
        }
    }

    #[test]
    fn no_output_is_no_verdict() {
        assert!(verdict("Equals: null", &trace([span(1, 0)])).starts_with("missing_input"));
    }
}
