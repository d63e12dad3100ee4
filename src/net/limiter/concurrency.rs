//! Finds how many calls at once a service can take.
//!
//! As in TCP, the limit doubles each round until the service pushes back, and then grows by one a
//! round. Refusals and timeouts cut it, and so does a round of answers that were slow while the
//! limit was in use: a server that queues what it cannot serve never says 429.

use std::time::Duration;

const CUT: f64 = 0.75;
/// A round is slow when its mean latency is this many times the usual.
const SLOW: f64 = 2.0;
/// Seconds of extra latency that are noise, however fast the usual.
const NOISE: f64 = 0.25;
/// The fewest answers in a round: fewer say little about latency, and a small limit would be
/// overshot so often that calls ran out of retries.
const MIN_ROUND: f64 = 16.0;
/// How far the usual latency moves towards a slower round, since prompts and models change.
const DRIFT: f64 = 0.05;

#[derive(Debug)]
pub(super) struct AdaptiveConcurrency {
    limit: f64,
    max: f64,
    in_flight: usize,
    /// How often the limit was cut. A call that began before the last cut causes no further one.
    cuts: u64,
    usual_latency: Option<f64>,
    round: Round,
}

#[derive(Debug, Default)]
struct Round {
    answers: f64,
    seconds: f64,
    was_full: bool,
}

impl AdaptiveConcurrency {
    pub(super) fn new(initial: usize, max: usize) -> Self {
        let (limit, max) = (initial as f64, max as f64);
        Self { limit, max, in_flight: 0, cuts: 0, usual_latency: None, round: Round::default() }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit as usize
    }

    /// Counts a call as in flight, if the limit allows. Gives the number of cuts so far, for [`Self::pushed_back`].
    pub(super) fn start(&mut self) -> Option<u64> {
        let is_free = self.in_flight < self.limit();
        self.in_flight += usize::from(is_free);
        self.round.was_full |= self.in_flight >= self.limit();
        is_free.then_some(self.cuts)
    }

    pub(super) fn end(&mut self) {
        self.in_flight -= 1;
    }

    pub(super) fn answered(&mut self, latency: Duration) {
        // A limit that is not reached has not been tried, so it earns no rise.
        if self.round.was_full || 2 * self.in_flight >= self.limit() {
            let rise = if self.cuts == 0 { 1.0 } else { 1.0 / self.limit.max(MIN_ROUND) };
            self.limit = self.max.min(self.limit + rise);
        }
        self.round.answers += 1.0;
        self.round.seconds += latency.as_secs_f64();
        if self.round.answers < MIN_ROUND.max(self.limit / 2.0) {
            return;
        }
        let round = std::mem::take(&mut self.round);
        let mean = round.seconds / round.answers;
        let usual = self.usual_latency.unwrap_or(mean);
        if round.was_full && mean > usual * SLOW + NOISE {
            self.pushed_back(self.cuts);
        }
        self.usual_latency = Some(mean.min(usual + (mean - usual) * DRIFT));
    }

    pub(super) fn pushed_back(&mut self, cuts_at_start: u64) {
        if cuts_at_start == self.cuts {
            self.cuts += 1;
            self.limit = (self.limit * CUT).max(1.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit after `answers` calls with no lack of work, given the latency at each load.
    fn limit_after(answers: usize, seconds: impl Fn(usize) -> f64) -> usize {
        let mut concurrency = AdaptiveConcurrency::new(8, 256);
        for _ in 0..answers {
            while concurrency.start().is_some() {}
            let latency = Duration::from_secs_f64(seconds(concurrency.in_flight));
            concurrency.end();
            concurrency.answered(latency);
        }
        concurrency.limit()
    }

    #[test]
    fn the_limit_rises_while_latency_holds_and_not_while_the_server_queues() {
        assert_eq!(limit_after(250, |_| 2.0), 256);
        let queued = limit_after(300, |load| load as f64);
        assert!(queued < 64, "{queued}");
    }

    #[test]
    fn a_burst_of_refusals_is_one_cut() {
        let mut concurrency = AdaptiveConcurrency::new(100, 100);
        let calls: Vec<_> = std::iter::from_fn(|| concurrency.start()).collect();
        assert_eq!(calls.len(), 100);
        calls.into_iter().for_each(|cuts| concurrency.pushed_back(cuts));
        assert_eq!(concurrency.limit(), 75);
    }

    #[test]
    fn an_idle_limit_does_not_rise() {
        let mut concurrency = AdaptiveConcurrency::new(8, 256);
        for _ in 0..100 {
            concurrency.start();
            concurrency.end();
            concurrency.answered(Duration::from_secs(1));
        }
        assert_eq!(concurrency.limit(), 8);
    }
}
