//! The components that every page is built from. They know nothing of reports.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::report::format::Text;
use crate::report::format::tables::{Cell, Column, Table};

const STYLE: PreEscaped<&str> = PreEscaped(include_str!("style.css"));

/// A whole page with the shared style sheet. `head` may add to that style.
pub(crate) fn document(title: &str, head: Markup, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (Text(title)) }
                style { (STYLE) }
                (head)
            }
            body { (body) }
        }
    }
}

/// A panel with a heading.
pub(crate) fn card(title: &str, content: Markup) -> Markup {
    html! { section.card { h3 { (Text(title)) } (content) } }
}

/// A card in a `.cards` grid. A wide one takes a whole row.
pub(crate) fn grid_card(title: &str, is_wide: bool, content: Markup) -> Markup {
    html! { div class=(if is_wide { "wide" } else { "narrow" }) { (card(title, content)) } }
}

pub(crate) fn link(url: &str, text: &str) -> Markup {
    html! { a href=(Text(url)) { (Text(text)) } }
}

/// A word or two on a coloured background.
pub(crate) fn badge(cell: &Cell) -> Markup {
    html! { span.badge.(cell.tone) { (Text(&cell.text)) } }
}

/// A sentence that should not be missed.
pub(crate) fn notice(cell: &Cell) -> Markup {
    html! { p.notice.(cell.tone) { (Text(&cell.text)) } }
}

/// Says why there is nothing to show.
pub(crate) fn placeholder(why: &str) -> Markup {
    html! { p.empty { (Text(why)) } }
}

/// One large number with its name and a note.
pub(crate) fn tile(name: &str, value: &Cell, note: &str) -> Markup {
    html! {
        div.card.tile {
            span { (Text(name)) }
            b.(value.tone) { (Text(&value.text)) }
            small { (Text(note)) }
        }
    }
}

pub(crate) fn table(table: &Table) -> Markup {
    table_with(table, |_, _| None, &[])
}

/// A column of markup: its heading, and a function from the index of a row to its cell.
pub(crate) type ExtraColumn<'a> = (&'a str, &'a dyn Fn(usize) -> Markup);

/// A table with `extra` columns at its end.
///
/// `url` gets the index of a row and the text of its first cell, and may make that cell a link.
pub(crate) fn table_with(
    table: &Table,
    url: impl Fn(usize, &str) -> Option<String>,
    extra: &[ExtraColumn<'_>],
) -> Markup {
    let alignment = |column: &Column| if column.numeric { "number" } else { "text" };
    html! {
        div.scroll { table {
            thead { tr {
                @for column in &table.columns { th.(alignment(column)) { (Text(&column.name)) } }
                @for (heading, _) in extra { th { (Text(heading)) } }
            } }
            tbody {
                @for (row, cells) in table.rows.iter().enumerate() {
                    @let cells = cells.iter().zip(&table.columns);
                    tr {
                        @for (index, (cell, column)) in cells.enumerate() {
                            td.(alignment(column)).(cell.tone) {
                                @match (index == 0).then(|| url(row, &cell.text)).flatten() {
                                    Some(url) => (link(&url, &cell.text)),
                                    None => (Text(&cell.text)),
                                }
                            }
                        }
                        @for (_, cell) in extra { td { (cell(row)) } }
                    }
                }
            }
        } }
    }
}
