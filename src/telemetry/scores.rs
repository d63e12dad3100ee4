//! The metrics of evaluations. They are plain numbers under one lock, which is taken once for each
//! shipment.
//!
//! Invariant: services and labels come from senders, so their number and length are capped. What is
//! past a cap is counted under [`OVERFLOW`], which keeps totals right.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{Bucket, Counter, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use smallvec::SmallVec;
use strum::{EnumCount, VariantArray};

use crate::model::score::{Evaluation, Outcome, Reason, ScoreSpec, ScoreValue};
use crate::model::trace::Trace;

/// The label value for everything past a cap.
const OVERFLOW: &str = "_other";
const MAX_SERVICES: usize = 200;
const MAX_LABELS: usize = 50;
const MAX_LABEL_BYTES: usize = 200;
/// Most scores lie from 0 to 1, and rating scales end at 5, 10 or 100.
const BUCKETS: [f64; 15] =
    [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 3.0, 5.0, 10.0, 100.0];

const FAMILIES: [(&str, &str, MetricType); 5] = [
    ("evalcol_evaluations_total", "Evaluations by outcome.", MetricType::COUNTER),
    (
        "evalcol_evaluations_weighted_total",
        "Evaluations by outcome, each weighted by 1 over its sampling probability.",
        MetricType::COUNTER,
    ),
    (
        "evalcol_unscored_total",
        "Evaluations that were skipped or ended in an error, by reason.",
        MetricType::COUNTER,
    ),
    ("evalcol_labels_total", "Results that are a class, by class.", MetricType::COUNTER),
    ("evalcol_score", "Results as numbers; a boolean is 1 or 0.", MetricType::HISTOGRAM),
];

/// Separates the parts of a row's key. This byte never occurs in UTF-8.
const KEY_SEPARATOR: u8 = 0xff;

/// Calls a function with a trace's value for each extra label, in order.
type VisitLabelValues = dyn Fn(&Trace, &mut dyn FnMut(&str)) + Send;

/// Extra labels for the metrics of scores.
pub(crate) struct Breakdown {
    /// Their names.
    pub labels: Vec<String>,
    /// The limit on combinations of a service and label values that get their own series.
    pub max_combinations: usize,
    /// Finds their values.
    pub values: Box<VisitLabelValues>,
}

#[derive(Clone, Default)]
pub(super) struct ScoreMetrics(Arc<Mutex<ScoreTable>>);

#[derive(Default)]
struct ScoreTable {
    /// The latest spec under each score name.
    specs: IndexMap<String, &'static ScoreSpec>,
    /// The counts for each of `specs`, keyed by the service and the values of any extra labels.
    /// Combinations beyond the breakdown's limit are counted in the row of the service alone.
    rows: IndexMap<Box<[u8]>, Vec<ScoreCounts>, foldhash::fast::RandomState>,
    /// How many rows are keyed by a service alone.
    services: usize,
    breakdown: Option<Breakdown>,
}

#[derive(Clone, Default)]
struct ScoreCounts {
    outcomes: [u64; Outcome::COUNT],
    weighted: [f64; Outcome::COUNT],
    reasons: [u64; Reason::COUNT],
    /// Not cumulative; the last is for scores above every bound.
    buckets: [u64; BUCKETS.len() + 1],
    sum: f64,
    labels: BTreeMap<Box<str>, u64>,
}

impl ScoreMetrics {
    pub(super) fn declare<'a>(
        &self,
        specs: &[&'static ScoreSpec],
        services: impl IntoIterator<Item = &'a str>,
    ) {
        let mut table = self.0.lock();
        for spec in specs {
            table.spec_index(spec);
        }
        for service in services.into_iter().chain([OVERFLOW]) {
            table.service(service);
        }
    }

    pub(super) fn break_down(&self, breakdown: Breakdown) -> Result<(), &'static str> {
        match self.0.lock().breakdown.replace(breakdown) {
            None => Ok(()),
            Some(_) => Err(
                "`prometheus` exporters serve the same metrics; give only one of them `dimensions`",
            ),
        }
    }

    pub(super) fn count<'a>(&self, cases: impl Iterator<Item = (&'a Trace, &'a [Evaluation])>) {
        let mut table = self.0.lock();
        for (trace, evaluations) in cases {
            let row = table.row(trace);
            let mut next = 0;
            for evaluation in evaluations {
                // Evaluations nearly always come in the order of their specs, which saves hashing the name.
                let is_next = table
                    .specs
                    .get_index(next)
                    .is_some_and(|(_, spec)| std::ptr::eq(*spec, evaluation.spec));
                let index = if is_next { next } else { table.spec_index(evaluation.spec) };
                table.rows[row][index].add(evaluation);
                next = index + 1;
            }
        }
    }
}

impl ScoreTable {
    fn spec_index(&mut self, spec: &'static ScoreSpec) -> usize {
        if let Some((index, _, known)) = self.specs.get_full_mut(&spec.name) {
            *known = spec;
            return index;
        }
        self.rows.values_mut().for_each(|row| row.push(ScoreCounts::default()));
        self.specs.insert_full(spec.name.clone(), spec).0
    }

