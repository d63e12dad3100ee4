//! The journal's background work: syncing, compacting, and freeing old segments.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use prost::Message;

use super::Journal;
use super::record::{Carried, Evidence};
use super::segment::{HEADER_BYTES, Header, Position, RecordKind, Segment};
use crate::otlp::Span;
use crate::util::clock::Time;
use crate::util::panic::exit_on_panic;

const SYNC_INTERVAL: Duration = Duration::from_millis(900);
/// After this long without a write, delivered prompts are removed from disk rather than left to be written over.
const IDLE: Duration = Duration::from_secs(10);
/// More spare files than this would not be written over soon.
const MAX_SPARES: usize = 4;

/// Runs upkeep until the journal is dropped.
fn run(journal: &Weak<Journal>, upkeep_wakeups: &Receiver<()>) {
    while upkeep_wakeups.recv_timeout(SYNC_INTERVAL) != Err(RecvTimeoutError::Disconnected)
        && let Some(journal) = journal.upgrade()
    {
        journal.run_upkeep(Time::now());
    }
}

impl Journal {
    /// Starts syncing and reusing space. Every exporter must have been registered.
    pub(crate) fn start_upkeep(self: &Arc<Self>) -> io::Result<()> {
        let (journal, upkeep_wakeups) = (Arc::downgrade(self), self.upkeep_wakeups.clone());
        thread::Builder::new()
            .name("journal".into())
            .spawn(move || exit_on_panic("the journal's upkeep", || run(&journal, &upkeep_wakeups)))
            .map(drop)
    }

    /// One round of upkeep. It blocks.
    pub(super) fn run_upkeep(&self, now: Time) {
        let _exclusive = self.upkeep.lock();
        let _ = self.apply_acks().inspect_err(|error| self.metrics.note_error(error));
        // A round does not move what it wrote itself, so it always ends and reaches the sync.
        let head = self.writer.lock().head.segment();
        while let Some(segment) =
            self.segment_to_compact(now).filter(|segment| segment.number < head)
            && self.carry_forward(&segment).is_some()
        {
            if self.is_full() {
                self.reclaim(false);
            } else if self.sync().is_err() {
                break;
            }
        }
        let is_idle =
            self.writer.lock().index.segments.values().all(|live| now - live.written_at > IDLE);
        self.reclaim(is_idle);
        self.probe_disk(now);
        self.publish_overflow(&mut self.writer.lock());
    }

    /// After a failed write, finds out whether it would succeed now. No request may come to show
    /// that, because a load balancer sends none to an instance that is not ready.
    fn probe_disk(&self, now: Time) {
        let has_failed = self.writer.lock().failed_bytes.is_some();
        if !has_failed || self.sync().is_err() {
            return;
        }
        let mut writer = self.writer.lock();
        let Some(bytes) = writer.failed_bytes else { return };
        if writer.probe(bytes, now).is_ok() {
            writer.failed_bytes = None;
        } else {
            // The record is larger than a spare, so it needs the space of several.
            let spares = std::mem::take(&mut writer.spares);
            drop(writer);
            self.remove_files(&spares);
        }
    }

    /// Syncs for the last time and removes what was delivered. With `expect_retries`, the next
    /// start waits for senders to retry, however much later it happens.
    pub fn close(&self, expect_retries: bool) {
        let _exclusive = self.upkeep.lock();
        self.reclaim(true);
        let mut writer = self.writer.lock();
        (writer.checkpoint.is_running, writer.checkpoint.unsynced_boot) =
            (expect_retries, String::new());
        self.write_checkpoint(&mut writer);
        drop(writer);
        self.sync_checkpoint();
    }

