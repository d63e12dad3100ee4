//! Text recordings: JSON objects one after another, on a line each, pretty-printed, run together or in a list.
//!
//! Invariant: a line that starts a request is never taken for a part of the damage before it.

use std::io::{BufRead as _, Read as _};

use bytes::{Buf as _, Bytes};

use super::{Input, MAX_RECORD_BYTES, Position, Record, RecordError, RecordLayout};
use crate::otlp::json::string_end;
use crate::util::text::without_byte_order_mark;

/// Finds top-level objects by their brackets, and leaves the rest of the syntax to decoding.
pub(super) struct JsonObjects<'a> {
    input: Input<'a>,
    /// What is left of the current line.
    line: Bytes,
    line_number: u64,
    /// The length of the whole current line. The next is likely to be about as long.
    line_length: usize,
    /// The current line passed the limit, so its end is missing.
    line_is_truncated: bool,
    /// Lines may still belong to damage that has been reported.
    in_damage: bool,
    /// The stream does not start like text, and no request has been found in it yet.
    is_binary: bool,
}

impl<'a> JsonObjects<'a> {
    pub(super) fn new(input: Input<'a>, is_binary: bool) -> Self {
        let line = Bytes::new();
        Self {
            input,
            line,
            line_number: 0,
            line_length: 0,
            line_is_truncated: false,
            in_damage: false,
            is_binary,
        }
    }

    /// Moves to the next line, and says whether there is one.
    fn next_line(&mut self) -> bool {
        let mut line = Vec::with_capacity(self.line_length + self.line_length / 4);
        let _never_fails =
            (&mut self.input).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line);
        self.line_is_truncated = line.len() == MAX_RECORD_BYTES && !line.ends_with(b"\n");
        if self.line_is_truncated {
            let _never_fails = self.input.skip_until(b'\n');
        }
        self.line_number += u64::from(!line.is_empty());
        self.line_length = line.len();
        self.line = line.into();
        !self.line.is_empty()
    }

    /// Moves to the next text that is not blank, a list's punctuation or the rest of reported damage.
    fn skip_to_content(&mut self) -> Option<()> {
        loop {
            let mut rest = content(&self.line);
            while let [b'[' | b',' | b']', after @ ..] = rest {
                rest = content(after);
            }
            self.line.advance(self.line.len() - rest.len());
            if !self.line.is_empty() {
                self.in_damage = false;
                return Some(());
            }
            if !self.next_line() {
                return None;
            }
            let continues = matches!(self.line[0], b' ' | b'\t' | b'}' | b']');
            // A file of another kind is one mistake, not one for each line.
            if self.in_damage && (continues || self.is_binary) && !starts_request(&self.line) {
                self.line.clear();
            }
        }
    }

    /// Reads the object that starts the current line's remainder.
    fn object(&mut self) -> Result<Record, RecordError> {
        let position = self.current_position();
        let mut earlier_lines = Vec::new();
        let mut depth = 0;
        loop {
            let scanned = scan(&self.line, &mut depth);
            if let Scanned::Closed(length) = scanned {
                let mut bytes = self.line.split_to(length);
                if !earlier_lines.is_empty() {
                    earlier_lines.extend_from_slice(&bytes);
                    bytes = earlier_lines.into();
                }
                return Ok(Record { position, bytes });
            }
            if self.line_is_truncated || earlier_lines.len() + self.line.len() > MAX_RECORD_BYTES {
                self.line.clear();
                return Err(RecordError::too_large(position));
            }
            if scanned == Scanned::InString {
                self.line.clear();
                let problem = "the line ends inside a string: the record is cut short or damaged";
                return Err(RecordError::new(self.current_position(), problem));
            }
            earlier_lines.extend_from_slice(&self.line);
            if !self.next_line() || starts_another(&earlier_lines, &self.line) {
                let problem = "the JSON object is never closed: the record is cut short or damaged";
                return Err(RecordError::new(position, problem));
            }
        }
    }

    /// Reports text that is no object, and passes over its line.
    fn unexpected_text(&mut self) -> RecordError {
        let position = self.current_position();
        let problem = match self.line[..] {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "the file is UTF-16; save it as UTF-8",
            _ if self.is_binary && self.line_number == 1 => {
                "not an OTLP recording: expected JSON or protobuf, plain or in gzip or zstd"
            }
            _ => "expected an OTLP/JSON object, found other text",
        };
        self.line.clear();
        RecordError::new(position, problem)
    }
}

impl Iterator for JsonObjects<'_> {
    type Item = Result<Record, RecordError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.skip_to_content()?;
        let record = if self.line[0] == b'{' { self.object() } else { Err(self.unexpected_text()) };
        self.in_damage = record.is_err();
        self.is_binary &= self.in_damage;
        Some(record)
    }
}

impl RecordLayout for JsonObjects<'_> {
    fn current_position(&self) -> Position {
        Position::Line(self.line_number.max(1))
    }
}

/// `line` without leading space or a byte-order mark, which joined files have in the middle too.
fn content(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii_start();
    without_byte_order_mark(line).trim_ascii_start()
}

/// Whether `line` starts like `{"resourceSpans"` or the same for another signal. No inner object does.
fn starts_request(line: &[u8]) -> bool {
    let key = content(line).strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    let rest = key.and_then(|key| key.strip_prefix(b"\"resource"));
    rest.is_some_and(|rest| !rest.starts_with(b"\""))
}

/// Whether `line` starts a new object, although the one in `unfinished` is still open.
fn starts_another(unfinished: &[u8], line: &[u8]) -> bool {
    let awaits_value = || matches!(unfinished.trim_ascii_end().last(), Some(b'[' | b',' | b':'));
    starts_request(line) || (line.starts_with(b"{") && !awaits_value())
}

#[derive(PartialEq)]
enum Scanned {
    /// The object closes after this many bytes.
    Closed(usize),
    Open,
    InString,
}

/// Follows the braces of one line, given how many are open.
fn scan(line: &[u8], depth: &mut usize) -> Scanned {
    let mut rest = line;
    while let [byte, after @ ..] = rest {
        rest = after;
        match byte {
            b'"' => match string_end(rest) {
                Some(after) => rest = after,
                None => return Scanned::InString,
            },
            b'{' => *depth += 1,
            b'}' if *depth == 1 => return Scanned::Closed(line.len() - rest.len()),
            b'}' => *depth -= 1,
            _ => {}
        }
    }
    Scanned::Open
}
