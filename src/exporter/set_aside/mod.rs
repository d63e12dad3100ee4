//! Data that a destination refused, kept in the storage directory until an operator resends or
//! discards it.
//!
//! Each request is a file in `set-aside/`, named after the time in nanoseconds at which it was
//! refused. It holds a [`Header`] as a line of JSON, and then the redacted request as uncompressed
//! protobuf or as lines of JSON.
//!
//! Invariant: a file appears whole, by a rename, and the service only adds and deletes files. So
//! `evalcol backlog` needs no lock, and works while the service runs.

mod resend;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::resend::Resender;
use super::helper::counters::{Counters, Item};
use crate::util::clock::Time;
use crate::util::fs::{create_private_directory, open_private};

const DIRECTORY: &str = "set-aside";
/// The service writes each file under this name first. What a crash leaves is overwritten.
const UNFINISHED: &str = "unfinished";
/// A file takes whole blocks of the disk, however small it is.
const BLOCK: u64 = 4096;
const MAX_HEADER: u64 = 64 << 10;

/// What a file holds, and why.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Header {
    pub exporter: String,
    /// The name that tells the lane from the exporter's others.
    pub lane: String,
    pub item: Item,
    pub count: usize,
    /// The `reason` label that it was counted under.
    pub reason: String,
    /// What the destination said.
    pub cause: String,
}

impl Header {
    fn line(&self) -> io::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        Ok(line)
    }
}

/// One request that is set aside.
pub(crate) struct Entry {
    pub header: Header,
    pub time: Time,
    pub bytes: u64,
    path: PathBuf,
}

impl Entry {
    /// All that is set aside in the `storage` directory, oldest first. A damaged file is logged and left.
    pub(crate) fn all(storage: &Path) -> io::Result<Vec<Self>> {
        let mut entries = Vec::new();
        for StoredFile { time, bytes, path } in files(&storage.join(DIRECTORY))? {
            match unless_gone(open(&path)) {
                Ok(Some((header, _))) => entries.push(Self { header, time, bytes, path }),
                Ok(None) => {}
                Err(error) => tracing::warn!("cannot read {}: {error}", path.display()),
            }
        }
        Ok(entries)
    }

    /// Deletes it, unless the service already has.
    pub(crate) fn remove(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(&self.path)).map(drop)
    }

    /// The request, unless the service has dropped it since it was listed.
    fn body(&self) -> io::Result<Option<Bytes>> {
        let Some((_, mut reader)) = unless_gone(open(&self.path))? else { return Ok(None) };
        let mut body = Vec::new();
        reader.read_to_end(&mut body)?;
        Ok(Some(body.into()))
    }

    /// Replaces the request with the `count` items in `body`.
    fn rewrite(&self, count: usize, body: &[u8]) -> io::Result<()> {
        let Some(old) = unless_gone(fs::metadata(&self.path))? else { return Ok(()) };
        let unfinished = self.path.with_file_name(format!("{UNFINISHED}-{}", std::process::id()));
        let head = Header { count, ..self.header.clone() }.line()?;
        // The service must be able to read the file, even if root runs the command.
        fchown(write_synced(&unfinished, &head, body)?, Some(old.uid()), None)?;
        fs::rename(unfinished, &self.path)
    }
}

/// Where the service sets requests aside. All exporters share it.
pub(super) struct SetAside {
    directory: PathBuf,
    max_bytes: u64,
    counters: Arc<Counters>,
    /// `None` until the directory is first read.
    usage: Mutex<Option<Usage>>,
}

struct Usage {
    /// This errs high, because `evalcol backlog` may have deleted files.
    bytes: u64,
    newest: Time,
}

impl SetAside {
    /// It takes up to a tenth of `storage_bytes` in the `storage` directory.
    pub(super) fn new(storage: &Path, storage_bytes: u64, counters: Arc<Counters>) -> Self {
        let (directory, max_bytes) = (storage.join(DIRECTORY), storage_bytes / 10);
        Self { directory, max_bytes, counters, usage: Mutex::default() }
    }

