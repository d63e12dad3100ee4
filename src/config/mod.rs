//! Reads YAML into a tree that remembers where each value was written, and the tree into structs.
//!
//! Invariant: this module knows no component; each one owns its config struct.
//! Invariant: an error raised at any depth of [`Node::deserialize`] reads `file:line: key.path: message`.
//!
//! | To | Use |
//! |---|---|
//! | check a value while it is read | `#[serde(try_from = "String")]` |
//! | accept several shapes | `#[serde(try_from = "Node")]`; `untagged` and `flatten` lose the line |
//! | check a value later | [`Located`] or [`Node`], then their `error` |
//! | let `key:` with no body mean "on" | `present` |

mod collector;
mod components;
mod de;
mod duration;
mod entry;
mod error;
mod id;
mod keys;
mod located;
#[cfg(test)]
pub(crate) mod manual;
mod node;
mod pairs;
mod scalar;
pub(crate) mod schema;
mod secret;
mod security;
mod substitute;
#[cfg(test)]
mod tests;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

pub(crate) use components::{Component, Components, component_types};
pub use duration::{Duration, EvalDuration};
pub(crate) use entry::Entry;
pub(crate) use error::suggest;
pub use error::{ConfigError, Location};
pub use id::ComponentId;
pub(crate) use keys::keys_of;
pub use located::Located;
pub use node::Node;
pub(crate) use pairs::Pairs;
pub use secret::Secret;
pub(crate) use substitute::Environment;

/// The limit on the size of a file, and on the text that aliases and references expand to.
const MAX_BYTES: usize = 64 << 20;

/// Reads and merges files in order: maps merge, and anything else is replaced.
pub fn load(paths: &[PathBuf]) -> Result<Node, ConfigError> {
    let mut merged = Node::default();
    for path in paths {
        let name = path.display().to_string();
        let text = read(path).map_err(|error| {
            ConfigError::new(format!("{name}: cannot read the config: {error}"))
        })?;
        let file = parse(&name, &text)?;
        if file.is_null() {
            tracing::warn!("{name} is empty, so it sets nothing");
        }
        for list in replaced_lists(&merged, &file) {
            tracing::warn!("{}: this list is not used, since {name} replaces it", list.location());
        }
        merged = merged.merge(file);
    }
    Ok(merged)
}

/// The non-empty top-level lists of `earlier` that `later` replaces. That is easy to do by accident,
/// because a dataset file is written with `evaluators: []` even if it has none.
fn replaced_lists<'a>(earlier: &'a Node, later: &'a Node) -> impl Iterator<Item = &'a Node> {
    let entries = earlier.as_map().into_iter().flatten();
    let replaced = entries.filter_map(|(key, value)| later.get(key).and(Some(value)));
    replaced.filter(|value| value.as_list().is_some_and(|items| !items.is_empty()))
}

/// Parses one YAML document and expands its `${..}` references. Errors call it `name`.
pub(crate) fn parse(name: &str, text: &str) -> Result<Node, ConfigError> {
    yaml::parse(name, text, &process_environment)
}

/// The [`Environment`] outside tests.
pub(crate) fn process_environment(variable: &str) -> Option<String> {
    std::env::var(variable).ok()
}

/// Parses YAML straight into a struct.
pub fn from_str<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    parse("config", text)?.deserialize()
}

/// For `#[serde(default, deserialize_with = "config::present")]` on an `Option`: a key with no
/// body is `Some` with defaults, and only an absent key is `None`.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// For `#[serde(default = "config::yes")]` on a boolean that is true by default.
pub(crate) fn yes() -> bool {
    true
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    String::from_utf8(bytes)
        .map_err(|_| io::Error::other("it is not UTF-8; save it with that encoding"))
}
