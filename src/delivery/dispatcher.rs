//! Hands each shipment to the journal, the metrics and every exporter, in that order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::Outbox;
use super::journal::Journal;
use super::queue::{Offer, OutboxQueue, SharedShipment, WhenFull};
use crate::model::shipment::{Keep, ScoredCase, Shipment};
use crate::otlp::Span;
use crate::telemetry::Telemetry;
use crate::util::clock::Time;
use crate::util::memory::Memory;

/// A shipment is queued, read back and acked as a whole, so it is kept near this size.
const SHIPMENT_BYTES: usize = 1 << 20;
/// How long a burst waits for an exporter that would otherwise shed.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(250);

/// How long a burst waits for memory before it gives up its scores.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(2);

/// Where the processor puts its output. The outboxes end when this is dropped.
pub struct Dispatcher {
    pub(super) queues: Vec<Arc<OutboxQueue>>,
    memory: Memory,
    telemetry: Arc<Telemetry>,
    journal: Option<Arc<Journal>>,
    /// Numbers the shipments if there is no journal to do so.
    pub(super) last_shipment: Mutex<u64>,
    /// Whether the source pauses while a queue is full.
    pub(super) is_paced: AtomicBool,
}

impl Dispatcher {
    /// A dispatcher with no exporters yet, which keeps shipments in memory alone.
    pub fn new(memory: Memory, telemetry: Arc<Telemetry>) -> Self {
        Self {
            queues: Vec::new(),
            memory,
            telemetry,
            journal: None,
            last_shipment: Mutex::new(0),
            is_paced: false.into(),
        }
    }

    /// Records shipments in `journal`. Outboxes that are opened afterwards read their backlog from it.
    #[must_use]
    pub fn with_journal(mut self, journal: Option<Arc<Journal>>) -> Self {
        self.journal = journal;
        self
    }

