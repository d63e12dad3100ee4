//! The evaluators that a config can name.
//!
//! Invariant: loading, the JSON Schema and the reference all come from one [`Definition`].

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::load::CommonKeys;
use super::{Context, Evaluator, Profile};
use crate::config::schema::parameters;
use crate::config::{self, ConfigError, Entry, Node};
use crate::report::{ReportEvaluator, ReportRegistry};

type Build = dyn Fn(&Node, &Context) -> Result<Box<dyn Evaluator>, ConfigError> + Send + Sync;

/// One kind of evaluator.
#[derive(Clone)]
pub struct Definition {
    name: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes the reference"))]
    group: String,
    description: Option<String>,
    example: Option<String>,
    schema: fn(&mut SchemaGenerator) -> Schema,
    build: Arc<Build>,
}

/// Evaluators and report evaluators by name. The default has none; see [`Registry::builtin`].
#[derive(Clone, Default)]
pub struct Registry {
    definitions: IndexMap<String, Definition>,
    group: Option<String>,
    pub(crate) reports: ReportRegistry,
}

impl Registry {
    /// Files the evaluators that are added from now on under this heading of the reference.
    pub(crate) fn group(&mut self, heading: &str) {
        self.group = Some(heading.to_owned());
    }

    /// Adds an evaluator that is its own config struct. Its first field is the `x` of `Name: x`.
    pub fn add<E: Evaluator + DeserializeOwned + JsonSchema>(
        &mut self,
        name: &str,
    ) -> &mut Definition {
        self.add_with(name, |evaluator: E, _| Ok(evaluator))
    }

    /// Adds an analysis for `report_evaluators` that is its own config struct.
    pub fn add_report<E: ReportEvaluator + DeserializeOwned + JsonSchema>(&mut self, name: &str) {
        self.reports.add::<E>(name);
    }

    /// Adds an evaluator that `build` makes from its arguments, replacing any of the same name.
    pub fn add_with<A: DeserializeOwned + JsonSchema, E: Evaluator>(
        &mut self,
        name: &str,
        build: impl Fn(A, &Context) -> Result<E, ConfigError> + Send + Sync + 'static,
    ) -> &mut Definition {
        let definition = Definition {
            name: name.to_owned(),
            group: self.group.clone().unwrap_or_else(|| "Custom".to_owned()),
            description: None,
            example: None,
            schema: A::json_schema,
            build: Arc::new(move |arguments, context| {
                let built = build(arguments.deserialize()?, context);
                Ok(Box::new(built.map_err(|error| arguments.locate(error))?))
            }),
        };
        self.definitions.entry(name.to_owned()).insert_entry(definition).into_mut()
    }

    /// Every evaluator, in the order added.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.values()
    }

    /// The schema of one item of `evaluators`.
    pub(crate) fn entry_schema(&self, generator: &mut SchemaGenerator) -> Schema {
        Entry::schema(self.definitions().map(|kind| (kind.name.clone(), kind.all_keys(generator))))
    }

    pub(super) fn find(&self, entry: &Entry) -> Result<&Definition, ConfigError> {
        let found = self.definitions.get(&entry.name.value);
        found.ok_or_else(|| entry.unknown("evaluator", self.definitions.keys()))
    }
}

impl Definition {
    /// Gives the arguments that the reference shows, as the YAML after `Name:`.
    /// An evaluator with a required argument needs this, to have its inputs listed.
    pub fn example(&mut self, arguments: &str) -> &mut Self {
        self.example = Some(arguments.to_owned());
        self
    }

    /// Replaces the doc comment of the arguments, for evaluators that share one struct.
    pub(crate) fn describe(&mut self, description: &str) -> &mut Self {
        self.description = Some(description.to_owned());
        self
    }

    /// What a config calls it.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Its heading in the reference.
    #[cfg(test)]
    pub(crate) fn group(&self) -> &str {
        &self.group
    }

    /// An item of `evaluators` that uses it, without the dash.
    pub(crate) fn example_entry(&self) -> String {
        match &self.example {
            None => self.name.clone(),
            Some(block) if block.contains('\n') => {
                format!("{}:\n  {}", self.name, block.trim().replace('\n', "\n  "))
            }
            Some(line) => format!("{}: {line}", self.name),
        }
    }

