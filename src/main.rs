//! The `evalcol` command.

#[global_allocator]
static ALLOCATOR: evalcol::Allocator = evalcol::Allocator;

fn main() -> std::process::ExitCode {
    evalcol::cli::main()
}
