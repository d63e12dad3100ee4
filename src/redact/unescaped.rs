//! Undoes one level of JSON escapes, and maps positions back to the original text.

use std::ops::Range;

/// Decoded text. Invalid escapes are left unchanged, so that truncated JSON can be read.
pub(super) struct Unescaped {
    pub text: String,
    /// Where each escape ends: in `text`, and in the original.
    ends: Vec<(usize, usize)>,
}

impl Unescaped {
    /// Decodes `original`, or gives `None` if it has no escape.
    pub(super) fn new(original: &str) -> Option<Self> {
        let (mut text, mut ends, mut copied) = (String::new(), Vec::new(), 0);
        for at in memchr::memchr_iter(b'\\', original.as_bytes()) {
            if at >= copied
                && let Some((character, length)) = escape(&original[at..])
            {
                text.reserve(original.len() - copied);
                text.push_str(&original[copied..at]);
                text.push(character);
                copied = at + length;
                ends.push((text.len(), copied));
            }
        }
        (copied > 0).then(|| Self { text: text + &original[copied..], ends })
    }

    /// The part of the original that `range` was decoded from. It never divides an escape.
    pub(super) fn source(&self, range: Range<usize>) -> Range<usize> {
        let original = |position: usize| {
            let passed = &self.ends[..self.ends.partition_point(|&(end, _)| end <= position)];
            passed.last().map_or(position, |(end, original_end)| original_end + position - end)
        };
        original(range.start)..original(range.end)
    }
}

/// Decodes the escape at the start of `text`, and returns its character and its length.
fn escape(text: &str) -> Option<(char, usize)> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let character = match text.as_bytes().get(1)? {
        &itself @ (b'"' | b'\\' | b'/') => itself.into(),
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        _ => {
            let decoded = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?;
            let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}
