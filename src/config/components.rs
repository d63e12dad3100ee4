//! A map from `type/name` to a component's settings, as under `receivers` and `exporters`.

use std::borrow::Cow;
use std::ops::Deref;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::schema::parameters;
use super::{ComponentId, ConfigError, Located, Node, keys_of, suggest};

/// An enum with a variant for each type of component, holding that type's settings.
pub(crate) trait Component: DeserializeOwned + JsonSchema {
    /// What one is called in errors, such as `exporter`.
    const NOUN: &'static str;
    /// The Collector's older names for types, each with the current one.
    const ALIASES: &'static [(&'static str, &'static str)] = &[];
}

/// Components by id, in the order written.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Node", bound = "T: Component")]
pub(crate) struct Components<T>(pub IndexMap<ComponentId, Located<T>>);

impl<T> Default for Components<T> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

impl<T> Deref for Components<T> {
    type Target = IndexMap<ComponentId, Located<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Component> TryFrom<Node> for Components<T> {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        let bodies: IndexMap<ComponentId, Node> = node.deserialize()?;
        let component = |(id, body): (ComponentId, Node)| {
            let alias = T::ALIASES.iter().find(|(old, _)| *old == id.kind());
            let kind = alias.map_or(id.kind(), |(_, current)| current);
            if alias.is_some() {
                tracing::warn!("{}: `{}` is the old name of `{kind}`", body.location(), id.kind());
            }
            if !keys_of::<T>().contains(&kind) {
                let fix = suggest(kind, keys_of::<T>());
                return Err(body.error(format!("unknown {} `{kind}`; {fix}", T::NOUN)));
            }
            let settings = body.with_entries([(kind.to_owned(), body.clone())]).deserialize();
            Ok((id, settings.map_err(super::collector::explain_unsupported_key)?))
        };
        bodies.into_iter().map(component).collect::<Result<_, _>>().map(Self)
    }
}

impl<T: Component> JsonSchema for Components<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::NOUN.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let variants = T::json_schema(generator);
        let mut types = Map::new();
        for variant in variants.get("oneOf").and_then(Value::as_array).into_iter().flatten() {
            for (kind, settings) in parameters(variant) {
                let aliases = T::ALIASES.iter().filter(|(_, current)| current == kind);
                let names: Vec<_> =
                    [kind.as_str()].into_iter().chain(aliases.map(|(old, _)| *old)).collect();
                let mut settings = settings.clone();
                if let (Some(keywords), Some(text)) =
                    (settings.as_object_mut(), variant.get("description"))
                {
                    keywords.insert("description".to_owned(), text.clone());
                }
                types.insert(format!("^({})(/.+)?$", names.join("|")), settings);
            }
        }
        json_schema!({"type": "object", "patternProperties": types, "additionalProperties": false})
    }
}

/// Each type in the schema of a [`Components`], with the schema of its settings.
pub(crate) fn component_types(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let patterns = schema.get("patternProperties").and_then(Value::as_object).into_iter().flatten();
    patterns.filter_map(|(pattern, settings)| {
        Some((pattern.strip_prefix("^(")?.split(['|', ')']).next()?, settings))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::from_str;

    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    #[serde(rename_all = "snake_case")]
    enum Exporter {
        OtlpHttp { port: Option<u16> },
    }

    impl Component for Exporter {
        const NOUN: &'static str = "exporter";
        const ALIASES: &'static [(&'static str, &'static str)] = &[("otlphttp", "otlp_http")];
    }

    #[test]
    fn the_type_is_the_part_before_the_slash_or_its_alias() {
        let exporters: Components<Exporter> =
            from_str("otlp_http:\notlphttp/b: {port: 1}").unwrap();
        let settings: Vec<_> =
            exporters.iter().map(|(id, exporter)| (id.as_str(), &exporter.value)).collect();
        let port = |port| Exporter::OtlpHttp { port };
        assert_eq!(settings, [("otlp_http", &port(None)), ("otlphttp/b", &port(Some(1)))]);

        for (text, want) in [
            (
                "otlp_htp/a:",
                "config:1: otlp_htp/a: unknown exporter `otlp_htp`; did you mean `otlp_http`?",
            ),
            (
                "otlp_http/a:\n  port: x",
                "config:2: otlp_http/a.port: expected a whole number from 0 to 65535, found text",
            ),
        ] {
            assert_eq!(from_str::<Components<Exporter>>(text).unwrap_err().to_string(), want);
        }
    }
}
