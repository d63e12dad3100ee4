//! The overview: each evaluator's trend against its objective, and the latest failures.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::components::{banner, example_rows};
use super::{ViewError, no_scores, trend};
use crate::report::format::html::{self, card, link, notice};
use crate::report::format::tables::{self, Tone};
use crate::report::format::{Text, count, integer, number};
use crate::report::{Conclusion, EvaluatorReport, ObjectiveStatus};
use crate::store::Cause;
use crate::ui::page_data::{PageData, Trend};

const MAX_FAILURES: usize = 8;

pub(super) fn view(data: &PageData<'_>) -> Result<Markup, ViewError> {
    let report = &data.report;
    if data.summary.is_empty() || report.evaluators.is_empty() {
        return Ok(no_scores::explanation(data));
    }
    // Those that miss an objective come first.
    let mut evaluators: Vec<_> = report.evaluators.iter().collect();
    evaluators.sort_by_key(|it| {
        report.objectives_of(&it.spec.name).all(|check| check.status != ObjectiveStatus::Missed)
    });
    let trends = data.trends(report.evaluators.iter().map(|it| it.spec.name.as_str()));
    let verdict = report.worst_status().and(tables::verdict(report));
    let figures = html::evaluator_table(report, |_, name| data.selection.evaluator_url(name));
    Ok(html! {
        div.banners {
            @if let Some(verdict) = verdict { (notice(&verdict)) }
            (regression_banner(data))
        }
        (html::totals(report))
        div.heading { h2 { "Evaluators" } (trend::legend(data, !report.objectives.is_empty())) }
        div.trends {
            @for it in evaluators { (trend_card(data, it, &trends[it.spec.name.as_str()])) }
        }
        (latest_failures(data)?)
        @if report.objectives.iter().any(|check| check.service.is_some()) {
            (card("Objectives", html::table(&tables::objectives(report))))
        }
        (card("All figures", figures))
        (html::analyses(&report.analyses))
        @for note in &report.notes { (notice(&Tone::Muted.of(note))) }
    })
}

/// Warns if the second most common value of the split dimension does worse than the first.
fn regression_banner(data: &PageData<'_>) -> Markup {
    let (Some(dimension), &[baseline, candidate, ..]) =
        (data.split_dimension(), &data.split_values()[..])
    else {
        return Markup::default();
    };
    let changes = data.compare(dimension, baseline, candidate).changes;
    let regressed = changes.iter().filter(|change| change.verdict == Conclusion::Regressed).count();
    if regressed == 0 {
        return Markup::default();
    }
    let sentence = html! {
        (Text(dimension)) " " b { (Text(candidate)) } " is worse than " b { (Text(baseline)) }
        " on " (count(regressed as u64, "evaluator"))
    };
    let url = data.selection.url("compare", &[("dimension", dimension)]);
    banner(Tone::Warning, sentence, Some(link(&url, "Compare →")))
}

fn trend_card(data: &PageData<'_>, evaluator: &EvaluatorReport, trend: &Trend) -> Markup {
    let (name, figures) = (&evaluator.spec.name, &evaluator.figures);
    let scored = integer(figures.counts.scored());
    let (headline, note) = match (tables::pass_rate(evaluator, &data.report), figures.mean) {
        (Some(rate), _) => (rate, format!("{} of {scored} failed", integer(figures.counts.fail))),
        (None, Some(mean)) => (number(mean), format!("mean of {scored}")),
        (None, None) => (scored, "scored".into()),
    };
    let chart = trend::chart(data, evaluator, trend, (360.0, 130.0), false).unwrap_or_else(|| {
        html::placeholder(&match (evaluator.labels.first(), evaluator.unscored.first()) {
            (Some((label, _)), _) => format!("Most often {label}"),
            (None, Some((reason, _))) => format!("Not scored: {reason}. See why →"),
            (None, None) => "Nothing in this range".into(),
        })
    });
    html! {
        a.card.trend href=(data.selection.evaluator_url(name)) {
            div.title { h3 { (Text(name)) } (html::objective_badge(&data.report, name)) }
            p { b { (headline) } small { (note) } }
            (chart)
        }
    }
}

fn latest_failures(data: &PageData<'_>) -> Result<Markup, ViewError> {
    let failing = || data.report.evaluators.iter().filter(|it| it.figures.counts.fail > 0);
    let per_evaluator = MAX_FAILURES.div_ceil(failing().count().max(1));
    let mut latest = Vec::new();
    for name in failing().map(|it| it.spec.name.as_str()) {
        let examples = data.examples(name, Cause::Fail, per_evaluator)?;
        latest.extend(examples.into_iter().map(|example| (name, example)));
    }
    if latest.is_empty() {
        return Ok(Markup::default());
    }
    latest.sort_by_key(|(_, example)| Reverse(example.time));
    let rows = latest.iter().take(MAX_FAILURES).map(|(name, example)| (*name, example));
    Ok(card("Latest failures", example_rows(data, rows)))
}
