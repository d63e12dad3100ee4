//! `IsJson`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::evaluator::{Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;
use crate::model::value::unparsed::Unparsed;

/// Passes if the output is structured already, or is text that is one JSON value and nothing else.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct IsJson {}

impl Evaluator for IsJson {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let parse = |text: &str| serde_json::from_str::<IgnoredAny>(text);
        let parsed = match input.oversized_output() {
            Some(Unparsed::Text(text)) => Some(parse(text)),
            Some(Unparsed::Json(_)) => None,
            None => input.get("output")?.as_str().map(parse),
        };
        Ok(match parsed {
            // A syntax error gives a position, and none of the text.
            Some(Err(error)) => failure(format!("the output is not JSON: {error}")),
            _ => true.into(),
        })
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
    fn text_must_be_one_json_value() {
        let deep = "[".repeat(50_000) + &"]".repeat(50_000);
        for (text, want) in [
            (" {\"a\": [1, null]}\r\n", "pass"),
            ("42", "pass"),
            (&deep, "pass"),
            ("", "fail"),
            ("NaN", "fail"),
            ("{} {}", "fail"),
            ("```json\n{}\n```", "fail: the output is not JSON: expected value at line 1 column 1"),
        ] {
            let got = verdict("IsJson", &trace([span(1, 0).attribute("output.value", text)]));
            assert!(got.starts_with(want), "{text:.20}: {got}");
        }
        assert_eq!(verdict("IsJson", &answer("{}")), "pass");
    }
}
