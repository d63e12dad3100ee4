//! A span query as it is written in a config.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer, IntoDeserializer as _};
use serde_json::{Map, Value};

use super::{Pattern, Query};
use crate::config::EvalDuration;
use crate::otlp::{SpanKind, Status};

/// Conditions that must all hold for one span. An empty value (`""`, `[]`, `{}`) switches its condition off.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SpanQuery {
    /// The name is exactly this.
    pub name_equals: Option<String>,
    /// The name contains this, case included.
    pub name_contains: Option<String>,
    /// This regular expression matches at the start of the name.
    pub name_matches_regex: Option<Pattern>,
    /// Each attribute has this value. `null` matches a missing attribute, and a list or object also matches its JSON text.
    pub has_attributes: Option<Map<String, Value>>,
    /// Each of these attributes is present.
    pub has_attribute_keys: Option<Vec<String>>,
    /// Each attribute, or an item of it if it is a list, matches a regular expression or lies in a range. Text alone is a `regex`.
    #[schemars(with = "Option<IndexMap<String, AttributeTest>>")]
    pub attribute_matches: Option<IndexMap<String, AttributeTestOrRegex>>,
    /// As `has_attributes`, for the attributes of the span's resource.
    pub has_resource_attributes: Option<Map<String, Value>>,
    /// The status is `unset`, `ok` or `error`.
    pub has_status: Option<WantedStatus>,
    /// The span is of this kind.
    #[serde(deserialize_with = "kind_in_any_case")]
    pub has_kind: Option<SpanKind>,
    /// The span plays this part, in whichever GenAI convention it is written.
    pub has_role: Option<WantedRole>,
    /// The span has an event of this name, such as `exception`.
    pub has_event: Option<String>,
    /// The span took at least this long.
    pub min_duration: Option<EvalDuration>,
    /// The span took at most this long.
    pub max_duration: Option<EvalDuration>,
    /// The span has at least this many direct children.
    pub min_child_count: Option<usize>,
    /// The span has at most this many direct children.
    pub max_child_count: Option<usize>,
    /// At least this many spans are below it.
    pub min_descendant_count: Option<usize>,
    /// At most this many spans are below it.
    pub max_descendant_count: Option<usize>,
    /// The span has at least this many ancestors.
    pub min_depth: Option<usize>,
    /// The span has at most this many ancestors; 0 is the root.
    pub max_depth: Option<usize>,
    /// The same span does not match this.
    pub not_: Option<Subquery>,
    /// The same span matches all of these.
    pub and_: Option<Vec<Query>>,
    /// The same span matches one of these. No other key may stand beside it.
    pub or_: Option<Vec<Query>>,
    /// Some direct child matches.
    pub some_child_has: Option<Subquery>,
    /// Every direct child matches, or there is none.
    pub all_children_have: Option<Subquery>,
    /// No direct child matches.
    pub no_child_has: Option<Subquery>,
    /// Some span below it matches.
    pub some_descendant_has: Option<Subquery>,
    /// Every span below it matches, or there is none.
    pub all_descendants_have: Option<Subquery>,
    /// No span below it matches.
    pub no_descendant_has: Option<Subquery>,
    /// Some span above it matches.
    pub some_ancestor_has: Option<Subquery>,
    /// Every span above it matches, or there is none.
    pub all_ancestors_have: Option<Subquery>,
    /// No span above it matches.
    pub no_ancestor_has: Option<Subquery>,
    /// The descendant and ancestor conditions beside this key look at a span that matches it, but not beyond.
    pub stop_recursing_when: Option<Subquery>,
}

/// SDKs and backends show kinds in upper case.
fn kind_in_any_case<'de, D: Deserializer<'de>>(written: D) -> Result<Option<SpanKind>, D::Error> {
    let read = |name: String| SpanKind::deserialize(name.to_lowercase().into_deserializer());
    Option::deserialize(written)?.map(read).transpose()
}

/// A nested query, or `None` for `{}`. That differs from a query whose conditions are all switched
/// off: `not_: {}` holds for every span, and `not_: {name_equals: ""}` for none.
#[derive(Debug, JsonSchema)]
#[schemars(inline)]
pub(super) struct Subquery(pub Option<Box<Query>>);

impl<'de> Deserialize<'de> for Subquery {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let query = Query::deserialize(deserializer)?;
        Ok(Self((!query.is_blank).then(|| Box::new(query))))
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(super) enum WantedStatus {
    Unset,
    Ok,
    Error,
    #[serde(rename = "")]
    Any,
}

impl WantedStatus {
    pub(super) fn status(self) -> Option<Status> {
        match self {
            Self::Unset => Some(Status::Unset),
            Self::Ok => Some(Status::Ok),
            Self::Error => Some(Status::Error),
            Self::Any => None,
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(inline)]
pub(super) enum WantedRole {
    Llm,
    Tool,
    Retriever,
    Agent,
    Genai,
}

/// A test of one attribute's value. A missing attribute fails it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("type" = ["object", "string"]))]
pub(super) struct AttributeTest {
    /// This regular expression occurs somewhere in the value's text.
    pub regex: Option<Pattern>,
    /// The value is a number, or the text of one, and at least this.
    pub min: Option<f64>,
    /// The value is a number, or the text of one, and at most this.
    pub max: Option<f64>,
}

/// A test, or its `regex` alone.
#[derive(Debug)]
pub(super) struct AttributeTestOrRegex(pub AttributeTest);

impl<'de> Deserialize<'de> for AttributeTestOrRegex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrMap).map(Self)
    }
}

struct TextOrMap;

impl<'de> de::Visitor<'de> for TextOrMap {
    type Value = AttributeTest;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a regular expression, or a map with `regex`, `min` or `max`")
    }

    fn visit_str<E: de::Error>(self, source: &str) -> Result<AttributeTest, E> {
        let regex = Pattern::try_from(source.to_owned()).map_err(E::custom)?;
        Ok(AttributeTest { regex: Some(regex), min: None, max: None })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<AttributeTest, A::Error> {
        AttributeTest::deserialize(de::value::MapAccessDeserializer::new(map))
    }
}
