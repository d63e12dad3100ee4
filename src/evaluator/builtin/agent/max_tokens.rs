//! `MaxTokens`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::count;
use crate::config::ConfigError;
use crate::evaluator::{Context, Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;

/// Passes if the model requests together stay within each given number of tokens.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MaxTokens {
    /// The maximum number of input plus output tokens.
    max_tokens: Option<u64>,
    /// The maximum number of input tokens, cached ones included.
    max_input_tokens: Option<u64>,
    /// The maximum number of output tokens.
    max_output_tokens: Option<u64>,
}

impl MaxTokens {
    pub(super) fn validated(self, _: &Context) -> Result<Self, ConfigError> {
        match self.max_tokens.or(self.max_input_tokens).or(self.max_output_tokens) {
            Some(_) => Ok(self),
            None => Err(ConfigError::new("give a limit, as in `MaxTokens: 20000`")),
        }
    }
}

impl Evaluator for MaxTokens {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let sent = count(input, "input_tokens");
        let written = count(input, "output_tokens");
        let total = sent.clone().and_then(|sent| Ok(sent.saturating_add(written.clone()?)));
        for (what, spent, max) in [
            ("tokens", total, self.max_tokens),
            ("input tokens", sent, self.max_input_tokens),
            ("output tokens", written, self.max_output_tokens),
        ] {
            let Some(max) = max else { continue };
            let spent = spent?;
            if spent > max {
                return Ok(failure(format!("{spent} {what}, over the limit of {max}")));
            }
        }
        Ok(true.into())
    }

    fn profile(&self) -> Profile {
        super::profile("integer", &["input_tokens", "output_tokens"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::builtin::agent::testing::{agent, chat};
    use crate::evaluator::testing::{load_error, verdict};
    use crate::testing::{SpanBuilder, trace};

    fn spending(span: SpanBuilder, sent: u64, written: u64) -> SpanBuilder {
        span.attribute("gen_ai.usage.input_tokens", sent)
            .attribute("gen_ai.usage.output_tokens", written)
    }

    #[test]
    fn each_limit_is_inclusive() {
        let run = [spending(agent(), 30, 3), spending(chat(2), 10, 1), spending(chat(3), 20, 2)];
        for (arguments, want) in [
            ("33", "pass"),
            ("32", "fail: 33 tokens, over the limit of 32"),
            (
                "{max_input_tokens: 30, max_output_tokens: 2}",
                "fail: 3 output tokens, over the limit of 2",
            ),
        ] {
            assert_eq!(verdict(&format!("MaxTokens: {arguments}"), &trace(run.clone())), want);
        }
        assert!(load_error("MaxTokens").contains("give a limit"));
    }

    #[test]
    fn a_request_without_usage_leaves_the_total_unknown() {
        let trace = trace([agent(), spending(chat(2), 10, 1), chat(3)]);
        assert!(verdict("MaxTokens: 100", &trace).starts_with("missing_input"));
    }
}
