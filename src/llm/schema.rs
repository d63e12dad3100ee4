//! The answer that a judge must give: its schema, its description, and its check.
//!
//! The schema is the subset that every provider takes: one flat object, every field required, and
//! no ranges. Ranges are stated in words and checked here.

use std::fmt::Write;

use serde_json::{Map, Value, json};

/// The fields of an answer, in the order that the model should write them.
#[derive(Debug, Clone, Default)]
pub(crate) struct ResponseSchema(Vec<SchemaField>);

#[derive(Debug, Clone)]
struct SchemaField {
    name: String,
    field_type: FieldType,
    description: String,
}

/// What a field may hold.
#[derive(Debug, Clone)]
pub(crate) enum FieldType {
    Text,
    Boolean,
    /// A number from 0 to 1.
    Fraction,
    /// A whole number between two others, inclusive.
    Integer(i64, i64),
    /// Exactly one of these.
    Choice(Vec<String>),
}

impl FieldType {
    fn allows(&self, value: &Value) -> bool {
        match self {
            Self::Text => value.is_string(),
            Self::Boolean => value.is_boolean(),
            Self::Fraction => value.as_f64().is_some_and(|number| (0.0..=1.0).contains(&number)),
            Self::Integer(min, max) => value.as_f64().is_some_and(|number| {
                number.fract() == 0.0 && (*min as f64..=*max as f64).contains(&number)
            }),
            Self::Choice(choices) => choices.iter().any(|choice| value == choice),
        }
    }

    fn in_words(&self) -> String {
        match self {
            Self::Text => "a string".to_owned(),
            Self::Boolean => "true or false".to_owned(),
            Self::Fraction => "a number from 0 to 1".to_owned(),
            Self::Integer(min, max) => format!("a whole number from {min} to {max}"),
            Self::Choice(choices) => format!("exactly one of {}", json!(choices)),
        }
    }
}

impl ResponseSchema {
    /// Adds a field.
    pub(crate) fn with(mut self, name: &str, field_type: FieldType, description: &str) -> Self {
        self.0.push(SchemaField {
            name: name.to_owned(),
            field_type,
            description: description.to_owned(),
        });
        self
    }

    pub(super) fn to_json_schema(&self) -> Value {
        let property = |SchemaField { name, field_type, description }: &SchemaField| {
            let ranged = || format!("{description} Give {}.", field_type.in_words());
            let schema = match field_type {
                FieldType::Text => json!({"type": "string", "description": description}),
                FieldType::Boolean => json!({"type": "boolean", "description": description}),
                FieldType::Fraction => json!({"type": "number", "description": ranged()}),
                FieldType::Integer(..) => json!({"type": "integer", "description": ranged()}),
                FieldType::Choice(choices) => {
                    json!({"type": "string", "enum": choices, "description": description})
                }
            };
            (name.clone(), schema)
        };
        json!({
            "type": "object",
            "properties": self.0.iter().map(property).collect::<Map<_, _>>(),
            "required": self.0.iter().map(|field| field.name.as_str()).collect::<Vec<_>>(),
            "additionalProperties": false,
        })
    }

    /// The schema in words. It is always in the prompt, as some servers accept a schema and ignore it.
    pub(super) fn instructions(&self) -> String {
        let mut text =
            "Answer with one JSON object and nothing else. It has these fields, in this order:"
                .to_owned();
        for SchemaField { name, field_type, description } in &self.0 {
            _ = write!(text, "\n- {} ({}): {description}", json!(name), field_type.in_words());
        }
        text
    }

    /// Whether `object` is an attempt at this schema, valid or not.
    pub(super) fn resembles(&self, object: &Map<String, Value>) -> bool {
        self.0.iter().any(|field| object.contains_key(&field.name))
    }

    /// Whether `name` is a field that holds a result rather than prose.
    pub(super) fn decides(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|field| field.name == name && !matches!(field.field_type, FieldType::Text))
    }

    /// The schema's fields of `object`, or what is wrong with them, which quotes nothing.
    pub(super) fn check(
        &self,
        mut object: Map<String, Value>,
    ) -> Result<Map<String, Value>, String> {
        let take =
            |SchemaField { name, field_type, .. }: &SchemaField| match object.swap_remove(name) {
                Some(value) if field_type.allows(&value) => Ok((name.clone(), value)),
                Some(_) => Err(format!("`{name}` is not {}", field_type.in_words())),
                None => Err(format!("`{name}` is missing")),
            };
        self.0.iter().map(take).collect()
    }

    /// Rewrites the free text of a checked answer.
    pub(super) fn edit_prose(
        &self,
        answer: &mut Map<String, Value>,
        edit: impl Fn(String) -> String,
    ) {
        for field in self.0.iter().filter(|field| matches!(field.field_type, FieldType::Text)) {
            if let Some(Value::String(text)) = answer.get_mut(&field.name) {
                *text = edit(std::mem::take(text));
            }
        }
    }

    /// Whether two checked answers differ in nothing but their prose.
    pub(super) fn agree(&self, one: &Map<String, Value>, other: &Map<String, Value>) -> bool {
        self.0.iter().all(|field| {
            matches!(field.field_type, FieldType::Text)
                || one.get(&field.name) == other.get(&field.name)
        })
    }
}
