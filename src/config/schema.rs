//! Reads the JSON Schemas of config structs, and widens them to what the loader really takes.

use schemars::Schema;
use schemars::transform::transform_subschemas;
use serde_json::{Value, json};

/// The keys of a struct's schema, in the order declared.
pub(crate) fn parameters(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

/// The keys that a struct's schema requires.
pub(crate) fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

/// Doc comment text as one line of Markdown.
pub(crate) fn description(schema: &Value) -> String {
    let text = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    without_code_links(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The first paragraph of a doc comment, as one line.
pub(crate) fn summary(schema: &Value) -> String {
    let text = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    description(&json!({"description": text.split("\n\n").next()}))
}

/// Turns rustdoc's links into plain code spans, since they lead nowhere outside rustdoc.
pub(super) fn without_code_links(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, link)) = rest.split_once("[`")
        && let Some((name, after)) = link.split_once("`]")
    {
        let is_path = name.chars().all(|c| c.is_alphanumeric() || matches!(c, ':' | '_'))
            && !after.starts_with('(');
        plain += &if is_path { format!("{before}`{name}`") } else { format!("{before}[`{name}`]") };
        rest = after;
    }
    plain + rest
}

/// Lets a `${..}` reference stand for any key's value, and a key with no body for an empty one.
pub(crate) fn allow_references_and_empty_bodies(schema: &mut Schema) {
    transform_subschemas(&mut allow_references_and_empty_bodies, schema);
    let may_be_empty =
        required(schema.as_value()).next().is_none() && schema.get("minProperties").is_none();
    let Some(keywords) = schema.as_object_mut() else { return };
    // A negated schema stays as strict as it was written.
    if let Some(negated) =
        keywords.get_mut("not").filter(|negated| negated["type"] == json!(["object", "null"]))
    {
        negated["type"] = json!("object");
    }
    if let Some(kind) = keywords
        .get_mut("type")
        .filter(|kind| may_be_empty && (*kind == "object" || *kind == "array"))
    {
        *kind = json!([kind.take(), "null"]);
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties", Value::Object(keys)) => {
                keys.values_mut().for_each(or_reference)
            }
            ("additionalProperties", value) => or_reference(value),
            _ => {}
        }
    }
}

fn or_reference(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let mut wider: serde_json::Map<_, _> = ["description", "default"]
        .into_iter()
        .filter_map(|keyword| keywords.shift_remove_entry(keyword))
        .collect();
    wider.insert(
        "anyOf".to_owned(),
        json!([schema.take(), {"type": "string", "pattern": "\\$\\{"}]),
    );
    *schema = wider.into();
}
