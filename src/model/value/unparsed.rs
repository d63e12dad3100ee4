//! Reads a value that is too large to parse whole, one part at a time.

use std::fmt;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{size, wide};
use crate::util::memory::allowance::{self, Scope};

/// A list or an object with more text than this is divided further.
const MAX_PART_BYTES: usize = 4 << 10;
/// Each level reads the text again, so what lies deeper is parsed whole.
const MAX_DEPTH: usize = 16;

/// A value that is still the text of its attribute.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Unparsed<'a> {
    /// A string.
    Text(&'a str),
    /// A list or an object.
    Json(Collection<'a>),
}

/// A list or an object, as valid JSON.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Collection<'a> {
    json: &'a str,
    depth: usize,
}

/// An item of a list, or the value of an object's entry.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Part<'a> {
    json: &'a str,
    depth: usize,
}

impl<'a> Collection<'a> {
    /// The list or object that `text` is, if it is one.
    pub(crate) fn new(text: &'a str) -> Option<Self> {
        let json = serde_json::from_str::<&RawValue>(text).ok()?.get();
        json.starts_with(['{', '[']).then_some(Self { json, depth: 0 })
    }

    pub(crate) fn is_object(self) -> bool {
        self.json.starts_with('{')
    }

    /// Calls `visit` with each part, and with its key in an object. What a call parses is given
    /// back to the allowance before the next.
    pub(crate) fn for_each(self, mut visit: impl FnMut(Option<&str>, Part<'a>)) {
        let visitor = PartVisitor(|key: Option<&str>, raw: &'a RawValue| {
            let _scope = Scope::temporary();
            visit(key, Part { json: raw.get(), depth: self.depth + 1 });
        });
        if serde_json::Deserializer::from_str(self.json).deserialize_any(visitor).is_err() {
            allowance::refuse();
        }
    }

    /// The same text as [`super::json`] gives for the parsed value.
    pub(crate) fn text(self) -> String {
        let mut text = String::new();
        if allowance::take(self.json.len()).is_ok() {
            text.reserve(self.json.len());
            self.write(&mut text);
        }
        text
    }

    fn write(self, out: &mut String) {
        let (open, close) = if self.is_object() { ('{', '}') } else { ('[', ']') };
        out.push(open);
        let start = out.len();
        self.for_each(|key, part| {
            out.push_str(if out.len() == start { "" } else { "," });
            if let Some(key) = key {
                out.extend([&Value::from(key).to_string(), ":"]);
            }
            match part.large_collection() {
                Some(inner) => inner.write(out),
                None => super::write_json(&part.parse_exactly(), out),
            }
        });
        out.push(close);
    }
}

impl<'a> Part<'a> {
    /// This part, if it is better divided further than parsed.
    pub(crate) fn large_collection(self) -> Option<Collection<'a>> {
        let Self { json, depth } = self;
        (json.len() > MAX_PART_BYTES && depth < MAX_DEPTH && json.starts_with(['{', '[']))
            .then_some(Collection { json, depth })
    }

    /// The part as a value. If it cannot be parsed, the attempt that reads it fails.
    pub(crate) fn parse(self) -> Value {
        size::parse(self.json).map_err(|_| allowance::refuse()).unwrap_or_default()
    }

    /// The part as a value for a comparison, with every digit of any [`wide`] integer.
    pub(crate) fn parse_exactly(self) -> Value {
        let value = self.parse();
        wide::may_be_rounded(&value)
            .then(|| wide::restore(&value, self.json))
            .flatten()
            .unwrap_or(value)
    }
}

struct PartVisitor<F>(F);

impl<'a, F: FnMut(Option<&str>, &'a RawValue)> Visitor<'a> for PartVisitor<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0(None, item);
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, _>()? {
            self.0(Some(&key), value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_that_of_the_parsed_value() {
        let rows = vec![r#"{"a\u00e9": [1e16, 2.0], "b": {}}"#; 300].join(" , ");
        let json = format!(r#" {{"rows": [{rows}], "k\n": [], "n": null}} "#);
        let want = crate::model::value::json(&serde_json::from_str(&json).unwrap());
        assert_eq!(Collection::new(&json).unwrap().text(), want);
    }
}
