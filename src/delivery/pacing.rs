//! What the Kafka receiver asks of the dispatcher: when to pause, and which offsets it may commit.
//!
//! Kafka stands in for the journal, so there is none here.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::queue::OutboxQueue;
use super::{DeliveryToken, Dispatcher, WhenFull};
use crate::util::clock::Time;

/// How long [`Awaited::All`] waits for an exporter of scores that is not a backend.
const MAX_WAIT_FOR_SCORES: Duration = Duration::from_secs(60);

/// Which exporters must have acked. Each variant includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    /// The exporters that pass traffic on, except those that may drop it and have stalled.
    Traffic,
    /// The backends that store scores, unless they have stalled.
    Backends,
    /// The other exporters of scores, for up to a minute.
    All,
}

impl Dispatcher {
    /// Promises that the source pauses while [`Self::is_behind`], so only a stalled exporter has to shed.
    pub(crate) fn pace(&self) {
        self.is_paced.store(true, Relaxed);
    }

    /// Whether any exporter's queue in memory is full. One that may drop and has stalled does not count.
    pub(crate) fn is_behind(&self) -> bool {
        self.queues.iter().any(|queue| queue.is_full() && is_waited_for(queue))
    }

    /// Returns a check of whether the `awaited` exporters had acked a token's spans at this moment.
    pub(crate) fn delivery_check(&self, awaited: Awaited) -> impl Fn(&mut DeliveryToken) -> bool {
        let traffic = self.acked_by(|queue| queue.carries_traffic() && is_waited_for(queue));
        let scores = self.acked_by(|queue| queue.when_full() == WhenFull::DropNewest);
        let backends = self
            .acked_by(|queue| queue.requested == WhenFull::SpillThenDrop && is_waited_for(queue));
        let now = Time::now();
        move |token| {
            let Some((number, since)) = self.shipped(token, now) else { return false };
            number <= traffic
                && (awaited < Awaited::Backends || number <= backends)
                && (awaited < Awaited::All
                    || number <= scores
                    || now - since >= MAX_WAIT_FOR_SCORES)
        }
    }

    /// Returns a check of whether a token's cases were counted, so that another instance need only
    /// deliver them. If they are `awaited`, the exporters that get no repeats must have acked too.
    pub(crate) fn evaluation_check(&self, awaited: Awaited) -> impl Fn(&mut DeliveryToken) -> bool {
        let (scores, now) =
            (self.acked_by(|queue| queue.requested == WhenFull::DropNewest), Time::now());
        move |token| {
            self.shipped(token, now).is_some_and(|(number, since)| {
                awaited < Awaited::All || number <= scores || now - since >= MAX_WAIT_FOR_SCORES
            })
        }
    }

    /// The number of a token's shipment or a later one, and when that was first read. `None` while its
    /// spans are held.
    fn shipped(&self, token: &mut DeliveryToken, now: Time) -> Option<(u64, Time)> {
        (token.unshipped.strong_count() == 0)
            .then(|| *token.shipped.get_or_insert_with(|| (*self.last_shipment.lock(), now)))
    }

    /// The number up to which all the selected queues have acked every shipment.
    fn acked_by(&self, is_selected: impl Fn(&OutboxQueue) -> bool) -> u64 {
        let selected = self.queues.iter().filter(|queue| is_selected(queue));
        selected.map(|queue| queue.state.lock().acked()).min().unwrap_or(u64::MAX)
    }
}

/// An exporter that may drop data is waited for only until it stalls.
fn is_waited_for(queue: &OutboxQueue) -> bool {
    let state = queue.state.lock();
    (queue.requested == WhenFull::Backpressure && !state.is_unsupported) || !state.is_stalled()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::delivery::queue::STALL_TIMEOUT;
    use crate::delivery::tests::shipment;
    use crate::model::shipment::Shipment;
    use crate::util::memory::Memory;

    #[test]
    fn a_repeat_skips_the_exporters_that_would_count_it_twice() {
        let mut dispatcher = Dispatcher::new(Memory::new(1 << 30), Arc::default());
        let _outboxes = [
            dispatcher.outbox("otlp", WhenFull::Backpressure),
            dispatcher.outbox("phoenix", WhenFull::SpillThenDrop),
            dispatcher.outbox("report", WhenFull::DropNewest),
        ];
        let is_evaluated = |awaited| dispatcher.evaluation_check(awaited)(&mut <_>::default());
        dispatcher.ship(Shipment { is_repeat: true, ..shipment() });
        let queued = dispatcher.queues.iter().map(|queue| queue.state.lock().entries.len());
        assert_eq!(Vec::from_iter(queued), [1, 1, 0]);
        assert!(is_evaluated(Awaited::All), "the report has nothing to ack");
        dispatcher.ship(shipment());
        assert_eq!([Awaited::Backends, Awaited::All].map(is_evaluated), [true, false]);
    }

    #[test]
    fn a_paced_source_waits_for_an_exporter_of_scores_unless_that_has_stalled() {
        let mut dispatcher = Dispatcher::new(Memory::new(8), Arc::default());
        let outbox = dispatcher.outbox("phoenix", WhenFull::SpillThenDrop);
        let state = || dispatcher.queues[0].state.lock();
        // Returns whether the shipment is queued, whether reading pauses, and whether commits wait.
        let ship = || {
            let before = state().entries.len();
            dispatcher.ship(shipment());
            let is_queued = state().entries.len() > before;
            let is_acked =
                dispatcher.delivery_check(Awaited::Backends)(&mut DeliveryToken::default());
            [is_queued, dispatcher.is_behind(), !is_acked]
        };
        assert_eq!([ship()[0], ship()[0]], [true, false], "a sender does not wait");
        dispatcher.pace();
        assert_eq!(ship(), [true; 3], "the queue is full");
        state().last_progress = Time::now().earlier_by(2 * STALL_TIMEOUT);
        assert_eq!(ship(), [false; 3], "it has stalled");
        outbox.monitor().note_delivery();
        assert_eq!(ship(), [true; 3], "it is back");
        assert!(dispatcher.delivery_check(Awaited::Traffic)(&mut DeliveryToken::default()));
    }
}
