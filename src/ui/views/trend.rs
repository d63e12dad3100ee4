//! A score over time, against its objective.

use super::anchor;
use super::frame::menu;
use crate::report::format::html::chart::{Axis, Plot, Reading};
use crate::report::format::{count, markup, number, percent, round_percent};
use crate::report::{EvaluatorReport, Point};
use crate::store::Window;
use crate::ui::page_data::{PageData, Step, Trend, second};

const SERIES: [&str; 4] = ["series-0", "series-1", "series-2", "series-3"];

/// The pass rate or, without verdicts, the mean. With `can_zoom`, each step links to itself.
pub(super) fn chart(
    scene: &PageData<'_>,
    evaluator: &EvaluatorReport,
    trend: &Trend,
    size: (f64, f64),
    can_zoom: bool,
) -> Option<String> {
    let is_rate = evaluator.figures.pass_rate.is_some();
    let value = |step: &Step| if is_rate { step.figures.pass_rate } else { step.figures.mean };
    let names = scene.lines();
    let lines: Vec<(&str, &[Step])> = match names.len() {
        0 | 1 => vec![("", &trend.all)],
        _ => names.into_iter().zip(trend.lines.iter().map(Vec::as_slice)).collect(),
    };
    let values = || lines.iter().flat_map(|(_, steps)| steps.iter().filter_map(value));
    let (lowest, targets) = (values().reduce(f64::min)?, scene.targets(&evaluator.spec.name));
    let y = match is_rate {
        true => {
            let bands = trend.all.iter().filter_map(|step| Some(step.figures.interval?.low));
            let lowest = bands.filter(|_| lines.len() == 1).fold(lowest, f64::min);
            let ends = [lowest, 0.95, 1.0].into_iter().chain(targets.iter().copied());
            Axis::covering("", ends, round_percent)
        }
        false => Axis::covering("", values(), number),
    };
    let Window { step: width, .. } = scene.window;
    let mut plot = Plot::new(time_axis(scene.window, size.0), y, size);
    for ((name, steps), class) in lines.iter().zip(SERIES) {
        let reading = |step: &Step| {
            let (y, start) = (value(step)?, step.start.as_second());
            let (end, range) = (second(start + width - 1).to_string(), format!("{}s", width - 1));
            let zoom = [("to", Some(end.as_str())), ("range", Some(range.as_str()))];
            Some(Reading {
                point: Point { x: (start + width / 2) as f64, y },
                interval: step.figures.interval.filter(|_| is_rate && lines.len() == 1),
                tooltip: format!(
                    "{name} {}: {} of {}",
                    step.start.strftime("%b %-d %R"),
                    if is_rate { percent(y) } else { number(y) },
                    count(step.figures.counts.scored(), "score")
                ),
                link: can_zoom.then(|| scene.selection.changed(&zoom)),
            })
        };
        plot.trend(&steps.iter().filter_map(reading).collect::<Vec<_>>(), width as f64, class);
    }
    targets.into_iter().for_each(|target| plot.level(target));
    Some(plot.into_html())
}

fn time_axis(Window { from, to, .. }: Window, width: f64) -> Axis {
    const MINUTES: [i64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440, 2880, 10_080];
    let least = (to - from) / (width as i64 / 60);
    let gap = MINUTES.into_iter().map(|it| it * 60).find(|gap| *gap >= least).unwrap_or(least);
    let tick = |time: i64| {
        let form = if time % 86_400 == 0 || gap > 86_400 { "%b %-d" } else { "%R" };
        (time as f64, second(time).strftime(form).to_string())
    };
    let ticks = (from + (-from).rem_euclid(gap)..=to).step_by(gap as usize).map(tick);
    Axis { label: String::new(), range: (from as f64, to as f64), ticks: ticks.collect() }
}

/// Which colour is which, and the menu of what trends are split by.
pub(super) fn legend(scene: &PageData<'_>, has_objective: bool) -> String {
    let entry = |(name, class): (&str, &str)| {
        format!(r#"<span><i class="{class}"></i>{}</span>"#, markup(name))
    };
    let names = Some(scene.lines()).filter(|names| names.len() > 1).unwrap_or(vec!["all cases"]);
    let objective = has_objective.then_some(("objective", "level"));
    let entries: String = names.into_iter().zip(SERIES).chain(objective).map(entry).collect();
    let link = |name: &str, text| anchor(&scene.selection.changed(&[("by", Some(name))]), text);
    let names = scene.choices.keys().filter(|name| scene.values(name).len() > 1);
    let links: String = names.map(|name| link(name, name)).collect();
    let split = match links.is_empty() {
        true => links,
        false => menu(
            "split by",
            scene.split().unwrap_or("nothing"),
            false,
            &(link("", "nothing") + &links),
        ),
    };
    format!(r#"<div class="legend">{entries}</div>{split}"#)
}
