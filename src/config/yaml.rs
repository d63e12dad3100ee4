//! Builds the tree from the YAML parser's events: with anchors, merge keys and references.
//!
//! Invariant: the tree is bounded in depth and size, counting what aliases and references expand to.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use super::node::Value;
use super::scalar::{dataset_scalar, plain_scalar};
use super::secret::Source;
use super::substitute::{Environment, Expander};
use super::{ConfigError, Location, MAX_BYTES, Node};

const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 2_000_000;

pub(super) fn parse(
    name: &str,
    text: &str,
    environment: Environment<'_>,
) -> Result<Node, ConfigError> {
    let mut budget = SizeBudget::default();
    TreeBuilder::new(text, Some(&mut Expander::new(environment)), &mut budget)
        .document(&Location::in_file(name), 0)
}

#[derive(Default)]
struct SizeBudget {
    values: usize,
    bytes: usize,
}

impl SizeBudget {
    fn spend(&mut self, bytes: usize, depth: usize, at: &Location) -> Result<(), ConfigError> {
        self.values += 1;
        self.bytes += bytes;
        if depth > MAX_DEPTH {
            return Err(at.error(format!("nested more than {MAX_DEPTH} levels deep")));
        }
        if self.values > MAX_VALUES || self.bytes > MAX_BYTES {
            let mib = MAX_BYTES >> 20;
            return Err(at.error(format!(
                "the config expands to more than {MAX_VALUES} values or {mib} MiB"
            )));
        }
        Ok(())
    }

    fn spend_copy(&mut self, node: &Node, depth: usize, at: &Location) -> Result<(), ConfigError> {
        let keys = node.as_map().map_or(0, |entries| entries.keys().map(String::len).sum());
        self.spend(keys + node.text.as_deref().map_or(0, str::len), depth, at)?;
        node.children().try_for_each(|child| self.spend_copy(child, depth + 1, at))
    }
}

struct TreeBuilder<'a, 'env> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// Types an unquoted scalar.
    plain: fn(&str, Location) -> Node,
    /// `None` where `$` is plain text.
    expander: Option<&'a mut Expander<'env>>,
    budget: &'a mut SizeBudget,
}

