//! Keeps the quiet periods that were learned from late spans.
//!
//! The file has a slot for each root key, so that a change costs one small write.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::state_file::StateFile;
use crate::assembler::{AdaptiveQuiet, AssemblerConfig};
use crate::util::clock::Time;

/// The quiet period, and the time of day at which it was last needed. Both are in nanoseconds.
type Slot = [[u8; 8]; 2];

pub(in crate::processor) struct LearnedQuiet {
    pub periods: Arc<AdaptiveQuiet>,
    file: StateFile,
}

impl LearnedQuiet {
    pub(in crate::processor) fn open(storage: Option<&Path>, config: &AssemblerConfig) -> Self {
        let (file, content) = StateFile::open(storage, "quiet");
        let (periods, now, wall) = (AdaptiveQuiet::default(), Time::now(), Time::wall());
        let slots: &[Slot] = content.as_chunks().0.as_chunks().0;
        for (key, slot) in (0..=u16::MAX).zip(slots) {
            let [quiet, needed_at] = slot.map(u64::from_be_bytes);
            let quiet = Duration::from_nanos(quiet).min(config.max_learned_quiet());
            periods.restore(key, quiet, wall - Time(needed_at), now);
        }
        Self { periods: periods.into(), file }
    }

    /// Writes the periods that were learned or renewed since the last call.
    pub(in crate::processor) fn save_changes(&self) {
        for (key, quiet) in self.periods.take_changes() {
            let slot: Slot = [Time(0) + quiet, Time::wall()].map(|time| time.0.to_be_bytes());
            self.file.write_at(u64::from(key) * size_of::<Slot>() as u64, slot.as_flattened());
        }
    }
}
