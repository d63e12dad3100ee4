//! What surrounds every view: the navigation bar, the time range and the filters.

use indexmap::IndexMap;
use maud::{Markup, PreEscaped, html};

use super::components::{menu, tab};
use super::{ALL, View};
use crate::report::format::html::{document, link};
use crate::report::format::{Text, integer};
use crate::ui::page_data::{PageData, timestamp_at};
use crate::ui::selection::{FILTER_PREFIX, Selection};

const STYLE: PreEscaped<&str> = PreEscaped(include_str!("page.css"));
const RANGES: [&str; 5] = ["15m", "1h", "6h", "24h", "7d"];
const MAX_FILTER_VALUES: usize = 50;

/// The whole page. There is no `data` if the URL is invalid or the history cannot be read.
pub(super) fn page(view: &View, data: Option<&PageData<'_>>, content: Markup) -> Markup {
    let url = |path| data.map_or(format!("./{path}"), |it| it.selection.url(path, &[]));
    let is_live = data.is_some_and(|it| it.selection.end.is_none()) && view.path != "trace";
    let head = html! {
        link rel="icon" href={ "data:image/svg+xml," (logo().into_string()) };
        style { (STYLE) }
        script type="module" src="page.js" {}
    };
    let body = html! {
        nav { div {
            a.logo href="./" { (logo()) "evalcol" }
            @for other in ALL.iter().filter(|other| other.is_tab) {
                (tab(&url(other.path), other.title, other.path == view.path))
            }
            @if is_live { span.live {} }
        } }
        main {
            @if let Some(data) = data.filter(|_| view.is_filtered) { (controls(data)) }
            (content)
        }
    };
    document(&format!("{} · evalcol", view.title), head, body)
}

fn logo() -> Markup {
    html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" {
            rect width="24" height="24" rx="6" fill="royalblue" {}
            path d="M6 12.5l4 4 8-9" fill="none" stroke="white" stroke-width="2.6"
                stroke-linecap="round" stroke-linejoin="round" {}
        }
    }
}

fn controls(data: &PageData<'_>) -> Markup {
    let (selection, window) = (&data.selection, data.window);
    let from = timestamp_at(window.from).strftime("%b %-d %R");
    let to_format = if window.to - window.from < 86_400 { "%R" } else { "%b %-d %R" };
    html! {
        div.controls {
            @for (dimension, counts) in &data.filter_values {
                (filter(selection, dimension, counts))
            }
            small { (from) " to " (timestamp_at(window.to).strftime(to_format)) " UTC" }
            @if selection.end.is_some() {
                (link(&selection.url_with(&[("to", None)]), "Back to now"))
            }
            div.choices {
                @for range in RANGES {
                    @let is_current = humantime::parse_duration(range) == Ok(selection.range);
                    (tab(&selection.url_with(&[("range", Some(range))]), range, is_current))
                }
            }
        }
    }
}

/// The menu of a dimension's values, unless no case has one and no filter asks for one.
fn filter(selection: &Selection, dimension: &str, counts: &IndexMap<String, u64>) -> Markup {
    let (key, chosen) = (format!("{FILTER_PREFIX}{dimension}"), selection.filters.get(dimension));
    if chosen.is_none() && counts.keys().all(String::is_empty) {
        return Markup::default();
    }
    let links = html! {
        (link(&selection.url_with(&[(&key, None)]), "All"))
        @for (value, &cases) in counts.iter().take(MAX_FILTER_VALUES) {
            a href=(selection.url_with(&[(&key, Some(value))])) {
                span { (Text(label(value))) }
                small { (integer(cases)) }
            }
        }
    };
    menu(dimension, chosen.map_or("All", |value| label(value)), chosen.is_some(), links)
}

fn label(value: &str) -> &str {
    if value.is_empty() { "(none)" } else { value }
}
