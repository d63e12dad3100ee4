//! Merges the records of several topics' partitions in the order they were written, and keeps a clock
//! in their time.
//!
//! Invariant: the clock never passes a record that is yet to be taken, so falling behind is not silence.
//! Invariant: without records the clock moves only on new [`EndOffsets`], so an outage is not silence
//! either.

use std::collections::VecDeque;
use std::time::Duration;

use crate::otlp::Request;
use crate::util::clock::Time;

/// Transactions leave gaps this small between offsets. A larger one is records that were deleted.
const MAX_HARMLESS_GAP: i64 = 16;

/// One record of a topic.
#[derive(Debug)]
pub(crate) struct Record {
    /// Its offset in its partition.
    pub offset: i64,
    /// When it was written.
    pub time: Time,
    /// When the consumer received it, by this machine's clock.
    pub polled_at: Time,
    /// What it holds.
    pub request: Request,
    /// Whether other spans of its traces may have gone to other partitions.
    pub is_scattered: bool,
}

/// Where the broker said that each stream ends.
#[derive(Debug, Clone, Default)]
pub(crate) struct EndOffsets {
    /// For each stream, the offset after its last record.
    pub ends: Vec<i64>,
    /// Every record from before this time is within the ends.
    pub asked: Time,
    /// No record from after this time is within the ends.
    pub answered: Time,
}

/// One topic's partition.
#[derive(Debug, Default)]
pub(crate) struct Stream {
    /// The waiting records, each with whether deleted records came just before it.
    queue: VecDeque<(Record, bool)>,
    bytes: usize,
    fetched: i64,
    /// It is no loss if records before this offset have been deleted.
    needed_from: i64,
    has_hole: bool,
}

impl Stream {
    pub(super) fn new(from: i64, needed_from: i64) -> Self {
        Self { fetched: from, needed_from, ..Self::default() }
    }

    /// The offset to fetch next.
    pub(crate) fn fetched(&self) -> i64 {
        self.fetched
    }

    /// The bytes of the records that wait.
    pub(crate) fn waiting_bytes(&self) -> usize {
        self.bytes
    }

    /// Notes that there is nothing to fetch before `offset`, and says whether needed records are gone.
    pub(crate) fn skip_to(&mut self, offset: i64) -> bool {
        self.skip(offset, MAX_HARMLESS_GAP)
    }

    /// Notes that the records before `offset` were deleted, and says whether any was needed.
    pub(crate) fn begin_at(&mut self, offset: i64) -> bool {
        self.skip(offset, 0)
    }

    fn skip(&mut self, offset: i64, harmless_gap: i64) -> bool {
        let is_hole = offset > self.fetched.max(self.needed_from) + harmless_gap;
        self.has_hole |= is_hole;
        self.fetched = self.fetched.max(offset);
        is_hole
    }

    /// Queues the next record.
    pub(crate) fn push(&mut self, record: Record) {
        self.fetched = record.offset + 1;
        self.bytes += record.request.footprint();
        self.queue.push_back((record, std::mem::take(&mut self.has_hole)));
    }

    pub(super) fn position(&self) -> i64 {
        self.queue.front().map_or(self.fetched, |(record, _)| record.offset)
    }
}

/// What comes next.
pub(super) enum NextRecord {
    /// The oldest record is in this stream, and has this time.
    Record(usize, Time),
    /// The oldest record cannot be known until more is fetched or newer end offsets arrive.
    Unknown,
    /// No record is left before the end offsets and the stops.
    Nothing,
}

pub(super) struct StreamMerge {
    pub streams: Vec<Stream>,
    end_offsets: EndOffsets,
    pub clock: Time,
    /// The smallest lag seen of the records' time behind this machine's, since the clocks need not agree.
    behind: Option<Duration>,
}

impl StreamMerge {
    pub(super) fn new(streams: Vec<Stream>) -> Self {
        let end_offsets = EndOffsets { ends: vec![0; streams.len()], ..EndOffsets::default() };
        Self { streams, end_offsets, clock: Time(0), behind: None }
    }

    pub(super) fn observe(&mut self, end_offsets: EndOffsets) {
        self.end_offsets = end_offsets;
    }

    /// For each stream, the offset of the first record that has not been taken.
    pub(super) fn positions(&self) -> impl Iterator<Item = i64> {
        self.streams.iter().map(Stream::position)
    }

    /// How many records are within the last end offsets and have not been taken.
    pub(super) fn lag(&self) -> i64 {
        self.positions().zip(&self.end_offsets.ends).map(|(at, end)| (end - at).max(0)).sum()
    }

    /// Finds the oldest record. It looks no further in a stream than `stop` says.
    pub(super) fn next(&self, stop: impl Fn(usize) -> i64) -> NextRecord {
        let mut oldest = None;
        for (index, (stream, &end)) in self.streams.iter().zip(&self.end_offsets.ends).enumerate() {
            if stream.position() < end.min(stop(index)) {
                let Some((record, _)) = stream.queue.front() else { return NextRecord::Unknown };
                // A record that is newer than the end offsets cannot be within them, unless its
                // topic has been recreated or its producer's clock is ahead. The next ones tell which.
                if record.time.min(record.polled_at) > self.end_offsets.answered {
                    return NextRecord::Unknown;
                }
                let own = (record.time, index);
                oldest = Some(oldest.map_or(own, |oldest| own.min(oldest)));
            }
        }
        oldest.map_or(NextRecord::Nothing, |(time, index)| NextRecord::Record(index, time))
    }

    /// Moves the clock to the time of a record that is next.
    pub(super) fn advance_clock(&mut self, time: Time) {
        // One record from the future must not stop the clock until then.
        let time = time.min(self.end_offsets.answered);
        let behind = self.end_offsets.answered - time;
        self.behind = Some(self.behind.map_or(behind, |least| least.min(behind)));
        self.clock = self.clock.max(time);
    }

    /// Takes a stream's first record, with whether it follows a hole.
    pub(super) fn take(&mut self, index: usize) -> Option<(Record, bool)> {
        let stream = &mut self.streams[index];
        stream.queue.pop_front().inspect(|(record, _)| stream.bytes -= record.request.footprint())
    }

    /// The earliest that the clock can be once every record within the end offsets has been taken.
    pub(super) fn time_at_end_offsets(&self) -> Time {
        self.clock.max(self.in_records_time(self.end_offsets.asked))
    }

    /// Converts a `time` of this machine to the records' time, erring on the early side.
    pub(super) fn in_records_time(&self, time: Time) -> Time {
        self.behind.map(|behind| time.earlier_by(behind)).unwrap_or_default()
    }
}