    fn service(&mut self, name: &str) -> usize {
        if let Some(index) = self.rows.get_index_of(name.as_bytes()) {
            return index;
        }
        if name != OVERFLOW && (self.services > MAX_SERVICES || name.len() > MAX_LABEL_BYTES) {
            return self.service(OVERFLOW);
        }
        self.services += 1;
        self.add_row(name.as_bytes())
    }

    fn row(&mut self, trace: &Trace) -> usize {
        let service = self.service(trace.root().origin().service());
        let (Some(breakdown), Some((name, _))) = (&self.breakdown, self.rows.get_index(service))
        else {
            return service;
        };
        let (mut key, mut is_all_overflow) = (SmallVec::<[u8; 128]>::from_slice(name), true);
        (breakdown.values)(trace, &mut |value| {
            key.push(KEY_SEPARATOR);
            key.extend_from_slice(value.as_bytes());
            is_all_overflow &= value == OVERFLOW;
        });
        let is_full = self.rows.len() - self.services >= breakdown.max_combinations;
        match self.rows.get_index_of(key.as_slice()) {
            Some(index) => index,
            None if is_full || is_all_overflow => service,
            None => self.add_row(&key),
        }
    }

    fn add_row(&mut self, key: &[u8]) -> usize {
        self.rows.insert_full(key.into(), vec![ScoreCounts::default(); self.specs.len()]).0
    }
}

impl ScoreCounts {
    fn add(&mut self, evaluation: &Evaluation) {
        let outcome = evaluation.outcome() as usize;
        self.outcomes[outcome] += 1;
        self.weighted[outcome] += evaluation.weight;
        let score = match &evaluation.result {
            Ok(score) => score,
            Err(unscored) => return self.reasons[unscored.reason as usize] += 1,
        };
        if let Some(number) = score.number() {
            self.buckets[BUCKETS.iter().filter(|&&bound| bound < number).count()] += 1;
            self.sum += number;
        }
        if let ScoreValue::Label(label) = &score.value {
            let fits = self.labels.len() < MAX_LABELS && label.len() <= MAX_LABEL_BYTES;
            let label = if fits || self.labels.contains_key(label) { label } else { OVERFLOW };
            *self.labels.entry(label.into()).or_default() += 1;
        }
    }

    /// Appends the series of these counts to the metrics of each of [`FAMILIES`].
    fn collect(
        &self,
        labels: &[LabelPair],
        [total, weighted, unscored, classes, scores]: &mut [Vec<Metric>; 5],
    ) {
        let counter = |name: &str, value: &str, count: f64| {
            let mut metric = Metric::from_label([labels, &[pair(name, value)]].concat());
            let mut counter = Counter::default();
            counter.set_value(count);
            metric.set_counter(counter);
            metric
        };
        for &outcome in Outcome::VARIANTS {
            total.push(counter("outcome", outcome.into(), self.outcomes[outcome as usize] as f64));
            weighted.push(counter("outcome", outcome.into(), self.weighted[outcome as usize]));
        }
        unscored.extend(
            Reason::VARIANTS
                .iter()
                .zip(self.reasons)
                .map(|(reason, n)| counter("reason", reason.into(), n as f64)),
        );
        classes.extend(
            self.labels.iter().map(|(label, &count)| counter("label", label, count as f64)),
        );
        let mut metric = Metric::from_label(labels.to_vec());
        metric.set_histogram(self.histogram());
        scores.push(metric);
    }

    fn histogram(&self) -> Histogram {
        let buckets = BUCKETS.iter().zip(self.buckets).scan(0, |cumulative, (&bound, count)| {
            *cumulative += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(*cumulative);
            Some(bucket)
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(self.buckets.iter().sum());
        histogram.set_sample_sum(self.sum);
        histogram
    }
}

fn pair(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}

impl Collector for ScoreMetrics {
    fn desc(&self) -> Vec<&Desc> {
        static DESCRIPTIONS: LazyLock<Vec<Desc>> = LazyLock::new(|| {
            let describe = |(name, help, _): (&str, &str, _)| {
                Desc::new(name.into(), help.into(), Vec::new(), <_>::default())
            };
            FAMILIES.into_iter().flat_map(describe).collect()
        });
        DESCRIPTIONS.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        // The table is copied first, so that workers do not wait while the series are built.
        let (specs, rows, extra_labels) = {
            let table = self.0.lock();
            let extra_labels = table.breakdown.as_ref().map(|it| it.labels.clone());
            (table.specs.clone(), table.rows.clone(), extra_labels.unwrap_or_default())
        };
        let mut metrics = <[Vec<Metric>; 5]>::default();
        for (key, row) in &rows {
            let values = key.split(|&byte| byte == KEY_SEPARATOR).map(String::from_utf8_lossy);
            let values = values.chain(std::iter::repeat(OVERFLOW.into()));
            let names = ["service"].into_iter().chain(extra_labels.iter().map(String::as_str));
            let labels: Vec<_> = names.zip(values).map(|(name, it)| pair(name, &it)).collect();
            for (name, counts) in specs.keys().zip(row) {
                counts.collect(&[&[pair("evaluator", name)], &labels[..]].concat(), &mut metrics);
            }
        }
        let families = FAMILIES.into_iter().zip(metrics).map(|((name, help, kind), metrics)| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            family
        });
        families.collect()
    }
}
