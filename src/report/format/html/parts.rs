//! The parts that every page is built from. They know nothing of reports.

use crate::report::format::markup;
use crate::report::format::tables::{Cell, Table};

/// The style sheet, for light and dark.
pub(crate) const STYLE: &str = include_str!("style.css");

/// A whole page around `body`.
pub(crate) fn document(title: &str, body: &str) -> String {
    let title = markup(title);
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body><main>
{body}
</main></body>
</html>
"#
    )
}

/// A panel with a heading, around some HTML.
pub(crate) fn card(title: &str, content: &str) -> String {
    format!("\n<section class=\"card\"><h3>{}</h3>{content}</section>", markup(title))
}

/// A word or two on a coloured ground.
pub(crate) fn badge(cell: &Cell) -> String {
    format!(r#"<span class="badge {}">{}</span>"#, class(cell), markup(&cell.text))
}

/// A sentence that should not be missed.
pub(crate) fn notice(cell: &Cell) -> String {
    format!(r#"<p class="notice {}">{}</p>"#, class(cell), markup(&cell.text))
}

/// What stands where there is nothing to show.
pub(crate) fn empty(why: &str) -> String {
    format!(r#"<p class="empty">{}</p>"#, markup(why))
}

/// One large number with its name and a note.
pub(crate) fn tile(name: &str, value: &Cell, note: &str) -> String {
    format!(
        r#"<div class="card tile"><span>{}</span><b class="{}">{}</b><small>{}</small></div>"#,
        markup(name),
        class(value),
        markup(&value.text),
        markup(note)
    )
}

fn class(cell: &Cell) -> &'static str {
    cell.tone.into()
}

/// A table.
pub(crate) fn table(table: &Table) -> String {
    table_with(table, |_, _| None, &[])
}

/// A further column: its heading, and the HTML of each row's cell.
pub(crate) type Drawn<'a> = (&'a str, &'a dyn Fn(usize) -> String);

/// A table whose first cells may be links, with `drawn` columns at its end.
pub(crate) fn table_with(
    table: &Table,
    link: impl Fn(usize, &str) -> Option<String>,
    drawn: &[Drawn<'_>],
) -> String {
    let side = |numeric| if numeric { "number" } else { "text" };
    let mut html = String::from(r#"<div class="scroll"><table><thead><tr>"#);
    for column in &table.columns {
        html += &format!(r#"<th class="{}">{}</th>"#, side(column.numeric), markup(&column.name));
    }
    html.extend(drawn.iter().map(|(heading, _)| format!("<th>{}</th>", markup(heading))));
    html += "</tr></thead><tbody>";
    for (index, row) in table.rows.iter().enumerate() {
        html += "\n<tr>";
        for (place, (cell, column)) in row.iter().zip(&table.columns).enumerate() {
            let address = (place == 0).then(|| link(index, &cell.text)).flatten();
            let text = linked(address, &cell.text);
            html += &format!(r#"<td class="{} {}">{text}</td>"#, side(column.numeric), class(cell));
        }
        html.extend(drawn.iter().map(|(_, draw)| format!("<td>{}</td>", draw(index))));
        html += "</tr>";
    }
    html + "</tbody></table></div>"
}

fn linked(address: Option<String>, text: &str) -> String {
    match address {
        Some(address) => format!(r#"<a href="{}">{}</a>"#, markup(&address), markup(text)),
        None => markup(text),
    }
}
