//! As much of a type as it takes to refuse, at start, a field or a word that no span has.

use super::span::{OWN_FIELDS, RELATIVES, WORDS};
use crate::config::suggest;
use crate::model::case::{Case, Field};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Span,
    Spans,
    /// Text that can only be one of these.
    Word(&'static [&'static str]),
    Other,
}

impl Shape {
    /// The shape of this one's `field`.
    pub(super) fn field(self, field: &str) -> Result<Self, String> {
        match self {
            Self::Span if RELATIVES.contains(&field) => Ok(Self::Spans),
            Self::Span if field == "parent" => Ok(Self::Span),
            Self::Span if OWN_FIELDS.contains(&field) || Field::named(field).is_some() => {
                let words = WORDS.iter().find(|(name, _)| *name == field);
                Ok(words.map_or(Self::Other, |(_, words)| Self::Word(words)))
            }
            Self::Span => {
                let known =
                    OWN_FIELDS.iter().chain(&["parent"]).chain(&RELATIVES).chain(Case::FIELDS);
                Err(format!("a span has no `{field}`; {}", suggest(field, known)))
            }
            Self::Spans => {
                Err(format!("a list of spans has no `{field}`; write `.map(s, s.{field})`"))
            }
            Self::Word(_) | Self::Other => Ok(Self::Other),
        }
    }

    /// Checks that a value of this shape can equal `text`.
    pub(super) fn can_equal(self, text: &str) -> Result<(), String> {
        match self {
            Self::Word(words) if !words.contains(&text) => {
                Err(format!("that field of a span is never \"{text}\"; {}", suggest(text, words)))
            }
            _ => Ok(()),
        }
    }
}
