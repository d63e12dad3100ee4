//! Integers beyond 64 bits, which a JSON parser rounds to doubles.
//!
//! During a comparison, such an integer is held as a string: a marker character and then its
//! digits. The functions of [`super`] treat that string as the number.
//!
//! Invariant: marked values never leave the comparison.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Number, Value};

use crate::config::{ConfigError, Node};

/// A noncharacter, which Unicode sets aside for a program's own use.
const MARKER: char = '\u{fdd0}';

/// A value in a config, with integers of any size.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "Value", inline)]
pub(crate) struct Literal(pub Value);

impl TryFrom<Node> for Literal {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        let read = |node: &Node| Self::try_from(node.clone()).map(|literal| literal.0);
        if let Some(items) = node.as_list() {
            return items.iter().map(read).collect::<Result<_, _>>().map(Self);
        }
        if let Some(entries) = node.as_map() {
            let entries = entries.iter().map(|(key, value)| Ok((key, read(value)?)));
            return entries.collect::<Result<_, _>>().map(Self);
        }
        let value: Value = node.deserialize()?;
        let written = value.is_f64().then(|| node.deserialize::<String>()).transpose()?;
        Ok(Self(written.as_deref().and_then(marked).map_or(value, Value::String)))
    }
}

/// Whether `value` holds a double that may have been written as an integer.
pub(crate) fn may_be_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= i64::MAX as f64)
        }
        Value::Array(items) => items.iter().any(may_be_rounded),
        Value::Object(entries) => entries.values().any(may_be_rounded),
        _ => false,
    }
}

/// `rounded` with the digits that it lost, provided that it was parsed from `source`.
pub(crate) fn restore(rounded: &Value, source: &str) -> Option<Value> {
    static STRING_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|[-0-9][-+.0-9eE]*"#).expect("the pattern is valid")
    });
    super::parse(source).ok().filter(|parsed| parsed == rounded)?;
    let quoted = STRING_OR_NUMBER.replace_all(source, |token: &Captures<'_>| {
        marked(&token[0]).map_or_else(|| token[0].to_owned(), |marked| format!("\"{marked}\""))
    });
    super::parse(&quoted).ok()
}

fn marked(token: &str) -> Option<String> {
    let is_wide =
        is_integer(token) && token.parse::<i64>().is_err() && token.parse::<u64>().is_err();
    is_wide.then(|| format!("{MARKER}{token}"))
}

fn is_integer(token: &str) -> bool {
    let digits = token.strip_prefix('-').unwrap_or(token);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// The digits, if `text` stands for a wide integer.
#[inline]
pub(super) fn digits(text: &str) -> Option<&str> {
    text.strip_prefix(MARKER).filter(|digits| is_integer(digits))
}

/// Whether `text` stands for exactly this double.
pub(super) fn equals(text: &str, number: &Number) -> bool {
    let float = number.as_f64().filter(|_| number.is_f64());
    digits(text).zip(float).is_some_and(|(digits, float)| digits == format!("{float:.0}"))
}
