//! Pydantic Evals' comparisons of the output and the duration.
//!
//! Invariant: an explanation quotes the config, never the output.

mod contains;
mod equals;
mod equals_expected;
mod is_instance;
mod max_duration;

use std::borrow::Cow;

use serde_json::Value;

use crate::evaluator::{Input, Registry};
use crate::model::score::Unscored;
use crate::model::value::{self, wide};
use crate::util::text::quotable;

pub(super) fn register(registry: &mut Registry) {
    registry
        .add_with("Equals", |arguments, _| Ok(equals::Equals::new(arguments)))
        .example("approved");
    registry.add::<equals_expected::EqualsExpected>("EqualsExpected");
    registry
        .add_with("Contains", |arguments, _| Ok(contains::Contains::new(arguments)))
        .example("{value: refund, case_sensitive: false}");
    registry
        .add_with("IsInstance", |arguments, context| {
            Ok(is_instance::IsInstance::new(arguments, context))
        })
        .example("str");
    registry.add::<max_duration::MaxDuration>("MaxDuration").example("2s");
}

/// The output, with every digit of any integer beyond 64 bits that the application stated in it.
fn exact_output<'a>(input: &Input<'a>) -> Result<Cow<'a, Value>, Unscored> {
    let output = input.get("output")?;
    Ok(restore_wide_integers(input, &output, OUTPUT_KEYS).map_or(output, Cow::Owned))
}

/// The root's attributes that state a field: first an application's key, then an experiment's.
const OUTPUT_KEYS: [&str; 2] = ["output.value", "output"];
const EXPECTED_KEYS: [&str; 2] = ["eval.expected_output", "expected_output"];

/// `value` with its wide integers restored, if parsing rounded any and one of `keys` holds its
/// source text.
fn restore_wide_integers(input: &Input<'_>, value: &Value, keys: [&str; 2]) -> Option<Value> {
    let restore = |key| wide::restore(value, input.case().root().str(key)?);
    wide::may_be_rounded(value).then(|| keys.into_iter().find_map(restore))?
}

/// A value from the config, as JSON unless that is too long.
fn quote(value: &Value) -> String {
    quotable(&value::json(value)).unwrap_or("the value in the config").to_owned()
}
