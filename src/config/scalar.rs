//! Decides whether an unquoted scalar is null, a boolean, a number or text.

use std::sync::LazyLock;

use regex::Regex;

use super::node::Value;
use super::{Location, Node};

/// Types an unquoted scalar by YAML 1.2's core schema.
pub(super) fn plain_scalar(text: &str, location: Location) -> Node {
    let value = match text {
        "" => return Node::new(Value::Blank, location),
        "~" | "null" | "Null" | "NULL" => return Node::new(Value::Null, location),
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ => number(text).unwrap_or(Value::Text),
    };
    Node { value, text: Some(text.into()), location, source: None }
}

fn number(text: &str) -> Option<Value> {
    let magnitude = text.strip_prefix(['-', '+']).unwrap_or(text);
    if [".inf", ".nan"].iter().any(|word| magnitude.eq_ignore_ascii_case(word)) {
        return Some(Value::Float(f64::NAN));
    }
    // Rust also reads `inf` and `nan`, which are text in YAML.
    if !magnitude.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let radix = |prefix, radix| u64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    text.parse()
        .ok()
        .or_else(|| radix("0x", 16))
        .or_else(|| radix("0o", 8))
        .map(Value::Unsigned)
        .or_else(|| text.parse().ok().map(Value::Negative))
        .or_else(|| text.parse().ok().map(Value::Float))
}

/// Types an unquoted scalar as Pydantic Evals does, by YAML 1.1. It writes the text `1e3` without quotes.
pub(super) fn dataset_scalar(text: &str, location: Location) -> Node {
    static DECIMAL: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(
            r"^([-+]?(0|[1-9][0-9_]*)|([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?|0x[0-9a-fA-F_]+)$",
        )
    });
    let mut node = plain_scalar(text, location);
    match (text, &node.value) {
        ("yes" | "Yes" | "YES" | "on" | "On" | "ON", _) => node.value = Value::Bool(true),
        ("no" | "No" | "NO" | "off" | "Off" | "OFF", _) => node.value = Value::Bool(false),
        _ if DECIMAL.as_ref().is_ok_and(|decimal| decimal.is_match(text)) => {
            node.value = number(&text.replace('_', "")).unwrap_or(Value::Text);
        }
        (_, Value::Unsigned(_)) if let Ok(octal) = u64::from_str_radix(text, 8) => {
            node.value = Value::Unsigned(octal)
        }
        (_, Value::Unsigned(_) | Value::Negative(_) | Value::Float(_)) => {
            let note = "a file with `cases` is YAML 1.1, where a number is written like `1.0e-3`";
            return Node::string(text, node.location.with_note(Some(note.to_owned())));
        }
        _ => {}
    }
    node
}
