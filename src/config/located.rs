//! Lets a field keep its location, for checks made after parsing.
//!
//! Serde cannot pass a value of our own from a deserializer to a visitor, so the node travels
//! through a thread-local slot. Invariant: the slot is emptied by the very next visitor call.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{DeserializeOwned, Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::node::Value;
use super::{ConfigError, Location, Node};

/// The newtype name by which a visitor asks for the node itself.
pub(super) const NODE: &str = "$evalcol::config::Node";

thread_local!(static SLOT: Cell<Option<Node>> = const { Cell::new(None) });

pub(super) fn put_in_slot(node: Node) {
    SLOT.set(Some(node));
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(NODE, NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Node, E> {
        Ok(SLOT.take().unwrap_or_default())
    }

    /// Deserializers other than [`Node`] call this. They have no location to give.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        serde_json::Value::deserialize(deserializer).map(|json| Node::from(&json))
    }
}

impl From<&serde_json::Value> for Node {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let value = match json {
            Json::Null => Value::Null,
            Json::Bool(_) | Json::Number(_) => {
                return super::scalar::plain_scalar(&json.to_string(), Location::default());
            }
            Json::String(text) => return Node::string(text, Location::default()),
            Json::Array(items) => Value::List(items.iter().map(Node::from).collect()),
            Json::Object(map) => {
                return Node::default()
                    .with_entries(map.iter().map(|(k, v)| (k.clone(), v.into())));
            }
        };
        Node::new(value, Location::default())
    }
}

impl JsonSchema for Node {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Node".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        true.into()
    }
}

/// A `T` and where it was written. It compares, serializes and is described as the `T` alone.
#[derive(Clone, Debug, Default)]
pub struct Located<T> {
    /// The value.
    pub value: T,
    /// Where it was written.
    pub location: Location,
}

impl<T> Located<T> {
    /// An error that points at this value.
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        self.location.error(message)
    }
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, location: Location::default() }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for Located<T> {}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let node = <Node as Deserialize>::deserialize(deserializer)?;
        Ok(Self { value: node.deserialize().map_err(Error::custom)?, location: node.location })
    }
}

impl<T: Serialize> Serialize for Located<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}
