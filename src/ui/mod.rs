//! The live page and its API.
//!
//! Invariant: the page shows prompts, so anywhere but on loopback it needs a token.

mod guard;
mod page_data;
mod routes;
mod selection;
mod views;

use std::sync::Arc;

pub(crate) use self::guard::Guard;
pub(crate) use self::page_data::PageData;
pub(crate) use self::routes::router;
pub(crate) use self::selection::Selection;
use crate::report::CurrentReporter;
use crate::store::History;
use crate::telemetry::{Readiness, Telemetry};
use crate::util::clock::Time;

/// Where the page gets what it shows.
pub(crate) struct PageState {
    pub history: Arc<History>,
    /// Writes the cases that are still buffered to `history`. It blocks.
    pub flush: Box<dyn Fn() + Send + Sync>,
    pub reporter: CurrentReporter,
    pub telemetry: Arc<Telemetry>,
    pub readiness: Readiness,
    pub started: Time,
}
