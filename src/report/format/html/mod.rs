//! Reports as HTML: one file, or the sections that the live page shows.
//!
//! Invariant: a page has no script and makes no request, and its policy forbids both.
//! Invariant: every string that is not a literal goes through [`markup`].

mod analyses;
pub(crate) mod chart;
mod parts;

pub(crate) use analyses::analyses;
pub(crate) use parts::{
    Drawn, STYLE, badge, card, document, empty, notice, table, table_with, tile,
};

use super::comparison as changes;
use super::tables::{self, Cell, Tone};
use super::words::{exact_percent, integer, markup, number, percent, percent_range, round_percent};
use crate::model::score::{Direction, Outcome, Score};
use crate::report::{Comparison, EvaluatorReport, Example, Figures, Report};

pub(super) fn report(report: &Report) -> String {
    let title = report.name.as_deref().unwrap_or("Evaluation report");
    let time = |time: jiff::Timestamp| time.strftime("%F %R").to_string();
    let period = report.from.zip(report.to).map(|(from, to)| [from, to].map(time));
    let period = period.map_or(String::new(), |[from, to]| format!(" · {from} to {to} UTC"));
    let mut body = format!(
        r#"<header><div><p class="brand">evalcol</p><h1>{}</h1><p class="muted">{}{period}</p></div>{}</header>"#,
        markup(title),
        tables::extent(report),
        tables::verdict(report).as_ref().map(badge).unwrap_or_default()
    );
    body.extend(report.problems.iter().map(|problem| notice(&Tone::Bad.of(problem))));
    body.extend(report.notes.iter().map(|note| notice(&Tone::Warning.of(note))));
    body += &tiles(report);
    body += &card("Evaluators", &overview(report, |index, _| format!("#evaluator-{index}")));
    if report.objectives.iter().any(|check| check.service.is_some()) {
        body += &card("Objectives", &table(&tables::objectives(report)));
    }
    if !report.failed_cases.is_empty() {
        body += &card("Cases with no output", &table(&tables::failed_cases(report)));
    }
    if !report.analyses.is_empty() {
        body += &format!("<h2>Analyses</h2>{}", analyses(&report.analyses));
    }
    body += if report.evaluators.is_empty() { "" } else { "<h2>Details</h2>" };
    for (index, it) in report.evaluators.iter().enumerate() {
        let content = headline(it, report) + &details(it, report) + &examples(it);
        body += &format!("\n<section class=\"card\" id=\"evaluator-{index}\">{content}</section>");
    }
    document(title, &body)
}

/// The totals of a report.
pub(crate) fn tiles(report: &Report) -> String {
    let sum =
        |count: fn(&Figures) -> u64| report.evaluators.iter().map(|it| count(&it.figures)).sum();
    let [all, scored, failed, broke]: [u64; 4] = [
        sum(|it| it.counts.total()),
        sum(|it| it.counts.scored()),
        sum(|it| it.counts.fail),
        sum(|it| it.counts.error),
    ];
    let share =
        |count: u64| format!("{} of evaluations", percent(count as f64 / all.max(1) as f64));
    let alarming =
        |tone: Tone, count| if count > 0 { tone } else { Tone::Plain }.of(integer(count));
    let partial = format!("{} partial", integer(report.partial_cases));
    let tiles = [
        tile("Cases", &Tone::Plain.of(integer(report.cases)), &partial),
        tile("Scores", &Tone::Plain.of(integer(scored)), &share(scored)),
        tile("Failures", &alarming(Tone::Bad, failed), &share(failed)),
        tile("Errors", &alarming(Tone::Warning, broke), &share(broke)),
    ];
    format!(r#"<div class="tiles">{}</div>"#, tiles.concat())
}

/// Where tracks start, so that high rates can be told apart, and the heading that says so.
fn scale<'a>(all: impl Iterator<Item = &'a Figures>, target: Option<f64>) -> (f64, String) {
    let lows = all.filter_map(|figures| Some(figures.interval?.low));
    let Some(lowest) = lows.reduce(f64::min) else { return (0.0, String::new()) };
    let lowest = lowest.min(target.unwrap_or(1.0));
    let floor = [0.9, 0.8, 0.5].into_iter().find(|floor| *floor < lowest).unwrap_or(0.0);
    (floor, format!("{} to 100%", round_percent(floor)))
}

/// The badge of the objective of the score called `name`, if it has one.
pub(crate) fn standing(report: &Report, name: &str) -> String {
    let Some(worst) = report.objectives_of(name).map(|check| check.status).max() else {
        return String::new();
    };
    let Cell { text, tone } = tables::standing(worst);
    let target = report.sole_target(name).map_or("by service".into(), exact_percent);
    badge(&tone.of(format!("{text} · target {target}")))
}

