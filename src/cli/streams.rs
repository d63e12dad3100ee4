//! Standard output and standard error.
//!
//! Invariant: a reader that has left, such as `head`, causes no panic and does not change the exit status.

use std::fmt::Display;
use std::io::{self, Write};

use crate::util::text::printable;

/// Prints a result on stdout.
pub(super) fn show(text: &str) -> io::Result<()> {
    show_parts(|stdout| stdout.write_all(text.as_bytes())).map(drop)
}

/// Prints what `write` does, which stops at its first error. Says whether the reader stayed to the end.
pub(super) fn show_parts(
    write: impl FnOnce(&mut io::Stdout) -> io::Result<()>,
) -> io::Result<bool> {
    match write(&mut io::stdout()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Prints a message on stderr, with nothing in it that a terminal obeys but line breaks.
pub(super) fn say(message: impl Display) {
    show_aside(&plain_lines(message));
}

/// Prints `text` on stderr as it is. If that fails, there is nowhere left to complain.
pub(super) fn show_aside(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// Each line of `text`, printable and with its line break.
pub(super) fn plain_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| printable(line) + "\n").collect()
}
