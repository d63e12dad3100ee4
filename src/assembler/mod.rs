//! Groups spans into traces and decides when each is ready to evaluate.
//!
//! Invariant: no I/O and no clock here; the caller supplies `now`.
//! Invariant: an admitted span leaves exactly once, in a trace or unscored.
//! Invariant: a trace leaves as complete only if nothing is known to be missing from it.

mod adaptive_quiet;
mod config;
mod history;
mod late;
mod released;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use adaptive_quiet::AdaptiveQuiet;
use adaptive_quiet::RootKey;
pub use config::AssemblerConfig;
pub(crate) use config::Roots;
use foldhash::HashMap;
use history::History;
use late::Kinship;
pub use released::Released;
pub(crate) use released::{ArrivalWindow, UnscoredReason};
use shape::Shape;

use crate::model::trace::Trace;
use crate::otlp::{LogRecord, Span, TraceId};
use crate::util::clock::Time;

/// The bounds within which one assembler works.
#[derive(Debug, Clone, Copy)]
pub struct AssemblerLimits {
    /// A trace with more spans than this leaves at once, as partial.
    pub spans_per_trace: usize,
    /// Likewise for bytes.
    pub bytes_per_trace: usize,
    /// The room for remembering cases that left, and again for traces that lost spans.
    pub history_bytes: usize,
}

/// What has arrived under one trace id.
#[derive(Debug)]
struct Open {
    spans: Vec<Span>,
    logs: Vec<LogRecord>,
    bytes: usize,
    first_arrival: Time,
    last_arrival: Time,
    /// The arrival of the oldest span that still keeps its request allocated.
    pinning_since: Option<Time>,
    /// When to look at it again. Timers that say otherwise are stale.
    timer: Time,
    /// Whether cases have left under this id before.
    is_returning: bool,
    had_pause: bool,
}

/// What an open trace costs before it has a span: its entry in a table that may be half empty, and its list.
const TRACE_BYTES: usize = 2 * size_of::<(TraceId, Open)>() + 12 * size_of::<Span>();

/// The open traces of one shard.
pub struct Assembler {
    pub(crate) config: AssemblerConfig,
    bounds: AssemblerLimits,
    open: HashMap<TraceId, Open>,
    /// The traces of one request share a deadline.
    timers: BTreeMap<Time, Vec<TraceId>>,
    /// How many ids are in `timers`, stale ones included.
    timer_count: usize,
    history: History,
    patience: Arc<AdaptiveQuiet>,
    recovering_until: Time,
    held_bytes: usize,
    evidence_bytes: usize,
}

impl Assembler {
    /// An empty assembler. Shards share `patience`.
    pub fn new(
        config: AssemblerConfig,
        bounds: AssemblerLimits,
        patience: Arc<AdaptiveQuiet>,
    ) -> Self {
        Self {
            config,
            bounds,
            open: HashMap::default(),
            timers: BTreeMap::new(),
            timer_count: 0,
            history: History::new(bounds.history_bytes),
            patience,
            recovering_until: Time(0),
            held_bytes: 0,
            evidence_bytes: 0,
        }
    }

    /// How many trace ids are open.
    pub fn open_traces(&self) -> usize {
        self.open.len()
    }

    /// The bytes that they hold.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The part of that which is not spans, and so is not counted with the requests that they came in.
    pub(crate) fn bytes_besides_spans(&self) -> usize {
        self.open.len() * TRACE_BYTES + self.evidence_bytes
    }

