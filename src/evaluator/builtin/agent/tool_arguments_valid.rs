//! `ToolArgumentsValid`.
//!
//! Invariant: schemas come from traffic, so none is fetched and the work and memory they cause are bounded.

use foldhash::HashMap;
use jsonschema::{PatternOptions, Retrieve, Uri};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{blame, calls};
use crate::evaluator::types::Schema;
use crate::evaluator::{Evaluator, Input, Profile, Reply};
use crate::model::score::{Reason, Unscored};

/// The limit on the total text of the cached schemas, and so also on the size of one schema.
const MAX_CACHED_BYTES: usize = 512 << 10;
/// The limits on the number of values in a schema and on their nesting, with references expanded.
const MAX_EXPANDED_VALUES: usize = 100_000;
const MAX_EXPANDED_DEPTH: usize = 200;

/// Passes if the arguments of every tool call, failed or not, fit the schema that the model was given.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolArgumentsValid {
    #[serde(skip)]
    cache: Mutex<ValidatorCache>,
}

/// Validators by their schema's text. `None` marks a schema that cannot be used.
#[derive(Debug, Default)]
struct ValidatorCache {
    validators: HashMap<String, Option<Schema>>,
    bytes: usize,
}

impl Evaluator for ToolArgumentsValid {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let mut calls = calls(input, true)?.peekable();
        if calls.peek().is_none() {
            return Ok(true.into());
        }
        let mut schemas: HashMap<&str, Vec<Option<&Value>>> = HashMap::default();
        for tool in input.case().tools().ok_or_else(|| input.missing("tools"))? {
            schemas.entry(&tool.name).or_default().push(tool.parameters.as_ref());
        }
        let mut validators = HashMap::default();
        let mut unchecked = None;
        for call in calls {
            let Some(schemas) = schemas.get(call.name) else {
                // A tool that ran exists, even if its definition was not recorded.
                if call.span.is_none() {
                    return Ok(blame(call, "is of a tool that was not offered", ""));
                }
                unchecked = Some(input.missing("tools"));
                continue;
            };
            let compile = |schema: &Option<&Value>| {
                let unusable = || Reason::InvalidInput.because("a tool's schema is not usable");
                self.validator(schema.ok_or_else(|| input.missing("tools"))?).ok_or_else(unusable)
            };
            let validators: &Result<Vec<_>, Unscored> = validators
                .entry(call.name)
                .or_insert_with(|| schemas.iter().map(compile).collect());
            match (validators, call.arguments()) {
                (Err(unscored), _) => unchecked = Some(unscored.clone()),
                (_, None) => unchecked = Some(input.missing("tool_calls")),
                // Two agents may each have a tool of this name.
                (Ok(all), Some(arguments)) if all.iter().any(|it| it.admits(arguments)) => {}
                (Ok(all), Some(arguments)) => {
                    let error = all.iter().find_map(|it| it.broken_rule(arguments));
                    let rule = error.as_ref().map(|error| error.evaluation_path().as_str());
                    return Ok(blame(
                        call,
                        "breaks its tool's schema at #",
                        rule.unwrap_or_default(),
                    ));
                }
            }
        }
        unchecked.map_or(Ok(true.into()), Err)
    }

    fn profile(&self) -> Profile {
        super::profile("array", &["tool_calls"])
    }
}

impl ToolArgumentsValid {
    fn validator(&self, schema: &Value) -> Option<Schema> {
        let text = Some(schema.to_string()).filter(|text| text.len() <= MAX_CACHED_BYTES)?;
        if let Some(known) = self.cache.lock().validators.get(&text) {
            return known.clone();
        }
        let validator = compile(schema);
        let mut cache = self.cache.lock();
        // Even the smallest validator takes some memory.
        let bytes = text.len().max(256);
        if cache.bytes + bytes > MAX_CACHED_BYTES {
            *cache = ValidatorCache::default();
        }
        cache.bytes += bytes;
        cache.validators.insert(text, validator.clone());
        validator
    }
}

fn compile(schema: &Value) -> Option<Schema> {
    Expansion { schema, open_references: Vec::new(), values: 0 }.visit(schema, 0)?;
    let options = jsonschema::options().with_retriever(NoFetch);
    options
        .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(10_000))
        .build(schema)
        .ok()
        .map(|validator| Schema::new(validator, schema, false))
}

