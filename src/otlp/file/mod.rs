//! Reads recorded OTLP from a stream, a record at a time, in whatever form it was saved.
//!
//! Invariant: only one record is in memory, and reading continues after a bad record if the next can be found.
//! Invariant: iteration only finds where records end; the work is in [`Record::decode`], which
//! any thread can do.

mod binary;
#[cfg(test)]
mod tests;
mod text;

use std::fmt;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::compression::Coding;
use super::{DecodeError, Signal, json};

/// The largest record that is read, after decompression: four times the receiver's default limit.
pub(crate) const MAX_RECORD_BYTES: usize = 256 << 20;

/// How much of a stream is looked at to tell its format.
const HEAD_BYTES: u64 = 1024;

const BUFFER_BYTES: usize = 128 << 10;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

/// Where in a recording something is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// A line of a text file, counted from 1.
    Line(u64),
    /// A record of a binary file, counted from 1.
    Record(u64),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Record(record) => write!(f, "record {record}"),
        }
    }
}

/// A part of a recording that could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{position}: {problem}")]
pub struct RecordError {
    /// Where it is.
    pub(crate) position: Position,
    /// What is wrong with it.
    pub(crate) problem: String,
}

impl RecordError {
    /// An error about what is at `position`.
    pub fn new(position: Position, problem: impl fmt::Display) -> Self {
        Self { position, problem: problem.to_string() }
    }

    fn too_large(position: Position) -> Self {
        Self::new(position, format!("the record is larger than {} MiB", MAX_RECORD_BYTES >> 20))
    }
}

/// One export request, as it was saved.
#[derive(Debug, Clone)]
pub struct Record {
    /// Where it starts.
    pub(crate) position: Position,
    bytes: Bytes,
}

impl Record {
    /// How many bytes it holds until it is decoded.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Gives the signal and the request in wire form, which is still to be validated.
    ///
    /// A request that holds nothing counts as traces.
    pub fn decode(self) -> Result<(Signal, Bytes), RecordError> {
        let Self { position, mut bytes } = self;
        if bytes.starts_with(ZSTD_MAGIC) {
            let plain = Coding::Zstd.decompress(&bytes, MAX_RECORD_BYTES, |_| true);
            bytes = plain.map_err(|error| RecordError::new(position, error))?.into();
        }
        if !bytes.starts_with(b"{") {
            return Ok((binary::signal_of(&bytes), bytes));
        }
        let converted = json::read_any_request(&bytes).map(|(signal, wire)| (signal, wire.into()));
        converted.map_err(|error| match position {
            Position::Line(first) => {
                let below = memchr::memchr_iter(b'\n', &bytes[..error.offset()]).count() as u64;
                RecordError::new(Position::Line(first + below), error)
            }
            Position::Record(_) => RecordError::new(position, DecodeError::from(error)),
        })
    }
}

/// The records of a recording, with an error in place of each part that is damaged.
pub struct Records<'a> {
    layout: Box<dyn RecordLayout + Send + 'a>,
    first_error: Option<FirstError>,
}

/// A way of laying records out in a stream.
trait RecordLayout: Iterator<Item = Result<Record, RecordError>> {
    /// The position that reading has reached.
    fn current_position(&self) -> Position;
}

type Input<'a> = Box<dyn BufRead + Send + 'a>;

/// The first error from the stream or its decompression.
type FirstError = Arc<OnceLock<io::Error>>;

impl<'a> Records<'a> {
    /// Starts reading `input`, whose first bytes tell its compression and layout.
    pub fn new(input: impl Read + Send + 'a) -> Self {
        let first_error = FirstError::default();
        let (head, input) = open(input, &first_error);
        let (head, input) = match head[..] {
            _ if head.starts_with(GZIP_MAGIC) => {
                open(flate2::bufread::MultiGzDecoder::new(input), &first_error)
            }
            // A zstd frame, or the skippable frame that parallel compressors put first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                match zstd::Decoder::with_buffer(input) {
                    Ok(decoder) => open(decoder, &first_error),
                    Err(error) => {
                        first_error.get_or_init(|| error);
                        open(io::empty(), &first_error)
                    }
                }
            }
            _ => (head, input),
        };
        let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        let layout: Box<dyn RecordLayout + Send + 'a> = match head[..] {
            // The high byte of a length. Text never starts so.
            [0..=8, ..] => Box::new(binary::Framed::length_prefixed(input)),
            // The tag that starts a request is also a line break.
            [b'\n', ..] if head.iter().any(is_binary) => Box::new(binary::Framed::request(input)),
            _ => Box::new(text::JsonObjects::new(input, head.iter().any(is_binary))),
        };
        Self { layout, first_error: Some(first_error) }
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record, RecordError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.layout.next().or_else(|| {
            let problem = format!("cannot read further: {}", self.first_error.take()?.get()?);
            Some(Err(RecordError::new(self.layout.current_position(), problem)))
        })
    }
}

/// Buffers `input`, and gives a copy of its first bytes.
fn open<'a>(input: impl Read + Send + 'a, first_error: &FirstError) -> (Vec<u8>, Input<'a>) {
    let mut input = EndAtError { input: Some(input), first_error: Arc::clone(first_error) };
    let head = read_up_to(&mut input, HEAD_BYTES);
    let whole = Cursor::new(head.clone()).chain(input);
    (head, Box::new(BufReader::with_capacity(BUFFER_BYTES, whole)))
}

/// Reads `count` bytes, or what is left, without trusting `count` for allocation.
fn read_up_to(input: &mut impl Read, count: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(count.min(1 << 20) as usize);
    let _never_fails = input.take(count).read_to_end(&mut bytes);
    bytes
}

/// Turns an error into the end of the stream, so that all that came before it is still read.
struct EndAtError<R> {
    input: Option<R>,
    first_error: FirstError,
}

impl<R: Read> Read for EndAtError<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(input) = &mut self.input {
            match input.read(buffer) {
                Ok(count) => return Ok(count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.first_error.get_or_init(|| error);
                    self.input = None;
                }
            }
        }
        Ok(0)
    }
}
