//! Accepts a request: charges its memory, records it in the journal, and sends its spans to the workers.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use super::in_flight::Shortfall;
use super::shared::Shared;
use super::worker::{Arrival, Message};
use super::{MAX_QUEUED_REQUESTS, Processor};
use crate::delivery::journal::Full;
use crate::delivery::storage::SyncPolicy;
use crate::delivery::{Intake, Refusal};
use crate::otlp::{LogRecord, Request, Signal};
use crate::util::clock::Time;

impl Intake for Processor {
    fn accept(&self, request: Request) -> BoxFuture<'_, Result<(), Refusal>> {
        Box::pin(self.record_and_enqueue(request))
    }

    fn note_refusal(&self, bytes: usize) {
        if let Some(shared) = self.shared() {
            shared.note_refusal(Shortfall { memory: bytes, disk: 0 });
        }
    }
}

impl Processor {
    async fn record_and_enqueue(&self, request: Request) -> Result<(), Refusal> {
        let shared = self.shared().ok_or(Refusal::ShuttingDown)?;
        let request = shared.loops.drop_looped(request, Time::now());
        if request.items() == 0 {
            return Ok(());
        }
        let in_flight = shared.in_flight.begin();
        let permit =
            Arc::clone(&self.permits).acquire_owned().await.map_err(|_| Refusal::ShuttingDown)?;
        if !request.try_charge(&shared.memory) {
            shared.note_refusal(Shortfall { memory: request.footprint(), disk: 0 });
            return Err(Refusal::MemoryFull);
        }
        let evidence = shared.loops.evidence(&request);
        let journal = shared.dispatcher.journal();
        if journal.is_some_and(|journal| journal.record_request(&request, &evidence) == Err(Full)) {
            shared.note_refusal(Shortfall { memory: 0, disk: request.body().len() });
            return Err(Refusal::StorageFull);
        }
        // Nothing awaits until the workers have the request, so a sender that hangs up cannot leave
        // it recorded but never assembled.
        shared.metrics.count_request(&request);
        self.send_to_workers(&shared, &request, evidence, in_flight.arrived_at, permit)?;
        in_flight.accept();
        if request.signal() != Signal::Traces {
            shared.ship_passthrough(vec![request]);
        }
        match journal.filter(|journal| journal.settings().sync == SyncPolicy::Always).cloned() {
            Some(journal) => match tokio::task::spawn_blocking(move || journal.sync()).await {
                Ok(Ok(())) => Ok(()),
                _ => {
                    shared.note_refusal(Shortfall::default());
                    Err(Refusal::StorageFull)
                }
            },
            None => Ok(()),
        }
    }

    /// Sends each span, and each log record of the `evidence`, to the worker that owns its trace.
    fn send_to_workers(
        &self,
        shared: &Shared,
        request: &Request,
        evidence: Vec<LogRecord>,
        time: Time,
        permit: OwnedSemaphorePermit,
    ) -> Result<(), Refusal> {
        let evidence_charge = shared.memory.charge(evidence.iter().map(LogRecord::footprint).sum());
        let (permit, watermark) =
            (Arc::new((permit, evidence_charge)), shared.in_flight.watermark());
        let capacity = (request.spans().len() / self.inboxes.len()) * 5 / 4;
        let arrival = || Arrival {
            spans: Vec::with_capacity(capacity),
            logs: Vec::new(),
            time,
            watermark,
            permit: Arc::clone(&permit),
        };
        let mut arrivals = Vec::from_iter(std::iter::repeat_with(arrival).take(self.inboxes.len()));
        for span in request.spans() {
            arrivals[self.sharding.of(span.trace_id())].spans.push(span);
        }
        for log in evidence {
            if let Some(trace) = log.trace_id() {
                arrivals[self.sharding.of(trace)].logs.push(log);
            }
        }
        // Workers sleep between rounds, unless requests pile up or memory runs short.
        let is_urgent = self.permits.available_permits() < MAX_QUEUED_REQUESTS as usize / 4 * 3
            || shared.memory.used() > shared.memory.plan().busy_level;
        for (inbox, arrival) in self.inboxes.iter().zip(arrivals) {
            if !(arrival.spans.is_empty() && arrival.logs.is_empty()) {
                // This never blocks, because an inbox has a slot for every permit.
                inbox.send(Message::Arrival(arrival), is_urgent).or(Err(Refusal::ShuttingDown))?;
            }
        }
        Ok(())
    }
}
