//! Which shipments each lane is still owed. A cursor is named after its exporter and its lane.
//!
//! A cursor whose lane has left the config is *retired*. It keeps its backlog for a rollback, and
//! is owed nothing that was received later.
//!
//! Invariant: a backlog changes hands only if its exporter is renamed and keeps its destination.
//! Invariant: a cursor that keeps segments is forgotten only after it has acked all that it is owed.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};

use super::checkpoint::Checkpoint;
use super::writer::Writer;
use super::{BacklogReader, Journal};
use crate::model::shipment::Shipment;

/// An end of a [`Gap`] that is not known yet.
const UNKNOWN: u64 = u64::MAX;

/// The name of the cursor of one lane.
pub(in crate::delivery) fn cursor_name(exporter: &str, lane: &str) -> String {
    format!("{exporter} {lane}")
}

/// The exporter and the lane of a cursor.
fn split_name(cursor: &str) -> (&str, &str) {
    cursor.rsplit_once(' ').unwrap_or((cursor, ""))
}

/// How long the journal keeps the shipments that a lane has not acked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::delivery) enum Retention {
    /// Until they are acked, even if senders must be refused.
    UntilAcked,
    /// Until they are acked, which the lane does by dropping them when their space is needed.
    UntilOverflow,
    /// Only while their segments are kept for another reason.
    None,
}

/// What the checkpoint holds about a cursor, besides its number.
#[derive(Clone, PartialEq, Message)]
pub(super) struct CursorState {
    /// Oldest first. The last one has no end while the cursor is retired.
    #[prost(message, repeated, tag = "1")]
    gaps: Vec<Gap>,
    /// Whether the lane's destination has ever accepted a request.
    #[prost(bool, tag = "2")]
    has_delivered: bool,
    #[prost(bool, tag = "3")]
    keeps_no_segments: bool,
    /// Whether its lane carries only the scores that came late. The lane's name does not say.
    #[prost(bool, tag = "4")]
    only_late: bool,
}

impl CursorState {
    fn is_retired(&self) -> bool {
        self.gaps.last().is_some_and(|gap| gap.through == UNKNOWN)
    }
}

/// The cursor of a lane that is not in the config.
#[derive(Debug, Clone)]
pub(crate) struct RetiredCursor {
    pub name: String,
    pub only_late: bool,
}

impl RetiredCursor {
    pub(crate) fn exporter(&self) -> &str {
        split_name(&self.name).0
    }

    pub(crate) fn lane(&self) -> &str {
        split_name(&self.name).1
    }
}

/// Shipments that were made while a lane was not in the config.
#[derive(Clone, PartialEq, Message)]
struct Gap {
    /// Unknown until all the spans that were received before the lane's removal have been shipped.
    #[prost(uint64, tag = "1")]
    after: u64,
    #[prost(uint64, tag = "2")]
    through: u64,
}

/// Where exporters send: a hash of each address together with the credentials for it.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Fingerprints {
    /// These hash the credentials' values, so they stay the same when a key file is moved.
    #[prost(fixed64, repeated, tag = "1")]
    pub by_value: Vec<u64>,
    /// These hash where the credentials are read from, so they stay the same when a key is rotated.
    #[prost(fixed64, repeated, tag = "2")]
    pub by_origin: Vec<u64>,
}

impl Fingerprints {
    /// Whether both are of one destination. One of them may have more signals, and so more addresses.
    fn matches(&self, other: &Self) -> bool {
        let includes = |all: &[u64], some: &[u64]| !some.is_empty() && is_subset(some, all);
        self.beside(other).into_iter().any(|(a, b)| includes(a, b) || includes(b, a))
    }

    /// Whether both have the same addresses, each with the same credentials.
    pub(in crate::delivery) fn matches_exactly(&self, other: &Self) -> bool {
        self.beside(other).into_iter().any(|(a, b)| is_subset(a, b) && is_subset(b, a))
    }

