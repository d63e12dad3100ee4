//! What a lane of scores owes to the lanes of traffic: it follows its spans, and gives way in the journal.
//!
//! Invariant: scores give way only where that frees room, so not while traffic is as far behind.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::batch::{Batch, Unit};
use super::driver::Assignment;
use super::lane::{Content, Lane};
use crate::config::Components;
use crate::delivery::journal::Journal;
use crate::delivery::{Progress, WhenFull};
use crate::exporter::{ExporterConfig, destinations};
use crate::otlp::Signal;
use crate::util::clock::Time;

const POLL: Duration = Duration::from_millis(25);

/// Scores this young are not a backlog, whatever has filled the journal.
const GRACE: Duration = Duration::from_secs(2);

/// The other lanes that one lane minds. By default there are none.
#[derive(Default)]
pub(in crate::exporter) struct Precedence {
    /// Those that take the spans to the backend of its scores.
    leaders: Vec<Progress>,
    /// If it yields: the journal, and every lane of traffic.
    yields_to: Option<(Arc<Journal>, Vec<Progress>)>,
}

/// The oldest part of a batch.
#[derive(Clone, Copy, Default)]
pub(in crate::exporter) struct Age {
    shipment: u64,
    scored_at: Time,
}

impl Age {
    pub(in crate::exporter) fn of(batch: &Batch) -> Self {
        batch.0.first().map_or_else(Self::default, |unit| Self {
            shipment: unit.shipment(),
            scored_at: unit.case().map(|case| case.time).unwrap_or_default(),
        })
    }
}

impl Precedence {
    /// What `lane` owes to `all`, which are the lanes of `configs`.
    pub(in crate::exporter) fn of(
        lane: &Lane,
        all: &[Assignment],
        configs: &Components<ExporterConfig>,
        journal: Option<&Arc<Journal>>,
    ) -> Self {
        let progress = |is_minded: &dyn Fn(&Assignment) -> bool| {
            all.iter().filter(|it| is_minded(it)).map(|it| it.outbox.progress()).collect()
        };
        let leads = |other: &Assignment| match (&lane.content, &other.lane.content) {
            (Content::Records(records), Content::Traffic(Signal::Traces)) => destinations(configs)
                .any(|(id, to)| *id == other.tally.exporter && records.follows == Some(to.address)),
            _ => false,
        };
        let traffic = progress(&|other| other.lane.overflow == WhenFull::Block);
        let journal = journal.filter(|_| lane.overflow == WhenFull::SpillThenDrop).cloned();
        Self { leaders: progress(&leads), yields_to: journal.map(|journal| (journal, traffic)) }
    }

    /// Waits until the spans that `batch` is about have been sent to the same backend.
    pub(in crate::exporter) async fn follow_spans(&self, batch: &Batch) {
        let newest = batch.0.last().map_or(0, Unit::shipment);
        while !self.leaders.iter().all(|leader| leader.has_settled(newest)) {
            sleep(POLL).await;
        }
    }

    /// Completes once scores of this age take room that senders are about to need.
    pub(in crate::exporter) async fn is_in_the_way(&self, age: Age) {
        let Some((journal, traffic)) = &self.yields_to else { return std::future::pending().await };
        while Time::now() - age.scored_at < GRACE
            || !journal.is_nearly_full()
            || !traffic.iter().all(|lane| lane.has_settled(age.shipment))
        {
            sleep(4 * POLL).await;
        }
    }
}
