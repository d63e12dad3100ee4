//! How a lane of scores depends on the lanes of traffic: it is sent after its spans, and it gives
//! up its space in the journal to them.
//!
//! Invariant: scores are dropped only if that frees space, so not while traffic is as far behind.

use std::sync::Arc;
use std::time::Duration;

use super::batch::{Batch, BatchAge};
use crate::delivery::OutboxMonitor;
use crate::delivery::journal::Journal;
use crate::util::clock::Time;

/// Scores that are younger than this are not a backlog, whatever has filled the journal.
const GRACE: Duration = Duration::from_secs(2);

/// The other lanes that one lane depends on. By default there are none.
#[derive(Default)]
pub(in crate::exporter) struct LaneOrdering {
    /// The lanes that send spans to the backend that gets this lane's scores.
    pub follows: Vec<OutboxMonitor>,
    /// The journal and every lane of traffic, if this lane gives up its space to them.
    pub yields_to: Option<(Arc<Journal>, Vec<OutboxMonitor>)>,
}

impl LaneOrdering {
    /// Waits until the spans that `batch` scores have been sent to the same backend.
    pub(super) async fn spans_sent(&self, batch: &Batch) {
        for lane in &self.follows {
            lane.acked(batch.newest_shipment()).await;
        }
    }

    /// Waits until scores of this age hold journal space that traffic is about to need.
    pub(super) async fn space_needed(&self, age: BatchAge) {
        let Some((journal, traffic)) = &self.yields_to else { return std::future::pending().await };
        // Even an expired timer waits for the next tick, which would let the request start.
        let grace_left = GRACE.saturating_sub(Time::wall() - age.scored_at);
        if !grace_left.is_zero() {
            tokio::time::sleep(grace_left).await;
        }
        for lane in traffic {
            lane.acked(age.shipment).await;
        }
        journal.nearly_full().await;
    }
}