    /// Each kind of hash, paired with that of `other`.
    fn beside<'a>(&'a self, other: &'a Self) -> [(&'a [u64], &'a [u64]); 2] {
        [(&self.by_value, &other.by_value), (&self.by_origin, &other.by_origin)]
    }
}

fn is_subset(some: &[u64], all: &[u64]) -> bool {
    some.iter().all(|hash| all.contains(hash))
}

/// The shipments whose numbers are above `after` and at most `through`.
#[derive(Debug, Clone, Copy)]
pub(in crate::delivery) struct Run {
    pub after: u64,
    pub through: u64,
}

/// The lanes of this process.
#[derive(Default)]
pub(super) struct Registry {
    lanes: BTreeMap<String, Retention>,
    /// Where the cursor of a new lane starts.
    start: Option<u64>,
    /// The items with a lower serial were recovered. It is set until all of them have been shipped.
    recovered_serials: Option<u64>,
}

impl Registry {
    pub(super) fn has(&self, cursor: &str) -> bool {
        self.lanes.contains_key(cursor)
    }
}

impl Journal {
    /// Notes where each exporter of the config sends, before any lane is registered. A new exporter
    /// takes over the cursors of one that has left the config, if both have the same destination.
    pub(crate) fn follow_renames(&self, exporters: &BTreeMap<String, Fingerprints>) {
        let checkpoint = &mut self.writer.lock().checkpoint;
        for (name, fingerprints) in exporters {
            let is_new = checkpoint.cursors_of(name).is_empty();
            let renamed = checkpoint.destinations.iter().find(|(old, theirs)| {
                is_new
                    && !exporters.contains_key(*old)
                    && theirs.matches(fingerprints)
                    && !checkpoint.cursors_of(old).is_empty()
            });
            if let Some(old) = renamed.map(|(old, _)| old.clone()) {
                tracing::info!("storage: exporter {name} takes over the backlog of {old}");
                checkpoint.rename(&old, name);
            }
            let before = checkpoint.destinations.insert(name.clone(), fingerprints.clone());
            if before.is_some_and(|before| !before.matches(fingerprints)) {
                for cursor in checkpoint.cursors_of(name) {
                    checkpoint.state(&cursor).has_delivered = false;
                }
            }
        }
        let mut destinations = std::mem::take(&mut checkpoint.destinations);
        destinations.retain(|name, _| {
            exporters.contains_key(name) || !checkpoint.cursors_of(name).is_empty()
        });
        checkpoint.destinations = destinations;
    }

    /// Registers a lane, and returns the shipments that it is owed. The last run ends at the last
    /// shipment, and may be empty.
    pub(in crate::delivery) fn register(&self, cursor: &str, retention: Retention) -> Vec<Run> {
        let Writer { checkpoint, registry, last_shipment, .. } = &mut *self.writer.lock();
        registry.lanes.insert(cursor.to_owned(), retention);
        // A checkpoint that was damaged has no cursors, and then any lane may be owed everything.
        let start = if checkpoint.cursors.is_empty() { checkpoint.acked } else { *last_shipment };
        let start = *registry.start.get_or_insert(start);
        let number = checkpoint.cursors.entry(cursor.to_owned()).or_insert(start);
        if retention != Retention::None {
            *number = checkpoint.acked.max(*number);
        }
        let state = checkpoint.state(cursor);
        state.keeps_no_segments = retention == Retention::None;
        state.gaps.iter_mut().for_each(|gap| gap.through = gap.through.min(*last_shipment));
        state.gaps.retain(|gap| gap.after < gap.through);
        checkpoint.advance(cursor, 0);
        checkpoint.owed(cursor, *last_shipment)
    }

    /// Notes whether a lane carries only late scores, so that its backlog can be counted without it.
    pub(crate) fn note_only_late(&self, exporter: &str, lane: &str, only_late: bool) {
        self.writer.lock().checkpoint.state(&cursor_name(exporter, lane)).only_late = only_late;
    }

