//! Intervals for a candidate's mean minus a baseline's, where the two may share cases.

use crate::report::Interval;
use crate::report::statistics::Moments;

/// With fewer cases than this, the spread of a score is not known well enough to judge its mean.
const FEWEST_FOR_A_MEAN: f64 = 8.0;

/// Newcombe's interval, which joins the two Wilson intervals and holds for rates near 0 and 1.
pub(super) fn rate_difference(
    [baseline, candidate]: [&Moments; 2],
    covariance: f64,
    z: f64,
) -> Option<Interval> {
    let (before, after) = (baseline.rate_interval(z)?, candidate.rate_interval(z)?);
    let (from, to) = (baseline.mean()?, candidate.mean()?);
    // His continuity correction: a few pairs that all agree do not prove that all pairs do.
    let doubt = 0.5 / (baseline.effective_size() * candidate.effective_size());
    let covariance = if covariance > 0.0 { (covariance - doubt).max(0.0) } else { covariance };
    let scale = (baseline.variance() * candidate.variance()).sqrt();
    let correlation = if scale > 0.0 { (covariance / scale).clamp(-1.0, 1.0) } else { 0.0 };
    let reach = |a: f64, b: f64| (a * a + b * b - 2.0 * correlation * a * b).max(0.0).sqrt();
    Some(Interval {
        low: to - from - reach(to - after.low, before.high - from),
        high: to - from + reach(after.high - to, from - before.low),
    })
}

/// Student's interval, with the degrees of freedom of the smaller side.
pub(super) fn mean_difference(
    [baseline, candidate]: [&Moments; 2],
    covariance: f64,
    z: f64,
) -> Option<Interval> {
    let (from, to) = (baseline.mean()?, candidate.mean()?);
    let size = baseline.effective_size().min(candidate.effective_size());
    if size.round() < FEWEST_FOR_A_MEAN {
        return None;
    }
    let seen = (baseline.variance() + candidate.variance() - 2.0 * covariance).max(0.0);
    // As if one more case had dropped to zero: a few equal scores do not prove that all are.
    let unseen = (from.abs().max(to.abs()) / size).powi(2);
    let reach = student_quantile(z, size - 1.0) * (seen * size / (size - 1.0)).max(unseen).sqrt();
    Some(Interval { low: to - from - reach, high: to - from + reach })
}

/// The point beyond which `tail` of the normal distribution lies, for a `tail` under a half.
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
    use crate::report::statistics::{Draw, Z_95};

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

    #[test]
    fn two_separate_rates_give_newcombes_interval() {
        let rate = |passes: u32, cases: u32| {
            let mut moments = Moments::default();
            (0..cases)
                .for_each(|case| moments.add(&mut Draw::default(), (case < passes).into(), 1.0));
            moments
        };
        for (baseline, candidate, low, high) in [
            (rate(48, 80), rate(56, 70), 0.0524, 0.3339),
            (rate(0, 20), rate(0, 10), -0.1611, 0.2775),
        ] {
            let got = rate_difference([&baseline, &candidate], 0.0, Z_95).unwrap();
            assert!((got.low - low).abs() < 5e-5 && (got.high - high).abs() < 5e-5, "{got:?}");
        }
    }
}
