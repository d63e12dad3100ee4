//! An external merge sort by trace id, for recordings that do not fit in memory.
//!
//! Invariant: its files have no name and only their owner can read them, so no prompt outlives the process.
//!
//! Workers write at once, each to a file that is free. A file is a series of runs, each sorted by trace id and then by place in the input. A run is a
//! series of frames, each a [`Head`] and then a log record or an export request of one trace's spans.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::batch::{Batch, Item, Piece};
use crate::otlp::wire::{bytes_field_len, put_bytes, put_header};
use crate::otlp::{LogRecord, Span, TraceId};

/// What the buffers of all runs together may take while they are merged.
const MERGE_BYTES: usize = 16 << 20;

pub(super) struct Spill {
    directory: PathBuf,
    /// Those that no worker is writing to.
    files: Mutex<Vec<Arc<File>>>,
    runs: Mutex<Vec<Run>>,
}

impl Spill {
    /// No file is made until there is something to write.
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory, files: Mutex::default(), runs: Mutex::default() }
    }

    /// Moves `pieces` to a file.
    pub(super) fn write_run(&self, pieces: &mut Vec<Piece>) -> io::Result<()> {
        pieces.sort_by_key(|piece| (piece.trace_id, piece.ordinal));
        let written = self.append(pieces).map_err(|error| {
            io::Error::other(format!(
                "cannot write a temporary file in {}: {error}; set TMPDIR to a directory with room for the input",
                self.directory.display()
            ))
        });
        pieces.clear();
        written
    }

    fn append(&self, pieces: &[Piece]) -> io::Result<()> {
        const WRITE_BYTES: usize = 256 << 10;
        let free = self.files.lock().pop();
        let mut file =
            free.map_or_else(|| tempfile::tempfile_in(&self.directory).map(Arc::new), Ok)?;
        let start = file.stream_position()?;
        let mut buffer = Vec::with_capacity(2 * WRITE_BYTES);
        for frame in pieces.chunk_by(share_a_frame) {
            put_frame(&mut buffer, frame);
            if buffer.len() >= WRITE_BYTES {
                file.write_all(&buffer)?;
                buffer.clear();
            }
        }
        file.write_all(&buffer)?;
        let range = start..file.stream_position()?;
        self.runs.lock().push(Run { file: Arc::clone(&file), range });
        self.files.lock().push(file);
        Ok(())
    }

    /// Everything that was written, by trace id.
    pub(super) fn batches(&self) -> io::Result<impl Iterator<Item = io::Result<Batch>> + Send> {
        let mut merge = Merge::default();
        let runs = self.runs.lock().clone();
        let capacity = (MERGE_BYTES / runs.len().max(1)).clamp(4096, 1 << 16);
        for (index, run) in runs.into_iter().enumerate() {
            merge.runs.push(BufReader::with_capacity(capacity, run));
            merge.advance(index)?;
        }
        Ok(std::iter::from_fn(move || merge.next_batch().transpose()))
    }
}

fn share_a_frame(a: &Piece, b: &Piece) -> bool {
    let same_origin = || match (&a.item, &b.item) {
        (Item::Span(a), Item::Span(b)) => a.origin().id() == b.origin().id(),
        _ => false,
    };
    // No other run can hold a record between two that follow one another.
    a.trace_id == b.trace_id && b.ordinal <= a.ordinal + 1 && same_origin()
}

/// What a frame starts with. Frames sort by it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    trace_id: TraceId,
    ordinal: u64,
    is_log: bool,
    length: u64,
}

impl Head {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.trace_id.0);
        out.extend_from_slice(&self.ordinal.to_le_bytes());
        out.push(self.is_log.into());
        out.extend_from_slice(&self.length.to_le_bytes());
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
            let mut bytes = [0; N];
            input.read_exact(&mut bytes).map(|()| bytes)
        }
        Ok(Self {
            trace_id: TraceId(take(input)?),
            ordinal: u64::from_le_bytes(take(input)?),
            is_log: take(input)? == [1],
            length: u64::from_le_bytes(take(input)?),
        })
    }
}

fn put_frame(out: &mut Vec<u8>, frame: &[Piece]) {
    let Piece { trace_id, ordinal, ref item } = frame[0];
    let head = |is_log, length: usize| Head { trace_id, ordinal, is_log, length: length as u64 };
    let origin = match item {
        Item::Span(first) => first.origin(),
        Item::Log(log) => {
            head(true, log.bytes().len()).write(out);
            return out.extend_from_slice(log.bytes());
        }
    };
    let spans = frame.iter().filter_map(|piece| match &piece.item {
        Item::Span(span) => Some(Span::bytes(span)),
        Item::Log(_) => None,
    });
    let scope_length = origin.scope_fields().len()
        + spans.clone().map(|span| bytes_field_len(2, span.len())).sum::<usize>();
    let resource_length = origin.resource_fields().len() + bytes_field_len(2, scope_length);
    head(false, bytes_field_len(1, resource_length)).write(out);
    put_header(out, 1, resource_length);
    out.extend_from_slice(origin.resource_fields());
    put_header(out, 2, scope_length);
    out.extend_from_slice(origin.scope_fields());
    spans.for_each(|span| put_bytes(out, 2, span));
}

/// The part of a file that is left of one run.
#[derive(Clone)]
struct Run {
    file: Arc<File>,
    range: Range<u64>,
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.range.start))?;
        let count = (&*self.file).take(self.range.end - self.range.start).read(buffer)?;
        self.range.start += count as u64;
        Ok(count)
    }
}

#[derive(Default)]
struct Merge {
    runs: Vec<BufReader<Run>>,
    /// The next frame of each run that has one.
    heads: BinaryHeap<Reverse<(Head, usize)>>,
}

impl Merge {
    fn advance(&mut self, index: usize) -> io::Result<()> {
        let run = &mut self.runs[index];
        if !run.fill_buf()?.is_empty() {
            self.heads.push(Reverse((Head::read(run)?, index)));
        }
        Ok(())
    }

    fn next_batch(&mut self) -> io::Result<Option<Batch>> {
        let mut batch = Batch::with_room_for_encoded();
        while self.heads.peek().is_some_and(|Reverse((head, _))| batch.admit(head.trace_id))
            && let Some(Reverse((head, index))) = self.heads.pop()
        {
            let mut log = Vec::new();
            // Requests that are laid end to end are one request.
            let target = if head.is_log { &mut log } else { &mut batch.encoded };
            let mut frame = self.runs[index].by_ref().take(head.length);
            frame.read_to_end(target)?;
            if frame.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if head.is_log {
                batch.add(Item::Log(LogRecord(log.into())));
            }
            self.advance(index)?;
        }
        Ok(batch.if_any())
    }
}
