//! `SpanCount`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::blame;
use crate::config::ConfigError;
use crate::evaluator::{Context, Evaluator, Input, Reply, failure};
use crate::model::score::Unscored;
use crate::query::Query;

/// Passes if the number of matching spans is within bounds. A failure names the first span over the maximum.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SpanCount {
    /// The spans to count; by default all.
    #[serde(default)]
    query: Query,
    /// The minimum count, which itself passes.
    #[serde(default)]
    min: usize,
    /// The maximum count, which itself passes.
    max: Option<usize>,
}

impl SpanCount {
    pub(super) fn validated(self, _: &Context) -> Result<Self, ConfigError> {
        match self.max {
            None if self.min == 0 => {
                Err(ConfigError::new("any count would pass; give `max`, or a `min` of 1 or more"))
            }
            Some(max) if max < self.min => Err(ConfigError::new("`min` is greater than `max`")),
            _ => Ok(self),
        }
    }
}

impl Evaluator for SpanCount {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let Self { query, min, max } = self;
        let tree = input.case().tree();
        let spans = query.matches(tree);
        let count = spans.len();
        if count < *min {
            return Ok(failure(format!(
                "the count of {query} is {count}, under the least of {min}"
            )));
        }
        Ok(match max.and_then(|max| Some((max, spans.iter().nth(max)?))) {
            Some((max, extra)) => {
                let what = format!("is the first over the limit of {max}; {count} match ");
                blame(&tree.node(extra), &what, query.text())
            }
            None => true.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{agent_run, load_error, verdict};

    #[test]
    fn bounds_are_inclusive() {
        for (arguments, want) in [
            ("query: {name_equals: search}, min: 2, max: 2", "pass"),
            ("max: 4", "pass"),
            (
                "query: {min_depth: 1}, max: 1",
                "fail 3: span `search` is the first over the limit of 1; 3 match {min_depth: 1}",
            ),
            (
                "query: {min_depth: 1}, min: 4",
                "fail: the count of {min_depth: 1} is 3, under the least of 4",
            ),
        ] {
            assert_eq!(verdict(&format!("SpanCount: {{{arguments}}}"), &agent_run()), want);
        }
    }

    #[test]
    fn bounds_that_decide_nothing_are_refused() {
        assert!(load_error("SpanCount: {query: {min_depth: 1}}").contains("give `max`"));
        assert!(load_error("SpanCount: {min: 2, max: 1}").contains("greater than `max`"));
    }
}
