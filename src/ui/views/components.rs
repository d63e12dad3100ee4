//! The components that only the live page needs. It shares the others with the HTML report.

use maud::{Markup, Render, html};

use crate::model::score::ScoreValue;
use crate::report::Example;
use crate::report::format::tables::{Tone, failure_text};
use crate::report::format::{Text, html};
use crate::ui::page_data::PageData;

/// A link among others, of which one is current.
pub(super) fn tab(url: &str, text: &str, is_current: bool) -> Markup {
    html! { a href=(Text(url)) aria-current=[is_current.then_some("true")] { (Text(text)) } }
}

/// A button that shows `value` and opens a list of links. `is_set` highlights it.
pub(super) fn menu(name: &str, value: &str, is_set: bool, links: Markup) -> Markup {
    html! {
        details.menu.set[is_set] {
            summary { small { (Text(name)) } span { (Text(value)) } }
            div { (links) }
        }
    }
}

/// A sentence in which backticks mark code.
pub(super) fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 0 { (Text(part)) } @else { code { (Text(part)) } }
        }
    }
}

/// A notice whose sentence has markup, with an optional link at its right end.
pub(super) fn banner(tone: Tone, sentence: Markup, action: Option<Markup>) -> Markup {
    html! { p.notice.(tone) { span { (sentence) } @if let Some(action) = action { (action) } } }
}

/// A card whose heading has a note in small print.
pub(super) fn card_with_note(title: &str, note: impl Render, content: Markup) -> Markup {
    html! { section.card { h3 { (Text(title)) " " small { (note) } } (content) } }
}

/// A card that fills a view which has nothing to show.
pub(super) fn empty_state(title: &str, advice: &str, action: Option<Markup>) -> Markup {
    html! {
        section.card.blank {
            h2 { (Text(title)) }
            p { (prose(advice)) }
            @if let Some(action) = action { p { (action) } }
        }
    }
}

/// The name of a score, as a link to its view.
pub(super) fn evaluator_link(data: &PageData<'_>, name: &str) -> Markup {
    html::link(&data.selection.evaluator_url(name), name)
}

/// A row for each labelled example, which links to its trace.
pub(super) fn example_rows<'a>(
    data: &PageData<'_>,
    examples: impl Iterator<Item = (&'a str, &'a Example)>,
) -> Markup {
    let split = data.split_dimension();
    html! {
        div.examples {
            @for (label, example) in examples {
                @let is_number = matches!(example.value, Some(ScoreValue::Number(_)));
                @let split_value = split.and_then(|dimension| example.dimensions.get(dimension));
                a.example href=(data.selection.trace_url(example.trace_id)) {
                    time { (example.time.strftime("%b %-d %T")) }
                    b { (Text(label)) }
                    span {
                        @if is_number && example.explanation.is_none() { "scored " }
                        (Text(failure_text(example)))
                    }
                    q { (Text(example.input.as_deref().unwrap_or_default())) }
                    small { (Text(split_value.unwrap_or(&example.service))) }
                }
            }
        }
    }
}
