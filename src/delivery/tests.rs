//! How outboxes queue, ack and wake those who wait for them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::queue::MAX_UNCOPIED;
use super::{Dispatcher, WhenFull};
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::testing::{span, trace};
use crate::util::clock::Time;
use crate::util::memory::Memory;

pub(super) fn shipment() -> Shipment {
    let (trace, evaluations) = (trace([span(1, 0)]), Vec::new());
    let case = ScoredCase { trace, name: None, evaluations, stage: Stage::Final, time: Time(0) };
    Shipment { cases: vec![case], ..Shipment::default() }
}

#[tokio::test]
async fn spans_are_copied_for_an_exporter_that_is_behind_and_not_for_one_that_acks_late() {
    for (keeps_handles, want_copies) in [(true, MAX_UNCOPIED), (false, 0)] {
        let mut dispatcher = Dispatcher::new(Memory::new(1 << 30), Arc::default());
        let mut outbox = dispatcher.outbox("scores", WhenFull::DropNewest);
        let (shipment, mut kept, mut copies) = (shipment(), Vec::new(), 0);
        let case = &shipment.cases[0];
        let original = case.trace.root().bytes().as_ptr();
        for _ in 0..2 * MAX_UNCOPIED {
            dispatcher.ship(Shipment { cases: vec![case.clone()], ..Shipment::default() });
            let handle = outbox.next().await.unwrap();
            copies += usize::from(handle.cases[0].trace.root().bytes().as_ptr() != original);
            kept.extend(keeps_handles.then_some(handle));
        }
        assert_eq!(copies, want_copies);
    }
}

#[tokio::test]
async fn a_shipment_is_acked_only_if_every_handle_is() {
    for acks_both in [true, false] {
        let mut dispatcher = Dispatcher::new(Memory::new(1 << 30), Arc::default());
        let mut outbox = dispatcher.outbox("traffic", WhenFull::Backpressure);
        let monitor = outbox.monitor();
        dispatcher.ship(shipment());
        let first = outbox.next().await.unwrap();
        let second = first.share();
        first.ack();
        assert!(monitor.acked(1).now_or_never().is_none());
        if acks_both {
            second.ack()
        } else {
            drop(second)
        }
        assert_eq!(monitor.acked(1).now_or_never().is_some(), acks_both);
    }
}

#[tokio::test]
async fn an_unwanted_shipment_counts_as_acked() {
    let mut dispatcher = Dispatcher::new(Memory::new(1 << 30), Arc::default());
    let outbox = dispatcher.outbox_for_lane("traffic", "logs", WhenFull::Backpressure, |_| false);
    dispatcher.ship(shipment());
    assert!(outbox.monitor().acked(1).now_or_never().is_some());
}

#[tokio::test]
async fn dropping_a_handle_wakes_whoever_waits_for_capacity() {
    let mut dispatcher = Dispatcher::new(Memory::new(8), Arc::default());
    let mut outbox = dispatcher.outbox("scores", WhenFull::DropNewest);
    dispatcher.ship(shipment());
    let (handle, monitor) = (outbox.next().await.unwrap(), outbox.monitor());
    let queue = Arc::clone(&dispatcher.queues[0]);
    assert!(monitor.capacity().now_or_never().is_none());
    assert!(!queue.wait_for_capacity(Duration::ZERO));
    let waiter = std::thread::spawn(move || queue.wait_for_capacity(Duration::from_secs(3600)));
    drop(handle);
    assert!(monitor.capacity().now_or_never().is_some());
    assert!(waiter.join().unwrap());
}