/// A row for each evaluator, whose name links to the address that `link` gives for its index and name.
pub(crate) fn overview(report: &Report, link: impl Fn(usize, &str) -> String) -> String {
    let all = &report.evaluators;
    if all.is_empty() {
        return empty("The config has no evaluators.");
    }
    let lowest_target = report.objectives.iter().map(|check| check.target).reduce(f64::min);
    let (floor, heading) = scale(all.iter().map(|it| &it.figures), lowest_target);
    let rate =
        |row: usize| chart::rate(&all[row].figures, report.sole_target(&all[row].spec.name), floor);
    let objective = |row: usize| standing(report, &all[row].spec.name);
    let drawn: [Drawn<'_>; 2] = [(&heading, &rate), ("Objective", &objective)];
    let drawn = &drawn[..if report.objectives.is_empty() { 1 } else { 2 }];
    table_with(&tables::evaluators(all, report), |index, name| Some(link(index, name)), drawn)
}

/// One evaluator's name, main figure and outcomes.
pub(crate) fn headline(evaluator: &EvaluatorReport, report: &Report) -> String {
    let EvaluatorReport { spec, figures, .. } = evaluator;
    let headline = match (tables::pass_rate(evaluator, report).zip(figures.interval), figures.mean)
    {
        (Some((rate, interval)), _) => {
            format!("<b>{rate}</b> pass, likely {}", percent_range(interval))
        }
        (None, Some(mean)) => format!("mean <b>{}</b>", number(mean)),
        (None, None) => format!("<b>{}</b> scored", integer(figures.counts.scored())),
    };
    let traits = [
        Some(spec.kind.to_string()),
        (spec.direction != Direction::Maximize).then(|| spec.direction.to_string()),
        spec.threshold.map(|threshold| format!("threshold {}", number(threshold))),
    ];
    let traits: String =
        traits.into_iter().flatten().map(|it| badge(&Tone::Muted.of(it))).collect();
    format!(
        r#"<div class="title"><h3>{}</h3>{traits}{}<p>{headline}</p></div>{}"#,
        markup(&spec.name),
        standing(report, &spec.name),
        chart::outcomes(&figures.counts)
    )
}

/// One evaluator's distribution and breakdowns.
pub(crate) fn details(evaluator: &EvaluatorReport, report: &Report) -> String {
    let EvaluatorReport { spec, figures, .. } = evaluator;
    let mut html = String::from(r#"<div class="panels">"#);
    let panel = |title, content: String| format!("<div><h4>{title}</h4>{content}</div>");
    if !evaluator.labels.is_empty() {
        let labels = evaluator.labels.iter().map(|(label, &count)| (label.as_str(), count));
        html += &panel("Labels", shares(labels, figures.counts.scored()));
    } else if let Some(spread) = evaluator.distribution.as_ref().filter(|_| !evaluator.boolean) {
        let passes = |score: f64| match spec.grade(&Score::from(score)) {
            Outcome::Measured => None,
            verdict => Some(verdict == Outcome::Pass),
        };
        html += &panel("Distribution", chart::histogram(&spread.buckets, passes));
    }
    if !evaluator.unscored.is_empty() {
        let reasons = evaluator.unscored.iter().map(|(reason, &count)| (reason.into(), count));
        html += &panel("Not scored", shares(reasons, figures.counts.total()));
    }
    html + "</div>" + &breakdowns(evaluator, report.sole_target(&spec.name))
}

/// A labelled bar for each count.
fn shares<'a>(counts: impl Iterator<Item = (&'a str, u64)>, total: u64) -> String {
    let bar = |(name, count): (&str, u64)| {
        let share = count as f64 / total.max(1) as f64;
        format!(
            r#"<span>{}</span><div><i style="width:{:.1}%"></i></div><b>{}</b><small>{}</small>"#,
            markup(name),
            100.0 * share,
            integer(count),
            percent(share)
        )
    };
    format!(r#"<div class="shares">{}</div>"#, counts.map(bar).collect::<String>())
}

fn breakdowns(evaluator: &EvaluatorReport, target: Option<f64>) -> String {
    let rows: Vec<_> =
        evaluator.telling_breakdowns().flat_map(|breakdown| &breakdown.rows).collect();
    if rows.is_empty() || evaluator.figures.counts.scored() == 0 {
        return String::new();
    }
    let (floor, heading) = scale(rows.iter().map(|row| &row.figures), target);
    let rate = |row: usize| chart::rate(&rows[row].figures, target, floor);
    let table = tables::breakdown(evaluator);
    format!("<h4>Breakdown</h4>{}", table_with(&table, |_, _| None, &[(&heading, &rate)]))
}

/// The failing and erring examples of an evaluator.
fn examples(evaluator: &EvaluatorReport) -> String {
    let example = |example: &Example| {
        let dimensions = example.dimensions.iter().map(|(name, value)| format!("{name}={value}"));
        let facts = [
            ("Question", example.input.clone()),
            ("Answer", example.output.clone()),
            ("Result", Some(tables::complaint(example))),
            ("Span", Some(example.culprit.unwrap_or(example.span_id).to_string())),
            ("From", dimensions.reduce(|line, next| line + ", " + &next)),
        ];
        let fact = |(name, text): (_, Option<String>)| {
            Some(format!("<dt>{name}</dt><dd>{}</dd>", markup(&text?)))
        };
        let case = example.case.as_ref().map(|name| badge(&Tone::Muted.of(name)));
        let gist = example.explanation.as_ref().map(|_| tables::complaint(example));
        format!(
            "\n<details><summary><code>{}</code>{}<span>{}</span></summary><dl>{}</dl></details>",
            example.trace_id,
            case.unwrap_or_default(),
            markup(&gist.or(example.output.clone()).unwrap_or_else(|| tables::complaint(example))),
            facts.into_iter().filter_map(fact).collect::<String>()
        )
    };
    let counts = evaluator.figures.counts;
    let kinds = [
        ("Failures", &evaluator.failures, counts.fail),
        ("Errors", &evaluator.errors, counts.error),
    ];
    let list = |(title, examples, all): (&str, &Vec<Example>, u64)| {
        let items: String = examples.iter().map(example).collect();
        format!("<h4>{title} <small>{} of {}</small></h4>{items}", examples.len(), integer(all))
    };
    kinds.into_iter().filter(|(_, examples, _)| !examples.is_empty()).map(list).collect()
}

/// A comparison, as one panel.
pub(crate) fn comparison(comparison: &Comparison) -> String {
    format!(
        r#"<section class="card"><div class="title"><h3>Comparison</h3>{}</div>{}<p class="muted">{}</p></section>"#,
        badge(&changes::verdict(comparison)),
        table(&changes::table(comparison)),
        changes::LEGEND
    )
}
