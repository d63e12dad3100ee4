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
    /// Takes out what has a trace id that is `chosen`.
    pub(crate) fn extract(&mut self, chosen: impl Fn(TraceId) -> bool) -> Self {
        let mut taken = Self {
            traces: self.traces.extract_if(.., |trace| chosen(trace.id())).collect(),
            windows: self.windows.extract_if(.., |window| chosen(window.id)).collect(),
            ..Self::default()
        };
        let (spans, reasons) =
            (std::mem::take(&mut self.unscored), std::mem::take(&mut self.reasons));
        for (span, reason) in spans.into_iter().zip(reasons) {
            let into = if chosen(span.trace_id()) { &mut taken } else { &mut *self };
            into.add_unscored(reason, |unscored| unscored.push(span));
        }
        taken
    }
}
