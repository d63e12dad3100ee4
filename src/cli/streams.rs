//! Standard output and standard error.
//!
//! Invariant: a closed pipe, as `head` leaves, causes no panic and does not change the exit status.

use std::fmt::Display;
use std::io::{self, Write};

use crate::util::text::printable;

/// Prints a result on stdout.
pub(super) fn print_result(text: &str) -> io::Result<()> {
    print_result_with(|stdout| stdout.write_all(text.as_bytes())).map(drop)
}

/// Lets `write` print on stdout until its first error. Returns `false` if the reader closed the pipe.
pub(super) fn print_result_with(
    write: impl FnOnce(&mut io::Stdout) -> io::Result<()>,
) -> io::Result<bool> {
    match write(&mut io::stdout()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Prints a message on stderr, with no control characters except line breaks.
pub(super) fn print_message(message: impl Display) {
    show_on_stderr(&plain_lines(message));
}

/// Prints `text` on stderr as it is. A failure is ignored, since there is nowhere to report it.
pub(super) fn show_on_stderr(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// Makes each line of `text` [`printable`], and ends it with a line break.
pub(super) fn plain_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| printable(line) + "\n").collect()
}
