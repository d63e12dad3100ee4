//! A cursor over JSON text that hands out tokens in place.
//!
//! serde_json is not used here because it refuses a whole document for one broken string.

use std::borrow::Cow;
use std::fmt;

use crate::otlp::DecodeError;
use crate::util::text::without_byte_order_mark;

/// How deep the value of an unknown key may nest.
const MAX_SKIPPED_NESTING: usize = 256;

/// How many steps of the path to an error are shown.
const MAX_PATH_STEPS: usize = 12;

/// What is wrong with a JSON text, and where. Boxed, so that results stay small.
#[derive(Debug)]
pub(in crate::otlp) struct JsonError(Box<ErrorDetails>);

#[derive(Debug)]
struct ErrorDetails {
    problem: String,
    offset: usize,
    /// Innermost step first.
    path: Vec<String>,
}

impl JsonError {
    /// How many bytes of the text precede the error.
    pub(crate) fn offset(&self) -> usize {
        self.0.offset
    }

    /// Notes that the error lies within a field (`.name`) or a list element (`[0]`).
    #[cold]
    pub(super) fn within(mut self, step: fmt::Arguments<'_>) -> Self {
        self.0.path.push(step.to_string());
        self
    }
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ErrorDetails { problem, path, .. } = &*self.0;
        let path: String = path.iter().rev().take(MAX_PATH_STEPS).map(String::as_str).collect();
        match path.strip_prefix('.') {
            Some(path) => write!(f, "not valid OTLP/JSON: {path}: {problem}"),
            None => write!(f, "not valid OTLP/JSON: {problem}"),
        }
    }
}

impl From<JsonError> for DecodeError {
    fn from(error: JsonError) -> Self {
        Self(format!("{error} (at byte {})", error.offset()))
    }
}

