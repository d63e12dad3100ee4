//! A sink that appends to a file.
//!
//! Invariant: a write that fails leaves no part of a record behind, and one that a crash cut short spoils no later one.
//! Invariant: a record is on the disk before it counts as delivered, since the journal then lets it go.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::rotation::Rotation;
use crate::exporter::helper::lane::Sink;
use crate::net::retry::{Failure, Fault};
use crate::otlp::response::ExportResponse;

/// The first four bytes of text, or of a request with no prefix, read as a length of at least this.
const IMPLAUSIBLE_LENGTH: u32 = 128 << 20;

/// How the records of a file are told apart.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::exporter) enum Framing {
    /// Each ends in a line break.
    Lines,
    /// Each follows its length, in four big-endian bytes.
    Lengths,
}

/// Records in a file that only its owner can read.
pub(in crate::exporter) struct Output(Arc<Mutex<Writer>>);

struct Writer {
    file: File,
    path: PathBuf,
    framing: Framing,
    rotation: Option<Rotation>,
}

impl Output {
    /// Opens or creates `path`, and empties it unless told to `append`.
    pub(in crate::exporter) fn open(
        path: &Path,
        append: bool,
        framing: Framing,
        rotation: Option<Rotation>,
    ) -> Result<Arc<Self>, String> {
        let file = open(path, append, framing)
            .map_err(|error| format!("cannot write to {}: {error}", path.display()))?;
        let writer = Writer { file, path: path.to_owned(), framing, rotation };
        Ok(Arc::new(Self(Arc::new(Mutex::new(writer)))))
    }

    /// Finds the likeliest mistakes in `path` without touching it.
    pub(in crate::exporter) fn check(path: &Path) -> Result<(), String> {
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        match parent {
            _ if path.is_dir() || path.as_os_str().is_empty() => {
                Err(format!("`path` must name a file, which `{}` does not", path.display()))
            }
            Some(parent) if !parent.is_dir() => {
                Err(format!("there is no directory {}; create it first", parent.display()))
            }
            _ => Ok(()),
        }
    }
}

fn open(path: &Path, append: bool, framing: Framing) -> io::Result<File> {
    let mut file = OpenOptions::new().mode(0o600).create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    if length == 0 {
        return Ok(file);
    }
    if !append {
        return file.set_len(0).map(|()| file);
    }
    let (earlier, mut byte) = (File::open(path)?, [0]);
    earlier.read_exact_at(&mut byte, 0)?;
    let starts_with_length = u32::from(byte[0]) << 24 < IMPLAUSIBLE_LENGTH;
    if starts_with_length != (framing == Framing::Lengths) {
        return Err(io::Error::other(
            "it holds another format; move it away, or choose another path",
        ));
    }
    // A crash may have cut the last record, which the journal will deliver again.
    match framing {
        Framing::Lengths => file.set_len(end_of_whole_records(&earlier, length)?)?,
        Framing::Lines => {
            earlier.read_exact_at(&mut byte, length - 1)?;
            file.write_all(if byte == *b"\n" { b"" } else { b"\n" })?;
        }
    }
    Ok(file)
}

fn end_of_whole_records(file: &File, length: u64) -> io::Result<u64> {
    let (mut end, mut prefix) = (0, [0; 4]);
    while end + 4 <= length {
        file.read_exact_at(&mut prefix, end)?;
        match u32::from_be_bytes(prefix) {
            size if end + 4 + u64::from(size) <= length => end += 4 + u64::from(size),
            ..IMPLAUSIBLE_LENGTH => break,
            _ => {
                return Err(io::Error::other(format!("it is damaged at byte {end}; move it away")));
            }
        }
    }
    Ok(end)
}

impl Writer {
    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let prefix = u32::try_from(record.len()).map_err(io::Error::other)?.to_be_bytes();
        let parts: [&[u8]; 2] = match self.framing {
            Framing::Lengths => [&prefix, record],
            Framing::Lines if record.is_empty() || record.ends_with(b"\n") => [record, b""],
            Framing::Lines => [record, b"\n"],
        };
        let (mut length, more) = (self.file.metadata()?.len(), parts[0].len() + parts[1].len());
        if let Some(rotation) = self.rotation.filter(|it| it.is_due(length, more)) {
            rotation.rotate(&self.path, jiff::Timestamp::now())?;
            (self.file, length) = (open(&self.path, true, self.framing)?, 0);
        }
        let written = parts.iter().try_for_each(|part| self.file.write_all(part));
        written.and_then(|()| sync(&self.file)).inspect_err(|_| {
            // Pipes and devices cannot be cut back, and the write's error is the one to report.
            let _ = self.file.set_len(length);
        })
    }
}

/// Pipes and devices cannot be synced, and keep nothing that a power cut could lose.
fn sync(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
}

impl Sink for Output {
    fn send(&self, record: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        let writer = Arc::clone(&self.0);
        Box::pin(write_blocking(move || writer.lock().append(&record)))
    }
}

/// Runs a write that may block. A full disk can recover; a closed pipe cannot.
pub(in crate::exporter) async fn write_blocking(
    write: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> Result<ExportResponse, Failure> {
    match tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => Ok(ExportResponse::default()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(Fault::Denied.because(error.to_string()))
        }
        Err(error) => Err(Fault::Unavailable.because(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::Framing::{Lengths, Lines};
    use super::*;

    #[tokio::test]
    async fn a_torn_record_is_mended_and_another_format_is_left_alone() {
        for (framing, before, want) in [
            (Lengths, "\0\0\0\x01a", Ok("\0\0\0\x01a\0\0\0\x01z")),
            (Lengths, "\0\0\0\x01a\0\0\0\x09bc", Ok("\0\0\0\x01a\0\0\0\x01z")),
            (Lengths, "\0\0", Ok("\0\0\0\x01z")),
            (Lengths, "\0\0\0\x01a{}{}{}", Err("damaged at byte 5")),
            (Lengths, "{}\n", Err("another format")),
            (Lines, "\0\0\0\x01a", Err("another format")),
            (Lines, "{", Ok("{\nz\n")),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, before).unwrap();
            match Output::open(file.path(), true, framing, None) {
                Ok(output) => drop(output.send("z".into()).await.unwrap()),
                Err(error) => assert!(error.contains(want.unwrap_err()), "{error}"),
            }
            assert_eq!(fs::read_to_string(&file).unwrap(), want.unwrap_or(before));
        }
    }

    #[tokio::test]
    async fn a_device_that_cannot_be_synced_takes_records() {
        let output = Output::open(Path::new("/dev/null"), true, Lines, None).unwrap();
        output.send("z".into()).await.unwrap();
    }

    #[tokio::test]
    async fn a_full_file_is_set_aside_between_records() {
        let directory = tempfile::tempdir().unwrap();
        let rotation = crate::config::from_str("max_megabytes: 1").ok();
        let output = Output::open(&directory.path().join("out"), true, Lines, rotation).unwrap();
        for _ in 0..5 {
            output.send(vec![b'x'; (1 << 19) - 1].into()).await.unwrap();
        }
        let files = fs::read_dir(&directory).unwrap().map(|file| file.unwrap().metadata().unwrap());
        let mut sizes: Vec<_> = files.map(|file| file.len()).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [1 << 19, 1 << 20, 1 << 20]);
    }
}
