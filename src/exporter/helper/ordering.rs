//! How a lane depends on the others: scores are sent after their spans, and a lane that may drop
//! its backlog gives up its room to live traffic.

use super::batch::{Batch, BatchAge};
use crate::delivery::OutboxMonitor;

/// What one lane waits for besides its destination. By default there is nothing.
#[derive(Default)]
pub(in crate::exporter) struct LaneOrdering {
    /// The lanes that send spans to the backend that gets this lane's scores.
    pub follows: Vec<OutboxMonitor>,
    /// The lane's own outbox, if that can overflow.
    pub overflows: Option<OutboxMonitor>,
}

impl LaneOrdering {
    /// Waits until the spans that `batch` scores have been sent to the same backend.
    pub(super) async fn wait_for_spans(&self, batch: &Batch) {
        for lane in &self.follows {
            lane.acked(batch.newest_shipment()).await;
        }
    }

    /// Waits until a batch of this age holds room that live traffic is about to need.
    pub(super) async fn wait_until_space_needed(&self, age: BatchAge) {
        match &self.overflows {
            Some(outbox) => outbox.overflowed(age.shipment, age.queued_at).await,
            None => std::future::pending().await,
        }
    }
}
