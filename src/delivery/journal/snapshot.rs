//! Reads the backlogs of retired cursors from outside the service, which may be running.
//!
//! Invariant: only the service changes the journal. A reader that is done with a backlog leaves a
//! note in `acks/`, which is named after the cursor and holds the number that it acks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backlog::Segments;
use super::checkpoint::Checkpoint;
use super::cursors::RetiredCursor;
use super::segment::{Position, RecordKind, Segment};
use super::{BacklogReader, Journal};
use crate::model::shipment::Shipment;
use crate::util::fs::{create_private_directory, open_private};
use crate::util::memory::Memory;

const ACKS: &str = "acks";

/// The journal as it was when this was opened. Its calls block.
pub(crate) struct Snapshot {
    directory: PathBuf,
    checkpoint: Checkpoint,
    segments: BTreeMap<u32, Arc<Segment>>,
    last_shipment: u64,
}

impl Snapshot {
    /// Opens the journal in the `storage` directory, if it has one. It takes no lock.
    pub(crate) fn open(storage: &Path) -> io::Result<Option<Arc<Self>>> {
        let directory = storage.join("journal");
        if !directory.try_exists()? {
            return Ok(None);
        }
        // The notes come first, because the service deletes them after it has applied them.
        let acks = read_acks(&directory)?;
        // The service rewrites the checkpoint in place, so a read may see half of each version.
        let read = || Checkpoint::read(&File::open(directory.join("checkpoint"))?, false);
        let checkpoint = (0..10).find_map(|_| read().transpose());
        let mut checkpoint = checkpoint.ok_or(io::Error::other("its checkpoint is damaged"))??;
        acks.iter().for_each(|(_, cursor, number)| checkpoint.advance(cursor, *number));
        let segments = Segment::list(&directory)?.into_iter();
        let segments = segments.filter(|segment| segment.number >= checkpoint.floor);
        let segments = BTreeMap::from_iter(segments.map(|it| (it.number, Arc::new(it))));
        let last_shipment =
            segments.values().rev().find_map(|it| last_shipment_in(it)).unwrap_or(0);
        Ok(Some(Arc::new(Self { directory, checkpoint, segments, last_shipment })))
    }

    /// The cursors that are retired, or will be because their exporter is not `is_configured`.
    pub(crate) fn retired(&self, is_configured: impl Fn(&str) -> bool) -> Vec<RetiredCursor> {
        self.checkpoint.retired(is_configured)
    }

    /// The shipments that `cursor` is owed.
    pub(crate) fn backlog(
        self: &Arc<Self>,
        cursor: &str,
        memory: &Memory,
    ) -> impl Iterator<Item = (u64, Shipment)> + use<> {
        let runs = self.checkpoint.owed(cursor, self.last_shipment);
        BacklogReader::of_runs(self.clone(), memory.clone(), runs)
    }

    /// Has the service ack the shipments of `cursor` up to `number`, now or at its next start.
    pub(crate) fn ack(&self, cursor: &str, number: u64) -> io::Result<()> {
        let directory = self.directory.join(ACKS);
        create_private_directory(&directory)?;
        let path = directory.join(format!("{:016x}", fastrand::u64(..)));
        let mut note = open_private(&path)?;
        note.write_all(format!("{number} {cursor}\n").as_bytes())?;
        // The service must be able to read and delete the note, even if root runs the command.
        let owner = Some(fs::metadata(&self.directory)?.uid());
        [&directory, &path].into_iter().try_for_each(|it| chown(it, owner, None))?;
        note.sync_all()
    }
}

impl Segments for Snapshot {
    fn first_from(&self, number: u32) -> Option<(Arc<Segment>, u32)> {
        self.segments.range(number..).next().map(|(_, segment)| (Arc::clone(segment), u32::MAX))
    }

    fn note_damage(&self, at: Position) {
        tracing::warn!("skipping what cannot be read in journal segment {}", at.segment());
    }
}

impl Journal {
    /// Applies and deletes the notes of [`Snapshot::ack`]. Those for a registered lane are void.
    pub(super) fn apply_acks(&self) -> io::Result<()> {
        let directory = self.writer.lock().directory.clone();
        for (path, cursor, number) in read_acks(&directory)? {
            if !self.writer.lock().registry.has(&cursor) {
                self.ack(&cursor, number);
            }
            fs::remove_file(path)?;
        }
        Ok(())
    }
}

/// The path, the cursor and the number of each note. One that is still being written is left out.
fn read_acks(journal: &Path) -> io::Result<Vec<(PathBuf, String, u64)>> {
    let notes = match fs::read_dir(journal.join(ACKS)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        notes => notes?,
    };
    let parse = |path: PathBuf| {
        let text = fs::read_to_string(&path).ok()?;
        let (number, cursor) = text.strip_suffix('\n')?.split_once(' ')?;
        Some((path, cursor.to_owned(), number.parse().ok()?))
    };
    Ok(notes.flatten().filter_map(|note| parse(note.path())).collect())
}

fn last_shipment_in(segment: &Segment) -> Option<u64> {
    let headers = std::iter::successors(segment.next_header(0), |(offset, header)| {
        segment.next_header(offset.checked_add(header.frame_bytes())?)
    });
    let shipments = headers.filter(|(_, header)| header.kind == RecordKind::Shipment);
    shipments.map(|(_, header)| header.tag).last()
}
