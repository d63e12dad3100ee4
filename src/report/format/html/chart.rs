//! Charts as inline SVG. Colours come from the style sheet, so each follows light and dark.

use crate::report::format::words::{
    exact_percent, markup, number, percent, percent_beside, percent_range, round_percent,
};
use crate::report::model::round_step;
use crate::report::objective::meets;
use crate::report::{Bucket, Change, Counts, Curve, Figures, Interval, Point, Verdict};

const WIDTH: f64 = 480.0;
/// The room around the plotting area, for ticks and labels.
const LEFT: f64 = 56.0;
const RIGHT: f64 = 18.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 42.0;
const LABEL: f64 = 16.0;

/// One axis of a [`Plot`].
#[derive(Debug, Clone)]
pub(crate) struct Axis {
    /// What it shows.
    pub label: String,
    /// The values at its two ends.
    pub range: (f64, f64),
    /// The values that are marked, each with its text.
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// An axis with round ends that covers `values`, whose ticks `name` writes.
    pub(crate) fn covering(
        label: &str,
        values: impl Iterator<Item = f64>,
        name: fn(f64) -> String,
    ) -> Self {
        let ends = values.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = match ends.unwrap_or((0.0, 1.0)) {
            (low, high) if low < high => (low, high),
            (only, _) => (only - only.abs().max(1.0) / 2.0, only + only.abs().max(1.0) / 2.0),
        };
        let step = round_step(high / 5.0 - low / 5.0);
        let (first, last) = ((low / step + 1e-9).floor(), (high / step - 1e-9).ceil());
        let tick = |index: u8| (first + f64::from(index)) * step;
        let ticks = (0..=((last - first) as u8).min(8)).map(|it| (tick(it), name(tick(it))));
        Self { label: label.into(), range: (first * step, last * step), ticks: ticks.collect() }
    }

    fn share(&self, value: f64) -> f64 {
        ((value - self.range.0) / (self.range.1 - self.range.0)).clamp(0.0, 1.0)
    }
}

/// One point of a trend.
#[derive(Debug)]
pub(crate) struct Reading {
    /// Where it is.
    pub point: Point,
    /// The heights between which a band is drawn.
    pub interval: Option<Interval>,
    /// What it is, in words.
    pub tooltip: String,
    /// Where a click on it leads.
    pub link: Option<String>,
}

/// Two axes with what is drawn on them.
#[derive(Debug)]
pub(crate) struct Plot {
    x: Axis,
    y: Axis,
    size: (f64, f64),
    marks: String,
    legend: Vec<String>,
}

impl Plot {
    /// An empty plot. It scales to its container; `size` is that at which its text has the normal size.
    pub(crate) fn new(x: Axis, y: Axis, size: (f64, f64)) -> Self {
        Self { x, y, size, marks: String::new(), legend: Vec::new() }
    }

    /// The left and the bottom of the plotting area. An axis with no label needs less room.
    fn corner(&self) -> (f64, f64) {
        let spare = |axis: &Axis| if axis.label.is_empty() { LABEL } else { 0.0 };
        (LEFT - spare(&self.y), self.size.1 - BOTTOM + spare(&self.x))
    }

    fn place(&self, point: Point) -> (f64, f64) {
        let (left, bottom) = self.corner();
        let (width, height) = (self.size.0 - left - RIGHT, bottom - TOP);
        (left + width * self.x.share(point.x), TOP + height * (1.0 - self.y.share(point.y)))
    }

