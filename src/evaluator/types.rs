//! JSON Schemas in a config: the top-level `types`, and those written inside an evaluator.
//!
//! Invariant: a `$ref` reaches only its own schema and the config's types; nothing is fetched.
//! Invariant: an explanation quotes the schema, never the value or its keys.

use std::sync::Arc;

use indexmap::IndexMap;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Retrieve, Uri, ValidationError, Validator};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Reply, failure};
use crate::config::{ConfigError, Node, suggest};
use crate::model::value;

/// What a bare name in a `$ref` is resolved against.
const BASE: &str = "types:///";

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// The deepest value for which a schema that may branch at every level is asked which rule broke.
const MAX_EXPLAINED_DEPTH: usize = 5;

/// JSON Schemas by name. One may refer to another as `$ref: Name`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "IndexMap<String, Node>")]
#[schemars(with = "IndexMap<String, Value>", inline)]
pub(crate) struct Types {
    sources: TypeSources,
    compiled: IndexMap<String, Schema>,
    /// Whether any of them has a union.
    has_union: bool,
}

impl TryFrom<IndexMap<String, Node>> for Types {
    type Error = ConfigError;

    fn try_from(written: IndexMap<String, Node>) -> Result<Self, ConfigError> {
        let sources = written.iter().map(|(name, node)| Ok((name.clone(), node.deserialize()?)));
        let sources = TypeSources(Arc::new(sources.collect::<Result<_, ConfigError>>()?));
        let has_union = sources.0.values().any(|source| mentions(source, UNIONS));
        let mut types = Self { sources, has_union, compiled: IndexMap::new() };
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
        let source: Value = schema.deserialize()?;
        let built = options.with_base_uri(BASE).with_retriever(self.sources.clone()).build(&source);
        built.map(|validator| Schema::new(validator, &source, self.has_union)).map_err(|error| {
            let steps = error.instance_path().as_str().split('/').skip(1);
            let culprit = steps.fold(schema, |node, step| node.get(step).unwrap_or(node));
            culprit.error(format!("not a usable JSON Schema: {error}"))
        })
    }
}

#[derive(Debug, Clone, Default)]
struct TypeSources(Arc<IndexMap<String, Value>>);

impl Retrieve for TypeSources {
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
pub(super) struct Schema {
    validator: Arc<Validator>,
    /// Whether it has both references and unions, and so may branch at every level of a value.
    may_branch: bool,
}

impl Schema {
    /// `reaches_union` says that a schema outside `source`, to which it may refer, has a union.
    pub(super) fn new(validator: Validator, source: &Value, reaches_union: bool) -> Self {
        let may_branch =
            mentions(source, REFERENCES) && (reaches_union || mentions(source, UNIONS));
        Self { validator: Arc::new(validator), may_branch }
    }

    pub(super) fn admits(&self, value: &Value) -> bool {
        self.validator.is_valid(value)
    }

    /// The first rule that `value` breaks, unless finding it could take too long. Unlike the verdict,
    /// an error holds those of every branch of a union, which multiply with each level.
    pub(super) fn broken_rule<'v>(&'v self, value: &'v Value) -> Option<ValidationError<'v>> {
        if self.may_branch && is_deeper(value, MAX_EXPLAINED_DEPTH) {
            return None;
        }
        self.validator.validate(value).err()
    }

    /// The verdict on `output`. Text that holds a JSON object or array passes if that value does.
    pub(super) fn check(&self, output: &Value) -> Reply {
        if self.admits(output) {
            return true.into();
        }
        let opened = value::parse_embedded(output);
        if opened.as_ref().is_some_and(|opened| self.admits(opened)) {
            return true.into();
        }
        let Some(error) = self.broken_rule(opened.as_ref().unwrap_or(output)) else {
            return failure("the output breaks the schema at #");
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

fn mentions(schema: &Value, keywords: [&str; 3]) -> bool {
    let text = schema.to_string();
    keywords.iter().any(|keyword| text.contains(keyword))
}

/// Whether lists and objects nest in `value` more than `levels` deep.
fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|it| is_deeper(it, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|it| is_deeper(it, levels - 1)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer, verdict};

    #[test]
    fn a_deep_value_fails_a_recursive_union_without_trying_every_path() {
        let list = "{type: array, items: {$ref: Tree}}";
        let config = format!(
            "{{types: {{Tree: {{anyOf: [{list}, {list}]}}}}, evaluators: [MatchesSchema: Tree]}}"
        );
        for (depth, innermost, want) in [
            (2, "1", "fail: the output breaks the schema at #/anyOf"),
            (60, "1", "fail: the output breaks the schema at #"),
            (60, "", "pass"),
        ] {
            let output = ["[".repeat(depth), innermost.into(), "]".repeat(depth)].concat();
            assert_eq!(verdict(&config, &answer(&output)), want, "{depth}");
        }
    }
}
