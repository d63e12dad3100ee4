//! `evalcol schema`: the config's JSON Schema, for editors and CI.

use super::streams::print_result;
use super::{CommandError, Exit};
use crate::evaluator::Registry;
use crate::service;

pub(super) fn run(registry: &Registry) -> Result<Exit, CommandError> {
    print_result(&format!("{:#}\n", service::json_schema(registry).as_value()))?;
    Ok(Exit::Success)
}
