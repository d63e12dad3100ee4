//! The `evalcol` command.

fn main() {}
