//! A map that may also be written as a list of `name` and `value`, as the Collector's `headers` may.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::{ConfigError, Node, Secret};

/// Names with secret values, in the order written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pairs(pub IndexMap<String, Secret>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pair {
    /// The name, in the list form.
    name: String,
    /// Its value.
    value: Secret,
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(&<Node as Deserialize>::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

fn read(node: &Node) -> Result<IndexMap<String, Secret>, ConfigError> {
    let Some(items) = node.as_list() else { return node.deserialize() };
    let mut pairs = IndexMap::new();
    for item in items {
        let Pair { name, value } = item.deserialize()?;
        if pairs.insert(name.clone(), value).is_some() {
            return Err(item.error(format!("`{name}` is listed twice")));
        }
    }
    Ok(pairs)
}

impl JsonSchema for Pairs {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Pairs".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let map = generator.subschema_for::<IndexMap<String, Secret>>();
        schemars::json_schema!({"anyOf": [map, generator.subschema_for::<Vec<Pair>>()]})
    }
}
