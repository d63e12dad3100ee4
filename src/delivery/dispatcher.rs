//! Hands each shipment to the journal, the metrics and every exporter, in that order.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::outbox::{Cargo, Channel, Offer};
use super::{Outbox, WhenFull};
use crate::delivery::journal::{Journal, Receipt};
use crate::model::shipment::{ScoredCase, Shipment};
use crate::otlp::Span;
use crate::telemetry::Telemetry;
use crate::util::memory::Memory;

/// A shipment is queued, read back and settled whole, so it is kept near this size.
const SHIPMENT_BYTES: usize = 1 << 20;
/// How many milliseconds a burst waits for an exporter that would otherwise shed.
const CATCH_UP_MILLIS: usize = 250;

/// Where the processor puts what leaves it. Outboxes end when this is dropped.
pub struct Dispatcher {
    channels: Vec<Arc<Channel>>,
    memory: Memory,
    telemetry: Arc<Telemetry>,
    journal: Option<Arc<Journal>>,
    /// Numbers the shipments where no journal does.
    shipped: Mutex<u64>,
    is_paced: AtomicBool,
}

impl Dispatcher {
    /// A dispatcher with no exporters yet, which keeps shipments in memory alone.
    pub fn new(memory: Memory, telemetry: Arc<Telemetry>) -> Self {
        Self {
            channels: Vec::new(),
            memory,
            telemetry,
            journal: None,
            shipped: Mutex::new(0),
            is_paced: false.into(),
        }
    }

    /// Records shipments in `journal`, which outboxes opened from now on fall back to.
    #[must_use]
    pub fn with_journal(mut self, journal: Option<Arc<Journal>>) -> Self {
        self.journal = journal;
        self
    }

    /// The journal, if there is one.
    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.as_ref()
    }

    /// The account of what the pipeline holds.
    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Opens the outbox of the exporter with this id. It begins with what that exporter left unsettled.
    pub fn outbox(&mut self, exporter: &str, overflow: WhenFull) -> Outbox {
        self.outbox_for_part(exporter, "all", overflow, |_| true)
    }

    /// Opens an outbox of the shipments that hold one `part` of what an exporter sends, with a cursor of its own.
    pub(crate) fn outbox_for_part(
        &mut self,
        exporter: &str,
        part: &str,
        overflow: WhenFull,
        wants: impl Fn(&Shipment) -> bool + Send + Sync + 'static,
    ) -> Outbox {
        let channel = Arc::new(Channel::new(
            exporter,
            part,
            overflow,
            Box::new(wants),
            &self.memory,
            self.journal.clone(),
        ));
        self.channels.push(Arc::clone(&channel));
        Outbox::new(channel)
    }

    /// Whether any exporter passes traffic on, rather than scores alone.
    pub(crate) fn carries_traffic(&self) -> bool {
        self.channels_that(WhenFull::Block).next().is_some()
    }

    /// Promises that the source waits while [`Self::is_behind`], so no exporter that delivers has to shed.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub(crate) fn pace(&self) {
        self.is_paced.store(true, Relaxed);
    }

    /// Whether any exporter's queue in memory is full, other than that of a stalled exporter of scores alone.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub(crate) fn is_behind(&self) -> bool {
        let mut full = self.channels.iter().filter(|channel| channel.is_full());
        full.any(|channel| channel.overflow == WhenFull::Block || !channel.is_stalled())
    }

    /// The shipment up to which every exporter of this kind has settled all.
    pub(super) fn settled(&self, kind: WhenFull) -> u64 {
        self.channels_that(kind).map(Channel::settled).min().unwrap_or(u64::MAX)
    }

    /// The same for the backends that keep scores, unless they have stalled.
    pub(super) fn settled_by_backends(&self) -> u64 {
        let working = self.channels.iter().filter(|it| it.keeps_scores && !it.is_stalled());
        working.map(|channel| channel.settled()).min().unwrap_or(u64::MAX)
    }

    /// The number of the last shipment, where there is no journal.
    pub(super) fn shipped(&self) -> u64 {
        *self.shipped.lock()
    }

    fn channels_that(&self, kind: WhenFull) -> impl Iterator<Item = &Channel> {
        self.channels.iter().map(Arc::as_ref).filter(move |channel| channel.overflow == kind)
    }

    /// Ships spans and cases in shipments of bounded size. It may block.
    ///
    /// When more leaves at once than an exporter may queue, as at the end of a recovery, those that
    /// shed get time to keep up, until one of them fails to.
    pub(crate) fn ship_in_parts(
        &self,
        unscored: Vec<Span>,
        cases: impl Iterator<Item = ScoredCase>,
    ) {
        let (mut part, mut bytes, mut sent) = (Shipment::default(), 0, 0);
        let mut is_patient = !self.is_paced.load(Relaxed);
        let mut added = |part: &mut Shipment, more: usize| {
            bytes += more;
            if bytes >= SHIPMENT_BYTES {
                self.ship(std::mem::take(part));
                sent += std::mem::take(&mut bytes);
                is_patient = is_patient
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
            let more = case.trace.footprint();
            part.cases.push(case);
            added(&mut part, more);
        }
        self.ship(part);
    }

    /// Says whether every exporter that sheds came to have room.
    fn wait_for_shedders(&self) -> bool {
        (0..CATCH_UP_MILLIS).any(|_| {
            let have_room = !self.channels_that(WhenFull::DropNewest).any(Channel::is_full);
            if !have_room {
                std::thread::sleep(Duration::from_millis(1));
            }
            have_room
        })
    }

    /// Records and counts the shipment and queues it for every exporter, without waiting for any.
    pub fn ship(&self, shipment: Shipment) {
        if shipment.is_empty() {
            return;
        }
        let cargo = Arc::new(Cargo::new(shipment, &self.memory));
        let queue = |receipt: Receipt, settle: &mut dyn FnMut(&str)| {
            self.telemetry.count_evaluations(
                cargo.cases.iter().map(|case| (&case.trace, &case.evaluations[..])),
            );
            for channel in &self.channels {
                match channel.offer(&cargo, receipt, self.is_paced.load(Relaxed)) {
                    Offer::Noted => {}
                    Offer::Settled => settle(&channel.cursor),
                    Offer::Shed => {
                        self.telemetry.count_shed(&channel.exporter, cargo.evaluation_count())
                    }
                }
            }
        };
        match &self.journal {
            Some(journal) => journal.record_shipment(&cargo, queue),
            None => {
                let mut shipped = self.shipped.lock();
                *shipped += 1;
                queue(Receipt { number: *shipped, position: None }, &mut |_| {});
            }
        }
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.channels.iter().for_each(|channel| channel.close());
    }
}
