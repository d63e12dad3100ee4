//! `evalcol schema`: the config's JSON Schema, for editors and CI.

use std::io::{self, Write};

use super::{Exit, Failure};
use crate::evaluator::Registry;
use crate::service;

pub(super) fn run(registry: &Registry) -> Result<Exit, Failure> {
    writeln!(io::stdout(), "{:#}", service::json_schema(registry).as_value())?;
    Ok(Exit::Fine)
}
