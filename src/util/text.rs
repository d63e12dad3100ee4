//! Text from outside, made fit to read and to show.

use std::borrow::Cow;

/// `bytes` without the mark that some editors start a file with.
pub(crate) fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// The start of `text`, with an ellipsis if that is not all of it.
pub(crate) fn shorten(text: &str, most_bytes: usize) -> Cow<'_, str> {
    shorten_with(text, most_bytes, "…")
}

/// The start of `text`, with `mark` if that is not all of it.
pub(crate) fn shorten_with<'a>(text: &'a str, most_bytes: usize, mark: &str) -> Cow<'a, str> {
    if text.len() <= most_bytes {
        return text.into();
    }
    [&text[..text.floor_char_boundary(most_bytes)], mark].concat().into()
}

/// One line of text with nothing in it that a terminal obeys or that reorders what is around it.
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
        for (text, most_bytes, want) in [("abc", 3, "abc"), ("abcd", 3, "abc…"), ("aéb", 2, "a…")]
        {
            assert_eq!(shorten(text, most_bytes), want);
        }
    }
}
