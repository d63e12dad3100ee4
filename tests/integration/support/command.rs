//! Commands of the real binary that run to their end.

use std::path::Path;
use std::process::Command;

/// A command that runs the binary in `directory`, with no environment.
///
/// `HOME` is a path that cannot hold files. If it were unset, evalcol would find the user's home,
/// where a cache or a journal would outlive the test.
pub fn evalcol(directory: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_evalcol"));
    command.current_dir(directory).env_clear().env("HOME", "/dev/null");
    command
}

/// The exit status and the output of a finished command.
pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn run(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// The exit status, and stdout followed by stderr.
    pub fn together(self) -> (i32, String) {
        (self.status, self.stdout + &self.stderr)
    }
}
