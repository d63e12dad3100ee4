//! Generates Prometheus alerting rules for the objectives and for the pipeline's health.
//!
//! Invariant: a name is escaped for each of the three languages that it passes through: PromQL, Go
//! templates and YAML.

mod losses;

use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;

use self::losses::{JOURNAL_LOSS_ALERTS, LOSS_ALERTS};
use super::Objectives;
use super::format::exact_percent;
use crate::util::text::printable;

const TOTAL: &str = "evalcol_evaluations_total";
const WEIGHTED: &str = "evalcol_evaluations_weighted_total";
const VERDICTS: &str = r#"outcome=~"pass|fail""#;

/// An alert on how fast failures use up an objective's error budget.
struct Burn {
    alert: &'static str,
    severity: &'static str,
    /// The long window, in units of [`Alerts::window`]. The short one is a twelfth of it.
    windows: u32,
    /// The alert fires when the failure rate is this multiple of the allowed one.
    factor: f64,
    /// With a lax objective, `factor` gives a failure rate above 100%. So the threshold is capped
    /// at this fraction of the way from the allowed rate to 100%.
    cap: f64,
}

const BURN_RATE_ALERTS: [Burn; 3] = [
    Burn { alert: "EvalcolFastBurn", severity: "critical", windows: 1, factor: 14.4, cap: 0.5 },
    Burn { alert: "EvalcolSteadyBurn", severity: "critical", windows: 6, factor: 6.0, cap: 0.25 },
    Burn { alert: "EvalcolSlowBurn", severity: "warning", windows: 72, factor: 1.0, cap: 0.0 },
];

/// The settings from which alerting rules are generated.
#[derive(Debug)]
pub(crate) struct Alerts<'a> {
    /// The target pass rates.
    pub objectives: &'a Objectives,
    /// The address of the live page.
    pub page: Option<String>,
    /// Label matchers that pick out this deployment's series, in PromQL.
    pub selector: Option<String>,
    /// The long window of the fast-burn alert. Every other window is a multiple or a fraction of
    /// it.
    pub window: Duration,
    /// How many cases a window needs before its rate counts.
    pub min_samples: u32,
    /// How large the journal may grow, if there is one.
    pub journal_bytes: Option<u64>,
    /// Whether spans come from Kafka.
    pub reads_kafka: bool,
}

/// A group of a rule file.
#[derive(Debug, Serialize)]
pub(crate) struct RuleGroup {
    name: &'static str,
    rules: Vec<Rule>,
}

#[derive(Debug, Serialize)]
struct Rule {
    alert: &'static str,
    expr: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#for: Option<String>,
    labels: IndexMap<&'static str, String>,
    annotations: IndexMap<&'static str, String>,
}

impl Rule {
    fn new(alert: &'static str, severity: &str, expr: String, summary: String) -> Self {
        let (labels, annotations) = ([("severity", severity.into())], [("summary", summary)]);
        Self { alert, expr, r#for: None, labels: labels.into(), annotations: annotations.into() }
    }
}

/// The target of one score, for one service or for all that have no target of their own.
struct Slo<'a> {
    name: &'a str,
    service: Option<&'a str>,
    target: f64,
    matchers: String,
}

