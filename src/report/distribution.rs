//! A weighted set of numbers. It is exact while it is small, and rounds to stay within a limit.
//!
//! Invariant: the numbers in a bin share their leading bits, and the bin's value is their mean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Numbers with their weights.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(from = "StoredDistribution", into = "StoredDistribution")]
pub struct Distribution {
    /// How many trailing bits of a number are ignored.
    rounding: u32,
    range: Option<(f64, f64)>,
    /// Each bin's mean and weight, by the leading bits of its numbers in an encoding that sorts.
    bins: BTreeMap<u64, (f64, f64)>,
}

#[derive(Deserialize, Serialize)]
struct StoredDistribution(u32, Option<(f64, f64)>, Vec<(f64, f64)>);

impl From<Distribution> for StoredDistribution {
    fn from(distribution: Distribution) -> Self {
        Self(distribution.rounding, distribution.range, distribution.bins.into_values().collect())
    }
}

impl From<StoredDistribution> for Distribution {
    fn from(StoredDistribution(rounding, range, bins): StoredDistribution) -> Self {
        let mut distribution = Self { rounding: rounding.min(63), range, bins: BTreeMap::new() };
        bins.into_iter().for_each(|(value, weight)| distribution.add_to_bin(value, weight));
        distribution
    }
}

impl Distribution {
    /// Adds a number, and rounds if there are then more than `max_bins` distinct ones.
    pub(super) fn add(&mut self, value: f64, weight: f64, max_bins: usize) {
        if value.is_finite() && weight > 0.0 {
            self.widen_range((value, value));
            // Adding zero turns -0 into 0.
            self.add_to_bin(value + 0.0, weight);
            self.limit_bins(max_bins);
        }
    }

    pub(super) fn merge(&mut self, other: &Self, max_bins: usize) {
        let Some(range) = other.range else { return };
        self.widen_range(range);
        if other.rounding > self.rounding {
            self.round(other.rounding);
        }
        other.iter().for_each(|(value, weight)| self.add_to_bin(value, weight));
        self.limit_bins(max_bins);
    }

    fn widen_range(&mut self, (low, high): (f64, f64)) {
        let (min, max) = self.range.unwrap_or((low, high));
        self.range = Some((min.min(low), max.max(high)));
    }

    fn add_to_bin(&mut self, value: f64, weight: f64) {
        let bits = value.to_bits();
        let ascending = if value.is_sign_negative() { !bits } else { bits | 1 << 63 };
        let (mean, total) = self.bins.entry(ascending >> self.rounding).or_insert((value, 0.0));
        *total += weight;
        if value != *mean {
            *mean += (value - *mean) * (weight / *total);
        }
    }

    /// If there are more than `max_bins`, rounds down to three quarters of that, so that the next
    /// rounding is not needed soon.
    pub(super) fn limit_bins(&mut self, max_bins: usize) {
        if self.bins.len() <= max_bins {
            return;
        }
        // Two neighbours stay apart for as long as a bit in which they differ is kept.
        let neighbours = self.bins.keys().zip(self.bins.keys().skip(1));
        let mut steps: Vec<_> = neighbours.map(|(a, b)| (a ^ b).ilog2() + 1).collect();
        let merges = self.bins.len() - max_bins * 3 / 4;
        let (_, &mut step, _) = steps.select_nth_unstable(merges - 1);
        self.round((self.rounding + step).min(63));
    }

    fn round(&mut self, rounding: u32) {
        self.rounding = rounding;
        for (value, weight) in std::mem::take(&mut self.bins).into_values() {
            self.add_to_bin(value, weight);
        }
    }

    /// Each distinct number with its weight, from the lowest.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (f64, f64)> + ExactSizeIterator + Clone {
        self.bins.values().copied()
    }

    /// The weight under `limit`, with each rounded bin spread evenly around its mean.
    pub(super) fn weight_under(&self, limit: f64) -> f64 {
        let ignored = (1 << self.rounding) - 1;
        let under = |(mean, weight): (f64, f64)| {
            let edges = [mean.to_bits() & !ignored, mean.to_bits() | ignored].map(f64::from_bits);
            let ends = self.range.into_iter().flat_map(|(min, max)| [min, max]);
            let half_width =
                edges.into_iter().chain(ends).map(|it| (it - mean).abs()).fold(f64::MAX, f64::min);
            if half_width > 0.0 {
                weight * ((limit - mean) / half_width / 2.0 + 0.5).clamp(0.0, 1.0)
            } else {
                weight * f64::from(mean < limit)
            }
        };
        self.iter().map(under).fold(0.0, |sum, weight| sum + weight)
    }

    /// Whether no number was rounded.
    pub(crate) fn is_exact(&self) -> bool {
        self.rounding == 0
    }

    /// The lowest and the highest number, exactly.
    pub fn range(&self) -> Option<(f64, f64)> {
        self.range
    }

    /// The sum of the weights.
    pub fn weight(&self) -> f64 {
        self.iter().fold(0.0, |sum, (_, weight)| sum + weight)
    }

    /// The sum of the numbers, each times its weight. Rounding does not change it.
    pub fn sum(&self) -> f64 {
        self.iter().fold(0.0, |sum, (value, weight)| sum + value * weight)
    }

    /// The weighted mean.
    pub(crate) fn mean(&self) -> Option<f64> {
        self.range.map(|_| self.sum() / self.weight())
    }

    /// The lowest number that at least `share` of the weight does not exceed.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut left = share * self.weight() * (1.0 - 1e-12);
        self.iter().find_map(|(value, weight)| {
            left -= weight;
            (left <= 0.0).then_some(value)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = f64>, max_bins: usize) -> Distribution {
        let mut distribution = Distribution::default();
        values.into_iter().for_each(|value| distribution.add(value, 1.0, max_bins));
        distribution
    }

    #[test]
    fn a_few_numbers_are_kept_exactly() {
        let few = of([0.1, -3.0, 0.0, -0.0, 0.1, 1e300, f64::NAN], 4);
        assert_eq!(
            few.iter().collect::<Vec<_>>(),
            [(-3.0, 1.0), (0.0, 2.0), (0.1, 2.0), (1e300, 1.0)]
        );
        assert_eq!((few.quantile(0.5), few.quantile(1.0)), (Some(0.0), Some(1e300)));
        assert!(few.is_exact());
    }

    #[test]
    fn many_numbers_are_rounded_and_keep_their_shape_through_a_merge_and_storage() {
        let mut merged = of((1..=9_000).map(f64::from), 256);
        merged.merge(&of((9_001..=10_000).map(f64::from), 2000), 256);
        let stored: Distribution =
            serde_json::from_str(&serde_json::to_string(&merged).unwrap()).unwrap();
        assert_eq!(stored, merged);
        assert!(!merged.is_exact() && (100..=256).contains(&merged.iter().len()));
        assert_eq!((merged.range(), merged.weight()), (Some((1.0, 10_000.0)), 10_000.0));
        assert!((merged.mean().unwrap() - 5000.5).abs() < 1e-6);
        for share in [0.1, 0.5, 0.99] {
            assert!((merged.weight_under(share * 10_000.0) - share * 10_000.0).abs() < 2.0);
            let ratio = merged.quantile(share).unwrap() / (share * 10_000.0);
            assert!((0.96..1.04).contains(&ratio), "{share}: {ratio}");
        }
    }
}
