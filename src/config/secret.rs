//! Text that must not reach a log.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Node;

const REDACTED: &str = "[redacted]";

/// How a value is read from files.
pub(super) struct Source {
    /// See [`Secret::origin`].
    pub origin: String,
    /// Works the value out again. `None` if one of its files cannot be used now.
    pub read: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

/// A key, token or password. It is never shown in logs or errors.
#[derive(Clone, Default)]
pub struct Secret {
    text: String,
    /// It has one if `${file:}` gave any of it.
    source: Option<Arc<Source>>,
}

impl Secret {
    /// A shorter value is more likely a setting than a credential, and removing it would mangle text.
    pub(crate) const MIN_LENGTH: usize = 6;

    /// Redacts each of `secrets` from `text`, such as an error message that a server sent.
    pub(crate) fn scrub(secrets: &[Self], mut text: String) -> String {
        for secret in secrets.iter().map(Self::expose) {
            if text.contains(secret) {
                text = text.replace(secret, REDACTED);
            }
        }
        text
    }

    /// The text itself, for the one place that sends or checks it.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Identifies it across rotations: how it is read from files, or else its text. It is as secret as the text.
    pub(crate) fn origin(&self) -> &str {
        self.source.as_ref().map_or(&self.text, |source| &source.origin)
    }

    pub(crate) fn follows_a_file(&self) -> bool {
        self.source.is_some()
    }

    /// What it would be if the config were read now. `None` while its file is missing or empty.
    pub(crate) fn reread(&self) -> Option<Self> {
        self.source
            .as_ref()
            .map_or_else(|| Some(self.text.clone()), |it| (it.read)())
            .map(Self::from)
    }

    /// The secret that `build` makes of the trimmed `parts`, such as a header of a key. It follows their files.
    pub(crate) fn composed<const N: usize>(
        parts: [Self; N],
        build: fn([&str; N]) -> String,
    ) -> Self {
        let build = move |parts: &[Self]| build(std::array::from_fn(|at| parts[at].text.trim()));
        let (text, follows_a_file) = (build(&parts), parts.iter().any(Self::follows_a_file));
        let origin = parts.each_ref().map(Self::origin).join(" ");
        let read = Box::new(move || {
            Some(build(&parts.iter().map(Self::reread).collect::<Option<Vec<_>>>()?))
        });
        Self { text, source: follows_a_file.then(|| Arc::new(Source { origin, read })) }
    }

    /// This token as the value of an `authorization` header.
    pub(crate) fn bearer(self) -> Self {
        Self::composed([self], |[token]| format!("Bearer {token}"))
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Secret {}

impl Hash for Secret {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let node = <Node as Deserialize>::deserialize(deserializer)?;
        Ok(Self { text: node.deserialize().map_err(D::Error::custom)?, source: node.source })
    }
}

impl JsonSchema for Secret {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let description = "A key, token or password. It is never shown in logs or errors.";
        schemars::json_schema!({"description": description, "type": "string"})
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self { text: text.into(), source: None }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(REDACTED)
    }
}