    /// Retires the cursors that no lane has registered, and returns those that may have a backlog.
    ///
    /// The cursors are durable afterwards. A lane that lost its cursor in a crash would start again
    /// as a new one, with no backlog.
    pub(crate) fn retire_unregistered(&self) -> io::Result<Vec<RetiredCursor>> {
        let mut writer = self.writer.lock();
        let Writer { checkpoint, registry, index, .. } = &mut *writer;
        let unregistered = checkpoint.cursors.keys().filter(|it| !registry.has(it));
        for cursor in Vec::from_iter(unregistered.cloned()) {
            let state = checkpoint.state(&cursor);
            if state.keeps_no_segments {
                checkpoint.forget(&cursor);
            } else if !state.is_retired() {
                state.gaps.push(Gap { after: UNKNOWN, through: UNKNOWN });
            }
        }
        let retired = checkpoint.retired(|_| true);
        registry.recovered_serials = (!retired.is_empty()).then_some(index.next_serial);
        writer.end_retired_backlogs();
        self.publish_overflow(&mut writer);
        writer.checkpoint.write(&self.checkpoint_file)?;
        self.checkpoint_file.sync_data()?;
        Ok(retired)
    }

    /// The shipments that `cursor` is owed, and the number to ack once they are dealt with. It is
    /// `None` if the cursor has been forgotten. Reading blocks.
    pub(crate) fn backlog(
        self: &Arc<Self>,
        cursor: &str,
    ) -> Option<(impl Iterator<Item = (u64, Shipment)> + use<>, u64)> {
        let writer = self.writer.lock();
        writer.checkpoint.cursors.get(cursor)?;
        let runs = writer.checkpoint.owed(cursor, writer.last_shipment);
        let shipments = BacklogReader::of_runs(self.clone(), self.memory.clone(), runs);
        Some((shipments, writer.last_shipment))
    }

    /// Notes that the lane of `cursor` has acked every shipment up to `number`.
    pub(crate) fn ack(&self, cursor: &str, number: u64) {
        let mut writer = self.writer.lock();
        if writer.checkpoint.cursors.get(cursor).is_some_and(|acked| *acked < number) {
            writer.checkpoint.advance(cursor, number);
            self.write_checkpoint(&mut writer);
            self.publish_overflow(&mut writer);
            if *self.overflow.borrow() > 0 {
                let _ = self.wake_upkeep.try_send(());
            }
        }
    }

    /// Whether the lane's destination has ever accepted a request.
    pub(in crate::delivery) fn has_delivered(&self, cursor: &str) -> bool {
        self.writer.lock().checkpoint.state(cursor).has_delivered
    }

    /// Notes that the lane's destination accepted a request, so the lane has its own `retention` for
    /// good. The ack that follows stores this.
    pub(in crate::delivery) fn note_delivery(&self, cursor: &str, retention: Retention) {
        let mut writer = self.writer.lock();
        writer.checkpoint.state(cursor).has_delivered = true;
        writer.registry.lanes.insert(cursor.to_owned(), retention);
    }

    /// Lets the lane's shipments overflow, unless its destination has accepted a request.
    pub(in crate::delivery) fn note_unsupported(&self, cursor: &str) {
        let mut writer = self.writer.lock();
        if !writer.checkpoint.state(cursor).has_delivered {
            writer.registry.lanes.insert(cursor.to_owned(), Retention::UntilOverflow);
            self.publish_overflow(&mut writer);
        }
    }
}

impl Writer {
    /// The number up to which every cursor that keeps segments has acked every shipment.
    pub(super) fn acked(&self) -> u64 {
        let Checkpoint { cursors, states, acked, .. } = &self.checkpoint;
        let keeping = cursors
            .iter()
            .filter(|(cursor, _)| !states.get(*cursor).is_some_and(|it| it.keeps_no_segments));
        keeping.map(|(_, number)| *number).min().unwrap_or(self.last_shipment).max(*acked)
    }

