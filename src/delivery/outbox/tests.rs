//! What an outbox does for an exporter that is behind.

use super::*;
use crate::delivery::{Awaited, DeliveryToken, Dispatcher};
use crate::model::shipment::{ScoredCase, Stage};
use crate::testing::{span, trace};

fn shipment() -> Shipment {
    let (trace, evaluations) = (trace([span(1, 0)]), Vec::new());
    let case = ScoredCase { trace, name: None, evaluations, stage: Stage::Final, time: Time(0) };
    Shipment { cases: vec![case], ..Shipment::default() }
}

#[test]
fn a_paced_source_waits_for_an_exporter_of_scores_unless_that_has_stalled() {
    let mut dispatcher = Dispatcher::new(Memory::new(8), Arc::default());
    let outbox = dispatcher.outbox("phoenix", WhenFull::SpillThenDrop);
    let queue = || outbox.channel.queue.lock();
    // Whether a shipment is queued, reading waits, and offsets wait.
    let ship = || {
        let before = queue().tickets.len();
        dispatcher.ship(shipment());
        let is_queued = queue().tickets.len() > before;
        let is_settled =
            dispatcher.delivery_check(Awaited::Backends)(&mut DeliveryToken::default());
        [is_queued, dispatcher.is_behind(), !is_settled]
    };
    assert_eq!([ship()[0], ship()[0]], [true, false], "a sender does not wait");
    dispatcher.pace();
    assert_eq!(ship(), [true; 3], "the queue is full");
    queue().moved_at = Time::now().earlier_by(2 * STALL);
    assert_eq!(ship(), [false; 3], "it has stalled");
    outbox.progress().note_delivery();
    assert_eq!(ship(), [true; 3], "it is back");
    assert!(dispatcher.delivery_check(Awaited::Traffic)(&mut DeliveryToken::default()));
}

#[tokio::test]
async fn spans_are_copied_for_an_exporter_that_is_behind_and_not_for_one_that_settles_late() {
    for (keeps_parcels, want_copies) in [(true, BEHIND), (false, 0)] {
        let mut dispatcher = Dispatcher::new(Memory::new(1 << 30), Arc::default());
        let mut outbox = dispatcher.outbox("scores", WhenFull::DropNewest);
        let (shipment, mut kept, mut copies) = (shipment(), Vec::new(), 0);
        let case = &shipment.cases[0];
        let original = case.trace.root().bytes().as_ptr();
        for _ in 0..2 * BEHIND {
            dispatcher.ship(Shipment { cases: vec![case.clone()], ..Shipment::default() });
            let parcel = outbox.next().await.unwrap();
            copies += usize::from(parcel.cases[0].trace.root().bytes().as_ptr() != original);
            kept.extend(keeps_parcels.then_some(parcel));
        }
        assert_eq!(copies, want_copies);
    }
}
