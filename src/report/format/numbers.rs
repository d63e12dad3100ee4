//! Numbers, formatted for people to read.

use crate::report::Interval;

/// What is shown for a number that is undefined.
pub(super) const UNDEFINED: &str = "-";

/// `1234567` as `1,234,567`.
pub(crate) fn integer(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 case`, `1,200 cases`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", integer(number), if number == 1 { "" } else { "s" })
}

/// A share with one decimal, or with more if it would otherwise round to 0% or 100%.
pub(crate) fn percent(share: f64) -> String {
    percent_beside(share, None)
}

/// A share with every decimal that it has, as a target is written.
pub(crate) fn exact_percent(share: f64) -> String {
    percent_beside(share, Some(share))
}

/// As [`percent`], with enough decimals to show on which side of `target` it is.
pub(crate) fn percent_beside(share: f64, target: Option<f64>) -> String {
    /// Percentages that are closer than this differ by a rounding error.
    const SAME: f64 = 1e-10;
    let points = 100.0 * share;
    let to_an_end = points.abs().min((100.0 - points).abs());
    if to_an_end < SAME {
        return format!("{:.0}%", points.abs());
    }
    let to_target = target.map_or(f64::INFINITY, |target| (points - 100.0 * target).abs());
    // Rounding may move the value at most halfway to 0%, to 100% or to the target.
    let slack = (to_an_end.min(to_target) / 2.0).max(SAME);
    let is_close = |text: &String| text.parse().is_ok_and(|it: f64| (it - points).abs() < slack);
    let mut forms = (1..=10).map(|decimals| format!("{points:.decimals$}"));
    forms.find(is_close).unwrap_or_else(|| points.to_string()) + "%"
}

/// A share with no needless decimals, as on an axis.
pub(crate) fn round_percent(share: f64) -> String {
    format!("{}%", number(100.0 * share))
}

pub(super) fn percent_range(interval: Interval) -> String {
    format!("{} to {}", percent(interval.low), percent(interval.high))
}

/// A number with about four significant digits.
pub(crate) fn number(value: f64) -> String {
    let size = value.abs();
    if size != 0.0 && !(1e-4..1e15).contains(&size) {
        return format!("{value:.2e}");
    }
    if size >= 1000.0 {
        return format!("{}{}", if value < 0.0 { "-" } else { "" }, integer(size.round() as u64));
    }
    let decimals =
        (2.0 - size.max(1e-4).log10().floor()).max(0.0) as usize + usize::from(size >= 1.0);
    let digits = format!("{:.decimals$}", value + 0.0);
    digits.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_never_rounds_to_all_or_nothing() {
        for (share, want) in
            [(1.0, "100%"), (0.0, "0%"), (0.95, "95.0%"), (0.999_98, "99.998%"), (0.0004, "0.04%")]
        {
            assert_eq!(percent(share), want);
        }
    }

    #[test]
    fn a_rate_and_its_target_are_shown_in_their_true_order() {
        for (rate, target, want) in [
            (0.9, 0.95, ["90.0%", "95.0%"]),
            (0.9496, 0.95, ["94.96%", "95.0%"]),
            (0.950_01, 0.95, ["95.001%", "95.0%"]),
            (0.9925, 0.9925, ["99.25%", "99.25%"]),
            (0.9926, 0.9925, ["99.26%", "99.25%"]),
            (2.0 / 3.0, 0.667, ["66.67%", "66.7%"]),
            (0.9999, 1.0, ["99.99%", "100%"]),
        ] {
            assert_eq!([percent_beside(rate, Some(target)), exact_percent(target)], want);
        }
    }

    #[test]
    fn a_number_keeps_its_leading_digits() {
        for (value, want) in [
            (0.0, "0"),
            (100.0, "100"),
            (0.876_54, "0.877"),
            (-12.3456, "-12.35"),
            (0.001_234, "0.00123"),
            (-1_234_567.8, "-1,234,568"),
            (1e-9, "1.00e-9"),
        ] {
            assert_eq!(number(value), want);
        }
    }
}
