//! What a Kafka partition's new owner needs in order to replay records that an earlier owner has read.

use super::{Assembler, Released};
use crate::otlp::TraceId;

impl Assembler {
    /// Releases the traces that are `chosen`, as if nothing more could arrive for them.
    pub(crate) fn release_where(&mut self, chosen: impl Fn(TraceId) -> bool, out: &mut Released) {
        for id in Vec::from_iter(self.open.keys().copied().filter(|&id| chosen(id))) {
            if let Some(topology) = self.take_topology(id, out) {
                let is_whole = topology.is_whole();
                self.release(id, topology, is_whole, out);
            }
        }
    }
}

impl Released {
    /// Keeps only what has a trace id that is `wanted`.
    pub(crate) fn retain(&mut self, wanted: impl Fn(TraceId) -> bool) {
        self.traces.retain(|trace| wanted(trace.id()));
        self.windows.retain(|window| wanted(window.id));
        let spans = self.unscored.drain(..).zip(self.reasons.drain(..));
        (self.unscored, self.reasons) = spans.filter(|(span, _)| wanted(span.trace_id())).unzip();
    }
}
