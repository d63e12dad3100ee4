//! One evaluator: its trend, distribution, breakdown, analyses and failures.

use http::StatusCode;

use super::{Problem, example_rows, skips, trend};
use crate::config;
use crate::report::Example;
use crate::report::format::html::{self, card};
use crate::report::format::{count, integer};
use crate::ui::page_data::PageData;

const EXAMPLES: usize = 20;

pub(super) fn view(scene: &PageData<'_>) -> Result<String, Problem> {
    let (name, all) = (scene.selection.get("name").unwrap_or_default(), &scene.report.evaluators);
    let Some(evaluator) = all.iter().find(|it| it.spec.name == name) else {
        let fix = config::suggest(name, all.iter().map(|it| &it.spec.name));
        return Err(Problem(StatusCode::NOT_FOUND, format!("No score is named `{name}`; {fix}")));
    };
    let evaluator = &scene.with_examples(evaluator, EXAMPLES)?;
    let trend = &scene.trends([name].into_iter())[name];
    let chart = trend::chart(scene, evaluator, trend, (1150.0, 240.0), true).map(|chart| {
        let legend = trend::legend(scene, !scene.targets(name).is_empty());
        format!(r#"<div class="heading"><h4>Over time <small>Click a point to look at that time</small></h4>{legend}</div>{chart}"#)
    });
    let mut page = format!(
        r#"<section class="card lead">{}{}{}</section>"#,
        html::headline(evaluator, &scene.report),
        chart.unwrap_or_default(),
        html::details(evaluator, &scene.report)
    );
    let counts = evaluator.figures.counts;
    page += &list(scene, "Failures", &evaluator.failures, counts.fail);
    page += &list(scene, "Errors", &evaluator.errors, counts.error);
    if counts.scored() < counts.total() || counts.total() == 0 {
        page += &card("Why it did not score everything", &skips::reasons(scene, evaluator)?);
    }
    if scene.selection.filters.is_empty() {
        let analyses = scene.reporter.analyses_of(name, &scene.summary);
        if !analyses.is_empty() {
            page += &format!("<h2>Analyses</h2>{}", html::analyses(&analyses));
        }
    }
    Ok(page)
}

fn list(scene: &PageData<'_>, title: &str, examples: &[Example], all: u64) -> String {
    if all == 0 {
        return String::new();
    }
    let ids: Vec<_> = examples.iter().map(|it| it.trace_id.to_string()).collect();
    let content = match examples {
        [] => html::empty("None of these is in the sample. Choose a longer range."),
        _ => example_rows(scene, ids.iter().map(|id| &id[24..]).zip(examples)),
    };
    format!(
        r#"<section class="card"><h3>{title} <small>{} of {}</small></h3>{content}</section>"#,
        count(examples.len() as u64, "sample"),
        integer(all)
    )
}
