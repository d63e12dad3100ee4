//! Expands `${env:VAR}`, `${VAR}`, `${env:VAR:-default}`, `${file:PATH}` and `$$` as the Collector does.
//!
//! Invariant: expansion ends, even when a reference leads back to itself.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{ConfigError, Location, MAX_BYTES};

const MAX_NESTING: usize = 16;
const MAX_REFERENCES: usize = 100_000;

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What a reference points at, not yet expanded itself.
pub(super) struct Resolved {
    pub text: String,
    pub file: Option<String>,
}

pub(super) struct Expander<'a> {
    environment: Environment<'a>,
    nesting: usize,
    references: usize,
    bytes: usize,
    /// `None` if unset variables are not reported.
    reported_unset: Option<HashSet<String>>,
    note: Option<String>,
    /// Each file that was read, in order.
    pub files: Vec<PathBuf>,
}

impl<'a> Expander<'a> {
    pub(super) fn new(environment: Environment<'a>) -> Self {
        Self {
            environment,
            nesting: 0,
            references: 0,
            bytes: 0,
            reported_unset: Some(HashSet::new()),
            note: None,
            files: Vec::new(),
        }
    }

    /// An expander for text that was expanded before, and whose warnings were logged then.
    pub(super) fn quiet(environment: Environment<'a>) -> Self {
        Self { reported_unset: None, ..Self::new(environment) }
    }

    /// What `text` points at, if all of it is one reference.
    pub(super) fn whole_reference(
        &mut self,
        text: &str,
        at: &Location,
    ) -> Result<Option<Resolved>, ConfigError> {
        match split_reference(text) {
            Some((reference, "")) => self.resolve(reference, at).map(Some),
            _ => Ok(None),
        }
    }

    /// `text` with every reference replaced by its text.
    pub(super) fn expand(&mut self, mut text: &str, at: &Location) -> Result<String, ConfigError> {
        let mut expanded = String::new();
        while let Some(dollar) = text.find('$') {
            expanded.push_str(&text[..dollar]);
            text = &text[dollar..];
            if let Some((reference, rest)) = split_reference(text) {
                let resolved = self.resolve(reference, at)?;
                expanded
                    .push_str(&self.nested(at, |expander| expander.expand(&resolved.text, at))?);
                text = rest;
            } else if text.starts_with("${") {
                return Err(
                    at.error("a `${` is never closed; add `}`, or write `$${` for the text `${`")
                );
            } else {
                expanded.push('$');
                text = text.strip_prefix("$$").unwrap_or(&text[1..]);
            }
        }
        Ok(expanded + text)
    }

    /// A note to add to any error about the value just expanded, such as that a variable is not set.
    pub(super) fn take_note(&mut self) -> Option<String> {
        self.note.take()
    }

    /// Runs `inner` one reference deeper.
    pub(super) fn nested<T>(
        &mut self,
        at: &Location,
        inner: impl FnOnce(&mut Self) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        if self.nesting == MAX_NESTING {
            return Err(at.error(format!(
                "references nest more than {MAX_NESTING} deep; does one lead to itself?"
            )));
        }
        self.nesting += 1;
        let result = inner(self);
        self.nesting -= 1;
        result
    }

    fn resolve(&mut self, reference: &str, at: &Location) -> Result<Resolved, ConfigError> {
        let reference = self.nested(at, |expander| expander.expand(reference, at))?;
        let resolved = match reference.strip_prefix("file:") {
            Some(path) => {
                let text = super::read(Path::new(path))
                    .map_err(|error| at.error(format!("cannot read `{path}`: {error}")))?;
                self.files.push(path.into());
                // Editors add byte-order marks and line endings, which are not part of the key or prompt in the file.
                let text = text
                    .trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n'])
                    .replace("\r\n", "\n");
                Resolved { text, file: Some(path.to_owned()) }
            }
            None => Resolved {
                text: self.variable(reference.strip_prefix("env:").unwrap_or(&reference), at)?,
                file: None,
            },
        };
        self.references += 1;
        self.bytes += resolved.text.len();
        if self.references > MAX_REFERENCES || self.bytes > MAX_BYTES {
            let mib = MAX_BYTES >> 20;
            return Err(at.error(format!(
                "references expand more than {MAX_REFERENCES} times or to over {mib} MiB"
            )));
        }
        Ok(resolved)
    }

    fn variable(&mut self, reference: &str, at: &Location) -> Result<String, ConfigError> {
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name {
            return Err(at.error(
                "a reference is `${env:NAME}`, `${env:NAME:-default}` or `${file:PATH}`; write `$${` for the text `${`",
            ));
        }
        let value = (self.environment)(name).or_else(|| default.map(str::to_owned));
        if value.is_none() {
            let note = format!("the environment variable `{name}` is not set");
            if self.reported_unset.as_mut().is_some_and(|names| names.insert(name.to_owned())) {
                tracing::warn!("{at}: {note}, so it reads as empty");
            }
            self.note = Some(note);
        }
        Ok(value.unwrap_or_default())
    }
}

/// Splits `${reference}rest` at the brace that closes it.
fn split_reference(text: &str) -> Option<(&str, &str)> {
    let body = text.strip_prefix("${")?;
    let mut open = 1_usize;
    let end = body.bytes().position(|byte| {
        open = open + usize::from(byte == b'{') - usize::from(byte == b'}');
        open == 0
    })?;
    Some((&body[..end], &body[end + 1..]))
}