/// Refuses to fetch any schema that a `$ref` names.
struct NoFetch;

impl Retrieve for NoFetch {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Err("no schema is fetched".into())
    }
}

/// Measures a schema with its references expanded. A few references can stand for billions of
/// checks.
struct Expansion<'s> {
    schema: &'s Value,
    open_references: Vec<&'s str>,
    values: usize,
}

impl<'s> Expansion<'s> {
    /// Gives `None` if a limit is exceeded or a reference does not resolve.
    fn visit(&mut self, value: &'s Value, depth: usize) -> Option<()> {
        self.values += 1;
        if self.values > MAX_EXPANDED_VALUES || depth > MAX_EXPANDED_DEPTH {
            return None;
        }
        if let Some(reference) = value["$ref"].as_str()
            && !self.open_references.contains(&reference)
        {
            self.open_references.push(reference);
            self.visit(self.schema.pointer(reference.strip_prefix('#')?)?, depth + 1)?;
            self.open_references.pop();
        }
        let items = value.as_array().into_iter().flatten();
        let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
        items.chain(fields).try_for_each(|inner| self.visit(inner, depth + 1))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{MAX_CACHED_BYTES, ToolArgumentsValid};
    use crate::evaluator::builtin::agent::testing::{agent, chat, tool};
    use crate::evaluator::testing::verdict;
    use crate::testing::{SpanBuilder, trace};

    fn offering(schema: &Value) -> SpanBuilder {
        let tools = json!([{"name": "a", "parameters": schema}]).to_string();
        chat(2).attribute("gen_ai.tool.definitions", tools)
    }

    #[test]
    fn arguments_are_checked_against_the_offered_schema() {
        let with = |n: Value| json!({"type": "object", "properties": {"n": n}, "required": ["n"]});
        let integer = with(json!({"type": "integer"}));
        let mut doubling = with(json!({"$ref": "#/$defs/0"}));
        doubling["$defs"] = json!({"40": {}});
        for level in 0..40 {
            let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
            doubling["$defs"][level.to_string()] = json!({"allOf": [next, next]});
        }
        let union = with(json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}));
        let deep = format!("a {}1{}", r#"{"n":"#.repeat(60), "}".repeat(60));
        for (schema, call, want) in [
            (&union, deep.as_str(), "fail 3"),
            (&integer, r#"a {"n":1}"#, "pass"),
            (
                &integer,
                r#"a! {"n":"1"}"#,
                "fail 3: span `a` breaks its tool's schema at #/properties/n/type",
            ),
            (&integer, "a {}", "fail 3: span `a` breaks its tool's schema at #/required"),
            (&integer, "a", "missing_input"),
            (&integer, "b {}", "missing_input"),
            (&json!({"type": "OBJECT", "required": ["n"]}), "a {}", "fail 3"),
            (&with(json!({"$ref": "#"})), r#"a {"n":{"n":1}}"#, "fail 3"),
            (&json!({"type": "object", "$ref": "#"}), "a {}", "pass"),
            (&with(json!({"$ref": "other.json"})), r#"a {"n":1}"#, "invalid_input"),
            (&doubling, r#"a {"n":1}"#, "invalid_input"),
        ] {
            let trace = trace([agent(), offering(schema), tool(3, call)]);
            let found = verdict("ToolArgumentsValid", &trace);
            assert!(found.starts_with(want), "{call} against {schema}: {found}");
        }
    }

    #[test]
    fn a_tool_that_the_model_made_up_fails() {
        let reply = json!([{"role": "assistant", "parts": [{"type": "tool_call", "name": "b"}]}]);
        let request =
            offering(&json!({"type": "object"})).attribute("gen_ai.output.messages", reply);
        let want = "fail: a call that the model asked for is of a tool that was not offered";
        assert_eq!(verdict("ToolArgumentsValid", &trace([agent(), request])), want);
    }

    #[test]
    fn the_cache_is_bounded() {
        let evaluator = ToolArgumentsValid { cache: Default::default() };
        for number in 0..20 {
            let schema = json!({"title": number.to_string(), "description": "x".repeat(MAX_CACHED_BYTES / 4)});
            assert!(evaluator.validator(&schema).is_some());
            assert!((1..=3).contains(&evaluator.cache.lock().validators.len()));
        }
    }
}
