//! Pydantic Evals' comparisons of the output and the duration.
//!
//! Invariant: an explanation quotes the config, never the output.

mod contains;
mod equals;
mod equals_expected;
mod is_instance;
mod max_duration;

use std::borrow::Cow;

pub(super) use contains::Contains;
pub(super) use equals::Equals;
pub(super) use equals_expected::EqualsExpected;
pub(super) use is_instance::IsInstance;
pub(super) use max_duration::MaxDuration;
use serde_json::Value;

use super::Input;
use crate::score::Unscored;
use crate::value::wide;

/// A field, with every digit of any integer beyond 64 bits that the application stated in it.
fn exact<'a>(input: &Input<'a>, field: &str) -> Result<Cow<'a, Value>, Unscored> {
    let value = input.get(field)?;
    if !wide::may_be_rounded(&value) {
        return Ok(value);
    }
    let key = if field == "output" { "output.value" } else { "eval.expected_output" };
    let source = input.case().root().str(key);
    Ok(source.and_then(|source| wide::restore(&value, source)).map_or(value, Cow::Owned))
}

/// A value from the config, as short JSON.
fn quote(value: &Value) -> String {
    const LONGEST: usize = 100;
    let json = crate::value::json(value);
    match json.floor_char_boundary(LONGEST) {
        end if end < json.len() => format!("{}...", &json[..end]),
        _ => json,
    }
}
