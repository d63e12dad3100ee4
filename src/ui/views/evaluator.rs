//! One evaluator: its trend, distribution, breakdown, analyses and failures.

use maud::{Markup, html};

use super::components::{card_with_note, example_rows};
use super::{ViewError, skips, trend};
use crate::config;
use crate::report::Example;
use crate::report::format::html::{self, card, placeholder};
use crate::report::format::{count, integer};
use crate::ui::page_data::PageData;

const MAX_EXAMPLES: usize = 20;

pub(super) fn view(data: &PageData<'_>) -> Result<Markup, ViewError> {
    let (name, all) = (data.selection.get("name").unwrap_or_default(), &data.report.evaluators);
    let Some(evaluator) = all.iter().find(|it| it.spec.name == name) else {
        let fix = config::suggest(name, all.iter().map(|it| &it.spec.name));
        return Err(ViewError::not_found(format!("No score is named `{name}`; {fix}")));
    };
    let evaluator = &data.with_examples(evaluator, MAX_EXAMPLES)?;
    let trend = &data.trends([name].into_iter())[name];
    let counts = evaluator.figures.counts;
    Ok(html! {
        section.card.lead {
            (html::headline(evaluator, &data.report))
            @if let Some(chart) = trend::chart(data, evaluator, trend, (1150.0, 240.0), true) {
                div.heading {
                    h4 { "Over time " small { "Click a point to look at that time" } }
                    (trend::legend(data, !data.targets(name).is_empty()))
                }
                (chart)
            }
            (html::details(evaluator, &data.report))
        }
        (examples_card(data, "Failures", &evaluator.failures, counts.fail))
        (examples_card(data, "Errors", &evaluator.errors, counts.error))
        @if counts.scored() < counts.total() || counts.total() == 0 {
            (card("Why it did not score everything", skips::reasons(data, evaluator)?))
        }
        @if data.selection.filters.is_empty() {
            (html::analyses(&data.reporter.analyses_of(name, &data.summary)))
        }
    })
}

fn examples_card(data: &PageData<'_>, title: &str, examples: &[Example], total: u64) -> Markup {
    if total == 0 {
        return Markup::default();
    }
    // Each row is labelled with the last 8 digits of its trace id.
    let ids: Vec<_> = examples.iter().map(|it| it.trace_id.to_string()).collect();
    let content = match examples {
        [] => placeholder("None of these is in the sample. Choose a longer range."),
        _ => example_rows(data, ids.iter().map(|id| &id[24..]).zip(examples)),
    };
    let note = format!("{} of {}", count(examples.len() as u64, "sample"), integer(total));
    card_with_note(title, note, content)
}
