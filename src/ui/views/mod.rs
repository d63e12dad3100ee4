//! The views of the page, a file each.
//!
//! Invariant: every string that is not a literal goes through [`markup`].

mod compare;
mod evaluator;
mod frame;
mod health;
mod overview;
mod skips;
mod trace;
mod trend;

use http::StatusCode;

use super::page_data::PageData;
use crate::model::score::ScoreValue;
use crate::report::Example;
use crate::report::format::html::{card, empty};
use crate::report::format::markup;
use crate::report::format::tables::complaint;
use crate::store::HistoryError;

/// Why there is nothing to show, in words for the reader.
pub(super) struct Problem(pub StatusCode, pub String);

impl From<HistoryError> for Problem {
    fn from(error: HistoryError) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("The history cannot be read: {error}"))
    }
}

pub(super) struct View {
    pub path: &'static str,
    title: &'static str,
    /// Whether the bar links to it.
    is_tab: bool,
    /// Whether time and filters apply to it.
    is_filtered: bool,
    content: fn(&PageData<'_>) -> Result<String, Problem>,
}

pub(super) static ALL: [View; 6] = [
    View { path: "", title: "Overview", is_tab: true, is_filtered: true, content: overview::view },
    View {
        path: "compare",
        title: "Compare",
        is_tab: true,
        is_filtered: true,
        content: compare::view,
    },
    View {
        path: "skips",
        title: "Not scored",
        is_tab: true,
        is_filtered: true,
        content: skips::view,
    },
    View {
        path: "health",
        title: "Pipeline",
        is_tab: true,
        is_filtered: false,
        content: health::view,
    },
    View {
        path: "evaluator",
        title: "Evaluator",
        is_tab: false,
        is_filtered: true,
        content: evaluator::view,
    },
    View { path: "trace", title: "Trace", is_tab: false, is_filtered: false, content: trace::view },
];

impl View {
    /// The whole page.
    pub(super) fn render(&self, scene: Result<PageData<'_>, Problem>) -> (StatusCode, String) {
        let (scene, content) = match scene {
            Ok(scene) => {
                let content = (self.content)(&scene);
                (Some(scene), content)
            }
            Err(problem) => (None, Err(problem)),
        };
        let (status, content) = match content {
            Ok(content) => (StatusCode::OK, content),
            Err(Problem(status, why)) => (status, card("Nothing to show", &empty(&why))),
        };
        (status, frame::page(self, scene.as_ref(), &content))
    }
}

fn anchor(address: &str, text: &str) -> String {
    format!(r#"<a href="{}">{}</a>"#, markup(address), markup(text))
}

fn evaluator_address(scene: &PageData<'_>, name: &str) -> String {
    scene.selection.link("evaluator", &[("name", name)])
}

fn trace_address(scene: &PageData<'_>, example: &Example) -> String {
    scene.selection.link("trace", &[("id", &example.trace_id.to_string())])
}

/// Text of ours, in which backticks mark code.
fn prose(text: &str) -> String {
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => markup(part),
        _ => format!("<code>{}</code>", markup(part)),
    };
    text.split('`').enumerate().map(part).collect()
}

/// A row for each example, which links to its trace: when, a label, why, and the question.
fn example_rows<'a>(
    scene: &PageData<'_>,
    examples: impl Iterator<Item = (&'a str, &'a Example)>,
) -> String {
    let row = |(label, example): (&str, &Example)| {
        let why = match (&example.value, &example.explanation) {
            (Some(ScoreValue::Number(_)), None) => format!("scored {}", complaint(example)),
            _ => complaint(example),
        };
        let version = scene.split().and_then(|by| example.dimensions.get(by));
        format!(
            r#"<a class="example" href="{}"><time>{}</time><b>{}</b><span>{}</span><q>{}</q><small>{}</small></a>"#,
            markup(&trace_address(scene, example)),
            example.time.strftime("%b %-d %T"),
            markup(label),
            markup(&why),
            markup(example.input.as_deref().unwrap_or_default()),
            markup(version.unwrap_or(&example.service))
        )
    };
    format!(r#"<div class="examples">{}</div>"#, examples.map(row).collect::<String>())
}
