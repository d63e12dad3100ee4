//! Chooses the open traces that give way when memory or the journal runs short.
//!
//! Invariant: a service loses a trace only while no other service holds more.

use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::OpenTrace;
use crate::otlp::TraceId;

/// Every open trace in the order of eviction: always the oldest of the service that holds the most.
pub(super) fn order(open: &HashMap<TraceId, OpenTrace>) -> Vec<TraceId> {
    let mut by_service = HashMap::<_, Vec<_>>::default();
    for (&id, trace) in open {
        // A trace may cross services, and its largest span is the likeliest cause of its size.
        let largest = trace.spans.iter().max_by_key(|span| span.footprint());
        let service = largest.map(|span| span.origin().service());
        by_service.entry(service).or_default().push((trace.first_arrival, id, trace.bytes));
    }
    let mut services = BinaryHeap::new();
    for (service, mut traces) in by_service {
        traces.sort_unstable_by(|left, right| right.cmp(left));
        services.push((traces.iter().map(|&(_, _, bytes)| bytes).sum::<usize>(), service, traces));
    }
    let mut order = Vec::with_capacity(open.len());
    while let Some((held, service, mut traces)) = services.pop() {
        if let Some((_, id, bytes)) = traces.pop() {
            order.push(id);
            services.push((held - bytes, service, traces));
        }
    }
    order
}