pub(super) struct Scanner<'a> {
    text: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, rest: without_byte_order_mark(text) }
    }

    #[cold]
    pub(super) fn error(&self, problem: impl Into<String>) -> JsonError {
        let offset = self.text.len() - self.rest.len();
        JsonError(Box::new(ErrorDetails { problem: problem.into(), offset, path: Vec::new() }))
    }

    #[cold]
    pub(super) fn expected(&self, what: &str) -> JsonError {
        if self.rest.is_empty() {
            return self.error("the text ends early");
        }
        self.error(format!("expected {what}"))
    }

    /// The first byte of the next token.
    #[inline]
    pub(super) fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.first().copied()
    }

    /// Takes `token` if it comes next.
    #[inline]
    pub(super) fn eat<const N: usize>(&mut self, token: &[u8; N]) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Reads an object. `member` is given each key, and reads its value.
    #[inline]
    pub(super) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &[u8]) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        self.sequence(b"{", b"}", "an object", |scanner| {
            let key = scanner.string()?;
            if !scanner.eat(b":") {
                return Err(scanner.expected("`:`"));
            }
            member(scanner, &key)
        })
    }

    /// Reads a list. `element` reads each value.
    #[inline]
    pub(super) fn list(
        &mut self,
        element: impl FnMut(&mut Self) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        self.sequence(b"[", b"]", "a list", element)
    }

    #[inline]
    fn sequence(
        &mut self,
        open: &[u8; 1],
        close: &[u8; 1],
        what: &str,
        mut entry: impl FnMut(&mut Self) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        if !self.eat(open) {
            return Err(self.expected(what));
        }
        if self.eat(close) {
            return Ok(());
        }
        loop {
            entry(self)?;
            if self.eat(close) {
                return Ok(());
            }
            if !self.eat(b",") {
                return Err(self.expected(&format!("`,` or `{}`", char::from(close[0]))));
            }
        }
    }

    /// Reads a string, which is borrowed unless it has escapes.
    #[inline]
    pub(super) fn string(&mut self) -> Result<Cow<'a, [u8]>, JsonError> {
        self.open_string()?;
        let (run, closed) = self.plain_run()?;
        if closed {
            return Ok(Cow::Borrowed(run));
        }
        let mut text = run.to_vec();
        self.finish_string(&mut text)?;
        Ok(Cow::Owned(text))
    }

    /// Reads a string, and appends its content to `out`.
    #[inline]
    pub(super) fn string_into(&mut self, out: &mut Vec<u8>) -> Result<(), JsonError> {
        self.open_string()?;
        let (run, closed) = self.plain_run()?;
        out.extend_from_slice(run);
        if closed { Ok(()) } else { self.finish_string(out) }
    }

    #[inline]
    fn open_string(&mut self) -> Result<(), JsonError> {
        if self.eat(b"\"") { Ok(()) } else { Err(self.expected("a string")) }
    }

    /// Reads up to and past a quote or a backslash, and says whether it was the quote.
    #[inline]
    fn plain_run(&mut self) -> Result<(&'a [u8], bool), JsonError> {
        let Some(length) = quote_or_backslash(self.rest) else {
            return Err(self.error("the text ends early, inside a string"));
        };
        let (run, closed) = (&self.rest[..length], self.rest[length] == b'"');
        self.rest = &self.rest[length + 1..];
        Ok((run, closed))
    }

    /// Reads the rest of a string, from just after a backslash.
    fn finish_string(&mut self, out: &mut Vec<u8>) -> Result<(), JsonError> {
        loop {
            self.escape(out)?;
            let (run, closed) = self.plain_run()?;
            out.extend_from_slice(run);
            if closed {
                return Ok(());
            }
        }
    }

    #[inline]
    fn escape(&mut self, out: &mut Vec<u8>) -> Result<(), JsonError> {
        out.push(match self.rest.first() {
            Some(&byte @ (b'"' | b'\\' | b'/')) => byte,
            Some(b'n') => b'\n',
            Some(b't') => b'\t',
            Some(b'r') => b'\r',
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            _ => return self.unicode_escape(out),
        });
        self.rest = &self.rest[1..];
        Ok(())
    }

    fn unicode_escape(&mut self, out: &mut Vec<u8>) -> Result<(), JsonError> {
        let (mut code, rest) =
            code_unit(self.rest, b"u").ok_or_else(|| self.expected("an escape after `\\`"))?;
        self.rest = rest;
        if (0xd800..0xdc00).contains(&code)
            && let Some((low @ 0xdc00..0xe000, rest)) = code_unit(rest, b"\\u")
        {
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
            self.rest = rest;
        }
        match char::from_u32(code) {
            Some(character) => {
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            // Half a surrogate pair. This byte is never UTF-8, so it is repaired to one U+FFFD.
            None => out.push(0xff),
        }
        Ok(())
    }

    /// Reads the spelling of a number, quoted or bare. The caller parses it.
    #[inline]
    pub(super) fn number(&mut self) -> Result<Cow<'a, [u8]>, JsonError> {
        if self.peek() == Some(b'"') {
            return self.string();
        }
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let (word, rest) = self.rest.split_at(self.rest.iter().take_while(in_word).count());
        if word.is_empty() {
            return Err(self.expected("a number"));
        }
        self.rest = rest;
        Ok(Cow::Borrowed(word))
    }

    /// Passes over a value of any type.
    pub(super) fn skip_value(&mut self) -> Result<(), JsonError> {
        self.skip_nested(0)
    }

    fn skip_nested(&mut self, depth: usize) -> Result<(), JsonError> {
        if depth > MAX_SKIPPED_NESTING {
            return Err(
                self.error(format!("a value is nested more than {MAX_SKIPPED_NESTING} deep"))
            );
        }
        match self.peek() {
            Some(b'{') => self.object(|scanner, _| scanner.skip_nested(depth + 1)),
            Some(b'[') => self.list(|scanner| scanner.skip_nested(depth + 1)),
            Some(b'"') => self.string().map(drop),
            _ if self.eat(b"null") || self.eat(b"true") || self.eat(b"false") => Ok(()),
            _ => match self.number().ok().and_then(|word| parse::<f64>(&word)) {
                Some(_) => Ok(()),
                None => Err(self.expected("a value")),
            },
        }
    }
}

#[inline]
pub(super) fn parse<T: std::str::FromStr>(spelling: &[u8]) -> Option<T> {
    std::str::from_utf8(spelling).ok()?.parse().ok()
}

/// The four hex digits that follow `prefix`, and the text after them.
fn code_unit<'a>(text: &'a [u8], prefix: &[u8]) -> Option<(u32, &'a [u8])> {
    let (digits, rest) = text.strip_prefix(prefix)?.split_first_chunk::<4>()?;
    let add_digit = |code, &digit| Some(code << 4 | char::from(digit).to_digit(16)?);
    Some((digits.iter().try_fold(0, add_digit)?, rest))
}

#[inline]
fn quote_or_backslash(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'"', b'\\', text)
}

/// The text after a string, given the text after its opening quote.
pub(crate) fn string_end(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        let stop = quote_or_backslash(text)?;
        if text[stop] == b'"' {
            return Some(&text[stop + 1..]);
        }
        text = text.get(stop + 2..)?;
    }
}