impl Alerts<'_> {
    /// The rule groups that are not empty.
    pub(crate) fn groups(&self) -> Vec<RuleGroup> {
        let quality = self.slos().flat_map(|slo| self.slo_rules(&slo)).collect();
        let groups = [("evalcol-objectives", quality), ("evalcol-pipeline", self.pipeline_rules())];
        let groups = groups.into_iter().map(|(name, rules)| RuleGroup { name, rules });
        groups.filter(|group| !group.rules.is_empty()).collect()
    }

    fn slos(&self) -> impl Iterator<Item = Slo<'_>> {
        self.objectives.iter().flat_map(|(name, objective)| {
            let slo = move |service, target, services: String| {
                let matchers = format!("evaluator={}{services}", promql_string(name));
                Slo { name, service, target, matchers }
            };
            let named = objective.by_service.iter();
            let others =
                named.clone().map(|(service, _)| format!(",service!={}", promql_string(service)));
            let rest = objective.default.map(|target| slo(None, target, others.collect()));
            rest.into_iter().chain(named.map(move |(service, &target)| {
                slo(Some(service.as_str()), target, format!(",service={}", promql_string(service)))
            }))
        })
    }

    fn slo_rules(&self, slo: &Slo<'_>) -> Vec<Rule> {
        let Slo { name, service, target, ref matchers } = *slo;
        let subject = template_text(&service.map_or(name.into(), |it| format!("{name} on {it}")));
        let series = |metric, filter: &str| self.series(metric, &format!("{matchers},{filter}"));
        let (verdicts, min_samples) = (series(TOTAL, VERDICTS), self.min_samples);
        let [hour, quarter] = [1.0, 0.25].map(|windows| self.windows(windows));
        let mut rules = Vec::new();
        if target >= 1.0 {
            let expr = self.has_risen("", &series(TOTAL, r#"outcome="fail""#));
            let summary = format!("{subject} must always pass, and failed in the last {quarter}");
            rules.push(Rule::new("EvalcolCheckFailed", "critical", expr, summary));
        }
        for burn in BURN_RATE_ALERTS.iter().filter(|_| 0.0 < target && target < 1.0) {
            let allowed = 1.0 - target;
            let limit = (burn.factor * allowed).min(allowed + burn.cap * target);
            let limit = (limit * 1e12).round() / 1e12;
            let [long, short] =
                [1.0, 12.0].map(|part| self.windows(f64::from(burn.windows) / part));
            let burning = |window: &str| {
                let [failed, all] = [r#"outcome="fail""#, VERDICTS].map(|it| series(WEIGHTED, it));
                format!("sum(rate({failed}[{window}])) / sum(rate({all}[{window}])) > {limit}")
            };
            let (over_long, over_short) = (burning(&long), burning(&short));
            let expr = format!(
                "{over_long} and {over_short} and sum(increase({verdicts}[{long}])) >= {min_samples}"
            );
            let summary = format!(
                "{subject} failed {{{{ $value | humanizePercentage }}}} of cases in the last {long}; its objective is {} passing",
                exact_percent(target)
            );
            rules.push(Rule::new(burn.alert, burn.severity, expr, summary));
        }
        let unscored = series("evalcol_unscored_total", r#"reason!~"sampled_out|filtered""#);
        let expr = format!(
            "(sum(increase({verdicts}[{}] offset {hour})) >= {min_samples} or sum(increase({unscored}[{hour}])) >= {min_samples}) unless sum(increase({verdicts}[{hour}])) > 0",
            self.windows(6.0)
        );
        let summary = format!("{subject} gave no verdict in the last {hour}");
        rules.push(self.with_for(Rule::new("EvalcolScoresStopped", "warning", expr, summary)));

        let mut view = form_urlencoded::Serializer::new(String::new());
        view.append_pair("name", name).extend_pairs(service.map(|it| ("where.service", it)));
        let view = view.finish();
        for rule in &mut rules {
            rule.labels.insert("evaluator", template_text(name));
            rule.labels.extend(service.map(|service| ("service", template_text(service))));
            let range = if rule.alert == BURN_RATE_ALERTS[2].alert { "7d" } else { "6h" };
            self.add_dashboard_link(rule, &format!("evaluator?{view}&range={range}"));
        }
        rules
    }

    fn pipeline_rules(&self) -> Vec<Rule> {
        let ([hour, quarter], min_samples) =
            ([1.0, 0.25].map(|it| self.windows(it)), self.min_samples);
        let increase = |by: &str, metric: &str, filter: &str| {
            format!("{}(increase({}[{quarter}]))", sum_by(by), self.series(metric, filter))
        };
        let errors = |reasons: &str| {
            let errors =
                increase("evaluator", "evalcol_unscored_total", &format!("reason=~{reasons:?}"));
            let attempts = increase("evaluator", TOTAL, r#"outcome!="skipped""#);
            format!("{errors} / {attempts} > 0.1 and {errors} >= 5")
        };
        let share_of_cases = |part: String| {
            let cases = increase("", "evalcol_cases_total", "");
            format!("{part} / {cases} > 0.05 and {cases} >= {min_samples}")
        };
        let cases = self.series("evalcol_cases_total", "");
        let (share, exporter) = ("{{ $value | humanizePercentage }}", "{{ $labels.exporter }}");
        let evaluator = "evaluator?name={{ $labels.evaluator | urlquery }}";
        let journal = self.journal_bytes.map(|bytes| {
            let used = self.series("evalcol_journal_bytes", "");
            (
                ("EvalcolJournalFilling", "warning", "health"),
                format!("{used} / {bytes} > 0.6"),
                format!("The journal is {share} full; senders are refused when it has no room"),
            )
        });
        let lag = self.series("evalcol_kafka_lag_records", "");
        let kafka = [
            (
                ("EvalcolKafkaProblem", "warning", "health"),
                format!("{} > 0", increase("problem", "evalcol_kafka_problems_total", "")),
                "Kafka: {{ $labels.problem }}; evalcol's log has the fix".to_owned(),
            ),
            (
                ("EvalcolKafkaTopicTooSmall", "warning", "health"),
                format!(
                    "min by (topic) ({}) < 10000000",
                    self.series("evalcol_kafka_topic_max_message_bytes", "")
                ),
                "Producers drop large traces: raise max.message.bytes of {{ $labels.topic }} to 10 MB".to_owned(),
            ),
            (
                ("EvalcolKafkaBehind", "warning", "health"),
                format!("sum({lag}) > 10000 and sum({lag}) > sum({lag} offset {quarter})"),
                "{{ $value }} records are unread, and more come than are read".to_owned(),
            ),
        ];
        let kafka = kafka.into_iter().filter(|_| self.reads_kafka);
        let sustained = [
            (
                ("EvalcolDown", "critical", "health"),
                format!("absent({})", self.series("evalcol_build_info", "")),
                "Prometheus cannot scrape any evalcol".to_owned(),
            ),
            (
                ("EvalcolNoCases", "warning", "health"),
                format!(
                    "sum(increase({cases}[{}] offset {hour})) >= {min_samples} and sum(increase({cases}[{hour}])) == 0",
                    self.windows(6.0)
                ),
                format!("No trace was scored in the last {hour}"),
            ),
            (
                ("EvalcolJudgeErrors", "warning", evaluator),
                errors("judge_error|timeout"),
                format!("{{{{ $labels.evaluator }}}} got no verdict from {share} of its calls"),
            ),
            (
                ("EvalcolEvaluatorErrors", "warning", evaluator),
                errors("invalid_input|evaluator_error"),
                format!("{{{{ $labels.evaluator }}}} broke on {share} of its cases"),
            ),
            (
                ("EvalcolScoredTooEarly", "warning", "health"),
                share_of_cases(increase("", "evalcol_spans_late_total", "")),
                "Spans come after their cases are scored; raise assembler.quiet".to_owned(),
            ),
            (
                ("EvalcolPartialTraces", "warning", "skips"),
                share_of_cases(increase("", "evalcol_cases_total", r#"state="partial""#)),
                format!("{share} of cases lack spans, so most evaluators skip them"),
            ),
            (
                ("EvalcolExportStalled", "critical", "health"),
                format!(
                    "{} > 0 and {} == 0",
                    increase("exporter", "evalcol_export_retries_total", ""),
                    increase("exporter", "evalcol_spans_exported_total", "")
                ),
                format!("Spans are backing up: {exporter} has delivered none in {quarter}"),
            ),
            (
                ("EvalcolRefusingSenders", "critical", "health"),
                format!(
                    "sum(increase({}[{}])) > 0",
                    self.series("evalcol_receiver_requests_total", r#"outcome="busy""#),
                    self.windows(1.0 / 12.0)
                ),
                "Spans are backing up: senders are told to retry".to_owned(),
            ),
            (
                ("EvalcolLoop", "critical", "health"),
                format!("{} > 0", increase("signal", "evalcol_loop_suspected_total", "")),
                "The same {{ $labels.signal }} keep arriving: exports may lead back to evalcol"
                    .to_owned(),
            ),
        ];
        let rule = |((alert, severity, view), expr, summary)| {
            let mut rule = Rule::new(alert, severity, expr, summary);
            self.add_dashboard_link(&mut rule, view);
            rule
        };
        let sustained = sustained.into_iter().chain(journal).chain(kafka);
        sustained.map(|it| self.with_for(rule(it))).chain(self.loss_rules()).collect()
    }

    fn loss_rules(&self) -> impl Iterator<Item = Rule> {
        let of_journal = JOURNAL_LOSS_ALERTS.iter().filter(|_| self.journal_bytes.is_some());
        LOSS_ALERTS.iter().chain(of_journal).map(|loss| {
            let expr = self.has_risen(loss.by, &self.series(loss.metric, loss.matchers));
            let mut rule = Rule::new(loss.alert, loss.severity, expr, loss.summary.into());
            self.add_dashboard_link(&mut rule, "health");
            rule
        })
    }

    /// Whether `counters` rose in the last quarter of the window. `increase` alone would miss what a
    /// series counted before its first scrape, as at a start.
    fn has_risen(&self, by: &str, counters: &str) -> String {
        let (sum, [hour, quarter]) = (sum_by(by), [1.0, 0.25].map(|it| self.windows(it)));
        format!(
            "{sum}(increase({counters}[{quarter}])) > 0 or {sum}({counters} unless last_over_time({counters}[{hour}] offset {quarter})) > 0"
        )
    }

    /// Makes `rule` fire only once its expression has held for a sixth of the window.
    fn with_for(&self, rule: Rule) -> Rule {
        Rule { r#for: Some(self.windows(1.0 / 6.0)), ..rule }
    }

    fn add_dashboard_link(&self, rule: &mut Rule, view: &str) {
        let address =
            |page: &String| format!("{}/{view}", template_text(page.trim_end_matches('/')));
        rule.annotations.extend(self.page.as_ref().map(|page| ("dashboard", address(page))));
    }

    fn series(&self, metric: &str, matchers: &str) -> String {
        let all = [self.selector.as_deref().unwrap_or_default(), matchers];
        match all.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(",").as_str() {
            "" => metric.to_owned(),
            all => format!("{metric}{{{all}}}"),
        }
    }

    /// A multiple of the window, as a PromQL duration.
    fn windows(&self, count: f64) -> String {
        let seconds = ((self.window.as_secs_f64() * count).round() as u64).max(1);
        let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
        let mut whole = units.filter(|(length, _)| seconds.is_multiple_of(*length));
        let (length, unit) = whole.next().unwrap_or((1, 's'));
        format!("{}{unit}", seconds / length)
    }
}

/// PromQL's `sum`, keeping the labels in `by`.
fn sum_by(by: &str) -> String {
    if by.is_empty() { "sum".into() } else { format!("sum by ({by}) ") }
}

/// `text` as a PromQL string.
fn promql_string(text: &str) -> String {
    let escape = |char: char| match char {
        '"' | '\\' => format!("\\{char}"),
        _ if printable(&char.to_string()) != char.to_string() => format!("\\u{:04x}", char as u32),
        _ => char.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Escapes `text` for a Go template.
fn template_text(text: &str) -> String {
    printable(text).replace('{', r#"{{"{"}}"#)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;

    fn rules(objectives: &str) -> Vec<Rule> {
        let alerts = Alerts {
            objectives: &config::from_str(objectives).unwrap(),
            page: Some("https://page.test/".into()),
            selector: Some(r#"job="e""#.into()),
            reads_kafka: false,
            window: Duration::from_secs(3600),
            min_samples: 20,
            journal_bytes: Some(1 << 30),
        };
        alerts.groups().into_iter().flat_map(|group| group.rules).collect()
    }

    #[test]
    fn a_burn_rate_alert_can_fire_whatever_the_objective() {
        for (target, limits) in [(0.999, [0.0144, 0.006, 0.001]), (0.5, [0.75, 0.625, 0.5])] {
            for (rule, limit) in rules(&format!("a: {target}")).iter().zip(limits) {
                assert_eq!(
                    rule.expr.matches(&format!("> {limit} and")).count(),
                    2,
                    "{}",
                    rule.expr
                );
            }
        }
    }

    #[test]
    fn every_rule_uses_the_selector_and_links_to_the_page() {
        for rule in rules("{a: 1, b: {default: 0.9, by_service: {s: 0.99}}}") {
            let count = |text| rule.expr.matches(text).count();
            assert_eq!(count("evalcol_"), count(r#"{job="e""#), "{}", rule.expr);
            assert!(rule.annotations["dashboard"].starts_with("https://page.test/"));
        }
    }

    #[test]
    fn a_name_is_escaped() {
        assert_eq!(promql_string("a\"} or \\\n"), r#""a\"} or \\\u000a""#);
        assert_eq!(template_text("{{ $x }}"), r#"{{"{"}}{{"{"}} $x }}"#);
    }
}
