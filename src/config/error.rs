//! Config errors: where the mistake is, what is wrong, and the likely fix.
//!
//! Invariant: a type mismatch never quotes the text it found, which may be a secret.

use std::fmt;
use std::sync::Arc;

use serde::de::{Expected, Unexpected};

/// Where a value was written: `file:line: key.path`. The default is "nowhere", for built-in values.
#[derive(Clone, Default)]
pub struct Location {
    file: Option<Arc<str>>,
    line: usize,
    /// Whether `line` is fixed. It is inside a variable's value, whose own lines mean nothing to the user.
    pinned: bool,
    path: Option<Arc<PathSegment>>,
    /// A hint that is added to any error about this value.
    note: Option<Arc<str>>,
}

/// The last step of a key path; siblings share what comes before.
struct PathSegment {
    parent: Option<Arc<PathSegment>>,
    text: String,
}

impl Location {
    pub(super) fn in_file(file: &str) -> Self {
        Self { file: Some(file.into()), line: 1, ..Self::default() }
    }

    pub(super) fn on_line(&self, line: usize) -> Self {
        Self { line: if self.pinned { self.line } else { line }, ..self.clone() }
    }

    pub(super) fn pinned(&self) -> Self {
        Self { pinned: true, ..self.clone() }
    }

    pub(super) fn with_note(self, note: Option<String>) -> Self {
        Self { note: note.map(Arc::from), ..self }
    }

    pub(super) fn line(&self) -> usize {
        self.line
    }

    /// Whether this is the value of a key whose name ends in `suffix`.
    pub(super) fn key_ends_with(&self, suffix: &str) -> bool {
        self.path.as_ref().is_some_and(|step| step.text.ends_with(suffix))
    }

    pub(super) fn without_path(self) -> Self {
        Self { path: None, ..self }
    }

    /// The same key path, in another file.
    pub(super) fn moved_to(&self, file: &str) -> Self {
        Self { path: self.path.clone(), ..Self::in_file(file) }
    }

    pub(super) fn key(&self, key: &str) -> Self {
        self.step(if self.path.is_some() { format!(".{key}") } else { key.to_owned() })
    }

    pub(super) fn index(&self, index: usize) -> Self {
        self.step(format!("[{index}]"))
    }

    fn step(&self, text: String) -> Self {
        Self {
            path: Some(Arc::new(PathSegment { parent: self.path.clone(), text })),
            ..self.clone()
        }
    }

    /// An error that points here.
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        let note = self.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        match self.file {
            Some(_) => ConfigError { text: format!("{self}: {message}{note}"), located: true },
            None => ConfigError::new(message),
        }
    }

    /// Whether `text` is already an error about this location's file and line.
    pub(super) fn is_prefix_of(&self, text: &str) -> bool {
        self.file.as_ref().is_some_and(|file| text.starts_with(&format!("{file}:{}: ", self.line)))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(file) = &self.file else { return f.write_str("the built-in defaults") };
        write!(f, "{file}:{}", self.line)?;
        let steps: Vec<_> =
            std::iter::successors(self.path.as_deref(), |step| step.parent.as_deref()).collect();
        if !steps.is_empty() {
            f.write_str(": ")?;
        }
        steps.iter().rev().try_for_each(|step| f.write_str(&step.text))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A mistake in a config, shown as `file:line: key.path: message`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct ConfigError {
    pub(super) text: String,
    pub(super) located: bool,
}

impl ConfigError {
    /// An error that belongs to no line. Prefer [`Location::error`].
    pub fn new(message: impl fmt::Display) -> Self {
        Self { text: message.to_string(), located: false }
    }
}

/// The likely fix for an unknown name: the closest of `known`, or else the list.
pub(crate) fn suggest<S: AsRef<str>>(unknown: &str, known: impl IntoIterator<Item = S>) -> String {
    const MAX_LISTED: usize = 40;
    let known: Vec<S> = known.into_iter().collect();
    let fold = |name: &str| {
        name.chars().filter(|c| c.is_alphanumeric()).take(64).collect::<String>().to_lowercase()
    };
    let typed = fold(unknown);
    let closest = known
        .iter()
        .map(|name| {
            let folded = fold(name.as_ref());
            let similarity = strsim::normalized_damerau_levenshtein(&typed, &folded);
            // `memory` for `memory_mib`: leaving a part off is a likelier mistake than the edit distance suggests.
            let part = typed.len().min(folded.len()) >= 4
                && (folded.contains(&typed) || typed.contains(&folded));
            (if part { similarity.max(0.6 + similarity / 10.0) } else { similarity }, name.as_ref())
        })
        .filter(|(similarity, _)| *similarity >= 0.6)
        .min_by(|a, b| b.0.total_cmp(&a.0));
    if let Some((_, name)) = closest {
        return format!("did you mean `{name}`?");
    }
    let listed: Vec<_> =
        known.iter().take(MAX_LISTED).map(|name| format!("`{}`", name.as_ref())).collect();
    match known.len() {
        0 => "remove it".to_owned(),
        1 => format!("expected {}", listed[0]),
        2..=MAX_LISTED => format!("expected one of {}", listed.join(", ")),
        _ => format!("expected one of {}, ...", listed.join(", ")),
    }
}

/// Serde describes types in Rust's words; a config's author knows YAML's.
fn in_yaml_words(expected: &dyn Expected) -> String {
    let text = expected.to_string();
    let plain = match text.as_str() {
        "a boolean" => "`true` or `false`",
        "a sequence" => "a list (`[a, b]`, or items that begin with `- `)",
        "a string" | "path string" => "text",
        "f32" | "f64" => "a number",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "i32" | "i64" | "isize" => "a whole number",
        other if other.starts_with("a nonzero u") => "a whole number, 1 or more",
        other if other == "a map" || other.starts_with("struct ") => "a map, as in `{key: value}`",
        other => other,
    };
    plain.to_owned()
}

impl serde::de::Error for ConfigError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let expected = in_yaml_words(expected);
        let found = match found {
            Unexpected::Str(text)
                if (expected.contains("number")
                    && text.parse::<f64>().is_ok_and(f64::is_finite))
                    || (expected.contains("`true`") && text.parse::<bool>().is_ok()) =>
            {
                "text; remove the quotes".to_owned()
            }
            Unexpected::Str(_) => "text".to_owned(),
            Unexpected::Unit => "no value".to_owned(),
            Unexpected::Seq => "a list".to_owned(),
            Unexpected::Map => "a map".to_owned(),
            Unexpected::Bool(value) => format!("`{value}`"),
            Unexpected::Signed(value) => format!("`{value}`"),
            Unexpected::Unsigned(value) => format!("`{value}`"),
            Unexpected::Float(value) => format!("`{value:?}`"),
            other => other.to_string(),
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(variant: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown value `{variant}`; {}", suggest(variant, known)))
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key `{key}`; {}", suggest(key, known)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("the key `{key}` is required"))
    }
}
