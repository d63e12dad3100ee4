//! The top-level `dimensions`: what scores are broken down by, and each case's values for them.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smallvec::SmallVec;

use crate::model::case::Case;
use crate::otlp::{AnyValue, Attribute};
use crate::redact::Redaction;
use crate::util::text::shorten;

const MAX_DIMENSIONS: usize = 16;
const MAX_VALUE_BYTES: usize = 128;

/// What scores are broken down by: `service`, `version`, `model`, `environment`, or the key of any
/// root attribute, resource attribute or metadata.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(inline)]
pub(crate) struct Dimensions(Arc<[String]>);

/// A case's value for each dimension, in their order; `None` where it has none.
pub(crate) type DimensionValues<'a> = SmallVec<[Option<Cow<'a, str>>; 4]>;

impl Default for Dimensions {
    fn default() -> Self {
        Self(["service", "version", "model", "environment"].map(String::from).into())
    }
}

impl TryFrom<Vec<String>> for Dimensions {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        if names.len() > MAX_DIMENSIONS {
            return Err(format!("there can be at most {MAX_DIMENSIONS} dimensions"));
        }
        for (index, name) in names.iter().enumerate() {
            if name.trim().is_empty() {
                return Err("a dimension's name cannot be empty".into());
            }
            if names[..index].contains(name) {
                return Err(format!("the dimension `{name}` is listed twice"));
            }
        }
        Ok(Self(names.into()))
    }
}

impl Dimensions {
    /// No dimensions.
    pub(crate) fn none() -> Self {
        Self([].into())
    }

    /// The names, in the config's order.
    pub(crate) fn names(&self) -> &[String] {
        &self.0
    }

    /// Looks up the values of `case`, and truncates long ones.
    pub(crate) fn of<'a>(&self, case: &'a Case<'_>) -> DimensionValues<'a> {
        self.masked(case, &Redaction::default())
    }

    /// Like [`Self::of`], but masks each value before it is truncated.
    pub(crate) fn masked<'a>(
        &self,
        case: &'a Case<'_>,
        redaction: &Redaction,
    ) -> DimensionValues<'a> {
        let usable = |value: Cow<'a, str>| match value.len() {
            0 => None,
            1..=MAX_VALUE_BYTES => Some(value),
            _ => Some(shorten(&value, MAX_VALUE_BYTES).into_owned().into()),
        };
        let resource = OnceCell::new();
        let value_of = |name: &String| {
            let value = look_up(name, case, &resource)?;
            usable(match redaction.mask_under(name, &value) {
                Cow::Owned(masked) => masked.into(),
                Cow::Borrowed(_) => value,
            })
        };
        self.0.iter().map(value_of).collect()
    }

    /// The name and the value of each dimension that `case` has.
    pub(crate) fn known<'a>(
        &'a self,
        case: &'a Case<'_>,
    ) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> + use<'a> {
        let values = self.0.iter().zip(self.of(case));
        values.filter_map(|(name, value)| Some((name.as_str(), value?)))
    }
}

/// A resource's attributes. They are decoded once, because a case needs several lookups in them.
type ResourceAttributes<'a> = OnceCell<SmallVec<[Attribute<'a>; 16]>>;

/// The value of one dimension.
pub(super) fn value<'a>(name: &str, case: &'a Case<'_>) -> Option<Cow<'a, str>> {
    look_up(name, case, &OnceCell::new())
}

fn look_up<'a>(
    name: &str,
    case: &'a Case<'_>,
    resource: &ResourceAttributes<'a>,
) -> Option<Cow<'a, str>> {
    let (root, origin) = (case.root(), case.root().origin());
    let of_resource = |key: &str| {
        let all = resource.get_or_init(|| origin.resource().iter().collect());
        all.iter().find(|it| it.key_bytes() == key.as_bytes()).map(|it| it.value())
    };
    let attribute = |key| match root.attribute(key).or_else(|| of_resource(key))? {
        AnyValue::Str(text) => Some(text.into()),
        other => text(Cow::Owned(other.to_json())),
    };
    match name {
        "service" => Some(origin.service().into()),
        "version" => attribute("service.version"),
        "environment" => {
            attribute("deployment.environment.name").or_else(|| attribute("deployment.environment"))
        }
        "model" => Some(case.model()?.into()),
        _ => None,
    }
    .or_else(|| attribute(name))
    .or_else(|| {
        let key = name.strip_prefix("metadata.").unwrap_or(name);
        text(Cow::Borrowed(case.metadata().get(key)?))
    })
}

fn text(value: Cow<'_, Value>) -> Option<Cow<'_, str>> {
    match value {
        Cow::Borrowed(Value::String(text)) => Some(text.into()),
        Cow::Owned(Value::String(text)) => Some(text.into()),
        other => (!other.is_null()).then(|| other.to_string().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;
    use crate::testing::{span, trace};

    #[test]
    fn a_dimension_is_a_well_known_name_an_attribute_or_a_metadata_key() {
        let trace = trace([span(1, 0)
            .attribute("service.version", "1.2")
            .attribute("deployment.environment", "prod")
            .attribute("http.status", 200)
            .attribute("blank", "")
            .attribute("eval.metadata.tier", "gold")]);
        for (name, want) in [
            ("service", Some("app")),
            ("service.name", Some("app")),
            ("version", Some("1.2")),
            ("environment", Some("prod")),
            ("http.status", Some("200")),
            ("tier", Some("gold")),
            ("metadata.tier", Some("gold")),
            ("model", None),
            ("blank", None),
        ] {
            let dimensions = Dimensions::try_from(vec![name.to_owned()]).unwrap();
            assert_eq!(dimensions.of(&Case::new(&trace))[0].as_deref(), want, "{name}");
        }
    }

    #[test]
    fn a_repeated_dimension_is_refused() {
        let error = config::from_str::<Dimensions>("[a, b, a]").unwrap_err();
        assert!(error.to_string().contains("`a` is listed twice"), "{error}");
    }
}
