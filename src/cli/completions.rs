//! `evalcol completions`: a shell's completion script for the commands and their options.

use clap_complete::Shell;

use super::streams::print_result;
use super::{CommandError, Exit, help};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit, CommandError> {
    // The generator panics if a write fails, so it does not get stdout.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut help::command(), "evalcol", &mut script);
    print_result(&String::from_utf8(script)?)?;
    Ok(Exit::Success)
}
