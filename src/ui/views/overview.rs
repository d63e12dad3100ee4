//! The overview: each evaluator's trend against its objective, and the latest failures.

use std::cmp::Reverse;

use super::{Problem, anchor, evaluator_address, example_rows, health, prose, trend};
use crate::report::format::html::{self, card};
use crate::report::format::tables::{self, Tone};
use crate::report::format::{count, integer, markup, number};
use crate::report::{EvaluatorReport, ObjectiveStatus, Verdict};
use crate::store::Cause;
use crate::ui::page_data::{PageData, Trend};

const LATEST_FAILURES: usize = 8;

pub(super) fn view(scene: &PageData<'_>) -> Result<String, Problem> {
    let report = &scene.report;
    if scene.summary.is_empty() || report.evaluators.is_empty() {
        return Ok(nothing_yet(scene));
    }
    let mut page =
        format!(r#"<div class="banners">{}{}</div>"#, verdict(scene), worse_value(scene));
    page += &html::tiles(report);
    let trends = scene.trends(report.evaluators.iter().map(|it| it.spec.name.as_str()));
    let mut evaluators: Vec<_> = report.evaluators.iter().collect();
    evaluators.sort_by_key(|it| {
        report.objectives_of(&it.spec.name).all(|check| check.status != ObjectiveStatus::Missed)
    });
    let panel = |it: &&EvaluatorReport| panel(scene, it, &trends[it.spec.name.as_str()]);
    page += &format!(
        r#"<div class="heading"><h2>Evaluators</h2>{}</div><div class="trends">{}</div>"#,
        trend::legend(scene, !report.objectives.is_empty()),
        evaluators.iter().map(panel).collect::<String>()
    );
    page += &latest_failures(scene)?;
    if report.objectives.iter().any(|check| check.service.is_some()) {
        page += &card("Objectives", &html::table(&tables::objectives(report)));
    }
    page += &card("All figures", &html::overview(report, |_, name| evaluator_address(scene, name)));
    if !report.analyses.is_empty() {
        page += &format!("<h2>Analyses</h2>{}", html::analyses(&report.analyses));
    }
    page.extend(report.notes.iter().map(|note| html::notice(&Tone::Muted.of(note))));
    Ok(page)
}

fn verdict(scene: &PageData<'_>) -> String {
    let verdict = scene.report.standing().and(tables::verdict(&scene.report));
    verdict.as_ref().map(html::notice).unwrap_or_default()
}

/// Points out the second most common value of the split if it is worse than the first.
fn worse_value(scene: &PageData<'_>) -> String {
    let (Some(by), &[baseline, candidate, ..]) = (scene.split(), &scene.lines()[..]) else {
        return String::new();
    };
    let changes = scene.compare(by, baseline, candidate).changes;
    match changes.iter().filter(|change| change.verdict == Verdict::Regressed).count() {
        0 => String::new(),
        worse => format!(
            r#"<p class="notice warning"><span>{} <b>{}</b> is worse than <b>{}</b> on {}</span>{}</p>"#,
            markup(by),
            markup(candidate),
            markup(baseline),
            count(worse as u64, "evaluator"),
            anchor(&scene.selection.link("compare", &[("dimension", by)]), "Compare →")
        ),
    }
}

fn panel(scene: &PageData<'_>, evaluator: &EvaluatorReport, trend: &Trend) -> String {
    let (name, figures) = (&evaluator.spec.name, &evaluator.figures);
    let (headline, note) = match (tables::pass_rate(evaluator, &scene.report), figures.mean) {
        (Some(rate), _) => {
            let [failed, scored] = [figures.counts.fail, figures.counts.scored()].map(integer);
            (rate, format!("{failed} of {scored} failed"))
        }
        (None, Some(mean)) => {
            (number(mean), format!("mean of {}", integer(figures.counts.scored())))
        }
        (None, None) => (integer(figures.counts.scored()), "scored".into()),
    };
    let chart = trend::chart(scene, evaluator, trend, (360.0, 130.0), false).unwrap_or_else(|| {
        html::empty(&match (evaluator.labels.first(), evaluator.unscored.first()) {
            (Some((label, _)), _) => format!("Most often {label}"),
            (None, Some((reason, _))) => format!("Not scored: {reason}. See why →"),
            (None, None) => "Nothing in this range".into(),
        })
    });
    format!(
        r#"<a class="card trend" href="{}"><div class="title"><h3>{}</h3>{}</div><p><b>{headline}</b><small>{note}</small></p>{chart}</a>"#,
        markup(&evaluator_address(scene, name)),
        markup(name),
        html::standing(&scene.report, name)
    )
}

fn latest_failures(scene: &PageData<'_>) -> Result<String, Problem> {
    let failing = || scene.report.evaluators.iter().filter(|it| it.figures.counts.fail > 0);
    let (each, mut latest) = (LATEST_FAILURES.div_ceil(failing().count().max(1)), Vec::new());
    for name in failing().map(|it| it.spec.name.as_str()) {
        latest.extend(scene.examples(name, Cause::Fail, each)?.into_iter().map(|it| (name, it)));
    }
    if latest.is_empty() {
        return Ok(String::new());
    }
    latest.sort_by_key(|(_, example)| Reverse(example.time));
    let rows = latest.iter().take(LATEST_FAILURES).map(|(name, example)| (*name, example));
    Ok(card("Latest failures", &example_rows(scene, rows)))
}

/// Says why there are no scores, and what to do about it.
pub(super) fn nothing_yet(scene: &PageData<'_>) -> String {
    let (title, advice) = if scene.report.evaluators.is_empty() {
        (
            "No evaluators",
            "Add checks under `evaluators:` in the config; `evalcol components` lists them.",
        )
    } else if scene.choices.values().any(|counts| !counts.is_empty()) {
        ("No case matches these filters", "Set a filter back to All, or choose a longer range.")
    } else {
        health::silence(&scene.live.telemetry.readings())
            .unwrap_or(("No cases in this range", "Choose a longer range above."))
    };
    format!(
        r#"<section class="card blank"><h2>{title}</h2><p>{}</p><p>{}</p></section>"#,
        prose(advice),
        anchor(&scene.selection.link("health", &[]), "See the pipeline's health →")
    )
}
