//! Two values of a dimension side by side, such as a canary and the stable version.

use maud::{Markup, html};

use super::components::{empty_state, menu};
use super::{ViewError, no_scores};
use crate::report::format::html::{chart, link, notice, table_with};
use crate::report::format::{Text, changes};
use crate::report::{Change, Comparison, Measure};
use crate::ui::page_data::PageData;
use crate::ui::selection::FILTER_PREFIX;

pub(super) fn view(data: &PageData<'_>) -> Result<Markup, ViewError> {
    if data.summary.is_empty() {
        return Ok(no_scores::explanation(data));
    }
    let (selection, dimensions) = (&data.selection, data.varied_dimensions());
    let asked = selection.get("dimension").or(data.split_dimension());
    let asked = asked.filter(|name| dimensions.contains(name));
    let Some(dimension) = asked.or(dimensions.first().copied()) else {
        let advice = "No dimension has two values among these cases. Set `service.version` on a \
                      canary, add an attribute to `dimensions`, or remove a filter.";
        return Ok(empty_state("Nothing to compare", advice, None));
    };
    let values = data.values(dimension);
    let other_than = |taken: Option<&str>| values[usize::from(taken == Some(values[0]))];
    let baseline = selection.get("baseline").unwrap_or(other_than(selection.get("candidate")));
    let candidate = selection.get("candidate").unwrap_or(other_than(Some(baseline)));
    let comparison = data.compare(dimension, baseline, candidate);

    let dimension_links = html! {
        @for &name in &dimensions {
            @let keys = [("dimension", Some(name)), ("baseline", None), ("candidate", None)];
            (link(&selection.url_with(&keys), name))
        }
    };
    let value_links = |key: &str| {
        html! {
            @for &value in &values {
                @let keys = [("dimension", Some(dimension)), (key, Some(value))];
                (link(&selection.url_with(&keys), value))
            }
        }
    };
    let filter = format!("{FILTER_PREFIX}{dimension}");
    let failures_url =
        |name: &str| selection.url("evaluator", &[("name", name), (&filter, candidate)]);
    Ok(html! {
        div.heading {
            h2 { (Text(candidate)) " against " (Text(baseline)) }
            (menu("dimension", dimension, false, dimension_links))
            (menu("baseline", baseline, false, value_links("baseline")))
            (menu("candidate", candidate, false, value_links("candidate")))
        }
        (notice(&changes::verdict(&comparison)))
        section.card {
            (changes_table(&comparison, failures_url))
            p.muted { (changes::LEGEND) " A name leads to the candidate's failures." }
        }
    })
}

/// The changes, with a chart for each pass rate. All charts have the same scale.
fn changes_table(comparison: &Comparison, url: impl Fn(&str) -> String) -> Markup {
    let rates = comparison.changes.iter().filter(|it| it.measure == Measure::PassRate);
    let ends = rates.filter_map(|it| it.interval).map(|it| it.low.abs().max(it.high.abs()));
    let extent = ends.fold(comparison.tolerance, f64::max);
    let chart = |row: usize| match &comparison.changes[row] {
        change @ Change { measure: Measure::PassRate, .. } => chart::change(change, extent),
        _ => Markup::default(),
    };
    let table = changes::table(comparison);
    table_with(&table, |_, name| Some(url(name)), &[("Worse or better", &chart)])
}
