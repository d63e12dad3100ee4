//! Replaces personal data, secrets and the user's patterns with masks such as `[EMAIL]`.
//!
//! Invariant: only masked bytes change. JSON stays valid, also inside a string of other JSON,
//! except in an explanation, which is read as prose.
//! Invariant: time is linear in the text, because at most [`MAX_ESCAPE_DEPTH`] levels of escapes are undone.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::content;
use super::pii::{self, PiiKind};
use super::unescaped::Unescaped;
use crate::otlp::json::string_end;
use crate::query::Pattern;

const MAX_ESCAPE_DEPTH: usize = 8;

/// A value up to this long is scanned together with its key, because a key such as `phone` is what
/// identifies plain digits as a phone number.
const MAX_KEYED_BYTES: usize = 200;

#[derive(Debug)]
pub(super) struct Masker {
    kinds: Vec<PiiKind>,
    patterns: Vec<Pattern>,
}

/// A range of bytes and the mask that replaces it.
struct Hit {
    range: Range<usize>,
    mask: String,
}

impl Masker {
    /// Masks secrets as well as `kinds`.
    pub(super) fn new(mut kinds: Vec<PiiKind>, patterns: Vec<Pattern>) -> Self {
        kinds.push(PiiKind::Secret);
        kinds.sort_unstable();
        kinds.dedup();
        Self { kinds, patterns }
    }

    pub(super) fn kinds(&self) -> &[PiiKind] {
        &self.kinds
    }

