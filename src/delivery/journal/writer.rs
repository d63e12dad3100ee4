//! Appends records, moving on to a new segment when one is full.
//!
//! Invariant: a failed append leaves the journal as it was.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use super::checkpoint::{Checkpoint, LostTraces};
use super::cursors::Registry;
use super::index::{LiveSegment, SegmentIndex};
use super::segment::{HEADER_BYTES, Header, Position, RecordKind, Segment};
use crate::util::clock::Time;

/// The journal's mutable state.
pub(super) struct Writer {
    pub directory: PathBuf,
    pub segment_bytes: u32,
    pub index: SegmentIndex,
    pub checkpoint: Checkpoint,
    pub registry: Registry,
    pub lost: LostTraces,
    pub last_shipment: u64,
    /// The end of the last record.
    pub head: Position,
    /// Whether the segment at `head` takes no more records. One from before a restart never does.
    pub is_sealed: bool,
    /// The size of the largest record that could not be written, until a request or a probe is.
    pub failed_bytes: Option<u32>,
    /// The size of the largest request that did not fit in the journal, until it would.
    pub refused_bytes: Option<u32>,
    /// Files that are no longer needed, to be written over.
    pub spares: Vec<PathBuf>,
    pub unsynced: Unsynced,
}

/// What has been written since the last sync.
#[derive(Default)]
pub(super) struct Unsynced {
    pub segments: Vec<Arc<Segment>>,
    pub directory: bool,
    pub lost: bool,
}

impl Unsynced {
    pub(super) fn add(&mut self, more: Self) {
        self.segments.extend(more.segments);
        self.segments.sort_by_key(|segment| segment.number);
        self.segments.dedup_by_key(|segment| segment.number);
        self.directory |= more.directory;
        self.lost |= more.lost;
    }
}

impl Writer {
    /// Whether moving the waiting items out of the segments from `floor` on would free more than it writes.
    pub(super) fn is_worth_compacting(&self, floor: u32) -> bool {
        3 * self.index.waiting_bytes / 2 + 2 * u64::from(self.segment_bytes)
            < self.index.used_bytes_from(floor)
    }

    pub(super) fn append(
        &mut self,
        header: Header,
        body: &[u8],
        now: Time,
    ) -> io::Result<Position> {
        let is_empty = self.head.offset() as usize <= HEADER_BYTES;
        if self.is_sealed
            || (!is_empty
                && self.head.offset().saturating_add(header.frame_bytes()) > self.segment_bytes)
        {
            self.start_segment(now)?;
        }
        let position = self.head;
        let live =
            self.index.segments.get_mut(&position.segment()).ok_or(io::ErrorKind::NotFound)?;
        live.segment.write(position.offset(), header, body)?;
        live.end += header.frame_bytes();
        (live.size, live.written_at) = (live.size.max(live.end), now);
        self.head = Position::new(position.segment(), live.end);
        if self.unsynced.segments.last().is_none_or(|last| last.number != position.segment()) {
            self.unsynced.segments.push(Arc::clone(&live.segment));
        }
        Ok(position)
    }

    /// Writes `bytes` where the next record would go, and gives the space back.
    pub(super) fn probe(&mut self, bytes: u32, now: Time) -> io::Result<()> {
        if self.is_sealed || !self.spares.is_empty() {
            self.start_segment(now)?;
        }
        let live = self.index.segments.get(&self.head.segment()).ok_or(io::ErrorKind::NotFound)?;
        // Zeros would take no space on a file system that compresses.
        let mut block = vec![0; 1 << 16];
        fastrand::fill(&mut block);
        let (file, start) = (&live.segment.file, u64::from(live.end));
        let written = (0..bytes as usize).step_by(block.len()).try_for_each(|at| {
            file.write_all_at(&block[..block.len().min(bytes as usize - at)], start + at as u64)
        });
        file.set_len(live.size.into()).and(written)
    }

    /// A segment's first record says where the one before it ended, so that a lost ending is noticed.
    fn start_segment(&mut self, now: Time) -> io::Result<()> {
        let spare = self.spares.pop();
        let segment = Segment::create(&self.directory, self.head.segment() + 1, spare.as_deref())
            .inspect_err(|_| drop(spare.as_ref().map(fs::remove_file)))?;
        let started = segment
            .write(0, Header::new(RecordKind::Start, self.head.0, &[]), &[])
            .and_then(|()| segment.file.metadata());
        let size = started.inspect_err(|_| drop(fs::remove_file(&segment.path)))?.len();
        (self.head, self.is_sealed) = (Position::new(segment.number, HEADER_BYTES as u32), false);
        let live = LiveSegment::new(segment, self.head.offset(), size as u32, now);
        self.unsynced.segments.push(Arc::clone(&live.segment));
        self.unsynced.directory = true;
        self.index.segments.insert(self.head.segment(), live);
        Ok(())
    }
}
