//! The views of the page, with one file for each.
//!
//! Invariant: all markup is built with maud, and only the bundled style sheets skip escaping.

mod compare;
mod components;
mod evaluator;
mod health;
mod layout;
mod no_scores;
mod overview;
mod skips;
mod trace;
mod trend;

use http::StatusCode;
use maud::Markup;

use super::page_data::PageData;
use crate::report::format::html::{card, placeholder};
use crate::store::HistoryError;

/// Why there is nothing to show, in words for the reader.
pub(super) struct ViewError {
    pub status: StatusCode,
    pub message: String,
}

impl ViewError {
    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message: message.into() }
    }

    fn not_found(message: String) -> Self {
        Self { status: StatusCode::NOT_FOUND, message }
    }
}

impl From<HistoryError> for ViewError {
    fn from(error: HistoryError) -> Self {
        let message = format!("The history cannot be read: {error}");
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, message }
    }
}

pub(super) struct View {
    pub path: &'static str,
    title: &'static str,
    /// Whether the navigation bar links to it.
    is_tab: bool,
    /// Whether the time range and the filters apply to it.
    is_filtered: bool,
    content: fn(&PageData<'_>) -> Result<Markup, ViewError>,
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
    pub(super) fn render(&self, data: Result<PageData<'_>, ViewError>) -> (StatusCode, Markup) {
        let (content, data) = match data {
            Ok(data) => ((self.content)(&data), Some(data)),
            Err(error) => (Err(error), None),
        };
        let (status, content) = match content {
            Ok(content) => (StatusCode::OK, content),
            Err(error) => (error.status, card("Nothing to show", placeholder(&error.message))),
        };
        (status, layout::page(self, data.as_ref(), content))
    }
}
