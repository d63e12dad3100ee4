//! What one process leaves to the next besides the journal, in `processor/` under the storage directory.
//!
//! Invariant: no span depends on these files. Without them, waits begin again and deaths are counted
//! from zero. So they are never synced, and a failure to use one is only logged.

mod learned_quiet;
mod quarantine;
mod state_file;
mod waits;

pub(super) use self::learned_quiet::LearnedQuiet;
pub(super) use self::quarantine::{Quarantine, Watch, Watcher};
pub(super) use self::waits::Waits;