    /// The profile of its example.
    pub(crate) fn profile(&self) -> Result<Profile, ConfigError> {
        let entry = config::parse("example", &self.example_entry())?.deserialize()?;
        let keys = self.all_keys(&mut SchemaGenerator::default());
        Ok(self.build(&entry, &keys, &Context::default())?.0.profile())
    }

    /// The schema of its own arguments.
    pub(crate) fn arguments(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut schema = (self.schema)(generator);
        if let Some(description) = &self.description {
            schema.insert("description".to_owned(), description.as_str().into());
        }
        schema
    }

    /// The schema of its own arguments, followed by the keys that every evaluator takes.
    pub(super) fn all_keys(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut schema = self.arguments(generator);
        // A struct with no fields is described as a null.
        if schema.get("type").is_some_and(|kind| kind == "null") {
            schema.insert("type".to_owned(), "object".into());
            schema.insert("additionalProperties".to_owned(), false.into());
        }
        let common = CommonKeys::json_schema(generator);
        let keys = parameters(schema.as_value()).chain(parameters(common.as_value()));
        let keys: Map<_, _> = keys.map(|(key, value)| (key.clone(), value.clone())).collect();
        schema.insert("properties".to_owned(), keys.into());
        schema
    }

    /// Builds the evaluator that `entry` asks for; `keys` is [`Self::all_keys`].
    pub(super) fn build(
        &self,
        entry: &Entry,
        keys: &Schema,
        context: &Context,
    ) -> Result<(Box<dyn Evaluator>, CommonKeys), ConfigError> {
        let arguments = entry.named(keys)?;
        let (common, mut own) = arguments.split(config::keys_of::<CommonKeys>());
        // An evaluator that takes any key may well have a `threshold` of its own.
        if keys.get("additionalProperties") == Some(&Value::Bool(true)) {
            own = own.merge(common.split(&["threshold"]).0);
        }
        if let Some(scope) = common.get("scope").filter(|scope| scope.as_str() == Some("session")) {
            return Err(
                scope.error("`session` is reserved for a later version; use `trace` or `span`")
            );
        }
        // Checked here, where a typo can be matched against the keys of both structs.
        if keys.get("additionalProperties") == Some(&Value::Bool(false)) {
            let known = || parameters(keys.as_value()).map(|(key, _)| key);
            let mut written = own.as_map().into_iter().flatten();
            if let Some((key, value)) = written.find(|(key, _)| !known().any(|name| name == *key)) {
                return Err(value.error(unknown_key(&self.name, key, keys)));
            }
        }
        Ok(((self.build)(&own, context)?, common.deserialize()?))
    }
}

fn unknown_key(evaluator: &str, key: &str, keys: &Schema) -> String {
    let known: Vec<_> = parameters(keys.as_value()).map(|(key, _)| key.as_str()).collect();
    let first = known.first().copied().unwrap_or_default();
    let belongs_to_query = first == "query" && crate::query::Query::has_key(key);
    let is_keyword = first == "schema" && ["type", "properties", "required", "$ref"].contains(&key);
    let fix = match config::suggest(key, &known) {
        _ if belongs_to_query || is_keyword => {
            format!("write `{evaluator}: {{{first}: {{{key}: ...}}}}`")
        }
        list if first == "value" && !list.ends_with('?') => {
            format!("to compare with a map, write `{evaluator}: {{value: {{{key}: ...}}}}`")
        }
        fix => fix,
    };
    format!("`{evaluator}` has no key `{key}`; {fix}")
}

impl Profile {
    /// The JSON Schema of the record that the evaluator reads, and that `input_mapping` can fill.
    pub(crate) fn input_schema(&self) -> Value {
        let each = self.input_type.map_or_else(|| json!({}), |name| json!({"type": name}));
        let fields: Map<_, _> =
            self.inputs.iter().map(|field| (field.to_string(), each.clone())).collect();
        json!({"type": "object", "properties": fields, "required": self.inputs})
    }
}
