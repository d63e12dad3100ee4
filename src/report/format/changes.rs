//! The changes of a [`Comparison`] as a table and sentences, which each format then renders.

use super::numbers::{count, integer, number, percent};
use super::tables::{Cell, Table, Tone, plain};
use crate::report::{Change, Comparison, Conclusion, Measure};

/// A row for each score.
pub(crate) fn table(comparison: &Comparison) -> Table {
    let level = |change: &Change, value: Option<f64>| {
        value.map(if change.measure == Measure::Mean { number } else { percent }).map(plain)
    };
    let difference = |change: &Change, value: f64| match change.measure {
        Measure::PassRate => format!("{:+.1}", 100.0 * value),
        Measure::Mean => format!("{}{}", if value < 0.0 { "" } else { "+" }, number(value)),
    };
    let unit = |change: &Change| if change.measure == Measure::Mean { "" } else { " pts" };
    Table::of(&comparison.changes)
        .text("Evaluator", |it| Some(plain(&it.name)))
        .numbers("Baseline", |it| level(it, it.baseline))
        .numbers("Candidate", |it| level(it, it.candidate))
        .numbers("Change", |it| {
            Some(verdict_cell(it.verdict).tone.of(difference(it, it.change?) + unit(it)))
        })
        .numbers("Interval", |it| {
            let [low, high] = [it.interval?.low, it.interval?.high].map(|end| difference(it, end));
            Some(Tone::Muted.of(format!("{low} to {high}")))
        })
        .numbers("Scored", |it| Some(plain(it.scored.map(integer).join(" / "))))
        .numbers("Paired", |it| (it.paired > 0).then(|| plain(integer(it.paired))))
        .text("Verdict", |it| Some(verdict_cell(it.verdict)))
        .build()
}

fn verdict_cell(verdict: Conclusion) -> Cell {
    match verdict {
        Conclusion::Regressed => Tone::Bad.of("regressed"),
        Conclusion::Inconclusive => Tone::Warning.of("too little data"),
        Conclusion::Steady => plain("steady"),
        Conclusion::Improved => Tone::Good.of("improved"),
        Conclusion::NotJudged => Tone::Muted.of("not judged"),
    }
}

/// The comparison in a sentence.
pub(crate) fn verdict(comparison: &Comparison) -> Cell {
    let (verdict, size) = (comparison.verdict(), number(100.0 * comparison.tolerance));
    let matching = comparison.changes.iter().filter(|change| change.verdict == verdict).count();
    let evaluators = count(matching as u64, "evaluator");
    match verdict {
        _ if comparison.bad_lines > 0 => Tone::Bad
            .of(format!("Incomplete: {} could not be read", count(comparison.bad_lines, "line"))),
        Conclusion::Regressed => Tone::Bad.of(format!("{evaluators} regressed")),
        _ if matching == 0 => Tone::Warning.of("No score can be compared"),
        Conclusion::Inconclusive => Tone::Warning
            .of(format!("Too little data to rule out a drop of {size} points in {evaluators}")),
        _ => Tone::Good.of(format!("No regression: a drop of {size} points is ruled out")),
    }
}

/// How to read the table.
pub(crate) const LEGEND: &str = "Together, the intervals hold with 95% confidence.";
