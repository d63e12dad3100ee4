//! Decides when a consumer must wait. Records keep in Kafka, so nothing need be refused or shed for speed.

use super::bundle::Bundle;
use crate::delivery::{Awaited, DeliveryToken};
use crate::processor::Scorer;

/// What a consumer may do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Permit {
    Read,
    Wait,
    /// Open traces fill the memory by themselves, so the oldest must leave unfinished.
    MakeRoom,
}

pub(super) fn permit(bundles: &mut [Bundle], scorer: &Scorer) -> Permit {
    let dispatcher = scorer.dispatcher();
    if dispatcher.is_behind() {
        return Permit::Wait;
    }
    let memory = dispatcher.memory();
    if memory.used() < memory.plan().pause_level {
        return Permit::Read;
    }
    scorer.release_holds();
    let has_left = dispatcher.delivery_check(Awaited::Traffic);
    let mut receipts = bundles.iter_mut().flat_map(|bundle| bundle.partition.receipts());
    // What other consumers have shipped is about to make room too.
    if !(receipts.all(&has_left) && has_left(&mut DeliveryToken::default())) {
        Permit::Wait
    } else if scorer.open_bytes() < memory.plan().min_eviction_when_paused {
        // The memory is taken by records that wait, and reading them is what frees it.
        Permit::Read
    } else {
        Permit::MakeRoom
    }
}
