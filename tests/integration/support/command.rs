//! Commands of the real binary that run to their end.

use std::path::Path;
use std::process::Command;

/// The binary in `directory`, with no environment. Its home can hold nothing; left unset, it would be
/// the user's, where a cache or a journal outlives the test.
pub fn evalcol(directory: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_evalcol"));
    command.current_dir(directory).env_clear().env("HOME", "/dev/null");
    command
}

/// What a command left.
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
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
