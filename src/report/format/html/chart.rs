//! Charts as inline SVG. Colours come from the style sheet, which has a light and a dark theme.

use maud::{Markup, html};

use crate::report::format::Text;
use crate::report::format::numbers::{
    exact_percent, number, percent, percent_beside, percent_range, round_percent,
};
use crate::report::model::round_step;
use crate::report::objective::meets;
use crate::report::{Bucket, Change, Conclusion, Counts, Curve, Figures, Interval, Point};

const WIDTH: f64 = 480.0;
/// The margins around the plotting area, for ticks and labels.
const LEFT: f64 = 56.0;
const RIGHT: f64 = 18.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 42.0;
/// The part of a margin that the label of an axis takes.
const LABEL: f64 = 16.0;

/// The CSS classes that colour the lines of a chart.
pub(crate) const SERIES: [&str; 4] = ["series-0", "series-1", "series-2", "series-3"];

/// One axis of a [`Plot`].
#[derive(Debug, Clone)]
pub(crate) struct Axis {
    pub label: String,
    /// The values at its two ends.
    pub range: (f64, f64),
    /// The values that are marked, each with its text.
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// An axis with round ends that covers `values`, with ticks that `format` labels.
    pub(crate) fn covering(
        label: &str,
        values: impl Iterator<Item = f64>,
        format: fn(f64) -> String,
    ) -> Self {
        let ends = values.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = match ends.unwrap_or((0.0, 1.0)) {
            (low, high) if low < high => (low, high),
            (only, _) => (only - only.abs().max(1.0) / 2.0, only + only.abs().max(1.0) / 2.0),
        };
        let step = round_step(high / 5.0 - low / 5.0);
        let (first, last) = ((low / step + 1e-9).floor(), (high / step - 1e-9).ceil());
        let tick = |index: u8| (first + f64::from(index)) * step;
        let ticks = (0..=((last - first) as u8).min(8)).map(|it| (tick(it), format(tick(it))));
        Self { label: label.into(), range: (first * step, last * step), ticks: ticks.collect() }
    }

    /// How far along the axis `value` is, from 0 to 1.
    fn fraction(&self, value: f64) -> f64 {
        ((value - self.range.0) / (self.range.1 - self.range.0)).clamp(0.0, 1.0)
    }
}

/// One point of a trend.
#[derive(Debug)]
pub(crate) struct TrendPoint {
    pub point: Point,
    /// The heights between which a band is drawn.
    pub interval: Option<Interval>,
    pub tooltip: String,
    /// Where a click on the point leads.
    pub url: Option<String>,
}

/// Two axes with what is drawn on them.
#[derive(Debug)]
pub(crate) struct Plot {
    x: Axis,
    y: Axis,
    size: (f64, f64),
    marks: Vec<Markup>,
    /// The name and the CSS class of each curve.
    legend: Vec<(String, &'static str)>,
}

impl Plot {
    /// An empty plot. It scales to its container, and its text has the normal size at `size`.
    pub(crate) fn new(x: Axis, y: Axis, size: (f64, f64)) -> Self {
        Self { x, y, size, marks: Vec::new(), legend: Vec::new() }
    }

    /// The left and the bottom of the plotting area. An axis with no label needs a smaller margin.
    fn corner(&self) -> (f64, f64) {
        let spare = |axis: &Axis| if axis.label.is_empty() { LABEL } else { 0.0 };
        (LEFT - spare(&self.y), self.size.1 - BOTTOM + spare(&self.x))
    }

    /// The SVG coordinates of `point`.
    fn position(&self, point: Point) -> (f64, f64) {
        let (left, bottom) = self.corner();
        let (width, height) = (self.size.0 - left - RIGHT, bottom - TOP);
        (left + width * self.x.fraction(point.x), TOP + height * (1.0 - self.y.fraction(point.y)))
    }

    /// Draws a line, in the next colour unless it is dashed.
    pub(crate) fn line(&mut self, curve: &Curve) {
        let mut path = String::new();
        for (x, y) in curve.points.iter().map(|&point| self.position(point)) {
            path += &match (path.is_empty(), curve.step) {
                // The empty first stroke shows a lone point as a dot.
                (true, _) => format!("M{x:.1} {y:.1}h0"),
                (false, true) => format!("H{x:.1}V{y:.1}"),
                (false, false) => format!("L{x:.1} {y:.1}"),
            };
        }
        let class = if curve.dashed { "guide" } else { SERIES[self.legend.len() % SERIES.len()] };
        self.marks.push(html! { path.line.(class) d=(path) {} });
        self.legend.push((curve.name.clone(), class));
    }

