//! Just enough type information to refuse, at compile time, a field or a value that no span has.

use super::span::{ENUM_FIELDS, RELATIVES, SPAN_FIELDS};
use crate::config::suggest;
use crate::model::case::{Case, Field};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StaticType {
    Span,
    Spans,
    /// A string that can only be one of these.
    Enum(&'static [&'static str]),
    Other,
}

impl StaticType {
    /// The type of `field` in a value of this type.
    pub(super) fn field(self, field: &str) -> Result<Self, String> {
        match self {
            Self::Span if RELATIVES.contains(&field) => Ok(Self::Spans),
            Self::Span if field == "parent" => Ok(Self::Span),
            Self::Span if SPAN_FIELDS.contains(&field) || Field::named(field).is_some() => {
                let variants = ENUM_FIELDS.iter().find(|(name, _)| *name == field);
                Ok(variants.map_or(Self::Other, |(_, variants)| Self::Enum(variants)))
            }
            Self::Span => {
                let known =
                    SPAN_FIELDS.iter().chain(&["parent"]).chain(&RELATIVES).chain(Case::FIELDS);
                Err(format!("a span has no `{field}`; {}", suggest(field, known)))
            }
            Self::Spans => {
                Err(format!("a list of spans has no `{field}`; write `.map(s, s.{field})`"))
            }
            Self::Enum(_) | Self::Other => Ok(Self::Other),
        }
    }

    /// Checks that a value of this type can equal `text`.
    pub(super) fn check_can_equal(self, text: &str) -> Result<(), String> {
        match self {
            Self::Enum(variants) if !variants.contains(&text) => Err(format!(
                "that field of a span is never \"{text}\"; {}",
                suggest(text, variants)
            )),
            _ => Ok(()),
        }
    }
}
