//! Learns how many tokens a model's requests use.
//!
//! Invariant: no clock here; the caller supplies `now`.
//! Invariant: what was learnt fades. One runaway reply could otherwise make every estimate too
//! large for the budget, and with no call sent nothing would correct it.

use super::provider::Usage;
use crate::util::clock::Time;

/// This is assumed until a model reports more. Prose takes about a quarter; JSON and other scripts take more.
const USUAL_TOKENS_PER_BYTE: f64 = 0.333;
/// The output that is expected of a model until it has written more.
const USUAL_OUTPUT: f64 = 512.0;
/// The longest reply that is assumed where `max_tokens` is not given.
const MAX_OUTPUT: u64 = 16_384;
/// What a server adds to a prompt for the schema and the roles.
const FRAMING_TOKENS: u64 = 1024;
const HALF_LIFE_SECONDS: f64 = 600.0;

#[derive(Default)]
pub(super) struct TokenEstimator {
    tokens_per_byte: Peak,
    output: Peak,
}

/// The highest recent value, and when it was seen.
#[derive(Default)]
struct Peak(Option<(f64, Time)>);

impl Peak {
    fn at(&self, now: Time) -> f64 {
        let faded = |(value, seen): (f64, Time)| {
            value * (-(now - seen).as_secs_f64() / HALF_LIFE_SECONDS).exp2()
        };
        self.0.map_or(0.0, faded)
    }

    fn raise(&mut self, value: f64, now: Time) {
        self.0 = Some((self.at(now).max(value), now));
    }
}

impl TokenEstimator {
    /// What a request of so many bytes is expected to use, erring on the high side.
    pub(super) fn estimate(&self, bytes: usize, max_tokens: Option<u32>, now: Time) -> Usage {
        let input = self.tokens_per_byte.at(now).max(USUAL_TOKENS_PER_BYTE) * bytes as f64;
        let output = max_tokens.map_or(self.output.at(now).max(USUAL_OUTPUT), f64::from);
        Usage { input: input.ceil() as u64, cached_input: 0, output: output.ceil() as u64 }
    }

    /// The most that it is taken to use. No token is shorter than a byte.
    pub(super) fn worst_case(&self, bytes: usize, max_tokens: Option<u32>, now: Time) -> Usage {
        let seen = self.estimate(bytes, None, now);
        let output = seen.output.max(max_tokens.map_or(MAX_OUTPUT, u64::from));
        Usage { input: seen.input.max(bytes as u64 + FRAMING_TOKENS), output, ..seen }
    }

    /// Learns from what a request of so many bytes used.
    pub(super) fn learn(&mut self, bytes: usize, usage: Usage, now: Time) {
        self.tokens_per_byte.raise(usage.input as f64 / bytes.max(1) as f64, now);
        self.output.raise(usage.output as f64, now);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_runaway_reply_raises_the_estimate_for_a_while() {
        let (mut estimator, start) = (TokenEstimator::default(), Time::now());
        estimator.learn(1000, Usage { input: 4000, cached_input: 0, output: 128_000 }, start);
        estimator.learn(1000, Usage { input: 250, cached_input: 0, output: 20 }, start);
        for (minutes, estimate, worst_case) in [
            (0, [4000, 128_000], [4000, 128_000]),
            (10, [2000, 64_000], [2024, 64_000]),
            (120, [333, 512], [2024, 16_384]),
        ] {
            let now = start + Duration::from_secs(60 * minutes);
            let got = [estimator.estimate(1000, None, now), estimator.worst_case(1000, None, now)];
            assert_eq!(got.map(|usage| [usage.input, usage.output]), [estimate, worst_case]);
        }
    }
}