    /// Draws a line through `points`, with a gap wherever two are more than `step` apart.
    pub(crate) fn trend(&mut self, points: &[TrendPoint], step: f64, class: &str) {
        let runs = points.chunk_by(|a, b| b.point.x - a.point.x <= step);
        let trend = html! { g.(class) { @for run in runs { (self.trend_run(run)) } } };
        self.marks.push(trend);
    }

    /// An unbroken part of a trend: its band, its line and its dots.
    fn trend_run(&self, run: &[TrendPoint]) -> Markup {
        let vertex = |x, y| {
            let (x, y) = self.position(Point { x, y });
            format!("{x:.1},{y:.1} ")
        };
        let intervals = || run.iter().filter_map(|it| Some((it.point.x, it.interval?)));
        let lows = intervals().rev().map(|(x, it)| vertex(x, it.low));
        let band: String = intervals().map(|(x, it)| vertex(x, it.high)).chain(lows).collect();
        let line: String = run.iter().map(|it| vertex(it.point.x, it.point.y)).collect();
        let class = (run.len() == 1).then_some("lone");
        let dot = |it: &TrendPoint| {
            let (x, y) = self.position(it.point);
            html! {
                circle class=[class] cx=(px(x)) cy=(px(y)) r="3" { title { (Text(&it.tooltip)) } }
            }
        };
        html! {
            polygon.band points=(band) {}
            polyline.line.course points=(line) {}
            @for point in run {
                @match &point.url {
                    Some(url) => { a href=(Text(url)) { (dot(point)) } }
                    None => (dot(point)),
                }
            }
        }
    }

    /// Draws a dashed line right across, at the height of `value`.
    pub(crate) fn level(&mut self, value: f64) {
        let [(left, y), (right, _)] =
            [self.x.range.0, self.x.range.1].map(|x| self.position(Point { x, y: value }));
        self.marks.push(html! { path.level d=(format!("M{left:.1} {y:.1}H{right:.1}")) {} });
    }

    /// Fills the box between the bottom left and the top right corner.
    fn bar(&mut self, corners: [Point; 2], class: &str, tooltip: &str) {
        let [(left, bottom), (right, top)] = corners.map(|corner| self.position(corner));
        let [x, y, width, height] = [left, top, right - left, bottom - top].map(px);
        self.marks.push(html! {
            rect.(class) x=(x) y=(y) width=(width) height=(height) rx="2" { title { (tooltip) } }
        });
    }

    /// The chart, with a legend if it has several curves.
    pub(crate) fn into_markup(self) -> Markup {
        let ((width, height), (left, bottom)) = (self.size, self.corner());
        let right = width - RIGHT;
        let (centre, middle) = ((left + right) / 2.0, (TOP + bottom) / 2.0);
        let name = match self.x.label.as_str() {
            "" => "Trend".to_owned(),
            x_label => format!("{} by {x_label}", self.y.label),
        };
        html! {
            svg.plot viewBox={ "0 0 " (width) " " (height) } role="img" aria-label=(Text(name)) {
                @for (value, label) in &self.y.ticks {
                    @let (_, y) = self.position(Point { x: 0.0, y: *value });
                    path.grid d=(format!("M{left} {y:.1}H{right}")) {}
                    text x=(left - 8.0) y=(px(y)) dy="4" text-anchor="end" { (label) }
                }
                @for (value, label) in &self.x.ticks {
                    @let (x, _) = self.position(Point { x: *value, y: 0.0 });
                    text x=(px(x)) y=(bottom) dy="17" { (label) }
                }
                @for mark in &self.marks { (mark) }
                text x=(centre) y=(height) dy="-4" { (Text(&self.x.label)) }
                text transform={ "translate(11 " (middle) ") rotate(-90)" } {
                    (Text(&self.y.label))
                }
            }
            @if self.legend.len() > 1 {
                (legend(self.legend.iter().map(|(name, class)| (name.as_str(), *class))))
            }
        }
    }
}

/// A coordinate, rounded to a tenth of a pixel.
fn px(coordinate: f64) -> String {
    format!("{coordinate:.1}")
}

/// The name of each line, beside a sample drawn with its CSS class.
pub(crate) fn legend<'a>(entries: impl Iterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { div.legend { @for (name, class) in entries { span { i.(class) {} (Text(name)) } } } }
}

/// A plot of curves. Its vertical axis covers 0 to 1, and its horizontal one covers `x_covers`.
pub(crate) fn curves(x_label: &str, y_label: &str, curves: &[Curve], x_covers: &[f64]) -> Markup {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let x =
        Axis::covering(x_label, points().map(|it| it.x).chain(x_covers.iter().copied()), number);
    let y = Axis::covering(y_label, points().map(|it| it.y).chain([0.0, 1.0]), number);
    let mut plot = Plot::new(x, y, (WIDTH, 280.0));
    curves.iter().for_each(|curve| plot.line(curve));
    plot.into_markup()
}

