//! What a partition's next owner needs to know of one topic, as an offset and a note to commit with it.
//!
//! Invariant: a note fits the 4096 bytes that a broker takes by default.
//! Invariant: `history <= acked <= mixed <= evaluated <= counted`, and
//! `acked <= forwarded <= feedback <= counted`.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use prost::Message as _;

use super::bloom_filter::BloomFilter;
use super::gap_tracker::Losses;
use super::splits::Splits;
use crate::util::clock::Time;

/// Begins a note, and names its format.
const VERSION: &str = "evalcol1:";
const MAX_NOTE_BYTES: usize = 4096;

/// The traces that began before [`Checkpoint::evaluated`] and have not been evaluated.
pub(super) type UnevaluatedTraces = BloomFilter<2048>;

/// How far one topic's partition has been dealt with. The numbers are offsets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// Where the replay starts, in order to learn which traces were already released.
    pub(super) history: i64,
    /// Every trace that began before this is acked. It is the offset to commit.
    pub(super) acked: i64,
    /// Before this, only the `unevaluated` traces remain to be delivered. From here on, all traces do.
    pub(super) mixed: i64,
    /// Before this, only the `unevaluated` traces remain to be counted and judged.
    pub(super) evaluated: i64,
    /// Logs and metrics before this were passed on.
    pub(super) forwarded: i64,
    /// The feedback in logs before this was counted.
    pub(super) feedback: i64,
    /// Records before this are in some instance's metrics.
    pub(super) counted: i64,
    pub(super) unevaluated: UnevaluatedTraces,
    pub(super) losses: Losses,
    pub(super) splits: Splits,
    /// The id of the topic that the offsets belong to. Empty if unknown.
    pub(super) topic_id: String,
    /// How many partitions the topic had at `partition_count_at`. Zero if unknown.
    pub(super) partition_count: usize,
    pub(super) partition_count_at: Time,
    /// How many it had when the group first read it. Zero if unknown.
    pub(super) first_partition_count: usize,
}

/// Why a partition has no commit, though the group has read a topic of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NoCommitReason {
    /// The topic has grown.
    Added,
    /// The topic was recreated by this time.
    Recreated(Time),
}

#[derive(prost::Message)]
struct Note {
    #[prost(int64, tag = "1")]
    history: i64,
    #[prost(int64, tag = "2")]
    acked: i64,
    #[prost(int64, tag = "3")]
    mixed: i64,
    #[prost(int64, tag = "4")]
    forwarded: i64,
    #[prost(int64, tag = "5")]
    counted: i64,
    #[prost(bytes = "vec", tag = "6")]
    unevaluated: Vec<u8>,
    #[prost(bytes = "vec", tag = "7")]
    lost: Vec<u8>,
    #[prost(fixed64, tag = "8")]
    lost_until: u64,
    #[prost(fixed64, tag = "9")]
    unread_until: u64,
    #[prost(fixed64, repeated, tag = "10")]
    splits: Vec<u64>,
    #[prost(uint32, tag = "11")]
    first_partition_count: u32,
    #[prost(string, tag = "12")]
    topic_id: String,
    #[prost(uint32, tag = "13")]
    partition_count: u32,
    #[prost(fixed64, tag = "14")]
    partition_count_at: u64,
    /// These two are relative, so that a note without them means that nothing is to be repeated.
    #[prost(int64, tag = "15")]
    evaluated_past_mixed: i64,
    #[prost(int64, tag = "16")]
    feedback_past_forwarded: i64,
}

impl Checkpoint {
    /// Starts at `offset`, knowing nothing of the earlier records. Those were written up to `unread_until`.
    pub(crate) fn at(offset: i64, unread_until: Time) -> Self {
        let unread_until = if offset > 0 { unread_until } else { Time(0) };
        Self {
            history: offset,
            acked: offset,
            mixed: offset,
            evaluated: offset,
            forwarded: offset,
            feedback: offset,
            counted: offset,
            losses: Losses { unread_until, ..Losses::default() },
            ..Self::default()
        }
    }

    /// For a topic that was recreated by `time`. Earlier traces may have had records in both topics.
    pub(crate) fn in_topic_recreated_by(self, time: Time) -> Self {
        Self { splits: std::iter::once(Time(0)..time).collect(), ..self }
    }

    /// For partition `number` of a topic that used to have too few for it.
    pub(crate) fn in_added_partition(self, number: usize) -> Self {
        Self { partition_count: number, ..self }
    }

