//! Reports as HTML: a file of their own, or the sections that the live page shows.
//!
//! Invariant: a file has no script and makes no request, and its policy forbids both.

mod analyses;
pub(crate) mod chart;
mod components;
pub(super) mod file;
mod sections;

pub(crate) use self::analyses::analyses;
pub(crate) use self::components::{
    badge, card, document, grid_card, link, notice, placeholder, table, table_with, tile,
};
pub(crate) use self::sections::{details, evaluator_table, headline, objective_badge, totals};
