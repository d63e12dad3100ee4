//! One item of a list such as `evaluators`, in any of the forms of a Pydantic Evals dataset file.
//!
//! Invariant: a map after the name is always named arguments, never the first argument's value.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::schema::{parameters, required};
use super::{ConfigError, Located, Node, suggest};

/// `Name`, `Name: first_argument`, `Name: {key: value}` or `{name: Name, arguments: ...}`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Node")]
pub(crate) struct Entry {
    /// The name, such as that of an evaluator.
    pub name: Located<String>,
    /// Its arguments, as written.
    pub arguments: Arguments,
}

/// The arguments of an [`Entry`].
#[derive(Clone, Debug)]
pub(crate) enum Arguments {
    /// The value of the first parameter.
    First(Node),
    /// A map from parameter to value, which may be empty.
    Named(Node),
}

impl TryFrom<Node> for Entry {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        let entry = |name: &str, arguments| Self {
            name: Located { value: name.to_owned(), location: node.location().clone() },
            arguments,
        };
        if let Some(name) = node.as_str() {
            if let Some((name, rest)) = name.split_once(':') {
                return Err(node.error(format!("add a space after the colon: `{name}: {rest}`")));
            }
            return Ok(entry(name, Arguments::Named(node.with_entries([]))));
        }
        if node.get("name").is_some() {
            return long_form(&node);
        }
        let mut keys = node.as_map().into_iter().flatten();
        match (keys.next(), keys.next()) {
            (Some((name, body)), None) if body.as_map().is_some() => Ok(entry(name, Arguments::Named(body.clone()))),
            (Some((name, body)), None) => Ok(entry(name, Arguments::First(body.clone()))),
            (Some((name, _)), Some((key, value))) => Err(value.error(format!(
                "`{key}` stands beside `{name}`; write `{name}: {{{key}: ...}}` with every argument named, \
                 or begin a new item with `- `"
            ))),
            (None, _) => Err(node.error("expected `Name`, `Name: value` or `Name: {key: value}`")),
        }
    }
}

fn long_form(node: &Node) -> Result<Entry, ConfigError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct LongForm {
        name: Located<String>,
        arguments: Option<Node>,
    }
    let LongForm { name, arguments } = node.deserialize()?;
    let arguments = match arguments {
        None => Arguments::Named(node.with_entries([])),
        Some(named) if named.as_map().is_some() => Arguments::Named(named),
        Some(other) => match other.as_list() {
            Some([first]) => Arguments::First(first.clone()),
            _ => return Err(other.error("expected a map, or a list of one item")),
        },
    };
    Ok(Entry { name, arguments })
}

impl Entry {
    /// The arguments as a map, given the schema of the parameters.
    pub(crate) fn named(&self, schema: &Schema) -> Result<Node, ConfigError> {
        let value = match &self.arguments {
            Arguments::Named(map) => return Ok(map.clone()),
            Arguments::First(value) => value,
        };
        match parameters(schema.as_value()).next() {
            // `Name:` alone is no arguments, but `Equals: null` compares with null.
            _ if value.is_null() && required(schema.as_value()).next().is_none() => {
                Ok(value.with_entries([]))
            }
            Some((first, _)) => Ok(value.with_entries([(first.clone(), value.clone())])),
            None => Err(value.error(format!("`{}` takes no argument; remove it", *self.name))),
        }
    }

    /// The error for an entry whose name is not among the `known` names of `what`.
    pub(crate) fn unknown<S: AsRef<str>>(
        &self,
        what: &str,
        known: impl IntoIterator<Item = S>,
    ) -> ConfigError {
        self.name.error(format!("unknown {what} `{}`; {}", *self.name, suggest(&self.name, known)))
    }

    /// The schema of an entry, given each name with the (inline) schema of its parameters.
    pub(crate) fn schema(kinds: impl IntoIterator<Item = (String, Schema)>) -> Schema {
        let (mut names, mut bare, mut bodies) = (Vec::new(), Vec::new(), Map::new());
        for (name, schema) in kinds {
            let schema = schema.to_value();
            let mut forms = vec![schema.clone()];
            if let Some((first, parameter)) = parameters(&schema).next()
                && required(&schema).all(|key| key == first)
            {
                forms.push(json!({"allOf": [parameter], "not": {"type": "object"}}));
            }
            if required(&schema).next().is_none() {
                bare.push(name.clone());
            }
            let description = schema.get("description").cloned().unwrap_or_else(|| Value::from(""));
            bodies.insert(name.clone(), json!({"description": description, "anyOf": forms}));
            names.push(name);
        }
        json_schema!({"anyOf": [
            {"enum": bare},
            {"type": "object", "properties": bodies, "additionalProperties": false, "minProperties": 1, "maxProperties": 1},
            {
                "type": "object",
                "properties": {"name": {"enum": names}, "arguments": {"type": ["object", "array", "null"]}},
                "required": ["name"],
                "additionalProperties": false,
            },
        ]})
    }
}

/// This describes only the forms. The code that knows the names narrows it with [`Entry::schema`].
impl JsonSchema for Entry {
    fn schema_name() -> Cow<'static, str> {
        "Entry".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"title": "evaluator", "type": ["string", "object"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::from_str;

    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Equals {
        value: Value,
    }

    #[test]
    fn every_form_gives_the_same_arguments() {
        for (text, want) in [
            ("Equals: 1", Ok(json!(1))),
            ("Equals: null", Ok(json!(null))),
            ("Equals: [1, 2]", Ok(json!([1, 2]))),
            ("Equals: {value: {a: 1}}", Ok(json!({"a": 1}))),
            ("{name: Equals, arguments: [{a: 1}]}", Ok(json!({"a": 1}))),
            ("{name: Equals, arguments: {value: 1}}", Ok(json!(1))),
            ("{name: Equals, arguments: null}", Err("the key `value` is required")),
            ("{name: Equals, arguments: [1, 2]}", Err("a list of one item")),
            ("Equals", Err("the key `value` is required")),
            ("Equals:1", Err("add a space after the colon: `Equals: 1`")),
            ("Equals:\nvalue: 1", Err("config:2: value: `value` stands beside `Equals`")),
            ("3", Err("expected `Name`")),
        ] {
            let named = from_str::<Entry>(text)
                .and_then(|entry| entry.named(&schemars::schema_for!(Equals)));
            match (named.and_then(|named| named.deserialize::<Equals>()), want) {
                (Ok(equals), Ok(want)) => assert_eq!(equals.value, want, "{text}"),
                (Err(error), Err(want)) => {
                    assert!(error.to_string().contains(want), "{text}: {error}")
                }
                (got, _) => panic!("{text}: {got:?}"),
            }
        }
    }
}
