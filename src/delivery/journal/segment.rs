//! One file of the journal: records in checksummed frames.
//!
//! Invariant: every frame starts with the random marker in the file's name. A reused file gets a new
//! name, so its old frames stop being frames, and no sender can forge one.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use crate::otlp::Signal;
use crate::util::fs::open_private;

pub(super) const HEADER_BYTES: usize = 29;

/// Where a record is: its segment's number in the high half, and its offset in the low.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position(pub(super) u64);

impl Position {
    pub(super) fn new(segment: u32, offset: u32) -> Self {
        Self(u64::from(segment) << 32 | u64::from(offset))
    }

    pub(super) fn segment(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(super) fn offset(self) -> u32 {
        self.0 as u32
    }
}

/// What a record holds. The numbers are part of the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(super) enum RecordKind {
    Start = 0,
    Traces = 1,
    Logs = 2,
    Metrics = 3,
    Shipment = 4,
    Carried = 5,
    Evidence = 6,
}

impl RecordKind {
    pub(super) fn of(signal: Signal) -> Self {
        match signal {
            Signal::Traces => Self::Traces,
            Signal::Logs => Self::Logs,
            Signal::Metrics => Self::Metrics,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub kind: RecordKind,
    /// The previous segment's end, a count of items, or a shipment's number, depending on the kind.
    pub tag: u64,
    length: u32,
    checksum: u32,
}

impl Header {
    pub(super) fn new(kind: RecordKind, tag: u64, body: &[u8]) -> Self {
        Self { kind, tag, length: body.len() as u32, checksum: crc32fast::hash(body) }
    }

    /// The size of the whole frame.
    pub(super) fn frame_bytes(self) -> u32 {
        self.length.saturating_add(HEADER_BYTES as u32)
    }

    fn encode(self, marker: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES);
        bytes.put_u64(marker);
        bytes.put_u8(self.kind as u8);
        bytes.put_u64(self.tag);
        bytes.put_u32(self.length);
        bytes.put_u32(self.checksum);
        bytes.put_u32(crc32fast::hash(&bytes));
        bytes
    }

    fn decode(bytes: &[u8; HEADER_BYTES], marker: u64) -> Option<Self> {
        let (mut fields, mut own_checksum) = bytes.split_at(HEADER_BYTES - 4);
        if crc32fast::hash(fields) != own_checksum.get_u32() || fields.get_u64() != marker {
            return None;
        }
        let kind = RecordKind::from_repr(fields.get_u8())?;
        Some(Self {
            kind,
            tag: fields.get_u64(),
            length: fields.get_u32(),
            checksum: fields.get_u32(),
        })
    }
}

#[derive(Debug)]
pub(super) struct Segment {
    pub number: u32,
    marker: u64,
    pub path: PathBuf,
    pub file: File,
}

impl Segment {
    /// A new segment, written over the file at `spare` if there is one: its pages are already allocated.
    pub(super) fn create(directory: &Path, number: u32, spare: Option<&Path>) -> io::Result<Self> {
        let marker = RandomState::new().hash_one(number);
        let path = directory.join(format!("{number:010}-{marker:016x}.log"));
        // Opened first, so that a failure leaves no file with this number.
        let file = open_private(spare.unwrap_or(&path))?;
        if let Some(spare) = spare {
            fs::rename(spare, &path)?;
        }
        Ok(Self { number, marker, path, file })
    }

    /// Every segment in `directory`, to be read, oldest first. If two files have the same number, the one that
    /// never got a frame comes first.
    pub(super) fn list(directory: &Path) -> io::Result<Vec<Self>> {
        let parse = |path: &Path| {
            let (number, marker) =
                path.file_name()?.to_str()?.strip_suffix(".log")?.split_once('-')?;
            Some((number.parse().ok()?, u64::from_str_radix(marker, 16).ok()?))
        };
        let mut segments = Vec::new();
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            if let Some((number, marker)) = parse(&path) {
                match File::open(&path) {
                    Ok(file) => segments.push(Self { number, marker, path, file }),
                    // A service that is running has freed it.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
        }
        segments.sort_by_cached_key(|segment| (segment.number, segment.next_header(0).is_some()));
        Ok(segments)
    }

    /// The header goes last, so that a record whose writing was cut short is not seen at all.
    pub(super) fn write(&self, offset: u32, header: Header, body: &[u8]) -> io::Result<()> {
        self.file.write_all_at(body, u64::from(offset) + HEADER_BYTES as u64)?;
        self.file.write_all_at(&header.encode(self.marker), offset.into())
    }

    pub(super) fn header_at(&self, offset: u32) -> Option<Header> {
        let mut bytes = [0; HEADER_BYTES];
        self.file.read_exact_at(&mut bytes, offset.into()).ok()?;
        Header::decode(&bytes, self.marker)
    }

    /// The first valid header from `offset` on, searching past damage.
    pub(super) fn next_header(&self, offset: u32) -> Option<(u32, Header)> {
        if let Some(header) = self.header_at(offset) {
            return Some((offset, header));
        }
        let (marker, mut window, mut start) = (self.marker.to_be_bytes(), vec![0; 1 << 16], offset);
        loop {
            let read = self
                .file
                .read_at(&mut window, start.into())
                .ok()
                .filter(|&read| read >= HEADER_BYTES)?;
            let mut candidates =
                memchr::memmem::find_iter(&window[..read], &marker).map(|at| start + at as u32);
            if let Some(found) = candidates.find_map(|at| Some((at, self.header_at(at)?))) {
                return Some(found);
            }
            start = start.checked_add((read - marker.len()) as u32)?;
        }
    }

    /// The body that follows `header`, unless it is damaged.
    pub(super) fn body(&self, offset: u32, header: Header) -> Option<Bytes> {
        let mut body = vec![0; header.length as usize];
        self.file.read_exact_at(&mut body, u64::from(offset) + HEADER_BYTES as u64).ok()?;
        (crc32fast::hash(&body) == header.checksum).then(|| body.into())
    }
}
