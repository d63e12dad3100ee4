//! The work between writes: syncing, moving waiting spans forward, and giving up old segments.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use prost::Message;

use super::Journal;
use super::record::{Carried, Evidence, References};
use super::segment::{HEADER_BYTES, Header, Kind, Position, Segment};
use super::writer::Writer;
use crate::otlp::Span;
use crate::util::clock::Time;

const SYNC_INTERVAL: Duration = Duration::from_millis(900);
/// After this long without a write, delivered prompts are removed from disk rather than left to be written over.
const IDLE: Duration = Duration::from_secs(10);
/// More spare files than this would not be written over soon.
const MAX_SPARES: usize = 4;

/// Keeps the journal until it is dropped.
fn run(journal: &Weak<Journal>, nudges: &Receiver<()>) {
    while nudges.recv_timeout(SYNC_INTERVAL) != Err(RecvTimeoutError::Disconnected)
        && let Some(journal) = journal.upgrade()
    {
        journal.keep_up(Time::now());
    }
}

impl Journal {
    /// Starts syncing and reusing space. Every exporter must have been enrolled.
    pub(crate) fn start_upkeep(self: &Arc<Self>) -> io::Result<()> {
        let (journal, nudges) = (Arc::downgrade(self), self.nudges.clone());
        thread::Builder::new()
            .name("journal".into())
            .spawn(move || run(&journal, &nudges))
            .map(drop)
    }

    /// One round of upkeep. It blocks.
    pub(super) fn keep_up(&self, now: Time) {
        let _alone = self.upkeep.lock();
        // What this round writes is not moved again by it, so the round ends and the sync comes.
        let head = self.writer.lock().head.segment();
        while let Some(segment) = self.worth_emptying(now).filter(|segment| segment.number < head)
            && self.carry_forward(&segment).is_some()
        {
            if self.is_full() {
                self.reclaim(false);
            } else if self.sync().is_err() {
                break;
            }
        }
        let is_idle =
            self.writer.lock().ledger.segments.values().all(|live| now - live.written_at > IDLE);
        self.reclaim(is_idle);
    }

    /// Syncs for the last time and removes what was delivered. With `expect_retries`, the next start waits for senders however late it comes.
    pub fn close(&self, expect_retries: bool) {
        let _alone = self.upkeep.lock();
        self.reclaim(true);
        let mut writer = self.writer.lock();
        (writer.checkpoint.is_running, writer.checkpoint.unsynced_boot) =
            (expect_retries, String::new());
        self.write_checkpoint(&mut writer);
        drop(writer);
        self.sync_checkpoint();
    }

    /// The shipment up to which every exporter of traffic has settled all.
    pub(super) fn settled(&self, writer: &Writer) -> u64 {
        let enrolled = self.enrolled.lock();
        let keepers = enrolled.iter().filter(|(_, keeps_segments)| *keeps_segments);
        keepers
            .filter_map(|(exporter, _)| writer.checkpoint.cursors.get(exporter).copied())
            .min()
            .unwrap_or(writer.last_shipment)
    }

    fn reclaim(&self, is_idle: bool) {
        let (settled, floor) = {
            let mut writer = self.writer.lock();
            let settled = self.settled(&writer);
            let (head, is_large) = (writer.head, writer.head.offset() >= writer.segment_bytes);
            let is_spent = writer.ledger.floor(settled) == head.segment()
                && writer.ledger.segments.get_mut(&head.segment()).is_some_and(|live| {
                    live.last_shipment <= settled
                        && !live.is_awaited()
                        && live.size as usize > HEADER_BYTES
                });
            if is_spent && (is_idle || is_large || writer.has_failed) {
                writer.is_sealed = true;
            }
            let floor = if is_spent && writer.is_sealed {
                head.segment() + 1
            } else {
                writer.ledger.floor(settled)
            };
            (settled, floor)
        };
        if self.sync().is_err() {
            return;
        }
        let mut writer = self.writer.lock();
        let has_moved = floor > writer.checkpoint.floor || settled != writer.checkpoint.settled;
        if has_moved || writer.checkpoint.written != writer.head.0 {
            let (checkpoint, enrolled) = (&mut writer.checkpoint, self.enrolled.lock());
            (checkpoint.floor, checkpoint.settled) = (floor.max(checkpoint.floor), settled);
            checkpoint.incomplete_through.take_if(|segment| *segment < floor);
            checkpoint.cursors.retain(|exporter, _| enrolled.iter().any(|(id, _)| id == exporter));
            drop(enrolled);
            self.write_checkpoint(&mut writer);
            if !parking_lot::MutexGuard::unlocked(&mut writer, || self.sync_checkpoint()) {
                return;
            }
        }
        let kept = writer.ledger.segments.split_off(&floor);
        let spent = std::mem::replace(&mut writer.ledger.segments, kept);
        let mut unwanted = if is_idle { std::mem::take(&mut writer.spares) } else { Vec::new() };
        writer.has_failed &= spent.is_empty() && !is_idle;
        for live in spent.into_values() {
            let is_reusable =
                !is_idle && writer.spares.len() < MAX_SPARES && live.size <= writer.segment_bytes;
            if is_reusable { &mut writer.spares } else { &mut unwanted }
                .push(live.segment.path.clone());
        }
        self.metrics.bytes.set(writer.ledger.used_bytes() as i64);
        drop(writer);
        unwanted
            .iter()
            .filter_map(|path| fs::remove_file(path).err())
            .for_each(|error| self.metrics.note_error(&error));
    }

