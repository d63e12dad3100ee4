//! What a partition's next owner needs to know of one topic, as an offset and a note to commit with it.
//!
//! Invariant: a note fits the 4096 bytes that a broker takes by default.
//! Invariant: `history <= settled <= mixed`, and `settled <= forwarded <= counted`.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use prost::Message as _;

use super::doubts::Losses;
use super::filter::Filter;
use super::splits::Splits;
use crate::util::clock::Time;

/// Begins a note, and names its format.
const VERSION: &str = "evalcol1:";
const LARGEST_NOTE: usize = 4096;

/// The traces that began before [`Checkpoint::mixed`] and are not settled.
pub(super) type Unsettled = Filter<2048>;

/// How far one topic's partition has been dealt with. The numbers are offsets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// Where reading starts, to learn which traces have left already.
    pub(super) history: i64,
    /// Every trace that began before this is settled. It is the offset to commit.
    pub(super) settled: i64,
    /// Up to here only the `unsettled` traces are left to do; from here on, all are.
    pub(super) mixed: i64,
    /// Logs and metrics before this were passed on.
    pub(super) forwarded: i64,
    /// Records before this are in some instance's metrics.
    pub(super) counted: i64,
    pub(super) unsettled: Unsettled,
    pub(super) losses: Losses,
    pub(super) splits: Splits,
    /// Which of the topics that have had this name the offsets are of. Empty if unknown.
    pub(super) topic_id: String,
    /// How many partitions the topic had at a time. Zero if unknown.
    pub(super) width: usize,
    pub(super) width_seen: Time,
    /// How many it had when the group first read it. Zero if unknown.
    pub(super) first_width: usize,
}

/// Why a partition has no commit, though the group has read a topic of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The topic has grown.
    Added,
    /// The topic took another's place by this time.
    Remade(Time),
}

#[derive(prost::Message)]
struct Note {
    #[prost(int64, tag = "1")]
    history: i64,
    #[prost(int64, tag = "2")]
    settled: i64,
    #[prost(int64, tag = "3")]
    mixed: i64,
    #[prost(int64, tag = "4")]
    forwarded: i64,
    #[prost(int64, tag = "5")]
    counted: i64,
    #[prost(bytes = "vec", tag = "6")]
    unsettled: Vec<u8>,
    #[prost(bytes = "vec", tag = "7")]
    lost: Vec<u8>,
    #[prost(fixed64, tag = "8")]
    lost_until: u64,
    #[prost(fixed64, tag = "9")]
    unread_until: u64,
    #[prost(fixed64, repeated, tag = "10")]
    splits: Vec<u64>,
    #[prost(uint32, tag = "11")]
    first_width: u32,
    #[prost(string, tag = "12")]
    topic_id: String,
    #[prost(uint32, tag = "13")]
    width: u32,
    #[prost(fixed64, tag = "14")]
    width_seen: u64,
}

impl Checkpoint {
    /// Starts at `offset` with no word of what came before, which was written up to `unread_until`.
    pub(crate) fn at(offset: i64, unread_until: Time) -> Self {
        let unread_until = if offset > 0 { unread_until } else { Time(0) };
        Self {
            history: offset,
            settled: offset,
            mixed: offset,
            forwarded: offset,
            counted: offset,
            losses: Losses { unread_until, ..Losses::default() },
            ..Self::default()
        }
    }

    /// For a topic that took another's place by `time`. Traces from before may have had records in both.
    pub(crate) fn in_topic_remade_by(self, time: Time) -> Self {
        Self { splits: std::iter::once(Time(0)..time).collect(), ..self }
    }

    /// For partition `number` of a topic that used to have too few for it.
    pub(crate) fn in_added_partition(self, number: usize) -> Self {
        Self { width: number, ..self }
    }

    /// What this, of a topic's first partition, shows of partition `number` of the topic with this `id`.
    pub(crate) fn origin_of(&self, number: usize, id: &str, noticed: Time) -> Option<Origin> {
        if self.is_of_other_than(id) {
            Some(Origin::Remade(noticed))
        } else if (1..=number).contains(&self.first_width) {
            Some(Origin::Added)
        } else {
            self.splits.iter().find(|it| it.start == Time(0)).map(|it| Origin::Remade(it.end))
        }
    }

