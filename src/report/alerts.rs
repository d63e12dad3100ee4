//! Prometheus alerting rules, from the objectives and for the pipeline.
//!
//! Invariant: a name stays text in each of the three languages that it passes through: PromQL, Go
//! templates and YAML.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;

use super::Objectives;
use super::format::exact_percent;
use crate::util::text::printable;

const TOTAL: &str = "evalcol_evaluations_total";
const WEIGHTED: &str = "evalcol_evaluations_weighted_total";
const VERDICTS: &str = r#"outcome=~"pass|fail""#;

/// An alert on how fast failures use up what an objective allows.
struct Burn {
    alert: &'static str,
    severity: &'static str,
    /// The long window, in units of [`Alerts::window`]. The short one is a twelfth of it.
    windows: u32,
    /// How many times the allowed share of failures sets it off.
    factor: f64,
    /// A lax objective times `factor` is more than all cases, so it also fires this far from the
    /// allowed share towards all.
    reach: f64,
}

const BURNS: [Burn; 3] = [
    Burn { alert: "EvalcolFastBurn", severity: "critical", windows: 1, factor: 14.4, reach: 0.5 },
    Burn { alert: "EvalcolSteadyBurn", severity: "critical", windows: 6, factor: 6.0, reach: 0.25 },
    Burn { alert: "EvalcolSlowBurn", severity: "warning", windows: 72, factor: 1.0, reach: 0.0 },
];

/// What rules are made from.
#[derive(Debug)]
pub(crate) struct Alerts<'a> {
    /// The promised pass rates.
    pub objectives: &'a Objectives,
    /// The address of the live page.
    pub page: Option<String>,
    /// Label matchers that pick out this deployment's series, in PromQL.
    pub selector: Option<String>,
    /// The long window of the fastest burn. Every other is a multiple or a part of it.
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
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    lasting: Option<String>,
    labels: IndexMap<&'static str, String>,
    annotations: IndexMap<&'static str, String>,
}

impl Rule {
    fn new(alert: &'static str, severity: &str, expr: String, summary: String) -> Self {
        let (labels, annotations) = ([("severity", severity.into())], [("summary", summary)]);
        Self { alert, expr, lasting: None, labels: labels.into(), annotations: annotations.into() }
    }
}

/// One promise: a score, on one service or on all that have no promise of their own.
struct Promise<'a> {
    name: &'a str,
    service: Option<&'a str>,
    target: f64,
    matchers: String,
}

