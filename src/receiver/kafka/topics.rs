//! Which topics hold a signal, and in what encoding.

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::otlp::response::Encoding;

/// The topics of one signal.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Topics {
    /// Names, or regular expressions that begin with `^`. An empty list turns the signal off.
    pub topics: Option<Vec<TopicName>>,
    /// Regular expressions for topics to leave out of those that an expression in `topics` matches.
    pub exclude_topics: Vec<TopicPattern>,
    /// How a record is written.
    pub encoding: RecordEncoding,
}

/// An entry of `topics`.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, with = "String")]
pub(crate) enum TopicName {
    /// One topic.
    Exact(String),
    /// Every topic that matches.
    Matching(TopicPattern),
}

impl TryFrom<String> for TopicName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        if text.starts_with('^') {
            text.try_into().map(Self::Matching)
        } else if !text.is_empty() && text.chars().all(is_legal) {
            Ok(Self::Exact(text))
        } else {
            Err(format!("{text:?} cannot name a topic; a regular expression begins with `^`"))
        }
    }
}

impl From<TopicName> for String {
    fn from(name: TopicName) -> Self {
        match name {
            TopicName::Exact(name) => name,
            TopicName::Matching(pattern) => pattern.into(),
        }
    }
}

/// A regular expression for topics.
#[derive(Debug, Clone, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, with = "String")]
pub(crate) struct TopicPattern(pub(super) Regex);

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|error| error.to_string())
    }
}

impl From<TopicPattern> for String {
    fn from(pattern: TopicPattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl PartialEq for TopicPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// How a record is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecordEncoding {
    /// An OTLP request in protobuf.
    #[default]
    OtlpProto,
    /// An OTLP request in JSON.
    OtlpJson,
}

impl From<RecordEncoding> for Encoding {
    fn from(encoding: RecordEncoding) -> Self {
        match encoding {
            RecordEncoding::OtlpProto => Self::Proto,
            RecordEncoding::OtlpJson => Self::Json,
        }
    }
}
