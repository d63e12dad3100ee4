//! The tools that a model was offered, from their definitions in any API's form.

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde_json::Value;

use super::Case;
use super::cached::Footprint;
use super::content::{parse_if_json, pick, pick_text};
use super::kind::GenAiKind;
use super::outline::Operation;
use crate::model::value;
use crate::util::memory::allowance::{self, Scope};

/// A tool that a model may call.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Tool {
    /// What the model calls it.
    pub name: String,
    /// What the model is told about it.
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub parameters: Option<Value>,
}

impl Tool {
    /// The tools in a definition or a list of them, in any API's form.
    fn all_in(value: &Value) -> Vec<Self> {
        const SCHEMA: [&str; 5] =
            ["parameters", "input_schema", "inputSchema", "parameters_json_schema", "json_schema"];
        const WRAPPERS: [&str; 6] = [
            "function",
            "toolSpec",
            "function_declarations",
            "functionDeclarations",
            "tool",
            "data",
        ];
        match value {
            Value::Array(items) => items.iter().flat_map(Self::all_in).collect(),
            Value::String(text) if text.starts_with(['{', '[']) => {
                value::parse(text).map(|value| Self::all_in(&value)).unwrap_or_default()
            }
            _ => {
                let schema = pick(value, &SCHEMA);
                let Some(name) = value["name"].as_str() else {
                    return pick(value, &WRAPPERS).or(schema).map(Self::all_in).unwrap_or_default();
                };
                let schema = schema.map(|it| parse_if_json(it.get("json").unwrap_or(it).clone()));
                vec![Self {
                    name: name.to_owned(),
                    description: pick_text(value, &["description"]).map(str::to_owned),
                    parameters: schema.filter(is_schema).map(with_standard_types),
                }]
            }
        }
    }
}

/// Whether `value` is a JSON Schema. Some frameworks describe parameters in their own format, which
/// would allow anything if it were read as a schema.
fn is_schema(value: &Value) -> bool {
    value["type"].is_string()
        || ["properties", "$ref", "allOf", "anyOf", "oneOf"].iter().any(|key| !value[key].is_null())
}

/// Lowers the case of type names, which Gemini writes in capitals.
fn with_standard_types(mut schema: Value) -> Value {
    if schema["type"] == "OBJECT" {
        let mut to_visit = vec![&mut schema];
        while let Some(value) = to_visit.pop() {
            if let Some(Value::String(name)) = value.get_mut("type") {
                name.make_ascii_lowercase();
            }
            match value {
                Value::Array(items) => to_visit.extend(items),
                Value::Object(fields) => to_visit.extend(fields.values_mut()),
                _ => {}
            }
        }
    }
    schema
}

/// The tools that were sent with requests, and then those that only a tool or agent span describes.
pub(super) fn offered(case: &Case<'_>) -> Option<Vec<Tool>> {
    let outline = case.complete_outline()?;
    let sent = outline.requests.iter().flat_map(Operation::spans).map(|index| (index, true));
    let described =
        outline.calls.iter().flat_map(Operation::spans).chain(outline.all(GenAiKind::Agent));
    let mut tools: Vec<Tool> = Vec::new();
    let (mut positions, mut seen) = (HashMap::default(), HashSet::default());
    for (index, was_sent) in sent.chain(described.map(|index| (index, false))) {
        let listed: Vec<_> = {
            // Every request repeats the definitions, so only new ones count against the allowance.
            let _scope = Scope::temporary();
            case.span_with_logs(index).tools().iter().flat_map(Tool::all_in).collect()
        };
        for tool in listed {
            let is_unseen = seen.insert((tool.name.clone(), tool.parameters.clone()));
            if is_unseen {
                allowance::take(tool.footprint()).ok()?;
            }
            // Two agents may each be sent a tool of one name, and then both are listed.
            let is_new = is_unseen && was_sent;
            match positions.get(&tool.name).map(|&at: &usize| &mut tools[at]) {
                Some(known) if known.parameters.is_none() => known.parameters = tool.parameters,
                Some(_) if !is_new || tool.parameters.is_none() => {}
                _ => {
                    positions.insert(tool.name.clone(), tools.len());
                    tools.push(tool);
                }
            }
        }
    }
    (!tools.is_empty()).then_some(tools)
}
