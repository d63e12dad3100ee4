//! Feeds a [`Node`] to serde.
//!
//! Invariant: each step into a child points the child's errors at the child, so the innermost wins.
//!
//! Generic code here is compiled once for each config type, which adds to resident memory. So each
//! method calls only the visitor methods that it needs, and the rest is in non-generic functions.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error, Expected, Unexpected, Visitor};

use super::node::Value;
use super::{ConfigError, Node, located, security};

impl<'de> Deserializer<'de> for &Node {
    type Error = ConfigError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        match &self.value {
            Value::Null | Value::Blank => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Negative(value) => visitor.visit_i64(*value),
            Value::Unsigned(value) => visitor.visit_u64(*value),
            Value::Float(value) if value.is_finite() => visitor.visit_f64(*value),
            Value::Float(_) => {
                Err(Error::custom("a number must be finite; put it in quotes if it is text"))
            }
            Value::Text => visitor.visit_str(self.text.as_deref().unwrap_or_default()),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    /// Takes YAML 1.1's words too, but only where a boolean is wanted: elsewhere `no` is text.
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        match self.as_str().map(str::to_ascii_lowercase).as_deref() {
            Some("yes" | "on") => visitor.visit_bool(true),
            Some("no" | "off") => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        match &self.text {
            Some(text) => visitor.visit_str(text),
            None => Err(not_text(self, &visitor)),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        if name == located::NODE {
            located::put_in_slot(self.clone());
            return visitor.visit_unit();
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        let Some(items) = self.as_list().or(self.is_null().then_some(&[])) else {
            return Err(mismatch(self, &visitor));
        };
        let mut rest = Items(items.iter());
        let value = visitor.visit_seq(&mut rest)?;
        match rest.0.len() {
            0 => Ok(value),
            extra => Err(too_long(items.len() - extra, items.len())),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        let rest = match self.as_map() {
            Some(entries) => entries.iter(),
            None if self.is_null() => <_>::default(),
            None => return Err(mismatch(self, &visitor)),
        };
        visitor.visit_map(Entries { rest, value: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        security::refuse_empty(self, fields)?;
        self.deserialize_map(visitor)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        match self.as_map().map(|entries| entries.first()) {
            Some(None) => visitor.visit_unit(),
            Some(Some((key, value))) => Err(value.locate(Error::unknown_field(key, &[]))),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        match (
            self.as_map().filter(|entries| entries.len() == 1).and_then(|entries| entries.first()),
            &self.text,
        ) {
            (Some((name, body)), _) => visitor.visit_enum(Variant { name, body }),
            (None, Some(name)) => visitor
                .visit_enum(Variant { name, body: &Node::new(Value::Null, self.location.clone()) }),
            (None, None) => Err(Error::custom(super::suggest("", variants))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit tuple tuple_struct
    }
}

/// The error for a `node` that is not what was `expected`.
#[cold]
fn mismatch(node: &Node, expected: &dyn Expected) -> ConfigError {
    let found = match node.value {
        Value::Null | Value::Blank => Unexpected::Unit,
        Value::Bool(value) => Unexpected::Bool(value),
        Value::Negative(value) => Unexpected::Signed(value),
        Value::Unsigned(value) => Unexpected::Unsigned(value),
        Value::Float(value) => Unexpected::Float(value),
        Value::Text => Unexpected::Str(node.text.as_deref().unwrap_or_default()),
        Value::List(_) => Unexpected::Seq,
        Value::Map(_) => Unexpected::Map,
    };
    Error::invalid_type(found, expected)
}

#[cold]
fn not_text(node: &Node, expected: &dyn Expected) -> ConfigError {
    let fix = if node.is_null() { "" } else { "; if it is text, put it in quotes" };
    ConfigError::new(format!("{}{fix}", mismatch(node, expected)))
}

#[cold]
fn too_long(expected: usize, found: usize) -> ConfigError {
    ConfigError::new(format!("expected {expected} items, found {found}"))
}

/// This is not inlined, so that all fields of one type share it.
#[inline(never)]
fn read<'de, S: DeserializeSeed<'de>>(seed: S, node: &Node) -> Result<S::Value, ConfigError> {
    seed.deserialize(node).map_err(|error| node.locate(error))
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = ConfigError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ConfigError> {
        self.0.next().map(|item| read(seed, item)).transpose()
    }
}

struct Entries<'a> {
    rest: indexmap::map::Iter<'a, String, Node>,
    value: Option<&'a Node>,
}

impl<'a> Entries<'a> {
    #[inline(never)]
    fn key(&mut self) -> Option<Node> {
        let (key, value) = self.rest.next()?;
        self.value = Some(value);
        Some(Node::string(key, value.location.clone()))
    }

    #[inline(never)]
    fn value(&mut self) -> Result<&'a Node, ConfigError> {
        self.value.take().ok_or_else(|| ConfigError::new("a value was read before its key"))
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = ConfigError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ConfigError> {
        self.key().map(|key| read(seed, &key)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, ConfigError> {
        read(seed, self.value()?)
    }
}

struct Variant<'a> {
    name: &'a str,
    body: &'a Node,
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = ConfigError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self), ConfigError> {
        let name = seed
            .deserialize(StrDeserializer::new(self.name))
            .map_err(|error| self.body.locate(error))?;
        Ok((name, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = ConfigError;

    fn unit_variant(self) -> Result<(), ConfigError> {
        if self.body.is_null() {
            Ok(())
        } else {
            Err(self.body.error(format!("`{}` takes no value", self.name)))
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<S::Value, ConfigError> {
        read(seed, self.body)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, ConfigError> {
        self.body.deserialize_seq(visitor).map_err(|error| self.body.locate(error))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        self.body.deserialize_map(visitor).map_err(|error| self.body.locate(error))
    }
}