    /// Stores a request durably, dropping the oldest if there is no room. It blocks. Returns false
    /// if the request alone is larger than all the room.
    pub(super) fn add(&self, header: &Header, body: &[u8]) -> io::Result<bool> {
        let head = header.line()?;
        let bytes = ((head.len() + body.len()) as u64).next_multiple_of(BLOCK);
        if bytes > self.max_bytes {
            return Ok(false);
        }
        let mut known = self.usage.lock();
        let usage = match known.take() {
            Some(usage) if usage.bytes + bytes <= self.max_bytes => usage,
            _ => self.make_room(bytes)?,
        };
        // Names must be unique and in order, even if the clock steps back.
        let time = Time::wall().max(Time(usage.newest.0.saturating_add(1)));
        let unfinished = self.directory.join(UNFINISHED);
        write_synced(&unfinished, &head, body)?;
        fs::rename(unfinished, self.directory.join(time.0.to_string()))?;
        File::open(&self.directory)?.sync_all()?;
        *known = Some(Usage { bytes: usage.bytes + bytes, newest: time });
        Ok(true)
    }

    /// Reads the directory, and drops the oldest requests until `wanted` bytes fit.
    fn make_room(&self, wanted: u64) -> io::Result<Usage> {
        if !self.directory.is_dir() {
            create_private_directory(&self.directory)?;
            File::open(self.directory.join(".."))?.sync_all()?;
        }
        let files = files(&self.directory)?;
        let newest = files.last().map_or(Time(0), |file| file.time);
        let mut bytes: u64 = files.iter().map(StoredFile::disk_bytes).sum();
        // Among many files a few more go, so that the directory is not read again for each request.
        let spare = files.len() as u64 / 64 * BLOCK;
        let is_full = bytes + wanted > self.max_bytes;
        let target = (self.max_bytes - wanted).saturating_sub(if is_full { spare } else { 0 });
        for file in files {
            if bytes <= target {
                break;
            }
            let header = open(&file.path);
            if unless_gone(fs::remove_file(&file.path))?.is_some() {
                match header {
                    Ok((it, _)) => self.counters.evicted(&it.exporter, it.item, it.count),
                    Err(error) => tracing::error!("deleted {}: {error}", file.path.display()),
                }
            }
            bytes -= file.disk_bytes();
        }
        Ok(Usage { bytes, newest })
    }
}

struct StoredFile {
    time: Time,
    bytes: u64,
    path: PathBuf,
}

impl StoredFile {
    fn disk_bytes(&self) -> u64 {
        self.bytes.next_multiple_of(BLOCK)
    }
}

/// The requests in `directory`, oldest first.
fn files(directory: &Path) -> io::Result<Vec<StoredFile>> {
    let mut files = Vec::new();
    for found in unless_gone(fs::read_dir(directory))?.into_iter().flatten() {
        let found = found?;
        if let Some(time) = found.file_name().to_str().and_then(|name| name.parse().ok())
            && let Some(metadata) = unless_gone(found.metadata())?
        {
            files.push(StoredFile { time: Time(time), bytes: metadata.len(), path: found.path() });
        }
    }
    files.sort_by_key(|file| file.time);
    Ok(files)
}

/// A file's header, and a reader of the request after it.
fn open(path: &Path) -> io::Result<(Header, BufReader<File>)> {
    let (mut reader, mut line) = (BufReader::new(File::open(path)?), Vec::new());
    reader.by_ref().take(MAX_HEADER).read_until(b'\n', &mut line)?;
    Ok((serde_json::from_slice(&line)?, reader))
}

fn write_synced(path: &Path, head: &[u8], body: &[u8]) -> io::Result<File> {
    let mut file = open_private(path)?;
    file.set_len(0)?;
    file.write_all(head)?;
    file.write_all(body)?;
    file.sync_all().map(|()| file)
}

/// Turns the error for a missing file into `None`, because another process may delete any file.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
