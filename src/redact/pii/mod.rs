//! Finds personal data and secrets in text, by their form and their checksums.
//!
//! Invariant: time is linear in the text. Findings lie on character boundaries and never overlap.
//! Invariant: in JSON text, a finding never includes part of a preceding escape such as `\n`, so
//! replacing it leaves the JSON valid.

mod email;
mod number;
mod secret;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::ops::Range;

use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// A kind of sensitive text.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(inline)]
pub(crate) enum PiiKind {
    /// An e-mail address.
    Email,
    /// A phone number with a country code, in a national layout, or after a word such as `phone`.
    Phone,
    /// A payment card number of a known network, with a valid checksum.
    Card,
    /// An IBAN of its country's length, with a valid checksum.
    Iban,
    /// An API key of a known form, a JWT, a bearer token, a private key, the password in a URL, or
    /// letters and digits given as an `api_key`, a `password` or the like.
    Secret,
}

impl PiiKind {
    /// Every kind.
    pub(crate) const ALL: &[Self] = Self::VARIANTS;
}

/// One piece of sensitive text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Finding {
    /// What it is.
    pub kind: PiiKind,
    /// Its bytes.
    pub range: Range<usize>,
}

/// Every finding of these `kinds`, in order. Those that overlap become one, of the first one's kind.
pub(crate) fn find(text: &str, kinds: &[PiiKind]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &kind in kinds {
        let found = &mut |range| findings.push(Finding { kind, range });
        match kind {
            PiiKind::Email => email::find(text, found),
            PiiKind::Phone => number::phones(text.as_bytes(), found),
            PiiKind::Card => number::cards(text.as_bytes(), found),
            PiiKind::Iban => number::ibans(text.as_bytes(), found),
            PiiKind::Secret => secret::find(text.as_bytes(), found),
        }
    }
    findings
        .sort_unstable_by_key(|Finding { kind, range }| (range.start, Reverse(range.end), *kind));
    findings.dedup_by(|later, kept| {
        let overlaps = later.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(later.range.end);
        }
        overlaps
    });
    findings
}

/// Every number that has the length of a phone number, whatever its layout, unless a word such as
/// `order` comes before it.
pub(super) fn possible_phones(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    number::possible_phones(text.as_bytes(), &mut |range| ranges.push(range));
    ranges
}

type OnMatch<'a> = &'a mut dyn FnMut(Range<usize>);

/// A pattern over ASCII.
fn ascii(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

/// `before` without a final `\n`, `\u00a0` or `%20`, if it ends in such an escape.
fn strip_escape(before: &[u8]) -> Option<&[u8]> {
    let is_hex = |digits: &[&u8]| digits.iter().all(|digit| digit.is_ascii_hexdigit());
    match before {
        [rest @ .., b'\\', b'n' | b'r' | b't'] => Some(rest),
        [rest @ .., b'\\', b'u', a, b, c, d] if is_hex(&[a, b, c, d]) => Some(rest),
        [rest @ .., b'%', a @ (b'0' | b'2' | b'3'), b] if is_hex(&[a, b]) => Some(rest),
        _ => None,
    }
}

/// Whether a word can begin after `before`.
fn is_word_start(before: &[u8]) -> bool {
    !before.last().is_some_and(u8::is_ascii_alphanumeric) || strip_escape(before).is_some()
}
