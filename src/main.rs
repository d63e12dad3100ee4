//! The `evalcol` command.

/// Requests are large buffers freed on other threads, which the system allocator keeps returning to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    evalcol::cli::main()
}
