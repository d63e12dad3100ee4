//! Lets an open trace go on with its wait after a restart, rather than begin it again.

use std::time::Duration;

use super::{Assembler, OpenTrace};
use crate::otlp::{Span, SpanId, TraceId};
use crate::util::clock::Time;
use crate::util::splitmix::finalise;

/// How long an open trace has waited. Only the time in which a process was receiving counts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Waited {
    pub id: TraceId,
    /// One of its spans, which tells it from a later request under the same trace id.
    pub span_id: SpanId,
    /// This changes when a span or a log record arrives.
    pub fingerprint: u64,
    /// The time since its first arrival.
    pub age: Duration,
    /// The time since its last arrival, or since a sender was last refused.
    pub silence: Duration,
}

impl OpenTrace {
    fn fingerprint(&self) -> u64 {
        let spans = self.spans.iter().map(|span| finalise(span.id().number()));
        spans.fold(self.logs.len() as u64, u64::wrapping_add)
    }
}

impl Assembler {
    /// Notes that senders found the ports closed until `now`. A trace then completes only once they
    /// have had `recovery` to retry, counted from `now` or from its last arrival if that is earlier.
    pub(crate) fn restart_at(&mut self, now: Time) {
        self.restarted_at = Some(now);
    }

    /// Moves the arrivals of a trace that was admitted again at `now` back by what it had `waited`.
    pub(crate) fn backdate(&mut self, waited: &Waited, now: Time) {
        let Some(open) = self.open.get_mut(&waited.id) else { return };
        if open.fingerprint() == waited.fingerprint {
            open.last_arrival = now.earlier_by(waited.silence);
        } else if !open.spans.iter().any(|span| span.id() == waited.span_id) {
            return;
        }
        open.first_arrival = now.earlier_by(waited.age);
        open.timer = now;
        self.timers.entry(now).or_default().push(waited.id);
        self.timer_count += 1;
    }

    /// How long each open trace has waited at `now`.
    pub(crate) fn waited(&self, now: Time) -> impl Iterator<Item = Waited> {
        self.open.iter().map(move |(&id, open)| Waited {
            id,
            span_id: open.spans.first().map(Span::id).unwrap_or_default(),
            fingerprint: open.fingerprint(),
            age: now - open.first_arrival,
            silence: now - open.last_arrival,
        })
    }
}
