//! E-mail addresses, read outward from each `@`, or `%40` as a URL writes it.

use super::{OnMatch, strip_escape};

const MAX_LOCAL_PART: usize = 64;
const MAX_DOMAIN: usize = 253;
/// `logo@2x.png` is a file. None of these is a top-level domain.
const EXTENSIONS: [&str; 12] =
    ["png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "html", "tgz", "service"];

pub(super) fn find(text: &str, found: OnMatch<'_>) {
    for at in memchr::memchr2_iter(b'@', b'%', text.as_bytes()) {
        let (before, rest) = text.split_at(at);
        let Some(after) = rest.strip_prefix('@').or_else(|| rest.strip_prefix("%40")) else {
            continue;
        };
        if let Some(local) = local_part(before).filter(|&local| local != "git")
            && let Some(domain) = domain(after)
        {
            found(at - local.len()..text.len() - after.len() + domain.len());
        }
    }
}

/// Accepts only Latin, Greek and Cyrillic. A script that is written without spaces would pull a
/// whole sentence into the address.
fn is_letter_or_digit(character: char) -> bool {
    character < '\u{530}' && character.is_alphanumeric()
}

fn local_part(before: &str) -> Option<&str> {
    let mut rest = before;
    for _ in 0..MAX_LOCAL_PART {
        let (last, shorter) = match strip_escape(rest.as_bytes()) {
            Some(shorter) => (unescape(&rest[shorter.len()..]), shorter.len()),
            None => rest.char_indices().next_back().map_or((None, 0), |(at, c)| (Some(c), at)),
        };
        if !last.is_some_and(|last| is_letter_or_digit(last) || "._+-'".contains(last)) {
            break;
        }
        rest = &rest[..shorter];
    }
    Some(before[rest.len()..].trim_start_matches(['.', '\'', '-', '+']))
        .filter(|part| !part.is_empty())
}

fn unescape(escape: &str) -> Option<char> {
    let digits = escape.strip_prefix("\\u").or_else(|| escape.strip_prefix('%'))?;
    char::from_u32(u32::from_str_radix(digits, 16).ok()?)
}

/// The domain at the start of `after`, up to the last label that can be a top-level domain.
fn domain(after: &str) -> Option<&str> {
    let after = &after[..after.floor_char_boundary(MAX_DOMAIN)];
    let run = after.split(|c| !is_letter_or_digit(c) && c != '-' && c != '.').next()?;
    let mut domain = run.split("..").next()?.trim_end_matches(['.', '-']);
    loop {
        let (host, last) = domain.rsplit_once('.').filter(|(host, _)| !host.is_empty())?;
        // A dash after the top-level domain may be punctuation.
        let top = if last.starts_with("xn--") { last } else { last.split('-').next()? };
        if top.len() >= 2 && (top.starts_with("xn--") || top.chars().all(char::is_alphabetic)) {
            let is_file = EXTENSIONS.iter().any(|extension| top.eq_ignore_ascii_case(extension));
            let is_version = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
                && host.contains('.');
            return (!is_file && !is_version).then(|| &domain[..host.len() + 1 + top.len()]);
        }
        domain = host;
    }
}
