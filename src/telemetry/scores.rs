//! The metrics of evaluations. They are plain numbers under one lock, which is taken once for each
//! shipment.
//!
//! Invariant: services and labels come from senders, so their number and length are capped. What is
//! past a cap is counted under [`OVERFLOW`], which keeps totals right.
//! Invariant: a scrape takes the same memory however many series there are.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use strum::{EnumCount, IntoStaticStr, VariantArray};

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
/// A scrape holds about this much text at a time.
const CHUNK_BYTES: usize = 32 << 10;

/// A metric of scores. Its text is its name.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
enum Family {
    #[strum(serialize = "evalcol_evaluations_total")]
    Evaluations,
    #[strum(serialize = "evalcol_evaluations_weighted_total")]
    Weighted,
    #[strum(serialize = "evalcol_unscored_total")]
    Unscored,
    #[strum(serialize = "evalcol_labels_total")]
    Labels,
    #[strum(serialize = "evalcol_score")]
    Score,
}

impl Family {
    fn header(self) -> String {
        let help = match self {
            Self::Evaluations => "Evaluations by outcome.",
            Self::Weighted => {
                "Evaluations by outcome, each weighted by 1 over its sampling probability."
            }
            Self::Unscored => "Evaluations that were skipped or ended in an error, by reason.",
            Self::Labels => "Results that are a class, by class.",
            Self::Score => "Results as numbers; a boolean is 1 or 0.",
        };
        let kind = if matches!(self, Self::Score) { "histogram" } else { "counter" };
        let name: &str = self.into();
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
    }
}

/// Separates the parts of a row's key. This byte never occurs in UTF-8.
const KEY_SEPARATOR: u8 = 0xff;

/// Calls a function with a trace's value for each extra label, in order.
type VisitLabelValues = dyn Fn(&Trace, &mut dyn FnMut(&str)) + Send;

/// Hides what the name of a class may not show.
pub(super) type Mask = fn(&str) -> Cow<'_, str>;

/// Extra labels for the metrics of scores.
pub(crate) struct Breakdown {
    /// Their names.
    pub labels: Vec<String>,
    /// The limit on combinations of a service and label values that get their own series.
    pub max_combinations: usize,
    /// The most memory that the counts may take before no further combination gets series.
    pub max_bytes: usize,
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
    mask: Option<Mask>,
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

    pub(super) fn mask_classes(&self, mask: Mask) {
        self.0.lock().mask = Some(mask);
    }

    pub(super) fn break_down(&self, breakdown: Breakdown) -> Result<(), &'static str> {
        match self.0.lock().breakdown.replace(breakdown) {
            None => Ok(()),
            Some(_) => Err(
                "`prometheus` exporters serve the same metrics; give only one of them `dimensions`",
            ),
        }
    }

    /// The series in the Prometheus text format, in chunks that are written as they are asked for.
    pub(super) fn text(&self) -> impl Iterator<Item = String> + use<> {
        let metrics = self.clone();
        Family::VARIANTS.iter().flat_map(move |&family| FamilyText {
            metrics: metrics.clone(),
            family,
            row: 0,
            spec: 0,
            has_header: false,
        })
    }

    pub(super) fn count<'a>(&self, cases: impl Iterator<Item = (&'a Trace, &'a [Evaluation])>) {
        let mut table = self.0.lock();
        let mask = table.mask;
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
                table.rows[row][index].add(evaluation, mask);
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
        let is_full = self.rows.len() - self.services >= breakdown.max_combinations
            || self.rows.len() * self.specs.len() * size_of::<ScoreCounts>() >= breakdown.max_bytes;
        match self.rows.get_index_of(key.as_slice()) {
            Some(index) => index,
            None if is_full || is_all_overflow => service,
            None => self.add_row(&key),
        }
    }

    /// The labels of the score at index `spec`, in the row with this `key`.
    fn labels(&self, key: &[u8], spec: usize) -> String {
        let mut labels = String::new();
        write_label("evaluator", &self.specs[spec].name, &mut labels);
        let values = key.split(|&byte| byte == KEY_SEPARATOR).map(String::from_utf8_lossy);
        let extra = self.breakdown.iter().flat_map(|it| &it.labels).map(String::as_str);
        let names = ["service"].into_iter().chain(extra);
        for (name, value) in names.zip(values.chain(std::iter::repeat(OVERFLOW.into()))) {
            write_label(name, &value, &mut labels);
        }
        labels
    }

    fn add_row(&mut self, key: &[u8]) -> usize {
        self.rows.insert_full(key.into(), vec![ScoreCounts::default(); self.specs.len()]).0
    }
}

