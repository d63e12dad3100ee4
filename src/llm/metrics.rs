//! What judges report to Prometheus, by model.

use prometheus::{Counter, CounterVec, Gauge, Histogram, HistogramOpts, HistogramVec};
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts};
use strum::VariantArray;

use super::provider::Usage;
use crate::net::retry::Fault;
use crate::telemetry::Telemetry;

const VALID: &str = "metric and label names are valid literals";
const SECONDS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0];
/// The `cause` of replies that came and could not be used. The others are the [`Fault`]s.
pub(super) const REFUSED: &str = "refused";
pub(super) const CUT_OFF: &str = "cut_off";
pub(super) const INVALID: &str = "invalid_reply";

pub(super) struct Metrics {
    calls: IntCounterVec,
    errors: IntCounterVec,
    seconds: HistogramVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    cache_hits: IntCounterVec,
    concurrency: IntGaugeVec,
    pub probability: Gauge,
}

impl Metrics {
    pub(super) fn new(telemetry: &Telemetry) -> Self {
        let seconds = HistogramOpts::new(
            "evalcol_judge_call_duration_seconds",
            "How long requests to a judge took.",
        );
        let cost =
            Opts::new("evalcol_judge_cost_total", "What judges cost, at the prices in the config.");
        let concurrency = Opts::new(
            "evalcol_judge_concurrency_limit",
            "Requests allowed at once; 0 while calls are suspended.",
        );
        let probability = Gauge::new(
            "evalcol_judge_sampling_probability",
            "The share of cases that the budget last admitted.",
        );
        let metrics = Self {
            calls: telemetry.counters(
                "evalcol_judge_calls_total",
                "Requests sent to a judge, retries included.",
                &["model"],
            ),
            errors: telemetry.counters(
                "evalcol_judge_errors_total",
                "Requests that gave no verdict.",
                &["model", "cause"],
            ),
            seconds: telemetry.register(
                HistogramVec::new(seconds.buckets(SECONDS.into()), &["model"]).expect(VALID),
            ),
            tokens: telemetry.counters(
                "evalcol_judge_tokens_total",
                "Tokens that judges reported using.",
                &["model", "type"],
            ),
            cost: telemetry.register(CounterVec::new(cost, &["model"]).expect(VALID)),
            cache_hits: telemetry.counters(
                "evalcol_judge_cache_hits_total",
                "Evaluations that shared the call of an identical one.",
                &["model"],
            ),
            concurrency: telemetry
                .register(IntGaugeVec::new(concurrency, &["model"]).expect(VALID)),
            probability: telemetry.register(probability.expect(VALID)),
        };
        metrics.probability.set(1.0);
        metrics
    }

    /// The series of one model, which start at zero.
    pub(super) fn of(&self, model: &str) -> ModelMetrics {
        let faults =
            Fault::VARIANTS.iter().filter(|fault| **fault != Fault::Unsent).map(<&str>::from);
        let causes = faults.chain([REFUSED, CUT_OFF, INVALID]);
        ModelMetrics {
            calls: self.calls.with_label_values(&[model]),
            errors: causes
                .map(|cause| (cause, self.errors.with_label_values(&[model, cause])))
                .collect(),
            seconds: self.seconds.with_label_values(&[model]),
            input_tokens: self.tokens.with_label_values(&[model, "input"]),
            output_tokens: self.tokens.with_label_values(&[model, "output"]),
            cost: self.cost.with_label_values(&[model]),
            cache_hits: self.cache_hits.with_label_values(&[model]),
            concurrency: self.concurrency.with_label_values(&[model]),
        }
    }
}

pub(super) struct ModelMetrics {
    pub calls: IntCounter,
    errors: Vec<(&'static str, IntCounter)>,
    pub seconds: Histogram,
    pub input_tokens: IntCounter,
    pub output_tokens: IntCounter,
    pub cost: Counter,
    pub cache_hits: IntCounter,
    pub concurrency: IntGauge,
}

impl ModelMetrics {
    pub(super) fn count_error(&self, cause: &str) {
        self.errors
            .iter()
            .filter(|(name, _)| *name == cause)
            .for_each(|(_, counter)| counter.inc());
    }

    pub(super) fn count_usage(&self, usage: Usage, cost: f64) {
        self.input_tokens.inc_by(usage.input);
        self.output_tokens.inc_by(usage.output);
        self.cost.inc_by(cost);
    }
}
