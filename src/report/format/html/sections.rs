//! The sections of a report that both the file and the live page show.

use maud::{Markup, html};

use super::chart;
use super::components::{ExtraColumn, badge, placeholder, table_with, tile};
use crate::model::score::{Direction, Outcome, Score};
use crate::report::format::Text;
use crate::report::format::numbers::{
    exact_percent, integer, number, percent, percent_range, round_percent,
};
use crate::report::format::tables::{self, Cell, Tone};
use crate::report::{Counts, EvaluatorReport, Figures, Report};

/// A tile each for the cases, scores, failures and errors of a report.
pub(crate) fn totals(report: &Report) -> Markup {
    let sum = |count: fn(&Counts) -> u64| -> u64 {
        report.evaluators.iter().map(|it| count(&it.figures.counts)).sum()
    };
    let (total, scored) = (sum(|it| it.total()), sum(|it| it.scored()));
    let (failures, errors) = (sum(|it| it.fail), sum(|it| it.error));
    let evaluations = |name, tone: Tone, count: u64| {
        let tone = if count > 0 { tone } else { Tone::Plain };
        let share = percent(count as f64 / total.max(1) as f64);
        tile(name, &tone.of(integer(count)), &format!("{share} of evaluations"))
    };
    let partial = format!("{} partial", integer(report.partial_cases));
    html! {
        div.tiles {
            (tile("Cases", &Tone::Plain.of(integer(report.cases)), &partial))
            (evaluations("Scores", Tone::Plain, scored))
            (evaluations("Failures", Tone::Bad, failures))
            (evaluations("Errors", Tone::Warning, errors))
        }
    }
}

/// The badge of the objective of the score called `name`, if it has one.
pub(crate) fn objective_badge(report: &Report, name: &str) -> Markup {
    let Some(worst) = report.objectives_of(name).map(|check| check.status).max() else {
        return Markup::default();
    };
    let Cell { text, tone } = tables::status(worst);
    let target = report.single_target(name).map_or("by service".into(), exact_percent);
    badge(&tone.of(format!("{text} · target {target}")))
}

/// A row for each evaluator. Its name links to what `url` gives for its index and name.
pub(crate) fn evaluator_table(report: &Report, url: impl Fn(usize, &str) -> String) -> Markup {
    let all = &report.evaluators;
    if all.is_empty() {
        return placeholder("The config has no evaluators.");
    }
    let lowest_target = report.objectives.iter().map(|check| check.target).reduce(f64::min);
    let (floor, heading) = rate_scale(all.iter().map(|it| &it.figures), lowest_target);
    let rate = |row: usize| {
        chart::rate(&all[row].figures, report.single_target(&all[row].spec.name), floor)
    };
    let objective = |row: usize| objective_badge(report, &all[row].spec.name);
    let extra: [ExtraColumn<'_>; 2] = [(&heading, &rate), ("Objective", &objective)];
    let extra = &extra[..if report.objectives.is_empty() { 1 } else { 2 }];
    table_with(&tables::evaluators(all, report), |index, name| Some(url(index, name)), extra)
}

/// The lower end of a column of rate charts, and the heading that states it.
///
/// The charts do not start at zero when all rates are high, so that those can be told apart.
fn rate_scale<'a>(all: impl Iterator<Item = &'a Figures>, target: Option<f64>) -> (f64, String) {
    let lows = all.filter_map(|figures| Some(figures.interval?.low));
    let Some(lowest) = lows.reduce(f64::min) else { return (0.0, String::new()) };
    let lowest = lowest.min(target.unwrap_or(1.0));
    let floor = [0.9, 0.8, 0.5].into_iter().find(|floor| *floor < lowest).unwrap_or(0.0);
    (floor, format!("{} to 100%", round_percent(floor)))
}

/// One evaluator's name, main figure and outcomes.
pub(crate) fn headline(evaluator: &EvaluatorReport, report: &Report) -> Markup {
    let EvaluatorReport { spec, figures, .. } = evaluator;
    let properties = [
        Some(spec.kind.to_string()),
        (spec.direction != Direction::Maximize).then(|| spec.direction.to_string()),
        spec.threshold.map(|threshold| format!("threshold {}", number(threshold))),
    ];
    html! {
        div.title {
            h3 { (Text(&spec.name)) }
            @for property in properties.into_iter().flatten() { (badge(&Tone::Muted.of(property))) }
            (objective_badge(report, &spec.name))
            p {
                @match (tables::pass_rate(evaluator, report).zip(figures.interval), figures.mean) {
                    (Some((rate, interval)), _) => {
                        b { (rate) } " pass, likely " (percent_range(interval))
                    }
                    (None, Some(mean)) => { "mean " b { (number(mean)) } }
                    (None, None) => { b { (integer(figures.counts.scored())) } " scored" }
                }
            }
        }
        (chart::outcomes(&figures.counts))
    }
}

/// One evaluator's distribution and breakdowns.
pub(crate) fn details(evaluator: &EvaluatorReport, report: &Report) -> Markup {
    let EvaluatorReport { spec, figures, .. } = evaluator;
    let labels = evaluator.labels.iter().map(|(label, &count)| (label.as_str(), count));
    let reasons = evaluator.unscored.iter().map(|(reason, &count)| (reason.into(), count));
    let distribution = evaluator.distribution.as_ref().filter(|_| !evaluator.boolean);
    let passes = |score: f64| match spec.grade(&Score::from(score)) {
        Outcome::Measured => None,
        verdict => Some(verdict == Outcome::Pass),
    };
    html! {
        div.panels {
            @if !evaluator.labels.is_empty() {
                div { h4 { "Labels" } (shares(labels, figures.counts.scored())) }
            } @else if let Some(distribution) = distribution {
                div { h4 { "Distribution" } (chart::histogram(&distribution.buckets, passes)) }
            }
            @if !evaluator.unscored.is_empty() {
                div { h4 { "Not scored" } (shares(reasons, figures.counts.total())) }
            }
        }
        (breakdown(evaluator, report.single_target(&spec.name)))
    }
}

/// A labelled bar for each count.
fn shares<'a>(counts: impl Iterator<Item = (&'a str, u64)>, total: u64) -> Markup {
    html! {
        div.shares {
            @for (name, count) in counts {
                @let share = count as f64 / total.max(1) as f64;
                span { (Text(name)) }
                div { i style=(format!("width:{:.1}%", 100.0 * share)) {} }
                b { (integer(count)) }
                small { (percent(share)) }
            }
        }
    }
}

fn breakdown(evaluator: &EvaluatorReport, target: Option<f64>) -> Markup {
    let rows: Vec<_> =
        evaluator.multi_row_breakdowns().flat_map(|breakdown| &breakdown.rows).collect();
    if rows.is_empty() || evaluator.figures.counts.scored() == 0 {
        return Markup::default();
    }
    let (floor, heading) = rate_scale(rows.iter().map(|row| &row.figures), target);
    let rate = |row: usize| chart::rate(&rows[row].figures, target, floor);
    html! {
        h4 { "Breakdown" }
        (table_with(&tables::breakdown(evaluator), |_, _| None, &[(&heading, &rate)]))
    }
}
