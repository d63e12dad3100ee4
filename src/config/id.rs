//! The key of a receiver or exporter: `type` or `type/name`.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

/// `type` or `type/name`; the name tells apart components of one type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ComponentId(String);

impl ComponentId {
    /// The part before the slash.
    pub fn kind(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(kind, _)| kind)
    }

    /// The part after the slash.
    pub fn name(&self) -> Option<&str> {
        self.0.split_once('/').map(|(_, name)| name)
    }

    /// The whole id.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ComponentId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let id = Self(text);
        let kind = id.kind();
        if !kind.starts_with(|c: char| c.is_ascii_alphabetic())
            || kind.len() > 63
            || kind.contains(char::is_whitespace)
        {
            return Err(format!("`{id}` is not a component id; write `type` or `type/name`"));
        }
        let is_allowed =
            |c: char| c.is_alphanumeric() || (c.is_ascii_punctuation() && !"$+<=>^`|~".contains(c));
        if id
            .name()
            .is_some_and(|name| !(1..=1024).contains(&name.len()) || !name.chars().all(is_allowed))
        {
            return Err(format!(
                "the name in `{id}` must be 1 to 1024 characters, with no spaces or symbols"
            ));
        }
        Ok(id)
    }
}

impl FromStr for ComponentId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for ComponentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
