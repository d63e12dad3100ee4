//! Turns the JSON Schemas of config structs into the tables of a Markdown reference.
//!
//! A nested block is listed in its parent's table under dotted keys, unless it is given a link.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::schema::{description, parameters, required, without_code_links};

const HEADER: &str = "| Key | Type | Default | Meaning |\n|---|---|---|---|\n";

/// Writes sections about the schemas that share one set of definitions.
pub(crate) struct Manual<'a> {
    definitions: &'a Map<String, Value>,
    /// Blocks described once, by definition name, with the link that stands for them.
    shared: IndexMap<String, String>,
}

impl<'a> Manual<'a> {
    /// A manual for schemas whose `$ref`s point into `definitions`.
    pub(crate) fn new(definitions: &'a Map<String, Value>) -> Self {
        Self { definitions, shared: IndexMap::new() }
    }

    /// Shows the definition `name` as `link` wherever it is used, in place of its keys.
    pub(crate) fn link(&mut self, name: &str, link: String) {
        self.shared.insert(name.to_owned(), link);
    }

    /// The definition that `schema` refers to, or else `schema` itself.
    pub(crate) fn resolve(&self, schema: &'a Value) -> &'a Value {
        definition_name(schema).and_then(|name| self.definitions.get(name)).unwrap_or(schema)
    }

    /// A heading, the doc comment and the table of keys.
    pub(crate) fn section(&self, heading: &str, schema: &'a Value) -> String {
        let text = [schema, self.resolve(schema)]
            .into_iter()
            .find_map(|schema| schema["description"].as_str());
        let parts =
            [heading.to_owned(), without_code_links(text.unwrap_or_default()), self.table(schema)];
        parts
            .iter()
            .filter(|part| !part.is_empty())
            .map(|part| format!("{}\n\n", part.trim_end()))
            .collect()
    }

    /// The keys of a block and of the blocks in it, or nothing if it has none.
    pub(crate) fn table(&self, schema: &'a Value) -> String {
        let mut rows = String::new();
        self.nested_rows("", schema, &schema["default"], &mut Vec::new(), &mut rows);
        if rows.is_empty() { rows } else { format!("{HEADER}{rows}") }
    }

    /// The keys of a block, without those of the blocks in it.
    pub(crate) fn outline(&self, block: &'a Value) -> String {
        let rows =
            parameters(block).map(|(key, schema)| self.row("", block, key, &schema["default"]));
        HEADER.to_owned() + &rows.collect::<String>()
    }

    fn row(&self, prefix: &str, block: &'a Value, key: &str, default: &Value) -> String {
        let schema = &block["properties"][key];
        let default = match default {
            _ if required(block).any(|name| name == key) => "required".to_owned(),
            Value::String(text) if !text.is_empty() => format!("`{text}`"),
            Value::Null | Value::String(_) | Value::Object(_) => String::new(),
            Value::Array(items) if items.is_empty() => String::new(),
            other => format!("`{}`", other.to_string().replace('"', "").replace(',', ", ")),
        };
        let meaning = [schema, self.resolve(schema)]
            .map(description)
            .into_iter()
            .find(|text| !text.is_empty());
        let cells = [
            format!("`{prefix}{key}`"),
            self.kind(schema, 0),
            default,
            meaning.unwrap_or_default(),
        ];
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    }

    /// Adds a row for each key under `path`, except in the definitions that are `open` already.
    fn nested_rows(
        &self,
        path: &str,
        schema: &'a Value,
        defaults: &Value,
        open: &mut Vec<&'a str>,
        rows: &mut String,
    ) {
        let name = definition_name(schema);
        if name.is_some_and(|name| open.contains(&name) || self.shared.contains_key(name)) {
            return;
        }
        let depth = open.len();
        open.extend(name);
        let block = self.resolve(schema);
        let prefix = if path.is_empty() { String::new() } else { format!("{path}.") };
        for (key, inner) in parameters(block) {
            let default = defaults.get(key).unwrap_or(&inner["default"]);
            *rows += &self.row(&prefix, block, key, default);
            self.nested_rows(&format!("{prefix}{key}"), inner, default, open, rows);
        }
        for alternative in alternatives(block) {
            self.nested_rows(path, alternative, defaults, open, rows);
        }
        for (keyword, step) in [("items", "[]"), ("additionalProperties", ".NAME")] {
            if let Some(inner) = block.get(keyword) {
                let path = format!("{path}{step}");
                self.nested_rows(path.trim_start_matches('.'), inner, &Value::Null, open, rows);
            }
        }
        open.truncate(depth);
    }

    /// What a value may be, in a few words.
    fn kind(&self, schema: &'a Value, depth: usize) -> String {
        if let Some(link) = definition_name(schema).and_then(|name| self.shared.get(name)) {
            return link.clone();
        }
        let schema = self.resolve(schema);
        if let Some(title) = schema["title"].as_str() {
            return title.to_owned();
        }
        let literal = |value: &Value| {
            format!("`{}`", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let mut kinds: Vec<String> =
            match (schema.get("const"), schema["enum"].as_array(), &schema["type"]) {
                _ if depth > 4 => Vec::new(),
                (Some(value), ..) => vec![literal(value)],
                (_, Some(values), _) => values
                    .iter()
                    .filter(|value| !value.is_null() && *value != "")
                    .map(literal)
                    .collect(),
                (.., Value::Array(types)) => {
                    types.iter().map(|name| self.type_name(name, schema, depth)).collect()
                }
                (.., name @ Value::String(_)) => vec![self.type_name(name, schema, depth)],
                _ => alternatives(schema)
                    .map(|alternative| self.kind(alternative, depth + 1))
                    .collect(),
            };
        if kinds.is_empty() {
            return "any".to_owned();
        }
        kinds.retain(|kind| !kind.is_empty());
        kinds.dedup();
        kinds.join(" or ")
    }

    fn type_name(&self, name: &Value, schema: &'a Value, depth: usize) -> String {
        let of = |outer: &str, keyword| match schema.get(keyword).filter(|inner| inner.is_object())
        {
            Some(inner) => format!("{outer} of {}", self.kind(inner, depth + 1)),
            None => outer.to_owned(),
        };
        match name.as_str().unwrap_or_default() {
            "null" => String::new(),
            "string" => "text".to_owned(),
            "array" => of("list", "items"),
            "object" => of("map", "additionalProperties"),
            other => other.to_owned(),
        }
    }
}

fn definition_name(schema: &Value) -> Option<&str> {
    schema.get("$ref")?.as_str()?.rsplit('/').next()
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .filter_map(|keyword| schema.get(keyword)?.as_array())
        .flatten()
}
