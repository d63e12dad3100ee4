//! The token counts that one span reports.

use serde_json::Value;

use crate::model::case::content::pick;
use crate::otlp::AnyValue;

#[derive(Debug, Clone, Copy, Default)]
pub(in crate::model::case) struct Usage {
    pub input: Option<u64>,
    pub output: Option<u64>,
}

impl Usage {
    /// Reads two attributes, and gives `None` if neither is a count.
    pub(super) fn of(input: Option<AnyValue<'_>>, output: Option<AnyValue<'_>>) -> Option<Self> {
        let count = |value: Option<AnyValue<'_>>| count(&value?.to_json());
        Self { input: count(input), output: count(output) }.known()
    }

    /// Reads a provider's usage object.
    pub(super) fn from_json(usage: &Value) -> Option<Self> {
        const INPUT: [&str; 5] =
            ["input_tokens", "prompt_tokens", "input", "promptTokens", "inputTokens"];
        const OUTPUT: [&str; 5] =
            ["output_tokens", "completion_tokens", "output", "completionTokens", "outputTokens"];
        let count = |keys| count(pick(usage, keys)?);
        Self { input: count(&INPUT), output: count(&OUTPUT) }.known()
    }

    fn known(self) -> Option<Self> {
        self.input.or(self.output).map(|_| self)
    }

    /// The sum. A count that is unknown on either side is unknown in the sum.
    pub(in crate::model::case) fn plus(self, other: Self) -> Self {
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        Self { input: add(self.input, other.input), output: add(self.output, other.output) }
    }
}

fn count(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number >= 0.0).then_some(number as u64)
}
