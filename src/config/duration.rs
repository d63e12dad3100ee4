//! Durations as configs write them.

use std::borrow::Cow;
use std::ops::Deref;
use std::{fmt, time};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

const DAY: f64 = 86_400.0;
/// A hundred years, so that adding a duration to the current time cannot overflow.
const MAX_DURATION: time::Duration = time::Duration::from_secs(100 * 365 * 86_400);

/// A length of time with units: `200ms`, `1.5s`, `1m30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Duration(pub time::Duration);

/// A [`Duration`], or one in a form of Pydantic's: seconds, ISO 8601 or `HH:MM:SS`.
/// It is rounded to the microsecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct EvalDuration(pub time::Duration);

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!("a duration needs a unit; write `{text}s` for seconds"));
        }
        checked(text, with_units(text), "`200ms`, `6s` or `1m30s`").map(Self)
    }
}

impl TryFrom<String> for EvalDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let parsed = text
            .parse()
            .ok()
            .or_else(|| iso_8601(text))
            .or_else(|| hours_minutes_seconds(text))
            .or_else(|| with_units(text).map(|duration| duration.as_secs_f64()))
            .and_then(round_to_micros);
        checked(text, parsed, "`2s`, `1.5` (seconds), `PT1.5S` or `00:01:30`").map(Self)
    }
}

fn checked(
    text: &str,
    parsed: Option<time::Duration>,
    examples: &str,
) -> Result<time::Duration, String> {
    match parsed {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err("a duration can be at most 100 years".to_owned()),
        None if text.starts_with('-') => Err("a duration cannot be negative".to_owned()),
        None => Err(format!("`{text}` is not a duration; write it like {examples}")),
    }
}

fn with_units(text: &str) -> Option<time::Duration> {
    // humantime reads `M` as months, but it is far more likely a typo for minutes.
    humantime::parse_duration(text).ok().filter(|_| !text.contains('M'))
}

/// Rounds as Python's `timedelta` does: the fraction alone, with ties to even.
fn round_to_micros(seconds: f64) -> Option<time::Duration> {
    let whole = time::Duration::try_from_secs_f64(seconds.floor()).ok()?;
    whole.checked_add(time::Duration::from_micros((seconds.fract() * 1e6).round_ties_even() as u64))
}

fn iso_8601(text: &str) -> Option<f64> {
    let body = text.strip_prefix('P').filter(|body| !matches!(*body, "" | "T"))?;
    let (date, time) = body.split_once('T').unwrap_or((body, ""));
    let date =
        sum_of_units(date, &[('Y', 365.0 * DAY), ('M', 30.0 * DAY), ('W', 7.0 * DAY), ('D', DAY)])?;
    // Pydantic rounds half a microsecond up in this form.
    Some(date + sum_of_units(time, &[('H', 3600.0), ('M', 60.0), ('S', 1.0)])? + 1e-10)
}

fn sum_of_units(mut text: &str, units: &[(char, f64)]) -> Option<f64> {
    let mut seconds = 0.0;
    for &(letter, length) in units {
        if let Some((count, rest)) = text.split_once(letter) {
            seconds += decimal(&count.replace(',', "."))? * length;
            text = rest;
        }
    }
    text.is_empty().then_some(seconds)
}

/// `HH:MM:SS`, after an optional `2 days, ` as Python prints it.
fn hours_minutes_seconds(text: &str) -> Option<f64> {
    let (days, time) = text.split_once('d').map_or(("0", text), |(days, rest)| {
        (days.trim_end(), rest.trim_start_matches("ay").trim_start_matches(['s', ',', ' ']))
    });
    // Pydantic drops digits past the microsecond in this form.
    let time = time.find('.').and_then(|point| time.get(..point + 7)).unwrap_or(time);
    let parts = time.split(':').map(decimal).collect::<Option<Vec<_>>>()?;
    let [hours, minutes @ ..60.0, seconds @ ..60.0] = parts[..] else { return None };
    Some(decimal(days)? * DAY + hours * 3600.0 + minutes * 60.0 + seconds)
}

fn decimal(text: &str) -> Option<f64> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}

impl Duration {
    /// A duration of whole seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(time::Duration::from_secs(seconds))
    }
}

macro_rules! duration_type {
    ($name:ident, $schema:tt) => {
        impl Deref for $name {
            type Target = time::Duration;

            fn deref(&self) -> &time::Duration {
                &self.0
            }
        }

        impl From<$name> for time::Duration {
            fn from(duration: $name) -> Self {
                duration.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&humantime::format_duration(self.0).to_string().replace(' ', ""))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

duration_type!(Duration, {
    "title": "duration",
    "description": "A length of time with units: `200ms`, `1.5s`, `1m30s`.",
    "anyOf": [{"type": "string", "pattern": "^(0|([0-9.]+ ?[a-zµ]+ ?)+)$"}, {"const": 0}],
});

duration_type!(EvalDuration, {
    "title": "duration or seconds",
    "description": "A length of time: `2s`, seconds as a number, ISO 8601 (`PT1.5S`) or `HH:MM:SS`.",
    "type": ["string", "number"],
    "minimum": 0,
});
