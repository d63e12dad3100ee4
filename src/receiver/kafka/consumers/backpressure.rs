//! Decides when a consumer must pause. Unread records stay in Kafka, so a consumer can pause safely
//! where a receiver would have to refuse or shed.

use super::partition_set::PartitionSet;
use crate::delivery::{Awaited, DeliveryToken};
use crate::processor::Scorer;
use crate::processor::pressure::Pressure;

/// What a consumer may do next with one of its partition sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Admit,
    Pause,
    /// Open traces fill the memory by themselves, so the set must evict down to this many bytes.
    EvictTo(usize),
}

/// The action for the set at `index`.
pub(super) fn next_action(sets: &mut [PartitionSet], index: usize, scorer: &Scorer) -> Action {
    let dispatcher = scorer.dispatcher();
    if dispatcher.is_behind() {
        return Action::Pause;
    }
    let memory = dispatcher.memory();
    if memory.used() < memory.plan().kafka.pause_level {
        return Action::Admit;
    }
    let pressure = Pressure::ConsumerPaused { assemblers: sets.len() };
    let evict_to = scorer.relieve(pressure, sets[index].state.assembler());
    // Shipments free their memory when they are delivered, so nothing is evicted until then. The
    // default token stands for what other consumers have shipped.
    let is_delivered = dispatcher.delivery_check(Awaited::Traffic);
    let mut tokens = sets.iter_mut().flat_map(|set| set.state.tokens());
    if tokens.all(&is_delivered) && is_delivered(&mut DeliveryToken::default()) {
        evict_to.map_or(Action::Admit, Action::EvictTo)
    } else {
        Action::Pause
    }
}