/// A bar for each bucket; `passes` says which are on the good side of a threshold.
pub(crate) fn histogram(buckets: &[Bucket], passes: impl Fn(f64) -> Option<bool>) -> Markup {
    let is_points = buckets.iter().all(|bucket| bucket.low == bucket.high);
    let tick = |(index, bucket): (usize, &Bucket)| {
        (index as f64 + if is_points { 0.5 } else { 0.0 }, number(bucket.low))
    };
    let mut ticks: Vec<_> = buckets.iter().enumerate().map(tick).collect();
    let end = buckets.last().filter(|_| !is_points);
    ticks.extend(end.map(|last| (buckets.len() as f64, number(last.high))));
    let every = ticks.len().div_ceil(7).max(1);
    let ticks = ticks.into_iter().step_by(every).collect();
    let x = Axis { label: "Score".into(), range: (0.0, buckets.len() as f64), ticks };
    let shares = buckets.iter().map(|bucket| bucket.share).chain([0.0]);
    let y = Axis::covering("Share", shares, round_percent);
    let mut plot = Plot::new(x, y, (WIDTH, 200.0));
    for (bucket, left) in buckets.iter().zip((0..).map(f64::from)) {
        let Bucket { low, high, share } = *bucket;
        let (range, gap) = match is_points {
            true => (number(low), 0.2),
            false => (format!("{} to {}", number(low), number(high)), 0.04),
        };
        let class = match [low, high.next_down().max(low)].map(&passes) {
            [Some(true), Some(true)] => "good",
            [Some(false), Some(false)] => "bad",
            _ => "series-0",
        };
        let corners = [Point { x: left + gap, y: 0.0 }, Point { x: left + 1.0 - gap, y: share }];
        plot.bar(corners, class, &format!("{range}: {}", percent(share)));
    }
    plot.into_markup()
}

/// The pass rate as a dot within its interval, on a track from `floor` to 100% that marks `target`.
pub(crate) fn rate(figures: &Figures, target: Option<f64>, floor: f64) -> Markup {
    let Some((rate, interval)) = figures.pass_rate.zip(figures.interval) else {
        return Markup::default();
    };
    let x = |share: f64| 5.0 + 130.0 * ((share - floor) / (1.0 - floor)).clamp(0.0, 1.0);
    let class =
        target.map_or("series-0", |target| if meets(rate, target) { "good" } else { "bad" });
    let mark = target.map(|target| px(x(target)));
    html! {
        svg.rate.(class) viewBox="0 0 140 16" role="img" {
            title {
                (percent_beside(rate, target)) " (" (percent_range(interval)) ")"
                @if let Some(target) = target { ", objective " (exact_percent(target)) }
            }
            (track([interval.low, rate, interval.high].map(x), mark.as_deref()))
        }
    }
}

/// A change as a dot within its interval, on a track from `-extent` to `extent`.
pub(crate) fn change(change: &Change, extent: f64) -> Markup {
    let Some((difference, interval)) = change.change.zip(change.interval) else {
        return Markup::default();
    };
    let x = |difference: f64| 70.0 + 65.0 * difference / extent;
    let class = match change.verdict {
        Conclusion::Regressed => "bad",
        Conclusion::Improved => "good",
        _ => "muted",
    };
    html! {
        svg.rate.(class) viewBox="0 0 140 16" aria-hidden="true" {
            (track([interval.low, difference, interval.high].map(x), Some("70")))
        }
    }
}

/// A horizontal track with a dot, an interval around it, and a vertical line at `mark`.
fn track([low, dot, high]: [f64; 3], mark: Option<&str>) -> Markup {
    html! {
        path.track d="M5 8H135" {}
        path.range d={ "M" (px(low)) " 8H" (px(high)) } {}
        @if let Some(x) = mark { path.target d={ "M" (x) " 1v14" } {} }
        circle cx=(px(dot)) cy="8" r="3.5" {}
    }
}

/// One bar, divided among the outcomes.
pub(crate) fn outcomes(counts: &Counts) -> Markup {
    let segments = [
        ("good", "pass", counts.pass),
        ("bad", "fail", counts.fail),
        ("series-0", "measured", counts.measured),
        ("warning", "error", counts.error),
        ("idle", "skipped", counts.skipped),
    ];
    html! {
        div.outcomes {
            @for (class, name, count) in segments {
                @if count > 0 {
                    i.(class) style={ "flex:" (count) } title={ (count) " " (name) } {}
                }
            }
        }
    }
}
