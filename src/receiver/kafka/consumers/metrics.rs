//! The Kafka receiver's metrics, and its reports of what is wrong.

use std::fmt::Display;
use std::time::Duration;

use prometheus::{Gauge, IntCounter, IntGauge, IntGaugeVec, Opts};
use strum::{EnumCount, VariantArray};

use crate::telemetry::{Telemetry, Throttle};
use crate::util::clock::Time;

const VALID: &str = "metric and label names are valid literals";
/// The shortest time between two log lines about one kind of problem.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, EnumCount, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Problem {
    /// The cluster cannot be reached, or refuses something.
    Broker,
    /// A topic that was asked for does not exist.
    MissingTopic,
    /// Spans came without a key.
    UnkeyedSpans,
    /// Logs with message content came without a key.
    UnkeyedLogs,
    /// Topics whose records must meet have different numbers of partitions.
    UnequalPartitions,
    /// A topic has grown, which moves trace ids between partitions.
    AddedPartitions,
    /// A record is not OTLP.
    MalformedRecord,
    /// Records were deleted before they were delivered.
    ExpiredRecords,
}

pub(super) struct Metrics {
    pub records: IntCounter,
    pub partitions: IntGauge,
    pub share: Gauge,
    pub lag: IntGauge,
    pub message_limits: IntGaugeVec,
    pub repeated_cases: IntCounter,
    /// For each [`Problem`].
    problems: Vec<IntCounter>,
    logs: [Throttle; Problem::COUNT],
}

impl Metrics {
    pub(super) fn new(telemetry: &Telemetry) -> Self {
        let problems = telemetry.counters(
            "evalcol_kafka_problems_total",
            "Faults of the cluster or of its records. The log has the fix.",
            &["problem"],
        );
        let series = |problem| problems.with_label_values(&[<&str>::from(problem)]);
        let share = Gauge::new(
            "evalcol_kafka_partition_share",
            "The share of the span partitions that this instance reads, and of a shared judge budget.",
        );
        let message_limits = Opts::new(
            "evalcol_kafka_topic_max_message_bytes",
            "The largest message that a topic takes. Producers drop larger ones.",
        );
        Self {
            share: telemetry.register(share.expect(VALID)),
            message_limits: telemetry
                .register(IntGaugeVec::new(message_limits, &["topic"]).expect(VALID)),
            repeated_cases: telemetry.counter(
                "evalcol_kafka_cases_repeated_total",
                "Cases that an earlier owner had counted and not delivered, which were only sent again.",
            ),
            records: telemetry
                .counter("evalcol_kafka_records_total", "Records read, rereading included."),
            partitions: telemetry
                .gauge("evalcol_kafka_partitions", "Partitions that this instance reads."),
            lag: telemetry
                .gauge("evalcol_kafka_lag_records", "Records of those partitions yet to be read."),
            problems: Problem::VARIANTS.iter().map(series).collect(),
            logs: [const { Throttle::new(LOG_INTERVAL) }; Problem::COUNT],
        }
    }

    pub(super) fn report(&self, problem: Problem, details: impl Display) {
        self.problems[problem as usize].inc();
        if self.logs[problem as usize].allows(Time::now()) {
            tracing::error!(problem = <&str>::from(problem), "Kafka: {details}");
        }
    }

    /// `name` is a topic's name or a pattern, as the config has it.
    pub(super) fn report_missing_topic(&self, name: &str) {
        self.report(
            Problem::MissingTopic,
            format_args!(
                "the cluster has no topic `{name}`; check `topics`, unless it is yet to be made"
            ),
        );
    }
}

/// One consumer's part of a gauge, which it takes back when it ends.
pub(super) struct GaugeShare {
    gauge: IntGauge,
    value: i64,
}

impl GaugeShare {
    pub(super) fn of(gauge: &IntGauge) -> Self {
        Self { gauge: gauge.clone(), value: 0 }
    }

    pub(super) fn set(&mut self, value: i64) {
        self.gauge.add(value - std::mem::replace(&mut self.value, value));
    }
}

impl Drop for GaugeShare {
    fn drop(&mut self) {
        self.set(0);
    }
}