    /// The number up to which every lane that never drops has acked every shipment.
    pub(super) fn acked_by_blocking_lanes(&self) -> u64 {
        let lanes = self.registry.lanes.iter();
        let blocking = lanes.filter(|(_, retention)| **retention == Retention::UntilAcked);
        let numbers = blocking.filter_map(|(cursor, _)| self.checkpoint.cursors.get(cursor));
        numbers.copied().min().unwrap_or(self.last_shipment)
    }

    /// Ends the backlogs of retired cursors at the last shipment, once no recovered item waits.
    /// Those items were acknowledged while the lanes were still in the config.
    pub(super) fn end_retired_backlogs(&mut self) {
        let is_shipped = |serials: &mut u64| !self.index.has_unsent_below(*serials);
        if self.registry.recovered_serials.take_if(is_shipped).is_none() {
            return;
        }
        for cursor in Vec::from_iter(self.checkpoint.cursors.keys().cloned()) {
            for gap in &mut self.checkpoint.state(&cursor).gaps {
                gap.after = gap.after.min(self.last_shipment);
            }
            self.checkpoint.advance(&cursor, 0);
        }
    }
}

impl Checkpoint {
    fn state(&mut self, cursor: &str) -> &mut CursorState {
        self.states.entry(cursor.to_owned()).or_default()
    }

    fn cursors_of(&self, exporter: &str) -> Vec<String> {
        let cursors = self.cursors.keys();
        cursors.filter(|cursor| split_name(cursor).0 == exporter).cloned().collect()
    }

    /// The cursors that are retired, or will be because their exporter is not `is_configured`.
    pub(super) fn retired(&self, is_configured: impl Fn(&str) -> bool) -> Vec<RetiredCursor> {
        let retired = |name: &String| {
            let state = self.states.get(name).cloned().unwrap_or_default();
            let is_removed = !state.keeps_no_segments && !is_configured(split_name(name).0);
            (state.is_retired() || is_removed)
                .then(|| RetiredCursor { name: name.clone(), only_late: state.only_late })
        };
        self.cursors.keys().filter_map(retired).collect()
    }

    fn rename(&mut self, old_exporter: &str, new_exporter: &str) {
        for old in self.cursors_of(old_exporter) {
            let new = cursor_name(new_exporter, split_name(&old).1);
            let (number, state) = (self.cursors.remove(&old), self.states.remove(&old));
            self.cursors.extend(number.map(|number| (new.clone(), number)));
            self.states.extend(state.map(|state| (new, state)));
        }
    }

    fn forget(&mut self, cursor: &str) {
        self.cursors.remove(cursor);
        self.states.remove(cursor);
    }

    /// Moves a cursor to at least `number`, and past the gaps that it reaches. A retired cursor
    /// that reaches the end of its backlog is forgotten.
    pub(super) fn advance(&mut self, cursor: &str, number: u64) {
        let Some(acked) = self.cursors.get_mut(cursor) else { return };
        *acked = number.max(*acked);
        let Some(CursorState { gaps, .. }) = self.states.get_mut(cursor) else { return };
        while gaps.first().is_some_and(|gap| gap.after <= *acked) {
            *acked = gaps.remove(0).through.max(*acked);
        }
        if *acked == UNKNOWN {
            self.forget(cursor);
        }
    }

    /// The runs of shipments between a cursor's gaps.
    pub(super) fn owed(&self, cursor: &str, last_shipment: u64) -> Vec<Run> {
        let mut after = self.cursors.get(cursor).copied().unwrap_or(last_shipment);
        let mut runs = Vec::new();
        for gap in self.states.get(cursor).iter().flat_map(|state| &state.gaps) {
            runs.push(Run { after, through: gap.after.min(last_shipment) });
            after = after.max(gap.through);
        }
        runs.push(Run { after, through: last_shipment });
        runs
    }
}