    /// Names the topic that the offsets are of.
    pub(crate) fn of_topic(self, id: &str) -> Self {
        Self { topic_id: id.to_owned(), ..self }
    }

    /// Whether the offsets are known to be of an earlier topic of the same name.
    pub(crate) fn is_of_other_than(&self, id: &str) -> bool {
        !(self.topic_id == id || self.topic_id.is_empty() || id.is_empty())
    }

    /// The offset to commit.
    pub(crate) fn offset(&self) -> i64 {
        self.settled
    }

    /// The offset after the last record that was read.
    pub(crate) fn read_until(&self) -> i64 {
        self.counted
    }

    /// The text to commit beside the offset.
    pub(crate) fn note(&self) -> String {
        let note = Note {
            history: self.history,
            settled: self.settled,
            mixed: self.mixed,
            forwarded: self.forwarded,
            counted: self.counted,
            unsettled: self.unsettled.as_bytes().to_vec(),
            lost: self.losses.traces.as_bytes().to_vec(),
            lost_until: self.losses.until.0,
            unread_until: self.losses.unread_until.0,
            splits: self.splits.iter().flat_map(|it| [it.start.0, it.end.0]).collect(),
            first_width: self.first_width as u32,
            topic_id: self.topic_id.clone(),
            width: self.width as u32,
            width_seen: self.width_seen.0,
        };
        let packed = zstd::bulk::compress(&note.encode_to_vec(), 1);
        format!("{VERSION}{}", BASE64.encode(packed.expect("compressing in memory cannot fail")))
    }

    /// Reads a commit. `None` if it is another program's, or if someone has moved the offset.
    pub(crate) fn read(offset: i64, note: &str) -> Option<Self> {
        let packed = BASE64.decode(note.strip_prefix(VERSION)?).ok()?;
        let note = Note::decode(&*zstd::bulk::decompress(&packed, LARGEST_NOTE).ok()?).ok()?;
        let Note { history, settled, mixed, forwarded, counted, .. } = note;
        let is_sound = settled == offset
            && [0, history, settled, mixed, counted].is_sorted()
            && [settled, forwarded, counted].is_sorted();
        let losses = Losses {
            traces: Filter::from_bytes(&note.lost)?,
            until: Time(note.lost_until),
            unread_until: Time(note.unread_until),
        };
        let unsettled = Filter::from_bytes(&note.unsettled)?;
        is_sound.then_some(Self {
            history,
            settled,
            mixed,
            forwarded,
            counted,
            unsettled,
            losses,
            splits: note
                .splits
                .as_chunks()
                .0
                .iter()
                .map(|&[from, to]| Time(from)..Time(to))
                .collect(),
            first_width: note.first_width as usize,
            topic_id: note.topic_id,
            width: note.width as usize,
            width_seen: Time(note.width_seen),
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
            checkpoint.unsettled.insert(id);
            if number % 3 == 0 {
                checkpoint.losses.traces.insert(id);
            }
        }
        checkpoint
    }

    #[test]
    fn a_note_fits_a_commit_and_is_read_back() {
        for (traces, longest) in [(0, 270), (2800, LARGEST_NOTE), (100_000, LARGEST_NOTE)] {
            let (now, offset) = (Time(1_800_000_000_123_456_789), 1 << 50);
            let checkpoint = Checkpoint {
                splits: (1..9)
                    .map(|nth| Time(now.0 / 7 * nth)..Time(now.0 / 7 * nth + 999))
                    .collect(),
                first_width: 500,
                width: 1000,
                width_seen: now,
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
    fn a_note_of_the_first_format_is_read() {
        let note = "evalcol1:KLUv/WA1Cu0CAKQDCAMQgAIYgAIggAIoiYACMoAQAAQAAAAQAAIAgABAAEAAAQCAADqABgACAIAAgA\
            BAAEkHAAAAAAAAABAQACJ2UOEP+VDECCv4QcW8KrZRcb+KEVRxUFqQMcYYiA";
        assert!(Checkpoint::read(1 << 50, note) == Some(holding(2)));
    }
}