impl ScoreCounts {
    fn add(&mut self, evaluation: &Evaluation, mask: Option<Mask>) {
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
            self.add_label(label, mask);
        }
    }

    fn add_label(&mut self, label: &str, mask: Option<Mask>) {
        // A known label has been through the masks, so only a new one is scanned.
        if let Some(count) = self.labels.get_mut(label) {
            return *count += 1;
        }
        let label = if label.len() <= MAX_LABEL_BYTES { label } else { OVERFLOW };
        let label = mask.map_or(label.into(), |mask| mask(label));
        let fits = self.labels.len() < MAX_LABELS || self.labels.contains_key(&*label);
        *self.labels.entry(if fits { &*label } else { OVERFLOW }.into()).or_default() += 1;
    }

    /// Appends the series that these counts have in `family`. Each starts with `labels`.
    fn write(&self, family: Family, labels: &str, out: &mut String) {
        let name: &str = family.into();
        let mut series = |suffix: &str, label: Option<(&str, &str)>, value: &dyn Display| {
            out.extend([name, suffix, "{", labels]);
            if let Some((name, value)) = label {
                write_label(name, value, out);
            }
            _ = writeln!(out, "}} {value}");
        };
        let outcomes = Outcome::VARIANTS.iter().map(|it| Some(("outcome", it.into())));
        match family {
            Family::Evaluations => {
                outcomes.zip(self.outcomes).for_each(|(label, count)| series("", label, &count));
            }
            Family::Weighted => {
                outcomes.zip(self.weighted).for_each(|(label, count)| series("", label, &count));
            }
            Family::Unscored => {
                for (reason, count) in Reason::VARIANTS.iter().zip(self.reasons) {
                    series("", Some(("reason", reason.into())), &count);
                }
            }
            Family::Labels => {
                self.labels.iter().for_each(|(it, count)| series("", Some(("label", it)), count));
            }
            Family::Score => {
                static BOUNDS: LazyLock<Vec<String>> = LazyLock::new(|| {
                    BUCKETS.iter().map(f64::to_string).chain(["+Inf".to_owned()]).collect()
                });
                let mut cumulative = 0;
                for (bound, count) in BOUNDS.iter().zip(self.buckets) {
                    cumulative += count;
                    series("_bucket", Some(("le", bound)), &cumulative);
                }
                series("_sum", None, &self.sum);
                series("_count", None, &cumulative);
            }
        }
    }
}

/// Appends a label, after a comma unless it is the first.
fn write_label(name: &str, value: &str, out: &mut String) {
    out.extend([if out.is_empty() { "" } else { "," }, name, "=\""]);
    for character in value.chars() {
        match character {
            '\n' => out.push_str("\\n"),
            '\\' | '"' => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
    out.push('"');
}

/// The text of one family, a chunk at a time. Rows and scores are only ever added to the table, so
/// a position in it stays valid while the lock is released between chunks.
struct FamilyText {
    metrics: ScoreMetrics,
    family: Family,
    row: usize,
    spec: usize,
    has_header: bool,
}

impl Iterator for FamilyText {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let (table, mut chunk) = (self.metrics.0.lock(), String::new());
        while chunk.len() < CHUNK_BYTES
            && let Some((key, row)) = table.rows.get_index(self.row)
        {
            let Some(counts) = row.get(self.spec) else {
                (self.row, self.spec) = (self.row + 1, 0);
                continue;
            };
            counts.write(self.family, &table.labels(key, self.spec), &mut chunk);
            self.spec += 1;
        }
        if chunk.is_empty() {
            return None;
        }
        if !std::mem::replace(&mut self.has_header, true) {
            chunk.insert_str(0, &self.family.header());
        }
        Some(chunk)
    }
}