    /// Draws a line, in the next colour unless it is dashed.
    pub(crate) fn line(&mut self, curve: &Curve) {
        let mut path = String::new();
        for (x, y) in curve.points.iter().map(|&point| self.place(point)) {
            path += &match (path.is_empty(), curve.step) {
                // The empty first stroke shows a lone point as a dot.
                (true, _) => format!("M{x:.1} {y:.1}h0"),
                (false, true) => format!("H{x:.1}V{y:.1}"),
                (false, false) => format!("L{x:.1} {y:.1}"),
            };
        }
        let class =
            if curve.dashed { "guide".into() } else { format!("series-{}", self.legend.len() % 4) };
        self.marks += &format!(r#"<path class="line {class}" d="{path}"/>"#);
        self.legend.push(format!(r#"<span><i class="{class}"></i>{}</span>"#, markup(&curve.name)));
    }

    /// Draws a line through `readings`, with a gap wherever two are more than `step` apart.
    pub(crate) fn trend(&mut self, readings: &[Reading], step: f64, class: &str) {
        let at = |x, y| {
            let (x, y) = self.place(Point { x, y });
            format!("{x:.1},{y:.1} ")
        };
        let mut marks = format!(r#"<g class="{class}">"#);
        for run in readings.chunk_by(|a, b| b.point.x - a.point.x <= step) {
            let banded = || run.iter().filter_map(|it| Some((it.point.x, it.interval?)));
            let lows = banded().rev().map(|(x, it)| at(x, it.low));
            let band: String = banded().map(|(x, it)| at(x, it.high)).chain(lows).collect();
            let line: String = run.iter().map(|it| at(it.point.x, it.point.y)).collect();
            marks += &format!(
                r#"<polygon class="band" points="{band}"/><polyline class="line course" points="{line}"/>"#
            );
            let lone = if run.len() == 1 { r#" class="lone""# } else { "" };
            for Reading { point, tooltip, link, .. } in run {
                let ((x, y), tooltip) = (self.place(*point), markup(tooltip));
                let dot = format!(
                    r#"<circle{lone} cx="{x:.1}" cy="{y:.1}" r="3"><title>{tooltip}</title></circle>"#
                );
                marks += &match link {
                    Some(link) => format!(r#"<a href="{}">{dot}</a>"#, markup(link)),
                    None => dot,
                };
            }
        }
        self.marks += &(marks + "</g>");
    }

    /// Draws a dashed line right across, at the height of `value`.
    pub(crate) fn level(&mut self, value: f64) {
        let [(left, y), (right, _)] =
            [self.x.range.0, self.x.range.1].map(|x| self.place(Point { x, y: value }));
        self.marks += &format!(r#"<path class="level" d="M{left:.1} {y:.1}H{right:.1}"/>"#);
    }

    /// Fills the box between two corners, with a tooltip.
    pub(crate) fn fill(&mut self, corners: [Point; 2], class: &'static str, tooltip: &str) {
        let [(left, bottom), (right, top)] = corners.map(|corner| self.place(corner));
        self.marks += &format!(
            r#"<rect class="{class}" x="{left:.1}" y="{top:.1}" width="{:.1}" height="{:.1}" rx="2"><title>{}</title></rect>"#,
            right - left,
            bottom - top,
            markup(tooltip)
        );
    }

    /// The chart, with a legend if it has several lines.
    pub(crate) fn into_html(self) -> String {
        let ((width, height), mut grid) = (self.size, String::new());
        let (right, (left, bottom)) = (width - RIGHT, self.corner());
        for (value, text) in &self.y.ticks {
            let ((_, y), text) = (self.place(Point { x: 0.0, y: *value }), markup(text));
            grid += &format!(
                r#"<path class="grid" d="M{left} {y:.1}H{right}"/><text x="{}" y="{y:.1}" dy="4" text-anchor="end">{text}</text>"#,
                left - 8.0
            );
        }
        for (value, text) in &self.x.ticks {
            let ((x, _), text) = (self.place(Point { x: *value, y: 0.0 }), markup(text));
            grid += &format!(r#"<text x="{x:.1}" y="{bottom}" dy="17">{text}</text>"#);
        }
        let (x_label, y_label) = (markup(&self.x.label), markup(&self.y.label));
        let (centre, middle) = ((left + right) / 2.0, (TOP + bottom) / 2.0);
        let name = match x_label.is_empty() {
            true => "Trend".to_owned(),
            false => format!("{y_label} by {x_label}"),
        };
        let legend = match self.legend.as_slice() {
            [] | [_] => String::new(),
            entries => format!(r#"<div class="legend">{}</div>"#, entries.concat()),
        };
        format!(
            r#"<svg class="plot" viewBox="0 0 {width} {height}" role="img" aria-label="{name}">{grid}{}<text x="{centre}" y="{height}" dy="-4">{x_label}</text><text transform="translate(11 {middle}) rotate(-90)">{y_label}</text></svg>{legend}"#,
            self.marks
        )
    }
}

/// Curves whose vertical axis goes from 0 to 1.
pub(crate) fn curves(x_label: &str, y_label: &str, curves: &[Curve], x_also: &[f64]) -> String {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let x = Axis::covering(x_label, points().map(|it| it.x).chain(x_also.iter().copied()), number);
    let y = Axis::covering(y_label, points().map(|it| it.y).chain([0.0, 1.0]), number);
    let mut plot = Plot::new(x, y, (WIDTH, 280.0));
    curves.iter().for_each(|curve| plot.line(curve));
    plot.into_html()
}

/// A bar for each bucket; `passes` says which are on the good side of a threshold.
pub(crate) fn histogram(buckets: &[Bucket], passes: impl Fn(f64) -> Option<bool>) -> String {
    let is_points = buckets.iter().all(|bucket| bucket.low == bucket.high);
    let place = |(index, bucket): (usize, &Bucket)| {
        (index as f64 + if is_points { 0.5 } else { 0.0 }, number(bucket.low))
    };
    let mut ticks: Vec<_> = buckets.iter().enumerate().map(place).collect();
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
        plot.fill(corners, class, &format!("{range}: {}", percent(share)));
    }
    plot.into_html()
}

/// The pass rate as a dot within its interval, on a track from `floor` to 100%, with a mark at `target`.
pub(crate) fn rate(figures: &Figures, target: Option<f64>, floor: f64) -> String {
    let Some((rate, interval)) = figures.pass_rate.zip(figures.interval) else {
        return String::new();
    };
    let place = |share: f64| 5.0 + 130.0 * ((share - floor) / (1.0 - floor)).clamp(0.0, 1.0);
    let mut tooltip = format!("{} ({})", percent_beside(rate, target), percent_range(interval));
    let mut mark = String::new();
    if let Some(target) = target {
        tooltip += &format!(", objective {}", exact_percent(target));
        mark = format!(r#"<path class="target" d="M{:.1} 1v14"/>"#, place(target));
    }
    let class =
        target.map_or("series-0", |target| if meets(rate, target) { "good" } else { "bad" });
    let [low, dot, high] = [interval.low, rate, interval.high].map(place);
    format!(
        r#"<svg class="rate {class}" viewBox="0 0 140 16" role="img"><title>{tooltip}</title><path class="track" d="M5 8H135"/><path class="range" d="M{low:.1} 8H{high:.1}"/>{mark}<circle cx="{dot:.1}" cy="8" r="3.5"/></svg>"#
    )
}

/// A change as a dot within its interval, on a track that goes as far as `reach` from no change.
pub(crate) fn change(change: &Change, reach: f64) -> String {
    let Some((step, interval)) = change.change.zip(change.interval) else { return String::new() };
    let [low, dot, high] = [interval.low, step, interval.high].map(|it| 70.0 + 65.0 * it / reach);
    let class = match change.verdict {
        Verdict::Regressed => "bad",
        Verdict::Improved => "good",
        _ => "muted",
    };
    format!(
        r#"<svg class="rate {class}" viewBox="0 0 140 16" aria-hidden="true"><path class="track" d="M5 8H135"/><path class="range" d="M{low:.1} 8H{high:.1}"/><path class="target" d="M70 1v14"/><circle cx="{dot:.1}" cy="8" r="3.5"/></svg>"#
    )
}

/// One bar, divided among the outcomes.
pub(crate) fn outcomes(counts: &Counts) -> String {
    let parts = [
        ("good", "pass", counts.pass),
        ("bad", "fail", counts.fail),
        ("series-0", "measured", counts.measured),
        ("warning", "error", counts.error),
        ("idle", "skipped", counts.skipped),
    ];
    let part = |(class, name, count): (&str, &str, u64)| {
        format!(r#"<i class="{class}" style="flex:{count}" title="{count} {name}"></i>"#)
    };
    let parts: String = parts.into_iter().filter(|part| part.2 > 0).map(part).collect();
    format!(r#"<div class="outcomes">{parts}</div>"#)
}
