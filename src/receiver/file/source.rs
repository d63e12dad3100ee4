//! Where recordings come from: files, directories and standard input.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fmt, slice};

use crate::otlp::file::{Record, Records};

/// How many bytes of records a worker takes at a time.
const BYTES_PER_READ: usize = 256 << 10;

/// One stream of records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum RecordingSource {
    /// A file or a named pipe.
    File(PathBuf),
    /// Standard input.
    Stdin,
}

impl RecordingSource {
    /// The sources that command-line arguments name, each once.
    ///
    /// `-` is standard input. A directory stands for the files under it that are not hidden, sorted by name.
    pub(crate) fn expand(paths: &[PathBuf]) -> io::Result<Vec<Self>> {
        let (mut sources, mut seen) = (Vec::new(), HashSet::new());
        let mut waiting: Vec<_> = paths.iter().rev().cloned().collect();
        while let Some(path) = waiting.pop() {
            // This also keeps a link to a parent directory from being followed forever.
            if !seen.insert(fs::canonicalize(&path).unwrap_or_else(|_| path.clone())) {
                continue;
            }
            if path.as_os_str() == "-" {
                sources.push(Self::Stdin);
            } else if path.is_dir() {
                waiting.extend(visible_entries(&path).map_err(|error| {
                    io::Error::other(format!("{}: cannot list it: {error}", path.display()))
                })?);
            } else {
                sources.push(Self::File(path));
            }
        }
        Ok(sources)
    }

    /// The path, unless this is standard input.
    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Stdin => None,
        }
    }

    /// How many bytes there are to read, if that is known.
    pub(crate) fn size(&self) -> Option<u64> {
        fs::metadata(self.path()?).ok().filter(fs::Metadata::is_file).map(|file| file.len())
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::File(path) => Box::new(File::open(path)?),
            Self::Stdin => Box::new(io::stdin()),
        })
    }
}

impl fmt::Display for RecordingSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Stdin => f.write_str("standard input"),
        }
    }
}

/// The entries that are not hidden, in reverse order of name, since the caller pops them off a stack.
fn visible_entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    Ok(entries.iter().rev().map(fs::DirEntry::path).collect())
}

/// A record or a read error, with its ordinal in the whole input.
pub(super) struct NumberedRecord<'a> {
    pub ordinal: u64,
    pub source: &'a RecordingSource,
    pub record: Result<Record, String>,
}

/// The records of several sources, one after another.
pub(super) struct SourceReader<'a> {
    waiting: slice::Iter<'a, RecordingSource>,
    current: Option<(&'a RecordingSource, Records<'a>)>,
    progress: &'a (dyn Fn(u64) + Sync),
    ordinal: u64,
}

impl<'a> SourceReader<'a> {
    pub(super) fn new(sources: &'a [RecordingSource], progress: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { waiting: sources.iter(), current: None, progress, ordinal: 0 }
    }

    /// Reads enough records to be worth taking the lock for. The result is empty at the end of the input.
    pub(super) fn next_records(&mut self) -> Vec<NumberedRecord<'a>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < BYTES_PER_READ
            && let Some((source, record)) = self.next_record()
        {
            bytes += size_of::<NumberedRecord<'_>>() + record.as_ref().map_or(0, Record::size);
            self.ordinal += 1;
            records.push(NumberedRecord { ordinal: self.ordinal, source, record });
        }
        records
    }

    fn next_record(&mut self) -> Option<(&'a RecordingSource, Result<Record, String>)> {
        loop {
            if let Some((source, records)) = &mut self.current
                && let Some(record) = records.next()
            {
                return Some((source, record.map_err(|error| error.to_string())));
            }
            self.current = None;
            let source = self.waiting.next()?;
            match source.open() {
                Ok(input) => {
                    let counted = ProgressReader { input, progress: self.progress };
                    self.current = Some((source, Records::new(counted)));
                }
                Err(error) => return Some((source, Err(format!("cannot read it: {error}")))),
            }
        }
    }
}

struct ProgressReader<'a> {
    input: Box<dyn Read + Send>,
    progress: &'a (dyn Fn(u64) + Sync),
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&count| (self.progress)(count as u64))
    }
}
