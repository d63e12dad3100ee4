//! A score over time, against its objective.

use maud::{Markup, html};

use super::components::menu;
use crate::report::format::html::chart::{self, Axis, Plot, SERIES, TrendPoint};
use crate::report::format::html::link;
use crate::report::format::{count, number, percent, round_percent};
use crate::report::{EvaluatorReport, Point};
use crate::store::Window;
use crate::ui::page_data::{PageData, Trend, TrendStep, timestamp_at};

/// Plots the pass rate, or the mean if there are no verdicts.
///
/// With `can_zoom`, each point links to this view for the time of its step.
pub(super) fn chart(
    data: &PageData<'_>,
    evaluator: &EvaluatorReport,
    trend: &Trend,
    size: (f64, f64),
    can_zoom: bool,
) -> Option<Markup> {
    let is_rate = evaluator.figures.pass_rate.is_some();
    let value = |step: &TrendStep| if is_rate { step.figures.pass_rate } else { step.figures.mean };
    let names = data.split_values();
    let lines: Vec<(&str, &[TrendStep])> = match names.len() {
        0 | 1 => vec![("", &trend.all)],
        _ => names.into_iter().zip(trend.lines.iter().map(Vec::as_slice)).collect(),
    };
    let values = || lines.iter().flat_map(|(_, steps)| steps.iter().filter_map(value));
    let (lowest, targets) = (values().reduce(f64::min)?, data.targets(&evaluator.spec.name));
    let y = match is_rate {
        true => {
            let bands = trend.all.iter().filter_map(|step| Some(step.figures.interval?.low));
            let lowest = bands.filter(|_| lines.len() == 1).fold(lowest, f64::min);
            let ends = [lowest, 0.95, 1.0].into_iter().chain(targets.iter().copied());
            Axis::covering("", ends, round_percent)
        }
        false => Axis::covering("", values(), number),
    };
    let width = data.window.step;
    let mut plot = Plot::new(time_axis(data.window, size.0), y, size);
    for ((name, steps), class) in lines.iter().zip(SERIES) {
        let point = |step: &TrendStep| {
            let (y, start) = (value(step)?, step.start.as_second());
            let (end, range) =
                (timestamp_at(start + width - 1).to_string(), format!("{}s", width - 1));
            let zoom = [("to", Some(end.as_str())), ("range", Some(range.as_str()))];
            Some(TrendPoint {
                point: Point { x: (start + width / 2) as f64, y },
                interval: step.figures.interval.filter(|_| is_rate && lines.len() == 1),
                tooltip: format!(
                    "{name} {}: {} of {}",
                    step.start.strftime("%b %-d %R"),
                    if is_rate { percent(y) } else { number(y) },
                    count(step.figures.counts.scored(), "score")
                ),
                url: can_zoom.then(|| data.selection.url_with(&zoom)),
            })
        };
        plot.trend(&steps.iter().filter_map(point).collect::<Vec<_>>(), width as f64, class);
    }
    targets.into_iter().for_each(|target| plot.level(target));
    Some(plot.into_markup())
}

fn time_axis(Window { from, to, .. }: Window, width: f64) -> Axis {
    const MINUTES: [i64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440, 2880, 10_080];
    let min_gap = (to - from) / (width as i64 / 60);
    let gap = MINUTES.into_iter().map(|it| it * 60).find(|gap| *gap >= min_gap).unwrap_or(min_gap);
    let tick = |time: i64| {
        let format = if time % 86_400 == 0 || gap > 86_400 { "%b %-d" } else { "%R" };
        (time as f64, timestamp_at(time).strftime(format).to_string())
    };
    let ticks = (from + (-from).rem_euclid(gap)..=to).step_by(gap as usize).map(tick);
    Axis { label: String::new(), range: (from as f64, to as f64), ticks: ticks.collect() }
}

/// The legend of the trends, and a menu of the dimensions that they can be split by.
pub(super) fn legend(data: &PageData<'_>, has_objective: bool) -> Markup {
    let names = Some(data.split_values()).filter(|it| it.len() > 1).unwrap_or(vec!["all cases"]);
    let objective = has_objective.then_some(("objective", "level"));
    let dimensions = data.varied_dimensions();
    let url = |dimension| data.selection.url_with(&[("by", Some(dimension))]);
    html! {
        (chart::legend(names.into_iter().zip(SERIES).chain(objective)))
        @if !dimensions.is_empty() {
            (menu("split by", data.split_dimension().unwrap_or("nothing"), false, html! {
                (link(&url(""), "nothing"))
                @for dimension in dimensions { (link(&url(dimension), dimension)) }
            }))
        }
    }
}
