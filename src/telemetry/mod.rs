//! evalcol's own Prometheus metrics.
//!
//! Invariant: they outlive any one config, so a reload resets no counter.

mod readiness;
mod scores;
mod throttle;

use std::borrow::Cow;

use indexmap::IndexMap;
use prometheus::core::Collector;
use prometheus::proto::{Metric, MetricFamily};
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

pub(crate) use self::readiness::Readiness;
pub(crate) use self::scores::Breakdown;
use self::scores::ScoreMetrics;
pub(crate) use self::throttle::Throttle;
use crate::model::score::{Evaluation, ScoreSpec};
use crate::model::trace::Trace;

/// The registry, and the metrics that more than one stage touches. A stage registers its own with `register`.
pub struct Telemetry {
    registry: Registry,
    scores: ScoreMetrics,
    scores_shed: IntCounterVec,
}

impl Default for Telemetry {
    fn default() -> Self {
        let registry = Registry::new();
        let help = "Evaluations that an exporter of scores alone was too far behind to take.";
        let scores_shed =
            register(&registry, counters("evalcol_scores_shed_total", help, &["exporter"]));
        Self { registry, scores: ScoreMetrics::default(), scores_shed }
    }
}

impl Telemetry {
    /// Adds a metric, whose name must be new.
    pub(crate) fn register<M: Collector + Clone + 'static>(&self, metric: M) -> M {
        register(&self.registry, metric)
    }

    /// Adds a counter.
    pub(crate) fn counter(&self, name: &'static str, help: &'static str) -> IntCounter {
        self.counters(name, help, &[]).with_label_values::<&str>(&[])
    }

    /// Adds a counter with labels.
    pub(crate) fn counters(
        &self,
        name: &'static str,
        help: &'static str,
        labels: &[&'static str],
    ) -> IntCounterVec {
        self.register(counters(name, help, labels))
    }

    /// Adds a gauge.
    pub(crate) fn gauge(&self, name: &'static str, help: &'static str) -> IntGauge {
        self.register(IntGauge::new(name, help).expect("metric names are valid literals"))
    }

    /// Every metric in the Prometheus text format, in chunks. Scores can have millions of series, so
    /// theirs are written only as the chunks are asked for.
    pub(crate) fn text(&self) -> impl Iterator<Item = String> + use<> {
        let registered = prometheus::TextEncoder::new().encode_to_string(&self.registry.gather());
        registered.into_iter().chain(self.scores.text())
    }

    /// The whole of [`Telemetry::text`].
    #[cfg(test)]
    pub(crate) fn render(&self) -> String {
        self.text().collect()
    }

    /// Every counter and gauge as it is now, except for those of scores.
    pub(crate) fn snapshot(&self) -> MetricsSnapshot {
        MetricsSnapshot(self.registry.gather())
    }

    /// Passes each class through `mask` before it becomes a label.
    pub(crate) fn mask_classes(&self, mask: fn(&str) -> Cow<'_, str>) {
        self.scores.mask_classes(mask);
    }

    /// Adds labels to the metrics of scores. Call it before any evaluation is counted.
    pub(crate) fn break_down_scores(&self, breakdown: Breakdown) -> Result<(), &'static str> {
        self.scores.break_down(breakdown)
    }

    /// Starts the series of these scores at zero, for `services` and for each service seen from now on.
    pub(crate) fn declare_scores<'a>(
        &self,
        specs: &[&'static ScoreSpec],
        services: impl IntoIterator<Item = &'a str>,
    ) {
        self.scores.declare(specs, services);
    }

    /// Counts the evaluations of some cases.
    pub(crate) fn count_evaluations<'a>(
        &self,
        cases: impl Iterator<Item = (&'a Trace, &'a [Evaluation])>,
    ) {
        self.scores.count(cases);
    }

    /// Counts evaluations that `exporter` will never see.
    pub(crate) fn count_shed(&self, exporter: &str, evaluations: usize) {
        self.scores_shed.with_label_values(&[exporter]).inc_by(evaluations as u64);
    }
}

/// The counters and gauges at one moment, as whole numbers.
pub(crate) struct MetricsSnapshot(Vec<MetricFamily>);

impl MetricsSnapshot {
    /// The sum of a metric's series, if it has any.
    pub(crate) fn sum(&self, metric: &str) -> Option<u64> {
        self.series(metric).map(|(_, value)| value).reduce(|sum, value| sum + value)
    }

    /// The sum of a metric's series for each value of `label`.
    pub(crate) fn by(&self, metric: &str, label: &str) -> IndexMap<&str, u64> {
        let mut sums = IndexMap::new();
        for (series, value) in self.series(metric) {
            let pair = series.get_label().iter().find(|pair| pair.name() == label);
            *sums.entry(pair.map_or("", |pair| pair.value())).or_default() += value;
        }
        sums
    }

    fn series<'a>(&'a self, metric: &str) -> impl Iterator<Item = (&'a Metric, u64)> + use<'a> {
        let family = self.0.iter().find(|family| family.name() == metric);
        let value =
            |it: &Metric| (it.get_counter().get_value() + it.get_gauge().get_value()) as u64;
        family.into_iter().flat_map(MetricFamily::get_metric).map(move |it| (it, value(it)))
    }
}

fn counters(name: &'static str, help: &'static str, labels: &[&'static str]) -> IntCounterVec {
    IntCounterVec::new(Opts::new(name, help), labels)
        .expect("metric and label names are valid literals")
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> M {
    registry.register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}
