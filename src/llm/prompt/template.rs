//! The fixed part of a prompt, with the places where a case's fields go.
//!
//! The syntax is Phoenix's: Mustache without HTML escaping if the text holds `{{name}}`, and
//! otherwise `{name}` with doubled braces for literal ones.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::MessageRole;

/// The most sections that may be open at once.
const MAX_DEPTH: usize = 16;
/// A field's name, or a dotted path from one.
const PATH: &str = r"[\p{L}_][\w-]*(?:\.[\w-]+)*";

static MUSTACHE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"\{{\{{(?:\{{\s*({PATH}|\.)\s*\}}|\s*([#^/&]?)\s*({PATH}|\.)\s*|!(?s:.*?))\}}\}}"
    ))
});
static BRACES: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"\{{\{{|\}}\}}|\{{({PATH})\}}")));
static CLOSING_TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"</([\w-]+)>"));
/// A line that may be a delimiter of the author's own, such as `[END DATA]`, `"""` or `### Answer`.
static DELIMITER_LINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?mR)^[ \t]*(\[.+\]|[-=#*_~]{2,}.*|[A-Z][A-Z _]+)[ \t]*$|(```|"""|''')"#)
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

#[derive(Debug, Clone)]
pub(super) enum TemplatePart {
    Text(String),
    /// The value at a path: strings as they are, and anything else as JSON.
    Value(String),
    /// The same, but a list gives a line for each item.
    Lines(String),
    /// Parts that repeat for each item of a list, or appear if a value is true (false if `inverted`).
    Section {
        path: String,
        inverted: bool,
        parts: Vec<TemplatePart>,
    },
}

/// Messages with places for the fields of a case.
#[derive(Debug, Clone, Default)]
pub(crate) struct Template {
    pub(super) messages: Vec<(MessageRole, Vec<TemplatePart>)>,
}

impl Template {
    /// Adds a message in template syntax.
    pub(crate) fn with_message(mut self, role: MessageRole, text: &str) -> Result<Self, String> {
        self.messages.push((
            role,
            if MUSTACHE.is_match(text) { parse_mustache(text)? } else { parse_braces(text) },
        ));
        Ok(self)
    }

    /// Adds a system message, taken literally.
    pub(crate) fn with_system_text(mut self, text: &str) -> Self {
        self.messages.push((MessageRole::System, vec![TemplatePart::Text(text.to_owned())]));
        self
    }

    /// Adds a field between tags to the user's message.
    pub(crate) fn with_tagged_field(self, tag: &str, name: &str) -> Self {
        self.tagged(tag, TemplatePart::Lines(name.to_owned()))
    }

    /// Adds literal text between tags to the user's message.
    pub(crate) fn with_tagged_text(self, tag: &str, text: &str) -> Self {
        self.tagged(tag, TemplatePart::Text(text.to_owned()))
    }

    fn tagged(mut self, tag: &str, part: TemplatePart) -> Self {
        let parts = |gap| {
            [
                TemplatePart::Text(format!("{gap}<{tag}>\n")),
                part,
                TemplatePart::Text(format!("\n</{tag}>")),
            ]
        };
        match self.messages.last_mut() {
            Some((MessageRole::User, message)) => message.extend(parts("\n")),
            _ => self.messages.push((MessageRole::User, parts("").into())),
        }
        self
    }

    /// The fields that the template reads, in order of appearance.
    pub(crate) fn fields(&self) -> Vec<&str> {
        let mut fields = indexmap::IndexSet::new();
        for part in self.messages.iter().flat_map(|(_, parts)| parts) {
            if let TemplatePart::Value(path)
            | TemplatePart::Lines(path)
            | TemplatePart::Section { path, .. } = part
            {
                fields.extend(path.split('.').next().filter(|field| !field.is_empty()));
            }
        }
        fields.into_iter().collect()
    }

    /// Whether the template only ever writes its fields out whole, and so could take them as text.
    pub(crate) fn reads_no_structure(&self) -> bool {
        self.messages.iter().flat_map(|(_, parts)| parts).all(|part| match part {
            TemplatePart::Text(_) => true,
            TemplatePart::Value(path) | TemplatePart::Lines(path) => !path.contains('.'),
            TemplatePart::Section { .. } => false,
        })
    }

    /// The names of the tags that the template closes, and its other delimiters.
    pub(super) fn delimiters(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        // A placeholder stands for each value, so that only whole lines count as lines.
        fn outline(parts: &[TemplatePart], text: &mut String) {
            for part in parts {
                match part {
                    TemplatePart::Text(literal) => text.push_str(literal),
                    TemplatePart::Value(_) | TemplatePart::Lines(_) => text.push('\0'),
                    TemplatePart::Section { parts, .. } => outline(parts, text),
                }
            }
        }
        let mut text = String::new();
        for (_, parts) in &self.messages {
            outline(parts, &mut text);
            text.push('\n');
        }
        let found = |pattern: &Regex| {
            let groups =
                pattern.captures_iter(&text).filter_map(|found| found.get(1).or(found.get(2)));
            groups.map(|group| group.as_str().trim().to_owned()).collect()
        };
        (found(&CLOSING_TAG), found(&DELIMITER_LINE))
    }
}

fn parse_braces(text: &str) -> Vec<TemplatePart> {
    let (mut parts, mut at) = (Vec::new(), 0);
    for found in BRACES.captures_iter(text) {
        let whole = found.get_match();
        parts.push(TemplatePart::Text(text[at..whole.start()].to_owned()));
        parts.push(match found.get(1) {
            Some(path) => TemplatePart::Value(path.as_str().to_owned()),
            None => TemplatePart::Text(whole.as_str()[..1].to_owned()),
        });
        at = whole.end();
    }
    parts.push(TemplatePart::Text(text[at..].to_owned()));
    parts
}

fn parse_mustache(text: &str) -> Result<Vec<TemplatePart>, String> {
    let (mut parts, mut open, mut at) = (Vec::new(), Vec::new(), 0);
    for found in MUSTACHE.captures_iter(text) {
        let sigil = found.get(2).map_or("", |sigil| sigil.as_str());
        let path = found.get(1).or(found.get(3)).map(|path| path.as_str().to_owned());
        let mut tag = found.get_match().range();
        if path.is_none() || matches!(sigil, "#" | "^" | "/") {
            tag = whole_line(text, &tag).unwrap_or(tag);
        }
        parts.push(TemplatePart::Text(text[at..tag.start].to_owned()));
        at = tag.end;
        match (sigil, path) {
            (_, None) => {}
            ("#" | "^", _) if open.len() == MAX_DEPTH => {
                return Err(format!("sections nest more than {MAX_DEPTH} deep"));
            }
            ("#" | "^", Some(path)) => open.push((path, sigil == "^", std::mem::take(&mut parts))),
            ("/", Some(closed)) => match open.pop() {
                Some((path, inverted, outer)) if path == closed => {
                    let section = TemplatePart::Section {
                        path,
                        inverted,
                        parts: std::mem::replace(&mut parts, outer),
                    };
                    parts.push(section);
                }
                _ => return Err(format!("`{{{{/{closed}}}}}` closes a section that is not open")),
            },
            (_, Some(path)) => parts.push(TemplatePart::Value(path)),
        }
    }
    parts.push(TemplatePart::Text(text[at..].to_owned()));
    match open.pop() {
        Some((path, ..)) => {
            Err(format!("the section `{path}` is not closed; add `{{{{/{path}}}}}`"))
        }
        None => Ok(parts),
    }
}

/// The line of `tag`, if nothing else is on it: Mustache leaves such a line out.
fn whole_line(text: &str, tag: &std::ops::Range<usize>) -> Option<std::ops::Range<usize>> {
    let before = text[..tag.start].trim_end_matches([' ', '\t']);
    let after = text[tag.end..].trim_start_matches([' ', '\t', '\r']);
    let after = after.strip_prefix('\n').or(after.is_empty().then_some(after))?;
    (before.is_empty() || before.ends_with('\n')).then_some(before.len()..text.len() - after.len())
}
