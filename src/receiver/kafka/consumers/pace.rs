//! Decides when a consumer must wait. Records keep in Kafka, so nothing need be refused or shed for speed.

use std::time::Duration;

use super::bundle::Bundle;
use crate::clock::Time;
use crate::delivery::{Overflow, Tracking};
use crate::processor::Scorer;

/// An exporter of scores alone that makes no room in this time is taken to be down, and left to shed.
const CATCH_UP: Duration = Duration::from_secs(2);

/// What a consumer may do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Permit {
    Read,
    Wait,
    /// Open traces fill the memory by themselves, so the oldest must leave unfinished.
    MakeRoom,
}

#[derive(Default)]
pub(super) struct Pace {
    scores_full_since: Option<Time>,
}

impl Pace {
    pub(super) fn permit(&mut self, bundles: &mut [Bundle], scorer: &Scorer) -> Permit {
        let (dispatcher, now) = (scorer.dispatcher(), Time::now());
        self.scores_full_since =
            dispatcher.is_full(Overflow::Shed).then(|| self.scores_full_since.unwrap_or(now));
        let may_catch_up = self.scores_full_since.is_some_and(|since| now - since < CATCH_UP);
        if dispatcher.is_full(Overflow::Keep) || may_catch_up {
            return Permit::Wait;
        }
        let memory = dispatcher.memory();
        if memory.used() < memory.limit() / 8 * 7 {
            return Permit::Read;
        }
        scorer.release_holds();
        let has_left = dispatcher.settlement(Duration::ZERO);
        let mut receipts = bundles.iter_mut().flat_map(|bundle| bundle.partition.receipts());
        // What other consumers have shipped is about to make room too.
        if !(receipts.all(&has_left) && has_left(&mut Tracking::default())) {
            Permit::Wait
        } else if scorer.open_bytes() < memory.limit() / 8 {
            // The memory is taken by records that wait, and reading them is what frees it.
            Permit::Read
        } else {
            Permit::MakeRoom
        }
    }
}
