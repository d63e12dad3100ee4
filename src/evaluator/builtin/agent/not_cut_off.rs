//! `NotCutOff`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::missing;
use crate::evaluator::{Evaluator, Input, Profile, Reply, failure};
use crate::model::case::FinishReason;
use crate::model::score::{Reason, Unscored};

/// Fails if the model's final reply was ended by a limit on tokens or by a content filter.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NotCutOff {}

impl Evaluator for NotCutOff {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        const FIELD: &str = "finish_reason";
        let reason = match input.mapped(FIELD).transpose()? {
            None => input.case().finish_reason().ok_or_else(|| missing(input, FIELD))?,
            Some(mapped) => mapped.as_str().and_then(FinishReason::named).ok_or_else(|| {
                Reason::InvalidInput.because("`finish_reason` is not a reason that is known")
            })?,
        };
        Ok(match reason {
            FinishReason::Stop | FinishReason::ToolCall => true.into(),
            FinishReason::Length => failure("the model's final reply hit its limit on tokens"),
            FinishReason::ContentFilter => {
                failure("a content filter ended the model's final reply")
            }
        })
    }

    fn profile(&self) -> Profile {
        super::profile("string", &["finish_reason"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::builtin::agent::testing::{agent, chat};
    use crate::evaluator::testing::verdict;
    use crate::testing::trace;

    #[test]
    fn a_limit_or_a_filter_fails_it() {
        let mapped = "NotCutOff: {input_mapping: {finish_reason: attributes.why}}";
        for (yaml, reason, want) in [
            ("NotCutOff", "stop", "pass"),
            ("NotCutOff", "tool_calls", "pass"),
            ("NotCutOff", "max_tokens", "fail: the model's final reply hit its limit"),
            ("NotCutOff", "content_filter", "fail: a content filter"),
            ("NotCutOff", "other", "missing_input: the trace has no finish_reason"),
            (mapped, "stop", "fail"),
        ] {
            let request = chat(2).attribute("gen_ai.response.finish_reasons", reason);
            let found = verdict(yaml, &trace([agent().attribute("why", "MAX_TOKENS"), request]));
            assert!(found.starts_with(want), "{yaml} on {reason}: {found}");
        }
    }
}
