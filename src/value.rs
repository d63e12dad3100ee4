//! How JSON values compare and read as text, wherever evalcol compares or prints them.

use std::borrow::Cow;

use serde_json::{Number, Value};

/// Deep equality: key order is irrelevant, `42` equals `42.0`, and a boolean never equals a number.
pub fn equal(left: &Value, right: &Value) -> bool {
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

/// A string as it is; anything else as compact JSON.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text),
        other => Cow::Owned(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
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