    fn sync_checkpoint(&self) -> bool {
        self.checkpoint_file.sync_data().inspect_err(|error| self.metrics.note_error(error)).is_ok()
    }

    /// The oldest segment, if only waiting traces keep it and moving them would free more than it writes.
    fn worth_emptying(&self, now: Time) -> Option<Arc<Segment>> {
        let mut writer = self.writer.lock();
        let (settled, head) = (self.settled(&writer), writer.head.segment());
        let floor = writer.ledger.floor(settled);
        let oldest = writer
            .ledger
            .segments
            .get(&floor)
            .filter(|live| floor < head && live.last_shipment <= settled)?;
        let is_overdue = now - oldest.written_at > self.settings.usual_wait
            || writer.ledger.used_bytes_from(floor) > self.settings.max_bytes / 2;
        (is_overdue && writer.is_mostly_waste(floor)).then(|| Arc::clone(&oldest.segment))
    }

    /// Writes what waits in `segment` again at the head. `None` if any of it stays.
    fn carry_forward(&self, segment: &Segment) -> Option<()> {
        let records = self.writer.lock().ledger.waiting_in(segment.number);
        for (first, position) in records {
            let _buffers = self.memory.reserve(2 * segment.frame_bytes_at(position.offset()));
            // Logs and metrics wait only for the moment until they are shipped.
            let request = segment.request_at(position.offset());
            if request.as_ref().is_some_and(|request| request.spans().len() == 0) {
                return None;
            }
            let mut writer = self.writer.lock();
            let items = writer.ledger.indexes(first);
            if items.is_empty() {
                continue;
            }
            let spans: Vec<Span> =
                items.iter().filter_map(|&index| request.as_ref()?.span(index as usize)).collect();
            if request.is_none() {
                // The spans are still in memory and will be delivered, unless the process dies first.
                self.metrics.note_damage(position);
                self.note_incomplete(&mut writer);
            }
            let from = References { records: vec![position.0], slots: vec![0; items.len()], items };
            let (count, carried) = (spans.len() as u64, Span::request_of(&spans).into());
            drop((spans, request));
            let body = Carried { from, request: carried }.encode_to_vec();
            let moved_to =
                self.append(&mut writer, Header::new(Kind::Carried, count, &body), &body)?;
            writer.ledger.moved(first, moved_to, body.len());
        }
        self.carry_evidence(segment.number)
    }

    fn carry_evidence(&self, segment: u32) -> Option<()> {
        let mut writer = self.writer.lock();
        let logs: Vec<_> = writer
            .ledger
            .segments
            .get(&segment)?
            .evidence
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        if !logs.is_empty() {
            let body =
                Evidence { logs: logs.iter().map(|log| log.to_vec()).collect() }.encode_to_vec();
            let moved_to: Position =
                self.append(&mut writer, Header::new(Kind::Evidence, 0, &body), &body)?;
            writer
                .ledger
                .segments
                .get_mut(&moved_to.segment())?
                .evidence
                .extend(logs.iter().map(Arc::downgrade));
            writer.ledger.segments.get_mut(&segment)?.evidence.clear();
        }
        Some(())
    }
}
