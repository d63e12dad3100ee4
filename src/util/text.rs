//! Prepares untrusted text for parsing and for display.

use std::borrow::Cow;

/// Strips the UTF-8 byte order mark that some editors put at the start of a file.
pub(crate) fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// `text`, if it is short enough for an explanation to quote.
///
/// An explanation quotes a text whole or not at all. Each destination masks it later, and no mask
/// can find half of a value.
pub(crate) fn quotable(text: &str) -> Option<&str> {
    const MAX_BYTES: usize = 500;
    (text.len() <= MAX_BYTES).then_some(text)
}

/// Cuts `text` to `max_bytes`, and adds an ellipsis if anything was cut. Text that is still to be
/// masked must not be cut; see [`quotable`].
pub(crate) fn shorten(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    [&text[..text.floor_char_boundary(max_bytes)], "…"].concat().into()
}

/// Replaces line breaks, control characters and bidirectional overrides, so that `text` is safe to print.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |char: char| {
        char.is_control()
            || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let shown = |char: char| match char {
        _ if !is_unsafe(char) => char,
        _ if char.is_whitespace() => ' ',
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters() {
        for (text, max_bytes, want) in [("abc", 3, "abc"), ("abcd", 3, "abc…"), ("aéb", 2, "a…")]
        {
            assert_eq!(shorten(text, max_bytes), want);
        }
    }
}
