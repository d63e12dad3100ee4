//! Groups spans into traces and decides when each is ready to evaluate.
//!
//! Invariant: no I/O and no clock here; the caller supplies `now`.
//! Invariant: an admitted span is released exactly once, in a trace or unscored.
//! Invariant: a trace is released as complete only if nothing is known to be missing from it.

mod adaptive_quiet;
mod config;
mod eviction;
mod history;
mod late;
mod released;
#[cfg(feature = "kafka")]
mod replay;
mod resume;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

pub(crate) use self::adaptive_quiet::AdaptiveQuiet;
use self::adaptive_quiet::RootKey;
pub use self::config::AssemblerConfig;
pub(crate) use self::config::Roots;
use self::history::ReleaseHistory;
use self::late::Relation;
pub use self::released::Released;
pub(crate) use self::released::{ArrivalWindow, UnscoredReason};
pub(crate) use self::resume::Waited;
use self::topology::Topology;
use crate::model::trace::Trace;
use crate::otlp::{LogRecord, Span, TraceId};
use crate::util::clock::Time;

/// The limits of one assembler.
#[derive(Debug, Clone, Copy)]
pub struct AssemblerLimits {
    /// A trace with more spans than this is released at once, as partial.
    pub spans_per_trace: usize,
    /// A trace with more bytes than this is released at once, as partial.
    pub bytes_per_trace: usize,
    /// The bytes for remembering released cases. As many again are for traces that lost spans.
    pub history_bytes: usize,
}

/// What has arrived under one trace id.
#[derive(Debug)]
struct OpenTrace {
    spans: Vec<Span>,
    logs: Vec<LogRecord>,
    bytes: usize,
    first_arrival: Time,
    last_arrival: Time,
    /// The arrival of the oldest span that still keeps its request allocated.
    pinning_since: Option<Time>,
    /// When to review the trace next. An entry of `timers` with another time is stale.
    timer: Time,
    /// Whether cases have been released under this id before.
    has_history: bool,
    had_pause: bool,
}

/// What an open trace costs before it has a span: its entry in a half-empty table, and its list of spans.
const TRACE_BYTES: usize = 2 * size_of::<(TraceId, OpenTrace)>() + 12 * size_of::<Span>();

/// The open traces of one shard.
pub struct Assembler {
    pub(crate) config: AssemblerConfig,
    limits: AssemblerLimits,
    open: HashMap<TraceId, OpenTrace>,
    /// The traces to review at each deadline. Those of one request share a deadline.
    timers: BTreeMap<Time, Vec<TraceId>>,
    /// How many ids are in `timers`, stale ones included.
    timer_count: usize,
    history: ReleaseHistory,
    adaptive_quiet: Arc<AdaptiveQuiet>,
    recovering_until: Time,
    /// When the ports opened again, if senders may have found them closed.
    restarted_at: Option<Time>,
    open_bytes: usize,
    content_log_bytes: usize,
}

impl Assembler {
    /// An empty assembler. All shards share one `adaptive_quiet`.
    pub fn new(
        config: AssemblerConfig,
        limits: AssemblerLimits,
        adaptive_quiet: Arc<AdaptiveQuiet>,
    ) -> Self {
        Self {
            config,
            limits,
            open: HashMap::default(),
            timers: BTreeMap::new(),
            timer_count: 0,
            history: ReleaseHistory::new(limits.history_bytes),
            adaptive_quiet,
            recovering_until: Time(0),
            restarted_at: None,
            open_bytes: 0,
            content_log_bytes: 0,
        }
    }

    /// How many trace ids are open.
    pub fn open_traces(&self) -> usize {
        self.open.len()
    }

    /// The bytes that the open traces hold.
    pub fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    /// The held bytes that are not spans. Spans are charged with the requests that they arrived in.
    pub(crate) fn bytes_besides_spans(&self) -> usize {
        self.open.len() * TRACE_BYTES + self.content_log_bytes
    }

