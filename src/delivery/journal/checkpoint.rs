//! The small files beside the segments: the checkpoint, and the list of traces that lost spans.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;

use super::cursors::{CursorState, Fingerprints};
use crate::otlp::TraceId;
use crate::util::checksummed;
use crate::util::fs::open_private;

/// How far writing and delivery have come. It is rewritten in place, which works on a full disk.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Checkpoint {
    /// Segments below this number are no longer part of the journal.
    #[prost(uint32, tag = "1")]
    pub floor: u32,
    /// Records reach at least this position, which tells damage at the end from a torn write.
    #[prost(uint64, tag = "2")]
    pub written: u64,
    /// For each lane, the number up to which it has acked every shipment.
    #[prost(btree_map = "string, uint64", tag = "3")]
    pub cursors: BTreeMap<String, u64>,
    /// The lowest cursor among those that keep segments.
    #[prost(uint64, tag = "4")]
    pub acked: u64,
    /// Whether the process is running, or was when it died.
    #[prost(bool, tag = "5")]
    pub is_running: bool,
    /// While the floor is not past this segment, the journal lacks a record that could not be written.
    #[prost(uint32, optional, tag = "6")]
    pub incomplete_through: Option<u32>,
    /// The machine's boot id, if acknowledgements did not wait for the disk.
    #[prost(string, tag = "7")]
    pub unsynced_boot: String,
    /// When a request was last recorded, in nanoseconds since the Unix epoch; 0 for never.
    #[prost(uint64, tag = "8")]
    pub last_request: u64,
    /// What else is known of each of the `cursors`.
    #[prost(btree_map = "string, message", tag = "14")]
    pub states: BTreeMap<String, CursorState>,
    /// Where each exporter last sent.
    #[prost(btree_map = "string, message", tag = "15")]
    pub destinations: BTreeMap<String, Fingerprints>,
}

impl Checkpoint {
    /// The checkpoint in `file`: the default if the journal is new, and `None` if it is damaged.
    /// It is written before any segment, so an empty file beside a segment counts as damaged.
    pub(super) fn read(mut file: &File, has_segments: bool) -> io::Result<Option<Self>> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(if bytes.is_empty() && !has_segments {
            Some(Self::default())
        } else {
            checksummed::decode(&bytes)
        })
    }

    pub(super) fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&checksummed::encode(self), 0)
    }
}

/// The latest traces that lost spans. With this list, a root that arrives after a restart is still
/// marked partial.
pub(super) struct LostTraces {
    path: PathBuf,
    pub file: File,
    length: u64,
}

impl LostTraces {
    const ID_BYTES: usize = size_of::<TraceId>();

    /// Opens the list, and gives its ids, oldest first.
    pub(super) fn open(directory: &Path) -> io::Result<(Self, Vec<TraceId>)> {
        let path = directory.join("lost");
        let file = open_private(&path)?;
        let (older, newer) =
            (fs::read(path.with_extension("old")).unwrap_or_default(), fs::read(&path)?);
        let ids = [&older, &newer]
            .into_iter()
            .flat_map(|bytes| bytes.as_chunks().0)
            .copied()
            .map(TraceId)
            .collect();
        Ok((Self { path, file, length: (newer.len() - newer.len() % Self::ID_BYTES) as u64 }, ids))
    }

    /// Adds `ids`, first dropping the older half of the list if the newer has reached `half_bytes`.
    pub(super) fn append(&mut self, ids: &[TraceId], half_bytes: u64) -> io::Result<()> {
        if self.length >= half_bytes {
            // The last attempt may have failed between these two steps.
            if self.path.try_exists()? {
                fs::rename(&self.path, self.path.with_extension("old"))?;
            }
            (self.file, self.length) = (open_private(&self.path)?, 0);
        }
        let bytes: Vec<u8> = ids.iter().flat_map(|id| id.0).collect();
        self.file.write_all_at(&bytes, self.length)?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}