    /// Why partition `number` of the topic with this `id` has no commit, judged by this checkpoint of
    /// partition 0.
    pub(crate) fn no_commit_reason(
        &self,
        number: usize,
        id: &str,
        noticed: Time,
    ) -> Option<NoCommitReason> {
        if self.is_of_another_topic(id) {
            Some(NoCommitReason::Recreated(noticed))
        } else if (1..=number).contains(&self.first_partition_count) {
            Some(NoCommitReason::Added)
        } else {
            self.splits
                .iter()
                .find(|it| it.start == Time(0))
                .map(|it| NoCommitReason::Recreated(it.end))
        }
    }

    /// Names the topic that the offsets are of.
    pub(crate) fn of_topic(self, id: &str) -> Self {
        Self { topic_id: id.to_owned(), ..self }
    }

    /// Whether the offsets are known to be of an earlier topic of the same name.
    pub(crate) fn is_of_another_topic(&self, id: &str) -> bool {
        !(self.topic_id == id || self.topic_id.is_empty() || id.is_empty())
    }

    /// The offset to commit.
    pub(crate) fn offset(&self) -> i64 {
        self.acked
    }

    /// The offset after the last record that was read.
    pub(crate) fn read_until(&self) -> i64 {
        self.counted
    }

    /// The text to commit beside the offset.
    pub(crate) fn note(&self) -> String {
        let note = Note {
            history: self.history,
            acked: self.acked,
            mixed: self.mixed,
            forwarded: self.forwarded,
            counted: self.counted,
            unevaluated: self.unevaluated.as_bytes().to_vec(),
            lost: self.losses.traces.as_bytes().to_vec(),
            lost_until: self.losses.until.0,
            unread_until: self.losses.unread_until.0,
            splits: self.splits.iter().flat_map(|it| [it.start.0, it.end.0]).collect(),
            first_partition_count: self.first_partition_count as u32,
            topic_id: self.topic_id.clone(),
            partition_count: self.partition_count as u32,
            partition_count_at: self.partition_count_at.0,
            evaluated_past_mixed: self.evaluated - self.mixed,
            feedback_past_forwarded: self.feedback - self.forwarded,
        };
        let packed = zstd::bulk::compress(&note.encode_to_vec(), 1);
        format!("{VERSION}{}", BASE64.encode(packed.expect("compressing in memory cannot fail")))
    }