impl<'a, 'env> TreeBuilder<'a, 'env> {
    fn new(
        text: &'a str,
        expander: Option<&'a mut Expander<'env>>,
        budget: &'a mut SizeBudget,
    ) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let is_dataset = text.lines().any(|line| line.starts_with("cases:"));
        let plain = if is_dataset { dataset_scalar } else { plain_scalar };
        Self {
            text,
            plain,
            events: Parser::new_from_str(text),
            anchors: HashMap::new(),
            expander,
            budget,
        }
    }

    fn document(mut self, at: &Location, depth: usize) -> Result<Node, ConfigError> {
        let mut document = Node::new(Value::Null, at.clone());
        loop {
            match self.next(at)? {
                (Event::StreamEnd { .. }, _) => return Ok(document),
                (event, span) if event.is_node() => {
                    let node = self.node(event, at.on_line(span.start.line()), depth)?;
                    if document.is_null() {
                        document = node;
                    } else if !node.is_null() {
                        return Err(node.error(
                            "a second YAML document; remove the `---` above or use two files",
                        ));
                    }
                }
                _ => {}
            }
        }
    }

    fn next(&mut self, at: &Location) -> Result<(Event<'a>, Span), ConfigError> {
        loop {
            match self.events.next() {
                Some(Ok((Event::Comment { .. }, _))) => {}
                Some(Ok((event, span))) if has_no_break_space(&event) => {
                    let problem = "a no-break space, as pasted from a web page; replace it with a plain space";
                    return Err(at.on_line(span.start.line()).without_path().error(problem));
                }
                Some(Ok((mut event, span))) => {
                    // The parser writes a `~` of its own where there is nothing.
                    if let Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } =
                        &mut event
                        && value == "~"
                        && span.slice(self.text) != Some("~")
                    {
                        *value = "".into();
                    }
                    return Ok((event, span));
                }
                Some(Err(error)) => return Err(self.syntax_error(&error, at)),
                None => return Err(at.error("the YAML ends too early")),
            }
        }
    }

    fn syntax_error(&self, error: &ScanError, at: &Location) -> ConfigError {
        let problem = error.info();
        let has_tab = |line: &str| line.trim_start_matches(' ').starts_with('\t');
        // A tab is reported at the value before it, which may be some lines up.
        let (line, number) = self
            .text
            .lines()
            .zip(1..)
            .skip(error.marker().line().saturating_sub(1))
            .find(|(line, _)| has_tab(line) || !problem.contains("found a tab"))
            .unwrap_or(("", error.marker().line()));
        let fix = if has_tab(line) {
            "; indent with spaces, not tabs"
        } else if line.starts_with("```") {
            "; remove the Markdown fence around the config"
        } else if line.trim_start().starts_with("//") {
            "; a comment begins with `#`"
        } else if problem.contains("escape") {
            "; put text with backslashes in single quotes"
        } else if line.contains("${") && line.replace("${", "").contains(['{', '[']) {
            "; inside `{..}` or `[..]`, put a `${..}` reference in quotes"
        } else if problem.contains("mapping values") {
            "; check the indentation, and put text that holds `: ` in quotes"
        } else if problem.contains("unknown anchor") {
            "; put text that begins with `*` in quotes"
        } else if problem.contains("trailing content") {
            "; put all of a text that begins with a quote in the other kind of quotes"
        } else {
            ""
        };
        at.on_line(number).without_path().error(format!("invalid YAML: {problem}{fix}"))
    }

    fn node(&mut self, event: Event<'a>, at: Location, depth: usize) -> Result<Node, ConfigError> {
        self.budget.spend(event.scalar().map_or(0, |(text, _)| text.len()), depth, &at)?;
        if has_unknown_tag(&event) {
            // What follows the `!` may be a password.
            return Err(at.error("an unknown YAML tag; put text that begins with `!` in quotes"));
        }
        let node = match &event {
            Event::Scalar { value, style, tag, .. } => {
                self.scalar(value, *style, tag.as_deref(), at, depth)?
            }
            Event::SequenceStart { .. } => self.list(at, depth)?,
            Event::MappingStart { .. } => self.map(at, depth)?,
            _ => {
                let anchored = event.alias_id().and_then(|id| self.anchors.get(&id));
                let anchored = anchored
                    .ok_or_else(|| at.error("an alias cannot be used inside its own anchor"))?;
                self.budget.spend_copy(anchored, depth, &at)?;
                Node { location: at, ..anchored.clone() }
            }
        };
        if let Some(id) = event.anchor_id() {
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
        at: Location,
        depth: usize,
    ) -> Result<Node, ConfigError> {
        if let Some(expander) = self.expander.as_deref_mut().filter(|_| text.contains('$')) {
            let earlier_files = expander.files.len();
            let mut node = substitute(text, at, depth, expander, self.budget)?;
            follow_files(&mut node, text, &expander.files[earlier_files..]);
            self.budget.spend(node.text.as_deref().map_or(0, str::len), depth, &node.location)?;
            return Ok(node);
        }
        let typed = match tag {
            Some(tag) => tag.core_suffix().is_some_and(|name| name != "str"),
            None => matches!(style, ScalarStyle::Plain { .. }),
        };
        let mut node = if typed { (self.plain)(text, at) } else { Node::string(text, at) };
        if let (Some("float"), Ok(number)) = (tag.and_then(Tag::core_suffix), text.parse()) {
            node.value = Value::Float(number);
        }
        Ok(node)
    }

    fn list(&mut self, at: Location, depth: usize) -> Result<Node, ConfigError> {
        let mut items = Vec::new();
        loop {
            match self.next(&at)? {
                (Event::SequenceEnd { .. }, _) => {
                    return Ok(Node::new(Value::List(items.into()), at));
                }
                (event, span) => {
                    let here = at.index(items.len()).on_line(span.start.line());
                    items.push(self.node(event, here, depth + 1)?)
                }
            }
        }
    }

    fn map(&mut self, at: Location, depth: usize) -> Result<Node, ConfigError> {
        let mut entries = IndexMap::<String, Node>::new();
        let mut inherited = Vec::new();
        loop {
            let (event, span) = self.next(&at)?;
            let line = span.start.line();
            let (key, style) = match (&event, event.scalar()) {
                (Event::MappingEnd { .. }, _) => break,
                (_, Some((key, style))) => (key.to_owned(), style),
                _ => {
                    return Err(at
                        .on_line(line)
                        .error("a key must be text; put text that holds `{{` in quotes"));
                }
            };
            let is_plain = matches!(style, ScalarStyle::Plain { .. });
            // YAML takes all of `{key:value}` for a key. The value may be a secret.
            if let Some((name, _)) = key.split_once([':', '=', ' '])
                && is_plain
                && !self.has_colon_after(span)
            {
                return Err(at.on_line(line).error(format!(
                    "`{name}` needs a colon and a space before its value; \
                     put text that holds a comma in quotes"
                )));
            }
            let here = at.key(&key).on_line(line);
            self.budget.spend(key.len(), depth, &here)?;
            let (event, _) = self.next(&here)?;
            // The cases of a dataset file are recorded text, where `${..}` is not a reference.
            let paused = self.expander.take_if(|_| depth == 0 && key == "cases");
            let value = self.node(event, here, depth + 1)?;
            self.expander = self.expander.take().or(paused);
            if key == "<<" && is_plain {
                inherited
                    .extend(value.as_list().map_or_else(|| vec![value.clone()], <[Node]>::to_vec));
            } else if let Some(first) = entries.get(&key) {
                let first = first.location.line();
                return Err(value.error(format!(
                    "the key `{key}` is already on line {first}; keep one, or join them"
                )));
            } else {
                entries.insert(key, value);
            }
        }
        for base in inherited {
            let base =
                base.as_map().ok_or_else(|| base.error("`<<` takes a map or a list of maps"))?;
            for (key, value) in base {
                entries.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        Ok(Node::new(Value::Map(entries.into()), at))
    }

    fn has_colon_after(&self, span: Span) -> bool {
        let rest = span.end.byte_offset().and_then(|end| self.text.get(end..));
        rest.is_none_or(|rest| rest.trim_start().starts_with(':'))
    }
}

/// Lets `node`, which `text` expanded to by reading `files`, be read again.
///
/// Of the maps that a file may hold, only one of headers is followed. Any other may get a new
/// endpoint along with a new key, which the old endpoint must not see.
fn follow_files(node: &mut Node, text: &str, files: &[PathBuf]) {
    if files.is_empty() {
        return;
    }
    let paths = Vec::from_iter(files.iter().map(|file| std::path::absolute(file).ok()));
    let source = |key: Option<String>| {
        let origin = format!("{text} {key:?} {paths:?}");
        let (text, files) = (text.to_owned(), files.to_vec());
        let read = Box::new(move || read_again(&text, &files, key.as_deref()));
        Some(Arc::new(Source { origin, read }))
    };
    node.source = source(None);
    if let Value::Map(entries) = &mut node.value
        && node.location.key_ends_with("headers")
    {
        for (key, value) in Arc::make_mut(entries) {
            value.source = source(Some(key.clone()));
        }
    }
}

/// What `text` expands to now, or the value of `key` in that.
fn read_again(text: &str, files: &[PathBuf], key: Option<&str>) -> Option<String> {
    // A pipe would block, and a file is empty while it is being rewritten.
    let is_usable = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
    if !files.iter().all(is_usable) {
        return None;
    }
    let mut expander = Expander::quiet(&super::process_environment);
    let node = substitute(text, <_>::default(), 0, &mut expander, &mut <_>::default()).ok()?;
    key.map_or(Some(&node), |key| node.get(key))?.text.as_deref().map(Into::into)
}

/// The value of a scalar that holds a `$`. A reference that is all of it is read as YAML.
fn substitute(
    text: &str,
    at: Location,
    depth: usize,
    expander: &mut Expander<'_>,
    budget: &mut SizeBudget,
) -> Result<Node, ConfigError> {
    let Some(resolved) = expander.whole_reference(text, &at)? else {
        let expanded = expander.expand(text, &at)?;
        return Ok(Node::string(&expanded, at.with_note(expander.take_note())));
    };
    let inner = resolved.file.as_deref().map_or_else(|| at.pinned(), |file| at.moved_to(file));
    // The shape is read before expanding, so that what a nested reference holds cannot change it.
    let shape = TreeBuilder::new(&resolved.text, None, budget).document(&inner, depth);
    expander.nested(&at, |expander| match shape {
        Ok(shape) if shape.as_list().is_some() || shape.as_map().is_some() => {
            let value = TreeBuilder::new(&resolved.text, Some(expander), budget)
                .document(&inner, depth)?
                .value;
            let text = expander.expand(&resolved.text, &at)?;
            Ok(Node {
                value,
                text: Some(text.into()),
                location: at.clone().with_note(expander.take_note()),
                source: None,
            })
        }
        _ if resolved.text.contains('$') => {
            substitute(&resolved.text, at.clone(), depth, expander, budget)
        }
        _ => {
            let value = match plain_scalar(&resolved.text, inner).value {
                Value::Blank => Value::Text,
                value => value,
            };
            // A single line may be a secret, which a syntax error could quote.
            let not_yaml =
                shape.err().filter(|_| resolved.file.is_some() && resolved.text.contains('\n'));
            let note = not_yaml
                .map(|error| format!("read as text because of {error}"))
                .or(expander.take_note());
            Ok(Node {
                value,
                text: Some(resolved.text.as_str().into()),
                location: at.clone().with_note(note),
                source: None,
            })
        }
    })
}

/// A lone `!` is a tag too, and would vanish from `! known(input)`. YAML writers put it only before quotes.
fn has_unknown_tag(event: &Event<'_>) -> bool {
    let is_plain = matches!(event.scalar(), Some((_, ScalarStyle::Plain { .. })));
    event.tag().is_some_and(|tag| if tag.original() == "!" { is_plain } else { tag.is_custom() })
}

/// Whether a no-break space stands where YAML needs a real one, which turns structure into text.
fn has_no_break_space(event: &Event<'_>) -> bool {
    let Some((text, ScalarStyle::Plain { .. })) = event.scalar() else { return false };
    let first_word = text.split(' ').next().unwrap_or_default();
    text.trim_start_matches('-').starts_with('\u{a0}') || first_word.contains(":\u{a0}")
}
