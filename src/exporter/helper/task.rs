//! The task that runs one lane: it takes shipments from the outbox and sends them in batches.
//!
//! Invariant: a shipment is taken only when a request can be sent, so a backlog stays in the outbox.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::batch::Batcher;
use super::batch_limit::BatchLimit;
use super::counters::LaneMetrics;
use super::lane::Lane;
use super::ordering::LaneOrdering;
use super::sender::BatchSender;
use crate::delivery::Outbox;
use crate::exporter::set_aside::SetAside;
use crate::redact::Redaction;
use crate::util::clock::{Time, timeout_at};
use crate::util::memory::Memory;
use crate::util::panic::exit_on_task_panic;

/// Most batches beyond `num_consumers` that are sent to see whether the destination takes other
/// data. Without them, a few items that it cannot take could hold every consumer for ever.
const MAX_PROBES: usize = 8;

/// A lane that is ready to run.
pub(in crate::exporter) struct LaneTask {
    pub lane: Lane,
    pub redaction: Redaction,
    pub outbox: Outbox,
    pub metrics: Arc<LaneMetrics>,
    pub set_aside: Option<Arc<SetAside>>,
    pub memory: Memory,
}

impl LaneTask {
    /// Runs until the outbox ends and everything from it is acked. A backfill does not retry for ever.
    pub(in crate::exporter) async fn run(self, ordering: LaneOrdering, is_backfill: bool) {
        let Self { lane, redaction, mut outbox, metrics, set_aside, memory } = self;
        let (queue, plan) = (lane.queue, *memory.plan());
        let mut batcher = Batcher::new(lane.content.clone());
        let sender = Arc::new(BatchSender {
            lane,
            redaction,
            metrics,
            ordering,
            outbox: outbox.monitor(),
            set_aside,
            is_backfill,
            memory,
            batch_limit: Mutex::new(BatchLimit::new(queue.batch.max_size())),
            history: <_>::default(),
            needs_probe: <_>::default(),
            span_encoder: <_>::default(),
        });
        let bytes_in_flight = Arc::new(Semaphore::new(plan.lane_in_flight));
        let mut sending = JoinSet::new();
        loop {
            while sending.try_join_next().is_some() {}
            let consumers = usize::from(queue.num_consumers.get());
            while sending.len() >= consumers {
                let may_probe = sending.len() < consumers + MAX_PROBES;
                tokio::select! {
                    _ = sending.join_next() => {}
                    () = sender.needs_probe.notified(), if may_probe => break,
                }
            }
            if batcher.is_empty() {
                let Some(shipment) = outbox.next().await else { break };
                batcher.add(shipment);
            }
            let deadline = Time::now() + queue.batch.flush_timeout.0;
            while batcher.bytes() < queue.batch.min_size().min(sender.max_batch_bytes())
                && let Some(Some(shipment)) = timeout_at(deadline, outbox.next()).await
            {
                batcher.add(shipment);
            }
            if batcher.is_empty() {
                continue;
            }
            let batch = batcher.take(sender.max_batch_bytes());
            let bytes = batch.bytes().min(plan.request_in_flight) as u32;
            let Ok(permit) = Arc::clone(&bytes_in_flight).acquire_many_owned(bytes).await else {
                break;
            };
            let sender = Arc::clone(&sender);
            sending.spawn(async move {
                exit_on_task_panic("an exporter", sender.deliver(batch)).await;
                drop(permit);
            });
        }
        while sending.join_next().await.is_some() {}
    }
}
