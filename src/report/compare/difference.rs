//! Confidence intervals for a candidate's mean minus a baseline's, where the two may share cases.

use crate::report::Interval;
use crate::report::statistics::Moments;

/// With fewer cases than this, the spread of a score is not known well enough to judge its mean.
const MIN_CASES_FOR_MEAN: f64 = 8.0;

/// Newcombe's interval for the difference of two rates, which stays accurate near 0 and 1.
pub(super) fn rate_difference(
    [baseline, candidate]: [&Moments; 2],
    covariance: f64,
    z: f64,
) -> Option<Interval> {
    let (before, after) = (exact_interval(baseline, z)?, exact_interval(candidate, z)?);
    let (from, to) = (baseline.mean()?, candidate.mean()?);
    // Newcombe's continuity correction: a few pairs that all agree do not prove that all pairs do.
    let correction = 0.5 / (baseline.effective_size() * candidate.effective_size());
    let covariance = if covariance > 0.0 { (covariance - correction).max(0.0) } else { covariance };
    let scale = (baseline.variance() * candidate.variance()).sqrt();
    let correlation = if scale > 0.0 { (covariance / scale).clamp(-1.0, 1.0) } else { 0.0 };
    let margin = |a: f64, b: f64| (a * a + b * b - 2.0 * correlation * a * b).max(0.0).sqrt();
    Some(Interval {
        low: to - from - margin(to - after.low, before.high - from),
        high: to - from + margin(after.high - to, from - before.low),
    })
}

/// The Clopper-Pearson interval. Wilson's has the right coverage on average, but it would take one
/// failure in a small canary as proof of a rate under 99%.
fn exact_interval(moments: &Moments, z: f64) -> Option<Interval> {
    let (rate, size) = moments.rate_and_size()?;
    let (passes, fails) = (rate * size, (1.0 - rate) * size);
    Some(Interval { low: lowest_rate(passes, fails, z), high: 1.0 - lowest_rate(fails, passes, z) })
}

/// The lowest rate that could give `hits` and `misses`, by Paulson's approximation of the F distribution.
fn lowest_rate(hits: f64, misses: f64, z: f64) -> f64 {
    let [a, b] = [hits, misses + 1.0].map(|count| 1.0 / (9.0 * count));
    if 1.0 - a <= z * a.sqrt() {
        return 0.0;
    }
    let denominator = (1.0 - a).powi(2) - z * z * a;
    let root = denominator
        / ((1.0 - a) * (1.0 - b) + z * (a * (1.0 - b).powi(2) + b * denominator).sqrt());
    let odds = root.powi(3) * hits / (misses + 1.0);
    odds / (1.0 + odds)
}

/// Student's interval, with the degrees of freedom of the smaller side.
pub(super) fn mean_difference(
    [baseline, candidate]: [&Moments; 2],
    covariance: f64,
    z: f64,
) -> Option<Interval> {
    let (from, to) = (baseline.mean()?, candidate.mean()?);
    let size = baseline.effective_size().min(candidate.effective_size());
    if size.round() < MIN_CASES_FOR_MEAN {
        return None;
    }
    // A small sample often misses the tail of a skewed score, so the pooled variance is the
    // minimum.
    let ratio = baseline.effective_size() / candidate.effective_size();
    let pooled = baseline.variance() * ratio + candidate.variance() / ratio;
    let unpooled = baseline.variance() + candidate.variance();
    let observed = (unpooled.max(pooled) - 2.0 * covariance).max(0.0);
    // A few equal scores do not prove that all are equal, so the variance is at least what one more
    // case with a score of zero would cause.
    let floor = (from.abs().max(to.abs()) / size).powi(2);
    let margin =
        student_quantile(z, size - 1.0) * (observed * size / (size - 1.0)).max(floor).sqrt();
    Some(Interval { low: to - from - margin, high: to - from + margin })
}

