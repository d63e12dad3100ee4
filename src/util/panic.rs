//! What happens after a panic, which is always a bug: it is contained, or the process exits.
//!
//! Invariant: no thread or task that the pipeline depends on dies while the process looks healthy.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt as _;

/// `EX_SOFTWARE` of sysexits.h: an internal error.
const EXIT_STATUS: i32 = 70;

/// Runs `work`, and gives `None` if it panics.
///
/// This is for work on one item. Exiting would not help there, since the journal would replay the item.
pub(crate) fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Runs `work`, without which the pipeline cannot go on, and ends the process if it panics.
pub(crate) fn exit_on_panic<T>(what: &str, work: impl FnOnce() -> T) -> T {
    contain(work).unwrap_or_else(|| exit(what))
}

/// Like [`exit_on_panic`], for a task.
pub(crate) async fn exit_on_task_panic<T>(what: &str, task: impl Future<Output = T>) -> T {
    AssertUnwindSafe(task).catch_unwind().await.unwrap_or_else(|_| exit(what))
}

/// Exits as a crash would, so that the next start recovers from the journal.
fn exit(what: &str) -> ! {
    tracing::error!("{what} panicked, so evalcol exits; this is a bug, please report it");
    std::process::exit(EXIT_STATUS)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const PLACE: &str = "EVALCOL_TEST_PANIC_IN";

    /// The test runs itself again as a child process, which is the one that panics.
    #[tokio::test]
    async fn a_panic_in_a_vital_thread_or_task_ends_the_process() {
        match std::env::var(PLACE).as_deref() {
            Ok("thread") => _ = std::thread::spawn(|| exit_on_panic("it", || panic!())).join(),
            Ok("task") => _ = tokio::spawn(exit_on_task_panic("it", async { panic!() })).await,
            Ok(_) => assert_eq!(exit_on_panic("it", || contain(|| -> u8 { panic!() })), None),
            Err(_) => {
                for (place, status) in [("thread", 70), ("task", 70), ("contained", 0)] {
                    let mut child = Command::new(std::env::current_exe().unwrap());
                    child.arg("a_panic_in_a_vital_thread_or_task").env(PLACE, place);
                    assert_eq!(child.output().unwrap().status.code(), Some(status), "{place}");
                }
            }
        }
    }
}
