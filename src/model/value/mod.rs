//! How JSON values compare and read as text, wherever evalcol compares or prints them.

mod size;
pub(crate) mod unparsed;
pub(crate) mod wide;

use std::borrow::Cow;

use serde_json::{Number, Value};

pub(crate) use self::size::{footprint, parse, structure_bytes, text_bytes};

/// Deep equality: key order is irrelevant, `42` equals `42.0`, and a boolean never equals a number.
pub(crate) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => equal_numbers(left, right),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| equal(left, right)))
        }
        (Value::String(text), Value::Number(number))
        | (Value::Number(number), Value::String(text)) => wide::equals(text, number),
        _ => left == right,
    }
}

/// Integers are never rounded to doubles, so those above 2^53 stay distinct.
fn equal_numbers(left: &Number, right: &Number) -> bool {
    let is_exactly = |float: &Number, integer: i128| {
        float.as_f64().is_some_and(|float| float.fract() == 0.0 && float as i128 == integer)
    };
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => left == right,
        (Some(integer), None) => is_exactly(right, integer),
        (None, Some(integer)) => is_exactly(left, integer),
        (None, None) => left.as_f64() == right.as_f64(),
    }
}

/// The text of a string, or compact JSON for any other value.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(wide::digits(text).unwrap_or(text)),
        other => Cow::Owned(json(other)),
    }
}

/// Parses `value` if it is a string that holds a JSON object or array.
pub(crate) fn parse_embedded(value: &Value) -> Option<Value> {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']))?;
    parse(text).ok()
}

/// Compact JSON, with numbers as Python prints them.
pub(crate) fn json(value: &Value) -> String {
    let mut out = String::new();
    write_json(value, &mut out);
    out
}

fn write_json(value: &Value, out: &mut String) {
    match value {
        Value::Array(items) => {
            out.push('[');
            for (at, item) in items.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { "," });
                write_json(item, out);
            }
            out.push(']');
        }
        Value::Object(entries) => {
            out.push('{');
            for (at, (key, item)) in entries.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { "," });
                out.extend([&Value::from(key.as_str()).to_string(), ":"]);
                write_json(item, out);
            }
            out.push('}');
        }
        Value::Number(number) if number.is_f64() => {
            // Rust switches to an exponent at the same sizes as Python, but writes it without a
            // plus sign or padding.
            let text = format!("{:?}", number.as_f64().unwrap_or_default());
            match text.split_once('e').and_then(|(m, e)| Some((m, e.parse::<i32>().ok()?))) {
                Some((mantissa, exponent)) => out.push_str(&format!("{mantissa}e{exponent:+03}")),
                None => out.push_str(&text),
            }
        }
        scalar => match scalar.as_str().and_then(wide::digits) {
            Some(digits) => out.push_str(digits),
            None => out.push_str(&scalar.to_string()),
        },
    }
}

/// The type of a JSON value, by its name in Python.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum JsonType {
    Str,
    Int,
    Float,
    Bool,
    List,
    Dict,
    #[strum(serialize = "NoneType")]
    None,
}

impl JsonType {
    pub(crate) fn of(value: &Value) -> Self {
        match value {
            Value::String(text) if wide::digits(text).is_none() => Self::Str,
            Value::Number(number) if number.is_f64() => Self::Float,
            Value::String(_) | Value::Number(_) => Self::Int,
            Value::Bool(_) => Self::Bool,
            Value::Array(_) => Self::List,
            Value::Object(_) => Self::Dict,
            Value::Null => Self::None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_read_as_in_python() {
        let value = serde_json::json!({"a\n": [1e16, 1e15, 1e-4, 1.5e-5, 1e100, 2.0, 7], "b": "c"});
        let want = r#"{"a\n":[1e+16,1000000000000000.0,0.0001,1.5e-05,1e+100,2.0,7],"b":"c"}"#;
        assert_eq!(super::text(&value), want);
    }

    #[test]
    fn equality_is_deep_and_exact() {
        for (left, right, want) in [
            ("42", "42.0", true),
            ("42", "\"42\"", false),
            ("[true]", "[1]", false),
            ("9007199254740993", "9007199254740992.0", false),
            (r#"{"a":1,"b":[0.5]}"#, r#"{"b":[0.5],"a":1.0}"#, true),
            (r#"{"a":1}"#, r#"{"a":1,"b":null}"#, false),
        ] {
            let parse = |text| serde_json::from_str(text).unwrap();
            assert_eq!(super::equal(&parse(left), &parse(right)), want, "{left} and {right}");
        }
    }
}