impl Alerts<'_> {
    /// The rules.
    pub(crate) fn groups(&self) -> Vec<RuleGroup> {
        let quality = self.promises().flat_map(|promise| self.of_promise(&promise)).collect();
        let groups = [("evalcol-objectives", quality), ("evalcol-pipeline", self.of_pipeline())];
        let groups = groups.into_iter().map(|(name, rules)| RuleGroup { name, rules });
        groups.filter(|group| !group.rules.is_empty()).collect()
    }

    fn promises(&self) -> impl Iterator<Item = Promise<'_>> {
        self.objectives.iter().flat_map(|(name, objective)| {
            let promise = move |service, target, services: String| {
                let matchers = format!("evaluator={}{services}", quoted(name));
                Promise { name, service, target, matchers }
            };
            let named = objective.by_service.iter();
            let others = named.clone().map(|(service, _)| format!(",service!={}", quoted(service)));
            let rest = objective.default.map(|target| promise(None, target, others.collect()));
            rest.into_iter().chain(named.map(move |(service, &target)| {
                promise(Some(service.as_str()), target, format!(",service={}", quoted(service)))
            }))
        })
    }

    fn of_promise(&self, promise: &Promise<'_>) -> Vec<Rule> {
        let Promise { name, service, target, ref matchers } = *promise;
        let subject = literal(&service.map_or(name.into(), |it| format!("{name} on {it}")));
        let series = |metric, which: &str| self.series(metric, &format!("{matchers},{which}"));
        let (verdicts, least) = (series(TOTAL, VERDICTS), self.min_samples);
        let [hour, quarter] = [1.0, 0.25].map(|windows| self.windows(windows));
        let mut rules = Vec::new();
        if target >= 1.0 {
            // `increase` misses what a series has counted by the time that it is first scraped.
            let failures = series(TOTAL, r#"outcome="fail""#);
            let expr = format!(
                "sum(increase({failures}[{quarter}])) > 0 or sum({failures} unless last_over_time({failures}[{hour}] offset {quarter})) > 0"
            );
            let summary = format!("{subject} must always pass, and failed in the last {quarter}");
            rules.push(Rule::new("EvalcolCheckFailed", "critical", expr, summary));
        }
        for burn in BURNS.iter().filter(|_| 0.0 < target && target < 1.0) {
            let allowed = 1.0 - target;
            let limit = (burn.factor * allowed).min(allowed + burn.reach * target);
            let limit = (limit * 1e12).round() / 1e12;
            let [long, short] =
                [1.0, 12.0].map(|part| self.windows(f64::from(burn.windows) / part));
            let burning = |window: &str| {
                let [failed, all] = [r#"outcome="fail""#, VERDICTS].map(|it| series(WEIGHTED, it));
                format!("sum(rate({failed}[{window}])) / sum(rate({all}[{window}])) > {limit}")
            };
            let (for_long, still) = (burning(&long), burning(&short));
            let expr =
                format!("{for_long} and {still} and sum(increase({verdicts}[{long}])) >= {least}");
            let summary = format!(
                "{subject} failed {{{{ $value | humanizePercentage }}}} of cases in the last {long}; its objective is {} passing",
                exact_percent(target)
            );
            rules.push(Rule::new(burn.alert, burn.severity, expr, summary));
        }
        let unscored = series("evalcol_unscored_total", r#"reason!~"sampled_out|filtered""#);
        let expr = format!(
            "(sum(increase({verdicts}[{}] offset {hour})) >= {least} or sum(increase({unscored}[{hour}])) >= {least}) unless sum(increase({verdicts}[{hour}])) > 0",
            self.windows(6.0)
        );
        let summary = format!("{subject} gave no verdict in the last {hour}");
        rules.push(self.lasting(Rule::new("EvalcolScoresStopped", "warning", expr, summary)));

        let mut view = form_urlencoded::Serializer::new(String::new());
        view.append_pair("name", name).extend_pairs(service.map(|it| ("where.service", it)));
        let view = view.finish();
        for rule in &mut rules {
            rule.labels.insert("evaluator", literal(name));
            rule.labels.extend(service.map(|service| ("service", literal(service))));
            let range = if rule.alert == BURNS[2].alert { "7d" } else { "6h" };
            self.link(rule, &format!("evaluator?{view}&range={range}"));
        }
        rules
    }

    fn of_pipeline(&self) -> Vec<Rule> {
        let ([hour, quarter], least) = ([1.0, 0.25].map(|it| self.windows(it)), self.min_samples);
        let rise = |by: &str, metric: &str, which: &str| {
            let by = if by.is_empty() { String::new() } else { format!(" by ({by}) ") };
            format!("sum{by}(increase({}[{quarter}]))", self.series(metric, which))
        };
        let errors = |reasons: &str| {
            let errors =
                rise("evaluator", "evalcol_unscored_total", &format!("reason=~{reasons:?}"));
            let tries = rise("evaluator", TOTAL, r#"outcome!="skipped""#);
            format!("{errors} / {tries} > 0.1 and {errors} >= 5")
        };
        let share_of_cases = |part: String| {
            let cases = rise("", "evalcol_cases_total", "");
            format!("{part} / {cases} > 0.05 and {cases} >= {least}")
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
                format!("{} > 0", rise("problem", "evalcol_kafka_problems_total", "")),
                "Kafka: {{ $labels.problem }}; evalcol's log has the fix".to_owned(),
            ),
            (
                ("EvalcolKafkaBehind", "warning", "health"),
                format!("sum({lag}) > 10000 and sum({lag}) > sum({lag} offset {quarter})"),
                "{{ $value }} records are unread, and more come than are read".to_owned(),
            ),
        ];
        let kafka = kafka.into_iter().filter(|_| self.reads_kafka);
        let lasting = [
            (
                ("EvalcolDown", "critical", "health"),
                format!("absent({})", self.series("evalcol_build_info", "")),
                "Prometheus cannot scrape any evalcol".to_owned(),
            ),
            (
                ("EvalcolNoCases", "warning", "health"),
                format!(
                    "sum(increase({cases}[{}] offset {hour})) >= {least} and sum(increase({cases}[{hour}])) == 0",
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
                share_of_cases(rise("", "evalcol_spans_late_total", "")),
                "Spans come after their cases are scored; raise assembler.quiet".to_owned(),
            ),
            (
                ("EvalcolPartialTraces", "warning", "skips"),
                share_of_cases(rise("", "evalcol_cases_total", r#"state="partial""#)),
                format!("{share} of cases lack spans, so most evaluators skip them"),
            ),
            (
                ("EvalcolExportStalled", "critical", "health"),
                format!(
                    "{} > 0 and {} == 0",
                    rise("exporter", "evalcol_export_retries_total", ""),
                    rise("exporter", "evalcol_spans_exported_total", "")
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
                format!("{} > 0", rise("signal", "evalcol_loop_suspected_total", "")),
                "The same {{ $labels.signal }} keep arriving: exports may lead back to evalcol"
                    .to_owned(),
            ),
        ];
        let dropped = (
            ("EvalcolSpansDropped", "critical", "health"),
            format!("{} > 0", rise("exporter, reason", "evalcol_spans_dropped_total", "")),
            format!("{exporter} dropped spans: {{{{ $labels.reason }}}}"),
        );
        let rule = |((alert, severity, view), expr, summary)| {
            let mut rule = Rule::new(alert, severity, expr, summary);
            self.link(&mut rule, view);
            rule
        };
        let lasting =
            lasting.into_iter().chain(journal).chain(kafka).map(|it| self.lasting(rule(it)));
        lasting.chain([rule(dropped)]).collect()
    }

    fn lasting(&self, rule: Rule) -> Rule {
        Rule { lasting: Some(self.windows(1.0 / 6.0)), ..rule }
    }

    fn link(&self, rule: &mut Rule, view: &str) {
        let address = |page: &String| format!("{}/{view}", literal(page.trim_end_matches('/')));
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

/// `text` as a PromQL string.
fn quoted(text: &str) -> String {
    let escape = |char: char| match char {
        '"' | '\\' => format!("\\{char}"),
        _ if printable(&char.to_string()) != char.to_string() => format!("\\u{:04x}", char as u32),
        _ => char.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// `text` in a Go template.
fn literal(text: &str) -> String {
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
    fn a_burn_can_be_reached_whatever_the_objective() {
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
    fn every_rule_is_selected_and_links_to_the_page() {
        for rule in rules("{a: 1, b: {default: 0.9, by_service: {s: 0.99}}}") {
            let count = |text| rule.expr.matches(text).count();
            assert_eq!(count("evalcol_"), count(r#"{job="e""#), "{}", rule.expr);
            assert!(rule.annotations["dashboard"].starts_with("https://page.test/"));
        }
    }

    #[test]
    fn a_name_stays_text() {
        assert_eq!(quoted("a\"} or \\\n"), r#""a\"} or \\\u000a""#);
        assert_eq!(literal("{{ $x }}"), r#"{{"{"}}{{"{"}} $x }}"#);
    }
}
