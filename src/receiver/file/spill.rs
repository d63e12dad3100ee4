//! An external merge sort by trace id, for recordings that do not fit in memory.
//!
//! Invariant: its files have no name and only their owner can read them, so no prompt outlives the process.
//!
//! Workers write in parallel, each to a file that no other is using. A file is a series of runs.
//! A run is a series of frames, sorted by trace id and then by input order. A frame is a
//! [`FrameHeader`] and then either a log record or an export request with spans of one trace.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::batch::{SpanOrLog, TraceBatch, TraceItem};
use crate::otlp::wire::{bytes_field_len, put_bytes, put_header};
use crate::otlp::{LogRecord, Span, TraceId};

/// The total size of the runs' read buffers during the merge.
const MERGE_BYTES: usize = 16 << 20;

pub(super) struct Spill {
    directory: PathBuf,
    /// The files that no worker is writing to.
    files: Mutex<Vec<Arc<File>>>,
    runs: Mutex<Vec<Run>>,
}

impl Spill {
    /// No file is made until there is something to write.
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory, files: Mutex::default(), runs: Mutex::default() }
    }

    /// Moves `items` to a file.
    pub(super) fn write_run(&self, items: &mut Vec<TraceItem>) -> io::Result<()> {
        items.sort_by_key(|item| (item.trace_id, item.ordinal));
        let written = self.append(items).map_err(|error| {
            io::Error::other(format!(
                "cannot write a temporary file in {}: {error}; set TMPDIR to a directory with room for the input",
                self.directory.display()
            ))
        });
        items.clear();
        written
    }

    fn append(&self, items: &[TraceItem]) -> io::Result<()> {
        const WRITE_BYTES: usize = 256 << 10;
        let free = self.files.lock().pop();
        let mut file =
            free.map_or_else(|| tempfile::tempfile_in(&self.directory).map(Arc::new), Ok)?;
        let start = file.stream_position()?;
        let mut buffer = Vec::with_capacity(2 * WRITE_BYTES);
        for frame in items.chunk_by(share_a_frame) {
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

    /// Reads back everything that was written, sorted by trace id.
    pub(super) fn batches(
        &self,
    ) -> io::Result<impl Iterator<Item = io::Result<TraceBatch>> + Send> {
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

fn share_a_frame(a: &TraceItem, b: &TraceItem) -> bool {
    let same_origin = || match (&a.content, &b.content) {
        (SpanOrLog::Span(a), SpanOrLog::Span(b)) => a.origin().id() == b.origin().id(),
        _ => false,
    };
    // The ordinals must be adjacent, so that no record of another run sorts between the two.
    a.trace_id == b.trace_id && b.ordinal <= a.ordinal + 1 && same_origin()
}

/// What a frame starts with. Frames sort by it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FrameHeader {
    trace_id: TraceId,
    ordinal: u64,
    is_log: bool,
    length: u64,
}

impl FrameHeader {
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

fn put_frame(out: &mut Vec<u8>, frame: &[TraceItem]) {
    let TraceItem { trace_id, ordinal, ref content } = frame[0];
    let header =
        |is_log, length: usize| FrameHeader { trace_id, ordinal, is_log, length: length as u64 };
    let origin = match content {
        SpanOrLog::Span(first) => first.origin(),
        SpanOrLog::Log(log) => {
            header(true, log.bytes().len()).write(out);
            return out.extend_from_slice(log.bytes());
        }
    };
    let spans = frame.iter().filter_map(|item| match &item.content {
        SpanOrLog::Span(span) => Some(Span::bytes(span)),
        SpanOrLog::Log(_) => None,
    });
    let scope_length = origin.scope_fields().len()
        + spans.clone().map(|span| bytes_field_len(2, span.len())).sum::<usize>();
    let resource_length = origin.resource_fields().len() + bytes_field_len(2, scope_length);
    header(false, bytes_field_len(1, resource_length)).write(out);
    put_header(out, 1, resource_length);
    out.extend_from_slice(origin.resource_fields());
    put_header(out, 2, scope_length);
    out.extend_from_slice(origin.scope_fields());
    spans.for_each(|span| put_bytes(out, 2, span));
}

/// The unread part of one run.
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
    headers: BinaryHeap<Reverse<(FrameHeader, usize)>>,
}

impl Merge {
    fn advance(&mut self, index: usize) -> io::Result<()> {
        let run = &mut self.runs[index];
        if !run.fill_buf()?.is_empty() {
            self.headers.push(Reverse((FrameHeader::read(run)?, index)));
        }
        Ok(())
    }

    fn next_batch(&mut self) -> io::Result<Option<TraceBatch>> {
        let mut batch = TraceBatch::with_encoded_capacity();
        while self
            .headers
            .peek()
            .is_some_and(|Reverse((header, _))| batch.enter_trace(header.trace_id))
            && let Some(Reverse((header, index))) = self.headers.pop()
        {
            let mut log = Vec::new();
            // Concatenated protobuf requests are one valid request.
            let target = if header.is_log { &mut log } else { &mut batch.encoded };
            let mut frame = self.runs[index].by_ref().take(header.length);
            frame.read_to_end(target)?;
            if frame.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if header.is_log {
                batch.add(SpanOrLog::Log(LogRecord(log.into())));
            }
            self.advance(index)?;
        }
        Ok(batch.non_empty())
    }
}
