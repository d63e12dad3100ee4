//! Weighted means and rates with their confidence intervals.
//!
//! Invariant: the sampling unit is the case. Spans of one case that are scored separately count as
//! one observation, since they tend to pass and fail together.

use serde::{Deserialize, Serialize};

/// The normal quantile of a two-sided 95% interval.
pub(crate) const Z_95: f64 = 1.959_963_984_540_054;

/// The range in which a true value is likely to be.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
pub(crate) struct Interval {
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// What one case adds to a weighted mean.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct CaseSum {
    pub weight: f64,
    /// The sum of its values, each times its weight.
    pub total: f64,
}

impl CaseSum {
    /// This case's weighted deviation from `mean`.
    pub(crate) fn residual(self, mean: f64) -> f64 {
        self.total - mean * self.weight
    }
}

/// The sums over cases from which a weighted mean and its variance follow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Moments {
    weight: f64,
    total: f64,
    weight_squared: f64,
    weight_by_total: f64,
    total_squared: f64,
}

impl Moments {
    /// Adds a value. `case` holds the running sums of the case that the value belongs to.
    pub(crate) fn add(&mut self, case: &mut CaseSum, value: f64, weight: f64) {
        /// Squares of anything larger would not be finite.
        const MAX_MAGNITUDE: f64 = 1e120;
        let (before, total) = (*case, weight * value.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE));
        *case = CaseSum { weight: before.weight + weight, total: before.total + total };
        self.weight += weight;
        self.total += total;
        self.weight_squared += case.weight.powi(2) - before.weight.powi(2);
        self.weight_by_total += case.weight * case.total - before.weight * before.total;
        self.total_squared += case.total.powi(2) - before.total.powi(2);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.weight += other.weight;
        self.total += other.total;
        self.weight_squared += other.weight_squared;
        self.weight_by_total += other.weight_by_total;
        self.total_squared += other.total_squared;
    }

    pub(crate) fn weight(&self) -> f64 {
        self.weight
    }

    pub(crate) fn mean(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.total / self.weight)
    }

    /// Kish's effective sample size: the number of equally weighted cases with the same precision.
    pub(crate) fn effective_size(&self) -> f64 {
        self.weight.powi(2) / self.weight_squared
    }

    /// The variance of the mean.
    pub(crate) fn variance(&self) -> f64 {
        let mean = self.total / self.weight;
        let residuals = self.total_squared - 2.0 * mean * self.weight_by_total
            + mean.powi(2) * self.weight_squared;
        residuals.max(0.0) / self.weight.powi(2)
    }

    /// The mean of ones and zeroes, and its effective sample size. The size is Kish's, or Korn and
    /// Graubard's if that is smaller, as it is when heavily weighted cases fail more often.
    pub(crate) fn rate_and_size(&self) -> Option<(f64, f64)> {
        let rate = self.mean()?.clamp(0.0, 1.0);
        let spread = rate * (1.0 - rate);
        let observed_size = if spread > 0.0 { spread / self.variance() } else { f64::INFINITY };
        Some((rate, self.effective_size().min(observed_size)))
    }

    /// Wilson's interval for a mean of ones and zeroes, `z` standard errors wide.
    pub(crate) fn rate_interval(&self, z: f64) -> Option<Interval> {
        let (rate, size) = self.rate_and_size()?;
        let (spread, shrinkage) = (rate * (1.0 - rate), z * z / size);
        let centre = (rate + shrinkage / 2.0) / (1.0 + shrinkage);
        let half = (shrinkage * spread + shrinkage * shrinkage / 4.0).sqrt() / (1.0 + shrinkage);
        Some(Interval {
            low: (centre - half).clamp(0.0, rate),
            high: (centre + half).clamp(rate, 1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_weights_give_wilsons_interval() {
        // The first three are the worked examples of Newcombe (1998), "Two-sided confidence intervals for the single proportion".
        for (passes, cases, weight, low, high) in [
            (81, 263, 1.0, 0.2553, 0.3662),
            (0, 20, 1.0, 0.0, 0.1611),
            (1, 29, 10.0, 0.0061, 0.1718),
            (20, 20, 3.0, 0.8389, 1.0),
        ] {
            let mut moments = Moments::default();
            (0..cases).for_each(|case| {
                moments.add(&mut CaseSum::default(), (case < passes).into(), weight)
            });
            let got = moments.rate_interval(Z_95).unwrap();
            assert!((got.low - low).abs() < 5e-5 && (got.high - high).abs() < 5e-5, "{got:?}");
        }
    }

    /// A kind of traffic: its share, the chance that a case is sampled, and its pass rate.
    type Stratum = (f64, f64, f64);

    /// How often the interval holds the true rate, when each case has `spans` that share one verdict.
    fn coverage(cases: usize, strata: &[Stratum], spans: usize) -> f64 {
        const RUNS: usize = 1000;
        let mut random = fastrand::Rng::with_seed(6);
        let truth: f64 = strata.iter().map(|(share, _, rate)| share * rate).sum();
        let covers = |_: &usize| {
            let mut moments = Moments::default();
            for &(share, sampled, rate) in strata {
                for _ in 0..(share * cases as f64) as usize {
                    if random.f64() < sampled {
                        let (mut case, passed) = (CaseSum::default(), random.f64() < rate);
                        (0..spans)
                            .for_each(|_| moments.add(&mut case, passed.into(), 1.0 / sampled));
                    }
                }
            }
            let interval = moments.rate_interval(Z_95).unwrap();
            (interval.low..=interval.high).contains(&truth)
        };
        (0..RUNS).filter(covers).count() as f64 / RUNS as f64
    }

    #[test]
    fn intervals_cover_the_truth_about_95_percent_of_the_time() {
        for (case, cases, strata, spans) in [
            ("a few cases", 30, &[(1.0, 1.0, 0.8)][..], 1),
            ("a coin", 200, &[(1.0, 1.0, 0.5)], 1),
            ("rare failures", 400, &[(1.0, 1.0, 0.98)], 1),
            ("a sample", 800, &[(1.0, 0.1, 0.9)], 1),
            ("a lightly sampled part is worse", 800, &[(0.8, 0.1, 0.6), (0.2, 1.0, 0.95)], 1),
            ("a lightly sampled part is better", 800, &[(0.5, 0.2, 0.9), (0.5, 0.8, 0.7)], 1),
            ("spans that fail together", 100, &[(1.0, 1.0, 0.7)], 5),
        ] {
            let coverage = coverage(cases, strata, spans);
            assert!((0.93..=0.98).contains(&coverage), "{case}: {coverage}");
        }
    }
}
