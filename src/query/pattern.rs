//! Regular expressions as users write them for Python, run in linear time.

use regex::bytes::Regex;

/// A regular expression. Lookaround and backreferences are refused.
#[derive(Debug, Clone, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub(crate) struct Pattern {
    source: String,
    regex: Regex,
}

impl Pattern {
    /// The pattern as it was written.
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Finds the pattern anywhere in UTF-8 text.
    pub(crate) fn regex(&self) -> &Regex {
        &self.regex
    }

    /// Finds the pattern only at the start of the text, as Python's `re.match` does.
    pub(crate) fn anchored(&self) -> Result<Regex, String> {
        let pattern = self.regex.as_str();
        // A verbose pattern may end in a comment, which would swallow the `)` without a newline.
        Regex::new(&format!(r"\A(?:{pattern})"))
            .or_else(|_| Regex::new(&format!("\\A(?:{pattern}\n)")))
            .map_err(explain)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        // Such a pattern never matches, so a check or a mask would silently do nothing.
        if source.contains('\u{8}') {
            let fix = r"write `\\b`, or use single quotes in YAML and `r'..'` in an expression";
            return Err(format!(r"the quotes have made a backspace of this pattern's `\b`; {fix}"));
        }
        Ok(Self { regex: Regex::new(&from_python(&source)).map_err(explain)?, source })
    }
}

fn explain(error: regex::Error) -> String {
    let error = error.to_string();
    format!(
        "not a usable regular expression: {}",
        error.rsplit("error: ").next().unwrap_or_default()
    )
}

/// Translates the syntax that means something else in Rust than in Python: `\Z`, `\<`, `{,n}`, a
/// brace that starts no repetition, `$` before a final newline, and the characters that are special
/// only in Rust's character classes.
///
/// POSIX classes such as `[[:digit:]]` keep the meaning that they have in CEL and the Collector.
/// Python has no such classes, and nobody who writes one intends Python's reading.
fn from_python(pattern: &str) -> String {
    let mut rust = String::with_capacity(pattern.len());
    let mut class_start = None;
    let mut characters = pattern.char_indices();
    while let Some((at, character)) = characters.next() {
        match (character, class_start) {
            ('\\', _) => match characters.next().map(|(_, escaped)| escaped) {
                Some('Z') => rust.push_str(r"\z"),
                Some(literal @ ('<' | '>')) => rust.push(literal),
                // The braces of `\p{L}` and `\x{20}` must not be read as a repetition.
                Some(escaped @ ('p' | 'P' | 'x' | 'u')) if characters.as_str().starts_with('{') => {
                    rust.extend(['\\', escaped]);
                    rust.extend(characters.next().map(|(_, brace)| brace));
                }
                escaped => rust.extend(std::iter::once('\\').chain(escaped)),
            },
            ('[', Some(_)) if let Some(name) = posix_class(&pattern[at..]) => {
                rust.push_str(name);
                characters.nth(name.len() - 2);
            }
            ('[' | '&' | '~' | ' ' | '#', Some(_)) => rust.extend(['\\', character]),
            ('$', None) => rust.push_str(r"(?:$|\n\z)"),
            ('[', None) => {
                class_start = Some(at + 1);
                rust.push('[');
            }
            (']', Some(start)) => {
                class_start = matches!(&pattern[start..at], "" | "^").then_some(start);
                rust.push(']');
            }
            ('{', None) => {
                let rest = characters.as_str();
                let count = &rest
                    [..rest.find(|c: char| !c.is_ascii_digit() && c != ',').unwrap_or(rest.len())];
                let is_repetition = !count.is_empty()
                    && count.matches(',').count() <= 1
                    && rest[count.len()..].starts_with('}');
                rust.push_str(match (is_repetition, count.starts_with(',')) {
                    (true, true) => "{0",
                    (true, false) => "{",
                    (false, _) => r"\{",
                });
            }
            _ => rust.push(character),
        }
    }
    rust
}

/// The `[:name:]` that `text` begins with.
fn posix_class(text: &str) -> Option<&str> {
    const NAMES: [&str; 14] = [
        "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
        "space", "upper", "word", "xdigit",
    ];
    let name = text.strip_prefix("[:")?.trim_start_matches('^');
    let rest = NAMES.iter().find_map(|known| name.strip_prefix(known)?.strip_prefix(":]"))?;
    Some(&text[..text.len() - rest.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_at_the_start_as_in_python() {
        for (pattern, text, want) in [
            ("a|b", "ba", true),
            ("a|b", "cb", false),
            (r"ab\Z", "abc", false),
            (r"ab\Z", "ab", true),
            ("ab$", "ab\n", true),
            ("ab$", "ab\nc", false),
            ("(?m)ab$", "ab\nc", true),
            ("(?x)a[ #]b", "a b", true),
            ("a{,2}b", "b", true),
            ("a{2}b", "ab", false),
            ("GET /orders/{id}", "GET /orders/{id}", true),
            ("[[a]+]", "[a]", true),
            ("[[:digit:]x]{2}$", "1x", true),
            ("[[:^alpha:]]", "a]", false),
            ("[[:a:]]", "a]", true),
            ("[]{]x", "{x", true),
            (r"\<a\>", "<a>", true),
            (r"\p{L}\d", "é٣", true),
            ("(?x) a b # spaced", "ab", true),
        ] {
            let anchored = Pattern::try_from(pattern.to_owned()).unwrap().anchored().unwrap();
            assert_eq!(anchored.is_match(text.as_bytes()), want, "{pattern} on {text}");
        }
    }

    #[test]
    fn lookaround_is_refused_by_name() {
        assert!(Pattern::try_from("a(?=b)".to_owned()).unwrap_err().contains("look-around"));
    }
}
