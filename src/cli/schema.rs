//! `evalcol schema`: the config's JSON Schema, for editors and CI.

use super::streams::show;
use super::{Exit, Failure};
use crate::evaluator::Registry;
use crate::service;

pub(super) fn run(registry: &Registry) -> Result<Exit, Failure> {
    show(&format!("{:#}\n", service::json_schema(registry).as_value()))?;
    Ok(Exit::Fine)
}