    /// When [`Assembler::release_due`] may next have something to do.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.keys().next().copied()
    }

    /// Lets nothing complete for `recovery` after `refused_at`, while senders retry.
    pub(crate) fn recover_from(&mut self, refused_at: Time) {
        self.recovering_until = self.recovering_until.max(refused_at + self.config.recovery.0);
    }

    /// Learns what left before a restart: traces that `lost` spans, and the last cases that `departed`.
    pub(crate) fn remember(
        &mut self,
        lost: impl IntoIterator<Item = TraceId>,
        departed: impl IntoIterator<Item = Trace>,
        now: Time,
    ) {
        lost.into_iter().for_each(|id| self.history.note_lost_spans(id));
        departed.into_iter().for_each(|case| self.history.note_cases(&[case], now));
    }

    /// Takes the spans of one request.
    pub fn admit(&mut self, spans: impl IntoIterator<Item = Span>, now: Time, out: &mut Released) {
        let mut late = HashMap::<TraceId, Vec<(Span, RootKey)>>::default();
        for span in spans {
            if !span.has_usable_ids() {
                out.turn_away(span, UnscoredReason::UnusableId, now);
                continue;
            }
            let id = span.trace_id();
            let is_returning = self.open.get(&id).is_none_or(|open| open.is_returning);
            let departed = is_returning.then(|| self.history.departed(id)).flatten();
            let is_returning = departed.is_some();
            match departed.map_or(Kinship::Unrelated, |departed| {
                late::kinship(&span, departed, &self.config.roots)
            }) {
                Kinship::Repeat => out.turn_away(span, UnscoredReason::Repeated, now),
                Kinship::Late(case) => late.entry(id).or_default().push((span, case)),
                kinship => {
                    if matches!(kinship, Kinship::Bereft) {
                        self.history.note_lost_spans(id);
                        out.stays.push(ArrivalWindow {
                            has_lost_spans: true,
                            ..ArrivalWindow::momentary(id, now)
                        });
                    }
                    self.hold(id, span.footprint(), is_returning, now, out, |open| {
                        open.pinning_since.get_or_insert(now);
                        open.spans.push(span);
                    });
                }
            }
        }
        for (id, spans) in late {
            self.release_late(id, spans, now, out);
        }
    }

    /// Keeps a log record that carries message content with its trace.
    pub fn admit_evidence(&mut self, log: LogRecord, now: Time, out: &mut Released) {
        let Some(id) = log.trace_id() else { return };
        let departed = self.history.departed(id);
        match departed.and_then(|departed| {
            Some((departed.mark(log.span_id()?)?.case?, departed.last_arrival))
        }) {
            Some((case, last_arrival)) => self.learn_from_lateness(case, last_arrival, now),
            None => {
                let (bytes, is_returning) = (log.footprint(), departed.is_some());
                self.evidence_bytes += bytes;
                self.hold(id, bytes, is_returning, now, out, |open| open.logs.push(log));
            }
        }
    }

    /// Lets go of every trace whose wait is over at `now`.
    pub fn release_due(&mut self, now: Time, out: &mut Released) {
        while let Some(due) = self.timers.first_entry().filter(|due| *due.key() <= now) {
            let (deadline, ids) = due.remove_entry();
            self.timer_count -= ids.len();
            for id in ids {
                if self.open.get(&id).is_some_and(|open| open.timer == deadline) {
                    self.review(id, now, out);
                }
            }
        }
        // A trace that left early has a timer up to `max_wait` ahead, and there is no bound on how many do.
        if self.timer_count > 2 * self.open.len() + 1024 {
            self.timers.retain(|&deadline, ids| {
                ids.retain(|id| self.open.get(id).is_some_and(|open| open.timer == deadline));
                !ids.is_empty()
            });
            self.timer_count = self.timers.values().map(Vec::len).sum();
        }
    }

    /// Lets the oldest traces go as partial until at most `bytes` are held.
    pub(crate) fn make_room(&mut self, bytes: usize, out: &mut Released) {
        let mut by_age: Vec<_> = self.first_arrivals().map(|(id, first)| (first, id)).collect();
        by_age.sort_unstable();
        for (_, id) in by_age {
            if self.held_bytes <= bytes {
                break;
            }
            self.release_unfinished(id, out);
        }
    }

    pub(crate) fn first_arrivals(&self) -> impl Iterator<Item = (TraceId, Time)> {
        self.open.iter().map(|(&id, open)| (id, open.first_arrival))
    }

    /// Ends the wait of the traces that are `chosen`, as if nothing more could come for them.
    pub(crate) fn release_where(&mut self, chosen: impl Fn(TraceId) -> bool, out: &mut Released) {
        for id in Vec::from_iter(self.open.keys().copied().filter(|&id| chosen(id))) {
            if let Some(shape) = self.take_shape(id, out) {
                let is_whole = shape.is_whole();
                self.release(id, shape, is_whole, out);
            }
        }
    }

    #[inline]
    fn hold(
        &mut self,
        id: TraceId,
        bytes: usize,
        is_returning: bool,
        now: Time,
        out: &mut Released,
        add: impl FnOnce(&mut Open),
    ) {
        let quiet = self.config.quiet.0;
        let mut bytes = bytes;
        let open = self.open.entry(id).or_insert_with(|| {
            bytes += TRACE_BYTES;
            Open {
                spans: Vec::with_capacity(12),
                logs: Vec::new(),
                bytes: 0,
                first_arrival: now,
                last_arrival: now,
                pinning_since: None,
                timer: Time(u64::MAX),
                is_returning,
                had_pause: false,
            }
        });
        add(open);
        open.bytes += bytes;
        self.held_bytes += bytes;
        if now > open.last_arrival || open.timer == Time(u64::MAX) {
            open.had_pause |= now - open.last_arrival >= quiet;
            open.last_arrival = now;
            let timer = (now + quiet).min(open.first_arrival + self.config.max_hold.0);
            if timer < open.timer {
                open.timer = timer;
                self.timers.entry(timer).or_default().push(id);
                self.timer_count += 1;
            }
        }
        if open.spans.len() > self.bounds.spans_per_trace
            || open.bytes > self.bounds.bytes_per_trace
        {
            self.release_unfinished(id, out);
        }
    }

    /// Decides whether the trace whose timer rang leaves now, or when to look again.
    fn review(&mut self, id: TraceId, now: Time, out: &mut Released) {
        let Some(open) = self.open.get_mut(&id) else { return };
        let (last_arrival, recovering_until) = (open.last_arrival, self.recovering_until);
        let after = |silence: Duration| (last_arrival + silence).max(recovering_until);
        let quiet = self.config.quiet.0;
        let too_old = open.first_arrival + self.config.max_hold.0;
        let mut due = after(quiet);
        if due <= now {
            let spans = std::mem::take(&mut open.spans);
            Span::preload(&spans);
            let shape = out.straying(UnscoredReason::Repeated, |repeats| {
                Shape::of(spans, &self.config.roots, repeats)
            });
            let is_whole = shape.is_whole();
            due = after(if is_whole {
                self.patience.quiet_for(shape.roots(), open.had_pause, now)
            } else {
                self.config.max_wait.0
            });
            if due <= now {
                return self.release(id, shape, is_whole, out);
            }
            open.spans = shape.into_spans();
        }
        if too_old <= now {
            return self.release_unfinished(id, out);
        }
        open.timer = due.min(too_old);
        self.timers.entry(open.timer).or_default().push(id);
        self.timer_count += 1;
        if open
            .pinning_since
            .take_if(|since| open.timer - *since > quiet.saturating_mul(2))
            .is_some()
        {
            let overhead = Span::detach(&mut open.spans);
            open.bytes += overhead;
            self.held_bytes += overhead;
        }
    }

    fn release_unfinished(&mut self, id: TraceId, out: &mut Released) {
        if let Some(shape) = self.take_shape(id, out) {
            self.release(id, shape, false, out);
        }
    }

    fn take_shape(&mut self, id: TraceId, out: &mut Released) -> Option<Shape> {
        let spans = std::mem::take(&mut self.open.get_mut(&id)?.spans);
        Some(out.straying(UnscoredReason::Repeated, |repeats| {
            Shape::of(spans, &self.config.roots, repeats)
        }))
    }

    fn release(&mut self, id: TraceId, shape: Shape, is_whole: bool, out: &mut Released) {
        let Some(Open { mut logs, bytes, first_arrival, last_arrival, .. }) = self.open.remove(&id)
        else {
            return;
        };
        self.held_bytes -= bytes;
        self.evidence_bytes -= logs.iter().map(LogRecord::footprint).sum::<usize>();
        let complete = is_whole && !self.history.has_lost_spans(id);
        let traces = out.straying(shape.rest, |rest| shape.cut(complete, &mut logs, rest));
        if !is_whole {
            self.history.note_lost_spans(id);
        }
        out.stays.push(ArrivalWindow {
            id,
            first_arrival,
            last_arrival,
            has_lost_spans: !is_whole,
        });
        self.history.note_cases(&traces, last_arrival);
        out.traces.extend(traces);
        if is_whole {
            // These are of another request under this trace id, whose spans are yet to come.
            logs.into_iter().for_each(|log| self.admit_evidence(log, last_arrival, out));
        }
    }

    fn release_late(
        &mut self,
        id: TraceId,
        mut late: Vec<(Span, RootKey)>,
        now: Time,
        out: &mut Released,
    ) {
        let mut stay = ArrivalWindow::momentary(id, now);
        if let Some(open) = self.open.get_mut(&id) {
            stay.first_arrival = open.first_arrival;
            let known = late.len();
            late::take_descendants(&mut open.spans, &mut late, &self.config.roots);
            let mut freed: usize = late[known..].iter().map(|(span, _)| span.footprint()).sum();
            open.bytes -= freed;
            if open.spans.is_empty() && open.logs.is_empty() {
                freed += self.open.remove(&id).map_or(0, |open| open.bytes);
            }
            self.held_bytes -= freed;
        }
        if let Some(departed) = self.history.departed(id) {
            late.iter()
                .for_each(|&(_, case)| self.learn_from_lateness(case, departed.last_arrival, now));
        }
        self.history.note_late(id, &late);
        out.stays.push(stay);
        out.straying(UnscoredReason::Late, |strays| {
            strays.extend(late.into_iter().map(|(span, _)| span))
        });
    }

    fn learn_from_lateness(&self, case: RootKey, last_arrival: Time, now: Time) {
        /// Waiting longer for every trace of a root would cost more memory than a straggler is worth.
        const LONGEST: Duration = Duration::from_secs(60);
        let longest =
            self.config.quiet.0.saturating_mul(10).max(LONGEST).min(self.config.max_wait.0);
        self.patience.learn(case, now - last_arrival, longest, now);
    }
}
