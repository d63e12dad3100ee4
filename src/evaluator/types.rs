//! JSON Schemas in a config: the top-level `types`, and those written inside an evaluator.
//!
//! Invariant: a `$ref` reaches only its own schema and the config's types; nothing is fetched.
//! Invariant: an explanation quotes the schema, never the value or its keys.

use std::sync::Arc;

use indexmap::IndexMap;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Retrieve, Uri, Validator};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Reply, failure};
use crate::config::{ConfigError, Node, suggest};
use crate::value;

/// What a bare name in a `$ref` is resolved against.
const BASE: &str = "types:///";

/// JSON Schemas by name. One may refer to another as `$ref: Name`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "IndexMap<String, Node>")]
#[schemars(with = "IndexMap<String, Value>", inline)]
pub(crate) struct Types {
    sources: Sources,
    compiled: IndexMap<String, Schema>,
}

impl TryFrom<IndexMap<String, Node>> for Types {
    type Error = ConfigError;

    fn try_from(written: IndexMap<String, Node>) -> Result<Self, ConfigError> {
        let sources = written.iter().map(|(name, node)| Ok((name.clone(), node.deserialize()?)));
        let sources = Sources(Arc::new(sources.collect::<Result<_, ConfigError>>()?));
        let mut types = Self { sources, compiled: IndexMap::new() };
        for (name, node) in written {
            let schema = types.compile(&node)?;
            types.compiled.insert(name, schema);
        }
        Ok(types)
    }
}

impl Types {
    pub(super) fn get(&self, name: &str) -> Option<Schema> {
        self.compiled.get(name).cloned()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.compiled.keys().map(String::as_str)
    }

    /// Compiles a schema that is written out. An error points at the keyword at fault.
    pub(super) fn compile(&self, schema: &Node) -> Result<Schema, ConfigError> {
        let options = jsonschema::options().should_validate_formats(true);
        let built = options
            .with_base_uri(BASE)
            .with_retriever(self.sources.clone())
            .build(&schema.deserialize()?);
        built.map(|validator| Schema(Arc::new(validator))).map_err(|error| {
            let steps = error.instance_path().as_str().split('/').skip(1);
            let culprit = steps.fold(schema, |node, step| node.get(step).unwrap_or(node));
            culprit.error(format!("not a usable JSON Schema: {error}"))
        })
    }
}

#[derive(Debug, Clone, Default)]
struct Sources(Arc<IndexMap<String, Value>>);

impl Retrieve for Sources {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let Some(name) = uri.as_str().strip_prefix(BASE) else {
            return Err("evalcol fetches no schemas; copy it under `types` or `$defs`".into());
        };
        let unknown = || format!("`{name}` is not under `types`; {}", suggest(name, self.0.keys()));
        self.0.get(name).cloned().ok_or_else(|| unknown().into())
    }
}

/// A compiled JSON Schema.
#[derive(Debug, Clone)]
pub(super) struct Schema(Arc<Validator>);

impl Schema {
    /// The verdict on `output`. Text that holds a JSON object or array passes if that value does.
    pub(super) fn check(&self, output: &Value) -> Reply {
        if self.0.is_valid(output) {
            return true.into();
        }
        let opened = value::open(output);
        let Err(error) = self.0.validate(opened.as_ref().unwrap_or(output)) else {
            return true.into();
        };
        let rule = error.evaluation_path().as_str();
        failure(match error.kind() {
            ValidationErrorKind::Required { property } => {
                format!("the output lacks {property}, which the schema asks for at #{rule}")
            }
            _ => ["the output breaks the schema at #", rule].concat(),
        })
    }
}