    /// When [`Assembler::release_due`] may next have something to do.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.keys().next().copied()
    }

    /// Completes no trace for `recovery` after `refused_at`, so that senders have time to retry.
    pub(crate) fn wait_for_retries_after(&mut self, refused_at: Time) {
        self.recovering_until = self.recovering_until.max(refused_at + self.config.recovery.0);
    }

    /// Restores the history after a restart: the traces that `lost` spans, and the last `released` cases.
    pub(crate) fn remember(
        &mut self,
        lost: impl IntoIterator<Item = TraceId>,
        released: impl IntoIterator<Item = Trace>,
        now: Time,
    ) {
        lost.into_iter().for_each(|id| self.history.note_lost_spans(id));
        released.into_iter().for_each(|case| self.history.note_cases(&[case], now));
    }

    /// Admits the spans of one request.
    pub fn admit(&mut self, spans: impl IntoIterator<Item = Span>, now: Time, out: &mut Released) {
        let mut late = HashMap::<TraceId, Vec<(Span, RootKey)>>::default();
        for span in spans {
            if !span.has_usable_ids() {
                out.release_unscored(span, UnscoredReason::UnusableId, now);
                continue;
            }
            let id = span.trace_id();
            let has_history = self.open.get(&id).is_none_or(|open| open.has_history);
            let released = has_history.then(|| self.history.released(id)).flatten();
            let has_history = released.is_some();
            match released.map_or(Relation::Unrelated, |released| {
                late::relation(&span, released, &self.config.roots)
            }) {
                Relation::Repeat => out.release_unscored(span, UnscoredReason::Repeated, now),
                Relation::Late(case) => late.entry(id).or_default().push((span, case)),
                relation => {
                    if matches!(relation, Relation::ParentOfReleasedRoot) {
                        self.history.note_lost_spans(id);
                        out.windows.push(ArrivalWindow {
                            has_lost_spans: true,
                            ..ArrivalWindow::instant(id, now)
                        });
                    }
                    self.add_to_trace(id, span.footprint(), has_history, now, out, |open| {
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
    pub fn admit_content_log(&mut self, log: LogRecord, now: Time, out: &mut Released) {
        let Some(id) = log.trace_id() else { return };
        let released = self.history.released(id);
        match released.and_then(|released| {
            Some((released.known_span(log.span_id()?)?.case?, released.last_arrival))
        }) {
            Some((case, last_arrival)) => self.learn_from_lateness(case, last_arrival, now),
            None => {
                let (bytes, has_history) = (log.footprint(), released.is_some());
                self.content_log_bytes += bytes;
                self.add_to_trace(id, bytes, has_history, now, out, |open| open.logs.push(log));
            }
        }
    }

    /// Releases every trace whose wait is over at `now`.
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
        // An evicted trace leaves a stale timer up to `max_wait` ahead, so stale timers could pile up.
        if self.timer_count > 2 * self.open.len() + 1024 {
            self.timers.retain(|&deadline, ids| {
                ids.retain(|id| self.open.get(id).is_some_and(|open| open.timer == deadline));
                !ids.is_empty()
            });
            self.timer_count = self.timers.values().map(Vec::len).sum();
        }
    }

    /// Releases traces as partial until at most `bytes` are held. The service that holds the most
    /// gives way first.
    pub(crate) fn evict_to(&mut self, bytes: usize, out: &mut Released) {
        for id in eviction::order(&self.open) {
            if self.open_bytes <= bytes {
                break;
            }
            self.release_partial(id, out);
        }
    }

    /// Removes every open trace, for a later process to assemble again. Returns a partial case for
    /// each root, the other spans, and all the evidence.
    pub(crate) fn take_unfinished(&mut self) -> (Vec<Trace>, Vec<Span>, Vec<LogRecord>) {
        (self.open_bytes, self.content_log_bytes) = (0, 0);
        let (mut cases, mut spans, mut evidence) = (Vec::new(), Vec::new(), Vec::new());
        for (_, mut open) in self.open.drain() {
            evidence.extend_from_slice(&open.logs);
            let topology = Topology::of(open.spans, &self.config.roots, &mut spans);
            cases.extend(topology.cut(false, &mut open.logs, &mut spans));
        }
        (cases, spans, evidence)
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn first_arrivals(&self) -> impl Iterator<Item = (TraceId, Time)> {
        self.open.iter().map(|(&id, open)| (id, open.first_arrival))
    }

    /// Opens the trace if need be, lets `add` put an item of `bytes` into it, and sets its timer.
    #[inline]
    fn add_to_trace(
        &mut self,
        id: TraceId,
        bytes: usize,
        has_history: bool,
        now: Time,
        out: &mut Released,
        add: impl FnOnce(&mut OpenTrace),
    ) {
        let quiet = self.config.quiet.0;
        let mut bytes = bytes;
        let open = self.open.entry(id).or_insert_with(|| {
            bytes += TRACE_BYTES;
            OpenTrace {
                spans: Vec::with_capacity(12),
                logs: Vec::new(),
                bytes: 0,
                first_arrival: now,
                last_arrival: now,
                pinning_since: None,
                timer: Time(u64::MAX),
                has_history,
                had_pause: false,
            }
        });
        add(open);
        open.bytes += bytes;
        self.open_bytes += bytes;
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
        if open.spans.len() > self.limits.spans_per_trace
            || open.bytes > self.limits.bytes_per_trace
        {
            self.release_partial(id, out);
        }
    }

    /// Releases a trace whose timer has expired, or sets its next timer.
    fn review(&mut self, id: TraceId, now: Time, out: &mut Released) {
        let Some(open) = self.open.get_mut(&id) else { return };
        let last_arrival = open.last_arrival;
        let restart = self.restarted_at.map(|at| at.min(last_arrival) + self.config.recovery.0);
        let recovering_until = self.recovering_until.max(restart.unwrap_or_default());
        let after = |silence: Duration| (last_arrival + silence).max(recovering_until);
        let quiet = self.config.quiet.0;
        let too_old = open.first_arrival + self.config.max_hold.0;
        let mut due = after(quiet);
        if due <= now {
            let spans = std::mem::take(&mut open.spans);
            Span::preload(&spans);
            let topology = out.add_unscored(UnscoredReason::Repeated, |repeats| {
                Topology::of(spans, &self.config.roots, repeats)
            });
            let is_whole = topology.is_whole();
            due = after(if is_whole {
                self.adaptive_quiet.quiet_for(topology.roots(), open.had_pause, now)
            } else {
                self.config.max_wait.0
            });
            if due <= now {
                return self.release(id, topology, is_whole, out);
            }
            open.spans = topology.into_spans();
        }
        if too_old <= now {
            return self.release_partial(id, out);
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
            self.open_bytes += overhead;
        }
    }

    fn release_partial(&mut self, id: TraceId, out: &mut Released) {
        if let Some(topology) = self.take_topology(id, out) {
            self.release(id, topology, false, out);
        }
    }

    fn take_topology(&mut self, id: TraceId, out: &mut Released) -> Option<Topology> {
        let spans = std::mem::take(&mut self.open.get_mut(&id)?.spans);
        Some(out.add_unscored(UnscoredReason::Repeated, |repeats| {
            Topology::of(spans, &self.config.roots, repeats)
        }))
    }

    fn release(&mut self, id: TraceId, topology: Topology, is_whole: bool, out: &mut Released) {
        let Some(OpenTrace { mut logs, bytes, first_arrival, last_arrival, .. }) =
            self.open.remove(&id)
        else {
            return;
        };
        self.open_bytes -= bytes;
        self.content_log_bytes -= logs.iter().map(LogRecord::footprint).sum::<usize>();
        let complete = is_whole && !self.history.has_lost_spans(id);
        let traces = out
            .add_unscored(topology.unscored_reason, |rest| topology.cut(complete, &mut logs, rest));
        if !is_whole {
            self.history.note_lost_spans(id);
        }
        out.windows.push(ArrivalWindow {
            id,
            first_arrival,
            last_arrival,
            has_lost_spans: !is_whole,
        });
        self.history.note_cases(&traces, last_arrival);
        out.traces.extend(traces);
        if is_whole {
            // The remaining logs belong to another request under this trace id, whose spans are yet to
            // come.
            logs.into_iter().for_each(|log| self.admit_content_log(log, last_arrival, out));
        }
    }

    fn release_late(
        &mut self,
        id: TraceId,
        mut late: Vec<(Span, RootKey)>,
        now: Time,
        out: &mut Released,
    ) {
        let mut window = ArrivalWindow::instant(id, now);
        if let Some(open) = self.open.get_mut(&id) {
            window.first_arrival = open.first_arrival;
            let known = late.len();
            late::take_descendants(&mut open.spans, &mut late, &self.config.roots);
            let mut freed: usize = late[known..].iter().map(|(span, _)| span.footprint()).sum();
            open.bytes -= freed;
            if open.spans.is_empty() && open.logs.is_empty() {
                freed += self.open.remove(&id).map_or(0, |open| open.bytes);
            }
            self.open_bytes -= freed;
        }
        if let Some(released) = self.history.released(id) {
            late.iter()
                .for_each(|&(_, case)| self.learn_from_lateness(case, released.last_arrival, now));
        }
        self.history.note_late(id, &late);
        out.windows.push(window);
        out.add_unscored(UnscoredReason::Late, |unscored| {
            unscored.extend(late.into_iter().map(|(span, _)| span))
        });
    }

    fn learn_from_lateness(&self, case: RootKey, last_arrival: Time, now: Time) {
        self.adaptive_quiet.learn(case, now - last_arrival, self.config.max_learned_quiet(), now);
    }
}
