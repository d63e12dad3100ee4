//! `Contains`.

use memchr::memmem::{self, Finder};
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{exact_output, quote};
use crate::evaluator::{Evaluator, Input, Profile, Reply, StaticExplanation};
use crate::model::score::Unscored;
use crate::model::value::unparsed::{Collection, Part, Unparsed};
use crate::model::value::wide::Literal;
use crate::model::value::{self, JsonType};

/// Passes if the output contains a value: as part of a text, an item of a list, a key of an object, or entries of an object.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// What to look for.
    value: Literal,
    /// If false, texts are compared in lower case. Items and keys are always exact.
    #[serde(default = "crate::config::yes")]
    case_sensitive: bool,
    /// Compares both sides as text, which for anything but a string is its JSON.
    #[serde(default)]
    as_strings: bool,
}

pub(super) struct Contains {
    value: Value,
    as_strings: bool,
    needle: Needle,
    explanation: StaticExplanation,
}

impl Contains {
    pub(super) fn new(
        Arguments { value: Literal(value), case_sensitive, as_strings }: Arguments,
    ) -> Self {
        let needle = Needle::new(&value::text(&value), case_sensitive);
        Self { value, as_strings, needle, explanation: StaticExplanation::default() }
    }

    fn is_in(&self, output: &Value) -> bool {
        if self.as_strings
            || (JsonType::of(output), JsonType::of(&self.value)) == (JsonType::Str, JsonType::Str)
        {
            return self.needle.is_in(&value::text(output));
        }
        match (output, &self.value) {
            (Value::Object(output), Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| {
                output.get(key).is_some_and(|found| value::equal(found, wanted))
            }),
            (Value::Object(output), Value::String(key)) => output.contains_key(key),
            (Value::Array(items), wanted) => items.iter().any(|item| value::equal(item, wanted)),
            _ => false,
        }
    }

    /// The same as [`Self::is_in`], for an output that is too large to parse.
    fn is_in_unparsed(&self, output: Unparsed<'_>) -> bool {
        match output {
            Unparsed::Text(text) => {
                (self.as_strings || JsonType::of(&self.value) == JsonType::Str)
                    && self.needle.is_in(text)
            }
            Unparsed::Json(collection) if self.as_strings => self.needle.is_in(&collection.text()),
            Unparsed::Json(collection) => self.is_among_parts(collection),
        }
    }

    fn is_among_parts(&self, output: Collection<'_>) -> bool {
        // A list or an object never equals a scalar, so a large one need not be parsed for that.
        let equals = |part: Part<'_>, wanted: &Value| {
            (wanted.is_array() || wanted.is_object() || part.large_collection().is_none())
                && value::equal(&part.parse_exactly(), wanted)
        };
        if let (true, Value::Object(wanted)) = (output.is_object(), &self.value) {
            let mut lacking = wanted.clone();
            output.for_each(|key, part| {
                if let Some((key, wanted)) = key.and_then(|key| wanted.get_key_value(key))
                    && equals(part, wanted)
                {
                    lacking.remove(key);
                }
            });
            return lacking.is_empty();
        }
        let mut is_found = false;
        output.for_each(|key, part| {
            is_found =
                is_found || key.map_or_else(|| equals(part, &self.value), |it| self.value == it);
        });
        is_found
    }
}

impl Evaluator for Contains {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let is_found = match input.oversized_output() {
            Some(output) => self.is_in_unparsed(output),
            None => self.is_in(&*exact_output(input)?),
        };
        if is_found {
            return Ok(true.into());
        }
        Ok(self
            .explanation
            .failure(|| format!("the output does not contain {}", quote(&self.value))))
    }

    fn profile(&self) -> Profile {
        Profile::of_fields(&["output"])
    }
}

/// A text to search for.
struct Needle {
    /// Finds the text, which is in lower case unless `case_sensitive` is set.
    finder: Finder<'static>,
    case_sensitive: bool,
    /// Finds an ASCII needle in either case, which avoids a lower-case copy of the output.
    either_case: Option<Regex>,
}

impl Needle {
    fn new(text: &str, case_sensitive: bool) -> Self {
        let text = if case_sensitive { text.to_owned() } else { text.to_lowercase() };
        let either_case = (!case_sensitive && text.is_ascii()).then(|| {
            RegexBuilder::new(&regex::escape(&text)).unicode(false).case_insensitive(true).build()
        });
        let either_case = either_case.and_then(Result::ok);
        Self { finder: Finder::new(&text).into_owned(), case_sensitive, either_case }
    }

    fn is_in(&self, text: &str) -> bool {
        match &self.either_case {
            _ if self.case_sensitive => self.finder.find(text.as_bytes()).is_some(),
            Some(regex) if !lowers_into_ascii(text) => regex.is_match(text.as_bytes()),
            _ => self.finder.find(text.to_lowercase().as_bytes()).is_some(),
        }
    }
}

/// Whether `text` has a non-ASCII letter whose lower case contains an ASCII one. Only `İ` and the
/// kelvin sign are such letters.
fn lowers_into_ascii(text: &str) -> bool {
    let has = |letter: &str| memmem::find(text.as_bytes(), letter.as_bytes()).is_some();
    !text.is_ascii() && (has("\u{130}") || has("\u{212a}"))
}

#[cfg(test)]
mod tests {
    use super::lowers_into_ascii;
    use crate::evaluator::testing::{answer, verdict};

    #[test]
    fn text_is_lowered_and_printed_as_python_does() {
        for (arguments, output, want) in [
            ("value: THANKS, case_sensitive: false", r#""é, Thanks!""#, true),
            ("value: 5k, case_sensitive: false", r#""5\u212a""#, true),
            ("value: straße, case_sensitive: false", r#""STRASSE""#, false),
            ("value: οδος, case_sensitive: false", r#""ΟΔΟΣ 1""#, true),
            ("value: A, case_sensitive: false", r#"["a"]"#, false),
            ("value: e-05, as_strings: true", "0.00001", true),
            ("value: 1.0e+16, as_strings: true", r#""1e+16""#, true),
            ("value: 551617, as_strings: true", "[18446744073709551617]", true),
            ("value: '1'", "18446744073709551617", false),
        ] {
            let got = verdict(&format!("Contains: {{{arguments}}}"), &answer(output));
            assert_eq!(got == "pass", want, "{arguments} in {output}: {got}");
        }
    }

    #[test]
    fn a_failure_quotes_only_the_config() {
        let got = verdict("Contains: refund", &answer(r#""private""#));
        assert_eq!(got, r#"fail: the output does not contain "refund""#);
    }

    #[test]
    fn the_shortcut_knows_every_letter_that_lowers_into_ascii() {
        for letter in ('\u{80}'..'\u{20000}').filter(|c| c.to_lowercase().any(|c| c.is_ascii())) {
            assert!(lowers_into_ascii(&letter.to_string()), "{letter:?}");
        }
    }
}
