//! `evalcol components`: what a config can name. It prints YAML, as the Collector's command does.

use super::streams::print_result;
use super::{CommandError, Exit};
use crate::evaluator::Registry;
use crate::service;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print JSON in place of YAML
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, CommandError> {
    let components = service::components(registry);
    let text = if arguments.json {
        format!("{components:#}")
    } else {
        serde_saphyr::to_string(&components)?
    };
    print_result(&format!("{}\n", text.trim_end()))?;
    Ok(Exit::Success)
}