    /// The journal, if there is one.
    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.as_ref()
    }

    /// The memory that the pipeline counts against.
    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Opens the outbox of the exporter with this id. It starts with the shipments that were not acked.
    pub fn outbox(&mut self, exporter: &str, when_full: WhenFull) -> Outbox {
        self.outbox_for_lane(exporter, "all", when_full, |_| true)
    }

    /// Opens the outbox of one lane, named `lane`. It has its own cursor, and gets only what it `wants`.
    pub(crate) fn outbox_for_lane(
        &mut self,
        exporter: &str,
        lane: &str,
        when_full: WhenFull,
        wants: impl Fn(&Shipment) -> bool + Send + Sync + 'static,
    ) -> Outbox {
        // The series must exist before it first rises, or Prometheus may miss that.
        self.telemetry.count_shed(exporter, 0);
        let (wants, journal) = (Box::new(wants), self.journal.clone());
        let queue =
            Arc::new(OutboxQueue::new(exporter, lane, when_full, wants, &self.memory, journal));
        self.queues.push(Arc::clone(&queue));
        Outbox::new(queue)
    }

    /// Whether any exporter passes traffic on, rather than only scores.
    pub(crate) fn carries_traffic(&self) -> bool {
        self.queues.iter().any(|queue| queue.carries_traffic())
    }

    /// Ships spans and cases in shipments of bounded size, each of which begins as `empty`. It may block.
    ///
    /// A burst, such as the end of a recovery, can be larger than an exporter's queue. Exporters
    /// that would shed are then given time to catch up, until one of them fails to.
    pub(crate) fn ship_in_parts(
        &self,
        unscored: Vec<Span>,
        cases: impl Iterator<Item = ScoredCase>,
        empty: fn() -> Shipment,
    ) {
        let (mut part, mut bytes, mut sent) = (empty(), 0, 0);
        let mut may_wait = !self.is_paced.load(Relaxed);
        let mut is_shedding = false;
        let mut added = |part: &mut Shipment, more: usize| {
            bytes += more;
            if bytes >= SHIPMENT_BYTES || (part.keep != Keep::No && !part.cases.is_empty()) {
                // Giving up scores is worth it only if they are a good part of the shipment.
                let would_help =
                    || part.cases.iter().map(ScoredCase::overhead).sum::<usize>() > bytes / 4;
                is_shedding =
                    self.is_overdrawn() && would_help() && (is_shedding || !self.wait_for_memory());
                if is_shedding {
                    self.shed_scores(part);
                }
                self.ship(std::mem::replace(part, empty()));
                sent += std::mem::take(&mut bytes);
                may_wait = may_wait
                    && (sent < self.memory.plan().release_burst || self.wait_for_shedders());
            }
        };
        for span in unscored {
            let more = span.footprint();
            part.unscored.push(span);
            added(&mut part, more);
        }
        part.cases.reserve(cases.size_hint().1.unwrap_or_default().min(256));
        for case in cases {
            // With many evaluators, a small trace takes far less memory than its evaluations.
            let more = case.trace.footprint() + case.overhead();
            part.cases.push(case);
            added(&mut part, more);
        }
        self.ship(part);
    }

    /// Whether queued shipments have taken memory past the budget. Only a burst with no journal to
    /// spill to can do that, because evaluations add to traces that were accepted while they fitted.
    fn is_overdrawn(&self) -> bool {
        self.journal.is_none()
            && self.memory.used() > self.memory.limit()
            && self.queues.iter().any(|queue| queue.is_full())
    }

    /// Gives the exporters a moment to free memory, and says whether they did.
    fn wait_for_memory(&self) -> bool {
        const POLL: Duration = Duration::from_millis(5);
        (0..MEMORY_TIMEOUT.as_millis() / POLL.as_millis()).any(|_| {
            std::thread::sleep(POLL);
            !self.is_overdrawn()
        })
    }

    /// Counts the evaluations of `shipment` and drops them, so that only its spans stay in memory.
    fn shed_scores(&self, shipment: &mut Shipment) {
        if !shipment.is_repeat {
            let cases = shipment.cases.iter().map(|case| (&case.trace, &case.evaluations[..]));
            self.telemetry.count_evaluations(cases);
        }
        let exporters: BTreeSet<_> = self.queues.iter().map(|queue| &queue.exporter).collect();
        for exporter in exporters {
            self.telemetry.count_shed(exporter, shipment.evaluation_count());
        }
        for case in std::mem::take(&mut shipment.cases) {
            shipment.unscored.extend(case.unsent_spans().cloned());
        }
    }

    /// Waits for the exporters that would shed, and says whether all of them have capacity again.
    fn wait_for_shedders(&self) -> bool {
        let deadline = Time::now() + CATCH_UP_TIMEOUT;
        let mut shedders = self.queues.iter().filter(|it| it.when_full() == WhenFull::DropNewest);
        shedders.all(|queue| queue.wait_for_capacity(deadline - Time::now()))
    }

    /// Records and counts the shipment and queues it for every exporter, without waiting for any.
    pub fn ship(&self, shipment: Shipment) {
        if shipment.is_empty() {
            return;
        }
        let shared = SharedShipment::new(shipment, &self.memory);
        let shipment = &shared.shipment;
        let enqueue = |number, position, ack: &mut dyn FnMut(&str)| {
            if !shipment.is_repeat {
                self.telemetry.count_evaluations(
                    shipment.cases.iter().map(|case| (&case.trace, &case.evaluations[..])),
                );
            }
            for queue in &self.queues {
                if shipment.is_repeat && queue.requested == WhenFull::DropNewest {
                    queue.update(|state| state.offered = number);
                    continue;
                }
                match queue.offer(&shared, number, position, self.is_paced.load(Relaxed)) {
                    Offer::Pending => {}
                    Offer::Acked => ack(&queue.cursor),
                    Offer::Shed => {
                        self.telemetry.count_shed(&queue.exporter, shipment.evaluation_count())
                    }
                }
            }
        };
        match &self.journal {
            Some(journal) => journal.record_shipment(shipment, enqueue),
            None => {
                let mut number = self.last_shipment.lock();
                *number += 1;
                enqueue(*number, None, &mut |_| {});
            }
        }
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.queues.iter().for_each(|queue| queue.close());
    }
}
