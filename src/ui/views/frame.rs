//! What is around every view: the bar, the range of time and the filters.

use super::{ALL, View, anchor};
use crate::report::format::html::STYLE;
use crate::report::format::{integer, markup};
use crate::ui::page_data::{PageData, second};
use crate::ui::selection::FILTER;

const RANGES: [&str; 5] = ["15m", "1h", "6h", "24h", "7d"];
const MAX_CHOICES: usize = 50;
const ICON: &str = "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24'><rect width='24' height='24' rx='6' fill='royalblue'/><path d='M6 12.5l4 4 8-9' fill='none' stroke='white' stroke-width='2.6' stroke-linecap='round' stroke-linejoin='round'/></svg>";

pub(super) fn page(view: &View, scene: Option<&PageData<'_>>, content: &str) -> String {
    let address = |path| scene.map_or(format!("./{path}"), |it| it.selection.link(path, &[]));
    let tab = |tab: &View| choice(&address(tab.path), tab.title, tab.path == view.path);
    let tabs: String = ALL.iter().filter(|view| view.is_tab).map(tab).collect();
    let is_live = scene.is_some_and(|it| it.selection.end.is_none()) && view.path != "trace";
    let live = if is_live { r#"<span class="live"></span>"# } else { "" };
    let controls = scene.filter(|_| view.is_filtered).map(controls).unwrap_or_default();
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:image/svg+xml,{ICON}">
<title>{} · evalcol</title>
<style>{STYLE}{}</style>
<script type="module" src="page.js"></script>
</head>
<body>
<nav><div><a class="logo" href="./">{ICON}evalcol</a>{tabs}{live}</div></nav>
<main>{controls}{content}</main>
</body>
</html>
"#,
        view.title,
        include_str!("page.css")
    )
}

fn controls(scene: &PageData<'_>) -> String {
    let selection = &scene.selection;
    let filter = |(dimension, counts): (&String, &indexmap::IndexMap<String, u64>)| {
        let (key, chosen) = (format!("{FILTER}{dimension}"), selection.filters.get(dimension));
        if chosen.is_none() && counts.keys().all(String::is_empty) {
            return String::new();
        }
        let item = |(value, &cases): (&String, &u64)| {
            let address = markup(&selection.changed(&[(&key, Some(value))]));
            let (value, cases) = (markup(shown(value)), integer(cases));
            format!(r#"<a href="{address}"><span>{value}</span><small>{cases}</small></a>"#)
        };
        let all = anchor(&selection.changed(&[(&key, None)]), "All");
        let items = all + &counts.iter().take(MAX_CHOICES).map(item).collect::<String>();
        menu(dimension, chosen.map_or("All", |it| shown(it)), chosen.is_some(), &items)
    };
    let filters: String = scene.choices.iter().map(filter).collect();
    let range = |range: &str| {
        let is_current = humantime::parse_duration(range) == Ok(selection.range);
        choice(&selection.changed(&[("range", Some(range))]), range, is_current)
    };
    let [from, to] = [scene.window.from, scene.window.to].map(second);
    let to =
        to.strftime(if scene.window.to - scene.window.from < 86_400 { "%R" } else { "%b %-d %R" });
    let now = selection.end.map(|_| anchor(&selection.changed(&[("to", None)]), "Back to now"));
    format!(
        r#"<div class="controls">{filters}<small>{} to {to} UTC</small>{}<div class="choices">{}</div></div>"#,
        from.strftime("%b %-d %R"),
        now.unwrap_or_default(),
        RANGES.map(range).concat()
    )
}

fn shown(value: &str) -> &str {
    if value.is_empty() { "(none)" } else { value }
}

/// A link among others, of which one is current.
pub(super) fn choice(address: &str, text: &str, is_current: bool) -> String {
    let current = if is_current { r#" aria-current="true""# } else { "" };
    format!(r#"<a href="{}"{current}>{}</a>"#, markup(address), markup(text))
}

/// A button that opens a list of links.
pub(super) fn menu(name: &str, value: &str, is_set: bool, links: &str) -> String {
    format!(
        r#"<details class="menu{}"><summary><small>{}</small><span>{}</span></summary><div>{links}</div></details>"#,
        if is_set { " set" } else { "" },
        markup(name),
        markup(value)
    )
}
