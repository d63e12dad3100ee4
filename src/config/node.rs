//! The config tree.
//!
//! Invariant: a node is cheap to clone, and its `Debug` shows no value, which may be a secret.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::secret::Source;
use super::{ConfigError, Location};

/// A YAML value and where it was written. The default is a null that was written nowhere.
#[derive(Clone, Default)]
pub struct Node {
    pub(super) value: Value,
    /// What a text field receives: a scalar as it was typed, or all that a reference expanded to.
    pub(super) text: Option<Arc<str>>,
    pub(super) location: Location,
    /// How `text` is read again, if `${file:}` gave any of it.
    pub(super) source: Option<Arc<Source>>,
}

#[derive(Clone, Default)]
pub(super) enum Value {
    #[default]
    Null,
    /// Nothing after a key or a `-`. It reads as a null, but unlike `null` it may be an oversight.
    Blank,
    Bool(bool),
    Negative(i64),
    Unsigned(u64),
    Float(f64),
    /// Held in [`Node::text`].
    Text,
    List(Arc<[Node]>),
    Map(Arc<IndexMap<String, Node>>),
}

impl Node {
    /// Reads this value as a `T`. A null gives a struct its defaults, and a list or map no items.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        T::deserialize(self).map_err(|error| self.locate(error))
    }

    /// An error that points at this value.
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        self.location.error(message)
    }

    /// Where this value was written. The value of a key is on the key's line.
    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    /// Whether this is `null`, `~` or nothing at all.
    pub(crate) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null | Value::Blank)
    }

    /// The first key or item inside this value that has nothing after it, not even `null`.
    pub(crate) fn first_blank(&self) -> Option<&Node> {
        self.children().find_map(|child| match child.value {
            Value::Blank => Some(child),
            _ => child.first_blank(),
        })
    }

    /// The value, if it is a string: `"42"` is one and `42` is not.
    pub(crate) fn as_str(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| matches!(self.value, Value::Text))
    }

    /// The items, if this is a list.
    pub(crate) fn as_list(&self) -> Option<&[Node]> {
        match &self.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    /// The entries in the order written, if this is a map.
    pub(crate) fn as_map(&self) -> Option<&IndexMap<String, Node>> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    /// The value of `key`, if this is a map that has it.
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.as_map()?.get(key)
    }

    /// A map of `entries`, at this node's location.
    pub(crate) fn with_entries(&self, entries: impl IntoIterator<Item = (String, Node)>) -> Node {
        Node::new(Value::Map(Arc::new(entries.into_iter().collect())), self.location.clone())
    }

    /// Splits a map into the entries named in `keys` and the rest, so that two structs can share it.
    pub(crate) fn split(&self, keys: &[&str]) -> (Node, Node) {
        let Some(entries) = self.as_map() else { return (self.with_entries([]), self.clone()) };
        let (named, rest): (Vec<_>, Vec<_>) =
            entries.clone().into_iter().partition(|(key, _)| keys.contains(&key.as_str()));
        (self.with_entries(named), self.with_entries(rest))
    }

    /// Merges `later` into this value: maps merge, and anything else is replaced.
    /// A key with no body counts as an empty map, so it does not erase an earlier one.
    pub(crate) fn merge(self, later: Node) -> Node {
        match (self.as_map(), later.as_map()) {
            (Some(earlier), Some(overrides)) => {
                let mut entries = earlier.clone();
                for (key, value) in overrides {
                    let slot = entries.entry(key.clone()).or_default();
                    *slot = std::mem::take(slot).merge(value.clone());
                }
                later.with_entries(entries)
            }
            (Some(_), None) if later.is_null() => self,
            _ => later,
        }
    }

    pub(super) fn new(value: Value, location: Location) -> Self {
        Self { value, text: None, location, source: None }
    }

    pub(super) fn string(text: &str, location: Location) -> Self {
        Self { value: Value::Text, text: Some(text.into()), location, source: None }
    }

    pub(super) fn children(&self) -> impl Iterator<Item = &Node> {
        self.as_list()
            .into_iter()
            .flatten()
            .chain(self.as_map().into_iter().flat_map(IndexMap::values))
    }

    /// Points `error` at this node, unless it already points somewhere.
    #[cold]
    pub(crate) fn locate(&self, error: ConfigError) -> ConfigError {
        // Serde flattens the error of a `try_from` to text, so only its prefix shows that it has a location.
        if error.located || self.is_subject_of(&error.text) {
            return ConfigError { located: true, ..error };
        }
        self.error(error)
    }

    fn is_subject_of(&self, text: &str) -> bool {
        self.location.is_prefix_of(text) || self.children().any(|child| child.is_subject_of(text))
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.location)
    }
}
