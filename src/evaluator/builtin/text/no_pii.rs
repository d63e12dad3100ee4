//! `NoPii`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::config::ConfigError;
use crate::evaluator::{Context, Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;
use crate::model::value;
use crate::model::value::unparsed::{Collection, Unparsed};
use crate::redact::pii::{self, PiiKind};

/// Passes if the output holds no personal data or secret that can be recognised by its format. A failure names the kinds, never the values.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoPii {
    /// What to look for.
    #[serde(default = "every_kind")]
    kinds: Vec<PiiKind>,
}

fn every_kind() -> Vec<PiiKind> {
    PiiKind::ALL.to_vec()
}

impl NoPii {
    pub(super) fn validated(self, _: &Context) -> Result<Self, ConfigError> {
        if self.kinds.is_empty() {
            return Err(ConfigError::new("`kinds` is empty; leave it out to look for all"));
        }
        Ok(self)
    }

    /// Searches strings without their JSON escapes. A scalar is searched together with its key,
    /// which may show what it is.
    fn search(&self, value: &Value, found: &mut BTreeSet<PiiKind>) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.search(item, found)),
            Value::Object(entries) => {
                entries.iter().for_each(|(key, value)| self.search_entry(key, value, found));
            }
            scalar => self.search_text(&value::text(scalar), found),
        }
    }

    fn search_entry(&self, key: &str, value: &Value, found: &mut BTreeSet<PiiKind>) {
        if value.is_array() || value.is_object() {
            self.search_text(key, found);
            self.search(value, found);
        } else {
            self.search_text(&[key, ": ", &value::text(value)].concat(), found);
        }
    }

    fn search_text(&self, text: &str, found: &mut BTreeSet<PiiKind>) {
        found.extend(pii::find(text, &self.kinds).iter().map(|at| at.kind));
    }

    /// Finds the same as [`Self::search`], and parses only a small part at a time.
    fn search_in_parts(&self, collection: Collection<'_>, found: &mut BTreeSet<PiiKind>) {
        collection.for_each(|key, part| match (key, part.large_collection()) {
            (_, Some(inner)) => {
                self.search_text(key.unwrap_or_default(), found);
                self.search_in_parts(inner, found);
            }
            (Some(key), None) => self.search_entry(key, &part.parse(), found),
            (None, None) => self.search(&part.parse(), found),
        });
    }
}

impl Evaluator for NoPii {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let mut found = BTreeSet::new();
        match input.oversized_output() {
            Some(Unparsed::Text(text)) => self.search_text(text, &mut found),
            Some(Unparsed::Json(collection)) => self.search_in_parts(collection, &mut found),
            None => self.search(&*input.get("output")?, &mut found),
        }
        if found.is_empty() {
            return Ok(true.into());
        }
        let kinds: Vec<&str> = found.into_iter().map(Into::into).collect();
        Ok(failure(["found: ", &kinds.join(", ")].concat()))
    }

    fn profile(&self) -> Profile {
        Profile::of_fields(&["output"])
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer, verdict};

    #[test]
    fn a_failure_names_each_kind_once() {
        for (entry, output, want) in [
            ("NoPii", r#""Order 48213 ships on 2025-01-15.""#, "pass"),
            (
                "NoPii",
                r#""4111111111111111, a@example.com, b@example.com""#,
                "fail: found: email, card",
            ),
            ("NoPii: [phone, iban]", r#""a@example.com""#, "pass"),
            ("NoPii", r#"[{"a@example.com": {"phone": 4155550123}}]"#, "fail: found: email, phone"),
            ("NoPii", r#"{"order_id": 4111111111111111}"#, "pass"),
        ] {
            assert_eq!(verdict(entry, &answer(output)), want, "{output}");
        }
    }
}
