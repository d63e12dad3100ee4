//! Two values of a dimension side by side, such as a canary and the stable version.

use super::frame::menu;
use super::{Problem, anchor, overview, prose};
use crate::report::format::html::{self, chart};
use crate::report::format::{comparison, markup};
use crate::report::{Change, Measure};
use crate::ui::page_data::PageData;
use crate::ui::selection::FILTER;

pub(super) fn view(scene: &PageData<'_>) -> Result<String, Problem> {
    if scene.summary.is_empty() {
        return Ok(overview::nothing_yet(scene));
    }
    let selection = &scene.selection;
    let varied: Vec<_> = scene.choices.keys().map(String::as_str).collect();
    let varied: Vec<_> = varied.into_iter().filter(|name| scene.values(name).len() > 1).collect();
    let asked = selection.get("dimension").or(scene.split()).filter(|it| varied.contains(it));
    let Some(dimension) = asked.or(varied.first().copied()) else {
        let advice = "No dimension has two values among these cases. Set `service.version` on a \
                      canary, add an attribute to `dimensions`, or remove a filter.";
        return Ok(format!(
            r#"<section class="card blank"><h2>Nothing to compare</h2><p>{}</p></section>"#,
            prose(advice)
        ));
    };
    let values = scene.values(dimension);
    let other_than = |taken: Option<&str>| values[usize::from(taken == Some(values[0]))];
    let baseline = selection.get("baseline").unwrap_or(other_than(selection.get("candidate")));
    let candidate = selection.get("candidate").unwrap_or(other_than(Some(baseline)));

    let pick_dimension = |name: &&str| {
        let changes = [("dimension", Some(*name)), ("baseline", None), ("candidate", None)];
        anchor(&selection.changed(&changes), name)
    };
    let side = |key: &str, chosen: &str| {
        let pick = |value: &&str| {
            anchor(&selection.changed(&[("dimension", Some(dimension)), (key, Some(value))]), value)
        };
        menu(key, chosen, false, &values.iter().map(pick).collect::<String>())
    };
    let compared = scene.compare(dimension, baseline, candidate);
    let rates = compared.changes.iter().filter(|it| it.measure == Measure::PassRate);
    let ends = rates.filter_map(|it| it.interval).map(|it| it.low.abs().max(it.high.abs()));
    let reach = ends.fold(compared.tolerance, f64::max);
    let filter = format!("{FILTER}{dimension}");
    let link =
        |_, name: &str| Some(selection.link("evaluator", &[("name", name), (&filter, candidate)]));
    let draw = |row: usize| match &compared.changes[row] {
        change @ Change { measure: Measure::PassRate, .. } => chart::change(change, reach),
        _ => String::new(),
    };
    Ok(format!(
        r#"<div class="heading"><h2>{} against {}</h2>{}{}{}</div>{}<section class="card">{}<p class="muted">{} A name leads to the candidate's failures.</p></section>"#,
        markup(candidate),
        markup(baseline),
        menu("dimension", dimension, false, &varied.iter().map(pick_dimension).collect::<String>()),
        side("baseline", baseline),
        side("candidate", candidate),
        html::notice(&comparison::verdict(&compared)),
        html::table_with(&comparison::table(&compared), link, &[("Worse or better", &draw)]),
        comparison::LEGEND
    ))
}