    /// Reads a commit. `None` if it is another program's, or if someone has moved the offset.
    pub(crate) fn read(offset: i64, note: &str) -> Option<Self> {
        let packed = BASE64.decode(note.strip_prefix(VERSION)?).ok()?;
        let note = Note::decode(&*zstd::bulk::decompress(&packed, MAX_NOTE_BYTES).ok()?).ok()?;
        let Note { history, acked, mixed, forwarded, counted, .. } = note;
        let evaluated = mixed.checked_add(note.evaluated_past_mixed)?;
        let feedback = forwarded.checked_add(note.feedback_past_forwarded)?;
        let is_sound = acked == offset
            && [0, history, acked, mixed, evaluated, counted].is_sorted()
            && [acked, forwarded, feedback, counted].is_sorted();
        let losses = Losses {
            traces: BloomFilter::from_bytes(&note.lost)?,
            until: Time(note.lost_until),
            unread_until: Time(note.unread_until),
        };
        let unevaluated = BloomFilter::from_bytes(&note.unevaluated)?;
        is_sound.then_some(Self {
            history,
            acked,
            mixed,
            evaluated,
            forwarded,
            feedback,
            counted,
            unevaluated,
            losses,
            splits: note
                .splits
                .as_chunks()
                .0
                .iter()
                .map(|&[from, to]| Time(from)..Time(to))
                .collect(),
            first_partition_count: note.first_partition_count as usize,
            topic_id: note.topic_id,
            partition_count: note.partition_count as usize,
            partition_count_at: Time(note.partition_count_at),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::otlp::TraceId;

    fn holding(traces: u128) -> Checkpoint {
        let far = 1 << 50;
        let mut checkpoint =
            Checkpoint { history: 3, counted: far + 9, ..Checkpoint::at(far, Time(7)) };
        for number in 0..traces {
            let id = TraceId::from_slice(&number.to_be_bytes()).unwrap();
            checkpoint.unevaluated.insert(id);
            if number % 3 == 0 {
                checkpoint.losses.traces.insert(id);
            }
        }
        checkpoint
    }

    #[test]
    fn a_note_fits_a_commit_and_is_read_back() {
        for (traces, longest) in [(0, 270), (2800, MAX_NOTE_BYTES), (100_000, MAX_NOTE_BYTES)] {
            let (now, offset) = (Time(1_800_000_000_123_456_789), 1 << 50);
            let checkpoint = Checkpoint {
                splits: (1..9)
                    .map(|nth| Time(now.0 / 7 * nth)..Time(now.0 / 7 * nth + 999))
                    .collect(),
                first_partition_count: 500,
                partition_count: 1000,
                partition_count_at: now,
                ..holding(traces).of_topic("Jd0q3mXkS9+Yw1c7LhVbzg")
            };
            let note = checkpoint.note();
            assert!(note.len() <= longest, "{traces} traces take {} bytes", note.len());
            assert_eq!(Checkpoint::read(offset, &note), Some(checkpoint));
            assert_eq!(Checkpoint::read(offset - 1, &note), None, "the offset was moved");
            assert_eq!(Checkpoint::read(offset, &note[..note.len() - 4]), None);
        }
        assert_eq!(Checkpoint::read(5, "franz-go"), None);
    }

    #[test]
    fn the_fullest_note_has_room_for_what_is_to_be_repeated() {
        let full = holding(2800).of_topic("Jd0q3mXkS9+Yw1c7LhVbzg");
        let (now, far) = (1_800_000_000_123_456_789, 1 << 61);
        let checkpoint = Checkpoint {
            evaluated: far - 7_654_321,
            feedback: far / 3,
            counted: far,
            splits: (1..4).map(|nth| Time(now / 7 * nth)..Time(now / 7 * nth + 999)).collect(),
            partition_count_at: Time(now),
            ..full
        };
        let note = checkpoint.note();
        assert!(note.len() <= MAX_NOTE_BYTES, "{} bytes", note.len());
        assert_eq!(Checkpoint::read(checkpoint.offset(), &note), Some(checkpoint));
    }

    #[test]
    fn a_note_of_the_first_format_is_read() {
        let note = "evalcol1:KLUv/WA1Cu0CAKQDCAMQgAIYgAIggAIoiYACMoAQAAQAAAAQAAIAgABAAEAAAQCAADqABgACAIAAgA\
            BAAEkHAAAAAAAAABAQACJ2UOEP+VDECCv4QcW8KrZRcb+KEVRxUFqQMcYYiA";
        assert!(Checkpoint::read(1 << 50, note) == Some(holding(2)));
    }

    /// Version 0.1.0 committed these to a real broker, for a topic that grew from two partitions to
    /// three. Partition 0 began at offset 5, lost trace 4, delivered trace 8, and had 6 and 10 open.
    /// The expected numbers come from decoding the notes with a separate program.
    #[test]
    fn every_field_of_the_notes_of_a_release_is_read() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/released/0.1.0/kafka-commits.txt");
        let commits = std::fs::read_to_string(path).unwrap();
        let read = Vec::from_iter(commits.lines().map(|line| {
            let [_partition, offset, note] = Vec::from_iter(line.split(' ')).try_into().unwrap();
            Checkpoint::read(offset.parse().unwrap(), note).unwrap()
        }));
        let empty = |first_partition_count, split: std::ops::Range<u64>| Checkpoint {
            splits: std::iter::once(Time(split.start)..Time(split.end)).collect(),
            topic_id: "BUjO9IbNR8OQ5/TZSDexqQ".into(),
            partition_count: 3,
            partition_count_at: Time(1_799_078_086_078_221_834),
            first_partition_count,
            ..Checkpoint::default()
        };
        let grew_after = 1_799_078_084_452_388_255;
        let mut busy = Checkpoint {
            history: 5,
            acked: 6,
            mixed: 10,
            evaluated: 10,
            forwarded: 11,
            feedback: 11,
            counted: 11,
            losses: Losses {
                traces: BloomFilter::default(),
                until: Time(1_799_078_085_033_000_001),
                unread_until: Time(1_799_078_083_246_189_172),
            },
            ..empty(2, grew_after..1_799_078_686_144_964_932)
        };
        let trace = |number: u128| TraceId::from_slice(&number.to_be_bytes()).unwrap();
        // Trace 10 began at `mixed`, so the filter does not need it.
        busy.unevaluated.insert(trace(6));
        busy.losses.traces.insert(trace(4));
        let idle = empty(2, grew_after..1_799_078_686_158_555_883);
        let added = empty(3, 0..1_799_078_686_158_588_783);
        assert_eq!(read, [busy, idle, added]);
    }
}