    /// Masks `text`, which is the value of `key`.
    pub(super) fn text<'a>(&self, key: &str, text: &'a str) -> Cow<'a, str> {
        let mut hits = self.find(key, text, 0);
        if content::is_explanation(key) {
            self.find_restated(text, &mut hits);
        }
        if hits.is_empty() {
            return text.into();
        }
        hits.sort_by_key(|hit| hit.range.start);
        let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
        for Hit { range, mask } in hits {
            // Overlapping hits share the first one's mask.
            if range.start >= copied {
                masked.push_str(&text[copied..range.start]);
                masked.push_str(&mask);
            }
            copied = copied.max(range.end);
        }
        (masked + &text[copied..]).into()
    }

    /// The mask for a number, if any of its digits must be hidden.
    pub(super) fn number(&self, key: &str, digits: &str) -> Option<String> {
        self.find_plain(key, digits).into_iter().next().map(|hit| hit.mask)
    }

    /// Masks `value` in place. The parser that built it has limited its depth, and so this
    /// recursion.
    pub(super) fn value(&self, key: &str, value: &mut Value) {
        let masked = match value {
            Value::String(text) => owned(self.text(key, text)),
            Value::Number(number) => self.number(key, &number.to_string()),
            Value::Array(items) => return items.iter_mut().for_each(|item| self.value(key, item)),
            Value::Object(map) => return self.map(map),
            Value::Null | Value::Bool(_) => None,
        };
        if let Some(masked) = masked {
            *value = masked.into();
        }
    }

    pub(super) fn map(&self, map: &mut Map<String, Value>) {
        for (index, (key, mut value)) in std::mem::take(map).into_iter().enumerate() {
            self.value(&key, &mut value);
            let key = owned(self.text("", &key)).unwrap_or(key);
            // Masking can make two keys equal, so the later one gets a suffix.
            map.insert(if map.contains_key(&key) { format!("{key} {index}") } else { key }, value);
        }
    }

    fn find(&self, key: &str, text: &str, depth: usize) -> Vec<Hit> {
        let is_json = text.trim_start().starts_with(['{', '[', '"'])
            && serde_json::from_str::<IgnoredAny>(text).is_ok();
        if is_json && depth < MAX_ESCAPE_DEPTH {
            return self.find_in_json(key, text, depth);
        }
        // JSON that was cut short, or quoted in prose, has escapes too.
        let mut hits = self.find_plain(key, text);
        hits.extend(self.find_escaped(key, text, depth).unwrap_or_default());
        hits
    }

    /// An explanation repeats values without the context by which they were found in the trace. So
    /// a phone number needs no layout or key here, and a pattern also applies to each quotation alone.
    fn find_restated(&self, explanation: &str, hits: &mut Vec<Hit>) {
        if self.kinds.contains(&PiiKind::Phone) {
            let phones = pii::possible_phones(explanation).into_iter();
            hits.extend(phones.map(|range| Hit { range, mask: mask_of(PiiKind::Phone) }));
        }
        let mut backticks = memchr::memchr_iter(b'`', explanation.as_bytes());
        while let (Some(open), Some(close)) = (backticks.next(), backticks.next()) {
            hits.extend(self.find("", &explanation[open + 1..close], 0).into_iter().map(|hit| {
                Hit { range: open + 1 + hit.range.start..open + 1 + hit.range.end, ..hit }
            }));
        }
    }

    /// Scans each string and number of valid `json` separately, so that no mask covers JSON syntax.
    fn find_in_json<'a>(&self, mut key: &'a str, json: &'a str, depth: usize) -> Vec<Hit> {
        let (bytes, mut hits, mut at) = (json.as_bytes(), Vec::new(), 0);
        while let Some(&byte) = bytes.get(at) {
            let start = at;
            at += 1;
            if byte == b'"' {
                let Some(rest) = string_end(&bytes[at..]) else { break };
                at = bytes.len() - rest.len();
                let inside = &json[start + 1..at - 1];
                let is_key = json[at..].trim_start().starts_with(':');
                let owner = if is_key { "" } else { key };
                let found = self.find_escaped(owner, inside, depth);
                let found = found.unwrap_or_else(|| self.find(owner, inside, depth + 1));
                hits.extend(found.into_iter().map(|Hit { range, mask }| Hit {
                    range: start + 1 + range.start..start + 1 + range.end,
                    mask: mask.replace('\\', r"\\").replace('"', r#"\""#),
                }));
                key = if is_key { inside } else { key };
            } else if byte == b'-' || byte.is_ascii_digit() {
                at +=
                    bytes[at..].iter().take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
                let mask = self.number(key, &json[start..at]);
                hits.extend(mask.map(|mask| Hit { range: start..at, mask: format!("\"{mask}\"") }));
            }
        }
        hits
    }

    /// Scans `text` with one level of escapes undone. Returns `None` if there are none to undo.
    fn find_escaped(&self, key: &str, text: &str, depth: usize) -> Option<Vec<Hit>> {
        let unescaped = (depth < MAX_ESCAPE_DEPTH).then(|| Unescaped::new(text))??;
        let hits = self.find(key, &unescaped.text, depth + 1).into_iter();
        Some(hits.map(|hit| Hit { range: unescaped.source(hit.range), ..hit }).collect())
    }

    fn find_plain(&self, key: &str, text: &str) -> Vec<Hit> {
        let keyed: Cow<'_, str> = match (key.len(), text.len()) {
            (1..=MAX_KEYED_BYTES, 1..=MAX_KEYED_BYTES) => [key, ": ", text].concat().into(),
            _ => text.into(),
        };
        let skip = keyed.len() - text.len();
        let found = pii::find(&keyed, &self.kinds).into_iter().map(|finding| Hit {
            range: finding.range.start.saturating_sub(skip)..finding.range.end.saturating_sub(skip),
            mask: mask_of(finding.kind),
        });
        let matches = self.patterns.iter().flat_map(|it| it.regex().find_iter(text.as_bytes()));
        let matches = matches.filter(|found| !found.is_empty()).map(|found| Hit {
            range: text.floor_char_boundary(found.start())..text.ceil_char_boundary(found.end()),
            mask: "[REDACTED]".into(),
        });
        found.filter(|hit| !hit.range.is_empty()).chain(matches).collect()
    }
}

fn mask_of(kind: PiiKind) -> String {
    format!("[{kind}]").to_uppercase()
}

fn owned(text: Cow<'_, str>) -> Option<String> {
    match text {
        Cow::Owned(changed) => Some(changed),
        Cow::Borrowed(_) => None,
    }
}

impl PartialEq for Masker {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.patterns.iter().map(Pattern::source));
        self.kinds == other.kinds && ours.eq(theirs)
    }
}

/// The patterns are only counted, since one may spell out what it hides.
impl fmt::Display for Masker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kinds.iter().map(PiiKind::to_string).collect::<Vec<_>>().join(", "))?;
        match self.patterns.len() {
            0 => Ok(()),
            1 => f.write_str(", 1 pattern"),
            count => write!(f, ", {count} patterns"),
        }
    }
}
