//! `NoPii`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::config::ConfigError;
use crate::evaluator::{Context, Evaluator, Input, Profile, Reply, failure};
use crate::model::score::Unscored;
use crate::model::value;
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
                for (key, value) in entries {
                    if value.is_array() || value.is_object() {
                        self.search(&key.as_str().into(), found);
                        self.search(value, found);
                    } else {
                        self.search(&[key, ": ", &value::text(value)].concat().into(), found);
                    }
                }
            }
            scalar => {
                found.extend(pii::find(&value::text(scalar), &self.kinds).iter().map(|at| at.kind))
            }
        }
    }
}

impl Evaluator for NoPii {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let mut found = BTreeSet::new();
        self.search(&*input.get("output")?, &mut found);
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