    fn reclaim(&self, is_idle: bool) {
        let (acked, floor) = {
            let mut writer = self.writer.lock();
            let acked = writer.acked();
            let (head, is_large) = (writer.head, writer.head.offset() >= writer.segment_bytes);
            let is_unneeded = writer.index.floor(acked) == head.segment()
                && writer.index.segments.get_mut(&head.segment()).is_some_and(|live| {
                    live.last_shipment <= acked
                        && !live.is_awaited()
                        && live.size as usize > HEADER_BYTES
                });
            if is_unneeded && (is_idle || is_large || writer.failed_bytes.is_some()) {
                writer.is_sealed = true;
            }
            let floor = if is_unneeded && writer.is_sealed {
                head.segment() + 1
            } else {
                writer.index.floor(acked)
            };
            (acked, floor)
        };
        if self.sync().is_err() {
            return;
        }
        let mut writer = self.writer.lock();
        let has_moved = floor > writer.checkpoint.floor || acked != writer.checkpoint.acked;
        if has_moved || writer.checkpoint.written != writer.head.0 {
            let checkpoint = &mut writer.checkpoint;
            (checkpoint.floor, checkpoint.acked) = (floor.max(checkpoint.floor), acked);
            checkpoint.incomplete_through.take_if(|segment| *segment < floor);
            self.write_checkpoint(&mut writer);
            if !parking_lot::MutexGuard::unlocked(&mut writer, || self.sync_checkpoint()) {
                return;
            }
        }
        let kept = writer.index.segments.split_off(&floor);
        let spent = std::mem::replace(&mut writer.index.segments, kept);
        let mut unwanted = if is_idle { std::mem::take(&mut writer.spares) } else { Vec::new() };
        for live in spent.into_values() {
            let is_reusable =
                !is_idle && writer.spares.len() < MAX_SPARES && live.size <= writer.segment_bytes;
            if is_reusable { &mut writer.spares } else { &mut unwanted }
                .push(live.segment.path.clone());
        }
        self.metrics.bytes.set(writer.index.used_bytes() as i64);
        drop(writer);
        self.remove_files(&unwanted);
    }

    fn remove_files(&self, paths: &[PathBuf]) {
        paths
            .iter()
            .filter_map(|path| fs::remove_file(path).err())
            .for_each(|error| self.metrics.note_error(&error));
    }

    fn sync_checkpoint(&self) -> bool {
        self.checkpoint_file.sync_data().inspect_err(|error| self.metrics.note_error(error)).is_ok()
    }

    /// The oldest segment, if only waiting traces keep it and moving them would free more than it writes.
    fn segment_to_compact(&self, now: Time) -> Option<Arc<Segment>> {
        let mut writer = self.writer.lock();
        let (acked, head) = (writer.acked(), writer.head.segment());
        let floor = writer.index.floor(acked);
        let oldest = writer
            .index
            .segments
            .get(&floor)
            .filter(|live| floor < head && live.last_shipment <= acked)?;
        let is_overdue = now - oldest.written_at > self.settings.usual_wait
            || writer.index.used_bytes_from(floor) > self.settings.max_bytes / 2;
        (is_overdue && writer.is_worth_compacting(floor)).then(|| Arc::clone(&oldest.segment))
    }

    /// Copies the waiting items of `segment` to the head. Returns `None` if any stay behind.
    fn carry_forward(&self, segment: &Segment) -> Option<()> {
        let records = self.writer.lock().index.waiting_in(segment.number);
        for (first, position) in records {
            let _buffers = self.memory.reserve(2 * segment.frame_bytes_at(position.offset()));
            // Logs and metrics wait only for the moment until they are shipped.
            let request = segment.request_at(position.offset());
            if request.as_ref().is_some_and(|request| request.spans().len() == 0) {
                return None;
            }
            let mut writer = self.writer.lock();
            let Some(from) = writer.index.references_to(first) else { continue };
            let spans: Vec<Span> =
                from.iter().filter_map(|(_, index)| request.as_ref()?.span(index)).collect();
            if request.is_none() {
                // The spans are still in memory and will be delivered, unless the process dies first.
                self.metrics.note_damage(position);
                self.note_incomplete(&mut writer);
            }
            let (count, carried) = (spans.len() as u64, Span::request_of(&spans).into());
            drop((spans, request));
            let body = Carried { from, request: carried }.encode_to_vec();
            let moved_to =
                self.append(&mut writer, Header::new(RecordKind::Carried, count, &body), &body)?;
            writer.index.moved(first, moved_to, body.len());
        }
        self.carry_evidence(segment.number)
    }

    fn carry_evidence(&self, segment: u32) -> Option<()> {
        let mut writer = self.writer.lock();
        let live = writer.index.segments.get(&segment)?;
        let logs: Vec<_> = live.evidence.iter().filter_map(Weak::upgrade).collect();
        let progress = live.pending_cases.iter().filter_map(|it| writer.index.pending.progress(it));
        let evidence = Evidence {
            logs: logs.iter().map(|log| log.to_vec()).collect(),
            progress: progress.collect(),
        };
        if evidence != Evidence::default() {
            let body = evidence.encode_to_vec();
            let moved_to: Position =
                self.append(&mut writer, Header::new(RecordKind::Evidence, 0, &body), &body)?;
            writer
                .index
                .segments
                .get_mut(&moved_to.segment())?
                .evidence
                .extend(logs.iter().map(Arc::downgrade));
            writer.index.segments.get_mut(&segment)?.evidence.clear();
            for progress in &evidence.progress {
                writer.index.note_progress(progress, moved_to.segment());
            }
        }
        Some(())
    }
}
