//! Checks of the output's text and structure, among them Phoenix's code metrics.
//!
//! Invariant: an explanation quotes the config, never the output.

mod exact_match;
mod is_json;
mod levenshtein;
mod matches_regex;
mod matches_schema;
mod no_pii;
mod precision_recall;

use std::borrow::Cow;

use serde_json::Value;

use crate::evaluator::{Input, Profile, Registry};
use crate::model::score::{Reason, Unscored};
use crate::model::value::JsonType;

pub(super) fn register(registry: &mut Registry) {
    registry.add::<exact_match::ExactMatch>("ExactMatch");
    registry.add::<matches_regex::MatchesRegex>("MatchesRegex").example(r"'#\d{5,}'");
    registry
        .add::<levenshtein::Levenshtein>("Levenshtein")
        .example("{normalize: true, threshold: 0.2}");
    registry.add::<is_json::IsJson>("IsJson");
    registry
        .add_with("MatchesSchema", matches_schema::MatchesSchema::new)
        .example("{schema: {type: object, required: [answer]}}");
    registry.add_with("PrecisionRecallFScore", precision_recall::PrecisionRecallFScore::validated);
    registry.add_with("NoPii", no_pii::NoPii::validated);
}

/// Gives `compare` the texts of `output` and `expected`. As in Phoenix, other types are an error.
fn with_texts<T>(input: &Input<'_>, compare: impl FnOnce(&str, &str) -> T) -> Result<T, Unscored> {
    let (output, expected) = output_and_expected(input)?;
    match (&*output, &*expected) {
        (Value::String(output), Value::String(expected)) => Ok(compare(output, expected)),
        (Value::String(_), other) => Err(wrong_type("expected", other, "text")),
        (other, _) => Err(wrong_type("output", other, "text")),
    }
}

/// The profile of an evaluator whose `output` and `expected` must be of this JSON Schema type.
fn comparison_profile(input_type: &'static str) -> Profile {
    Profile { input_type: Some(input_type), ..Profile::of_fields(&["output", "expected"]) }
}

/// The two inputs. An expected output of `null` counts as missing, as in `EqualsExpected`.
fn output_and_expected<'a>(
    input: &Input<'a>,
) -> Result<(Cow<'a, Value>, Cow<'a, Value>), Unscored> {
    match input.get("expected")? {
        expected if expected.is_null() => Err(input.missing("expected_output")),
        expected => Ok((input.get("output")?, expected)),
    }
}

fn wrong_type(field: &str, found: &Value, wanted: &str) -> Unscored {
    let found: &str = JsonType::of(found).into();
    Reason::InvalidInput.because(format!(
        "`{field}` is of type {found}, not {wanted}; pick the part that is with `input_mapping`"
    ))
}