/// The `z` above which `tail` of the standard normal distribution lies. `tail` must be under 0.5.
pub(super) fn normal_quantile(tail: f64) -> f64 {
    let density = |z: f64| (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt();
    // Laplace's continued fraction for the tail over the density.
    let ratio = |z: f64| (1..=200).rev().fold(z, |rest, term| z + f64::from(term) / rest).recip();
    let newton = |z: f64, _| z + (density(z) * ratio(z) / tail).ln() * ratio(z);
    (0..8).fold((-2.0 * tail.ln()).sqrt(), newton)
}

/// Student's counterpart of the normal quantile `z`, by the Cornish-Fisher series.
fn student_quantile(z: f64, freedom: f64) -> f64 {
    let square = z * z;
    let terms = [
        (square + 1.0) / 4.0,
        ((5.0 * square + 16.0) * square + 3.0) / 96.0,
        (((3.0 * square + 19.0) * square + 17.0) * square - 15.0) / 384.0,
    ];
    z * (1.0 + terms.iter().rev().fold(0.0, |rest, term| (term + rest) / freedom))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::statistics::{CaseSum, Z_95};

    #[test]
    fn quantiles_match_the_tables() {
        for (got, want, within) in [
            (normal_quantile(0.025), Z_95, 1e-9),
            (normal_quantile(0.0005), 3.2905, 1e-4),
            (student_quantile(Z_95, 7.0), 2.365, 2e-3),
            (student_quantile(3.2905, 10.0), 4.587, 1e-2),
        ] {
            assert!((got - want).abs() < within, "{got} for {want}");
        }
    }

    fn moments(values: impl Iterator<Item = f64>) -> Moments {
        let mut moments = Moments::default();
        values.for_each(|value| moments.add(&mut CaseSum::default(), value, 1.0));
        moments
    }

    fn rate(passes: u32, cases: u32) -> Moments {
        moments((0..cases).map(|case| (case < passes).into()))
    }

    #[test]
    fn bounds_match_clopper_and_pearsons() {
        // The worked examples of Newcombe (1998), "Two-sided confidence intervals for the single proportion".
        for (passes, cases, low, high) in [
            (81, 263, 0.2527, 0.3676),
            (15, 148, 0.0578, 0.1617),
            (0, 20, 0.0, 0.1684),
            (1, 29, 0.0009, 0.1776),
        ] {
            let got = exact_interval(&rate(passes, cases), Z_95).unwrap();
            assert!((got.low - low).abs() < 1e-3 && (got.high - high).abs() < 1e-3, "{got:?}");
        }
    }

    #[test]
    fn a_small_canary_like_its_baseline_is_rarely_called_worse() {
        for (passes, scores) in [(8500, 1), (9900, 1), (9900, 5), (9990, 20)] {
            let (baseline, truth) = (rate(passes, 10_000), f64::from(passes) / 1e4);
            let z = normal_quantile(0.025 / f64::from(scores));
            for cases in [1, 2, 5, 12, 30, 80, 200] {
                // The binomial chance of each number of failures that would be called a regression.
                let (mut chance, mut false_alarms) = (truth.powi(cases as i32), 0.0);
                for fails in 0..=cases {
                    let change = rate_difference([&baseline, &rate(cases - fails, cases)], 0.0, z);
                    false_alarms += if change.unwrap().high < 0.0 { chance } else { 0.0 };
                    chance *=
                        f64::from(cases - fails) / f64::from(fails + 1) * (1.0 - truth) / truth;
                }
                let of_any = false_alarms * f64::from(scores);
                assert!(of_any <= 0.05, "{truth}, {scores} scores, {cases} cases: {of_any}");
            }
        }
    }

    #[test]
    fn a_small_sample_of_skewed_scores_is_rarely_called_different() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut sample = |cases| moments((0..cases).map(|_| random.f64().ln().powi(2)));
        let baseline = sample(5000);
        let differs = |_: &u32| {
            let change = mean_difference([&baseline, &sample(12)], 0.0, Z_95).unwrap();
            change.high < 0.0 || change.low > 0.0
        };
        let false_alarms = (0..1000).filter(differs).count();
        assert!(false_alarms <= 50, "{false_alarms}");
    }
}
