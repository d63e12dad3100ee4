//! `MaxModelRequests`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::count;
use crate::evaluator::{Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;

/// Passes if models were asked at most this often. Failed requests and those of sub-agents count; embeddings do not.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MaxModelRequests {
    /// The maximum number of requests.
    max_requests: u64,
}

impl Evaluator for MaxModelRequests {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let count = count(input, "model_requests")?;
        Ok(match self.max_requests {
            max if count <= max => true.into(),
            max => failure(format!("{count} model requests, over the limit of {max}")),
        })
    }

    fn profile(&self) -> Profile {
        super::profile("integer", &["model_requests"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::builtin::agent::testing::chat;
    use crate::evaluator::testing::verdict;
    use crate::otlp::Status;
    use crate::testing::{span, trace};

    #[test]
    fn the_limit_is_inclusive_and_failed_requests_count() {
        let trace = trace([span(1, 0), chat(2).status(Status::Error), chat(3)]);
        assert_eq!(verdict("MaxModelRequests: 2", &trace), "pass");
        let over = "fail: 2 model requests, over the limit of 1";
        assert_eq!(verdict("MaxModelRequests: 1", &trace), over);
    }
}
