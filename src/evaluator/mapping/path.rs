//! Paths into a case: Phoenix's dot paths, and JSONPath.
//!
//! A path is followed a step at a time, so that any step can open JSON that a string holds.

use std::borrow::Cow;
use std::str::FromStr;

use serde_json::Value;
use serde_json_path::JsonPath;

use crate::config::suggest;
use crate::model::case::{Case, Field};
use crate::model::score::Unscored;
use crate::model::value;
use crate::util::memory::allowance;

/// The start of a path into the attributes of the evaluated span.
const ATTRIBUTES: &str = "attributes";
const MAX_STEPS: usize = 64;

#[derive(Debug)]
pub(in crate::evaluator) struct Path {
    text: String,
    start: String,
    steps: Vec<PathStep>,
}

#[derive(Debug)]
enum PathStep {
    /// `.name`.
    Key(String),
    /// Anything in brackets, `.*` or `..name`.
    Select(JsonPath),
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (start, mut rest) = split_start(text);
        if start != ATTRIBUTES && Field::named(start).is_none() {
            let fix = suggest(start, Case::FIELDS.iter().chain(&[ATTRIBUTES]));
            return Err(format!(
                "a path starts with a field of the case, and `{start}` is none; {fix}"
            ));
        }
        let (mut steps, mut descents) = (Vec::new(), 0);
        while !rest.is_empty() {
            let (step, after) = rest.split_at(step_length(rest));
            // Each descent multiplies the matches by the depth of the value.
            descents += step.matches("..").count();
            if descents > 1 || steps.len() == MAX_STEPS {
                return Err(format!("a path can have one `..` and {MAX_STEPS} steps at most"));
            }
            steps.push(step.parse().map_err(|why| format!("not a path at `{step}`: {why}"))?);
            rest = after;
        }
        Ok(Self { text: text.to_owned(), start: start.to_owned(), steps })
    }
}

/// The field that a path starts with, as in `output`, `$.output` or `$['output']`, and its steps.
fn split_start(path: &str) -> (&str, &str) {
    if let Some((quoted, rest)) = path.strip_prefix("$[").and_then(|rest| rest.split_once(']')) {
        return (quoted.trim_matches(['\'', '"']), rest);
    }
    let path = path.strip_prefix("$.").unwrap_or(path);
    path.split_at(path.find(['.', '[']).unwrap_or(path.len()))
}

/// The length of the step that `path` starts with.
fn step_length(path: &str) -> usize {
    let body = path.trim_start_matches('.');
    let dots = path.len() - body.len();
    if !body.starts_with('[') {
        return dots + body.find(['.', '[']).unwrap_or(body.len());
    }
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let closes = |character| {
        match (character, quote) {
            _ if is_escaped => {}
            (_, Some(opening)) => quote = (character != opening).then_some(opening),
            ('\'' | '"', None) => quote = Some(character),
            ('[', None) => depth += 1,
            (']', None) => depth -= 1,
            _ => {}
        }
        is_escaped = character == '\\' && !is_escaped;
        depth == 0
    };
    body.find(closes).map_or(path.len(), |at| dots + at + 1)
}

impl FromStr for PathStep {
    type Err = String;

    fn from_str(step: &str) -> Result<Self, String> {
        // The parser backtracks over nested filters.
        if step.matches(['[', '(']).count() > 8 {
            return Err("it is nested too deeply".to_owned());
        }
        let is_key = |key: &&str| {
            !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-@$:/".contains(c))
        };
        if let Some(key) = step.strip_prefix('.').filter(is_key) {
            return Ok(Self::Key(key.to_owned()));
        }
        let step = step.strip_prefix('.').filter(|rest| rest.starts_with('[')).unwrap_or(step);
        let parsed = JsonPath::parse(&format!("${step}"));
        parsed.map(Self::Select).map_err(|_| "write `.key`, `['any key']`, `[0]`, `[-1]`, `[1:3]`, `[*]`, `..key` or `[?@.key == 1]`".to_owned())
    }
}

impl Path {
    /// A single match as it is, and several as a list.
    pub(crate) fn read<'a>(&self, case: &'a Case<'a>) -> Result<Cow<'a, Value>, Unscored> {
        let start = match self.start.as_str() {
            ATTRIBUTES => Cow::Owned(case.root().attributes().to_json().into()),
            field => case.require(field)?,
        };
        if self.steps.is_empty() {
            return Ok(start);
        }
        let mut matches = Vec::new();
        follow(&start, &self.steps, &mut matches);
        let found = if matches.len() > 1 { Some(matches.into()) } else { matches.pop() };
        found.map(Cow::Owned).ok_or_else(|| case.missing(&self.text))
    }
}

fn follow(value: &Value, steps: &[PathStep], matches: &mut Vec<Value>) {
    let Some((step, rest)) = steps.split_first() else {
        // The matches of `..` contain one another, so together they can be larger than the field.
        let fits = allowance::take(size_of::<Value>() + value::footprint(value)).is_ok();
        return matches.extend(fits.then(|| value.clone()));
    };
    let opened = value::parse_embedded(value);
    match (step, opened.as_ref().unwrap_or(value)) {
        (PathStep::Select(selector), value) => {
            selector.query(value).into_iter().for_each(|found| follow(found, rest, matches));
        }
        (PathStep::Key(index), Value::Array(items)) => {
            let item = index.parse().ok().and_then(|index: isize| {
                items.get(if index < 0 { items.len() } else { 0 }.checked_add_signed(index)?)
            });
            item.into_iter().for_each(|item| follow(item, rest, matches));
        }
        (PathStep::Key(_), Value::Object(entries)) => {
            // Attribute keys hold dots, so several steps may spell one key.
            let (mut key, before) = (String::new(), matches.len());
            for (at, step) in steps.iter().enumerate() {
                let (PathStep::Key(part), true) = (step, matches.len() == before) else { break };
                key.extend([if at == 0 { "" } else { "." }, part]);
                entries
                    .get(&key)
                    .into_iter()
                    .for_each(|item| follow(item, &steps[at + 1..], matches));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::evaluator::testing::answering;
    use crate::testing::trace;

    #[test]
    fn a_path_finds_one_value_or_a_list_of_them() {
        let output = json!({
            "a": {"b": [{"c": 1}, {"c": "two", "ok": true}, "{\"c\": [3]}"]},
            "x.y": null,
            "größe-1": 4,
            "]'": 5,
            "text": "[1]",
        });
        let root = answering(&output.to_string()).attribute("app.user", "{\"id\": 7}");
        let trace = trace([root.attribute("app", 0).attribute("eval.metadata.user.tier", "gold")]);
        for (path, want) in [
            ("output", Some(output.clone())),
            ("$.output.a.b[0]", Some(json!({"c": 1}))),
            ("output.a.b[-2].c", Some(json!("two"))),
            ("output.a.b.0.c", Some(json!(1))),
            ("output.a.b.-2.c", Some(json!("two"))),
            ("output.a.b.-4", None),
            ("$['output']['a'].b[0].c", Some(json!(1))),
            ("output.a.b[2].c[0]", Some(json!(3))),
            ("output.a.b[*].c", Some(json!([1, "two", [3]]))),
            ("output.a.b[0:1].*", Some(json!(1))),
            ("output..ok", Some(json!(true))),
            ("output.a.b[?@.ok == true].c", Some(json!("two"))),
            ("output['x.y']", Some(json!(null))),
            ("output.größe-1", Some(json!(4))),
            (r"output[']\'']", Some(json!(5))),
            ("output.text", Some(json!("[1]"))),
            ("metadata.user.tier", Some(json!("gold"))),
            ("attributes.app.user.id", Some(json!(7))),
            ("output.a.b[3]", None),
            ("output.a.b[*].d", None),
            ("expected.a", None),
        ] {
            let case = Case::new(&trace);
            let found = path.parse::<Path>().unwrap().read(&case).ok().map(Cow::into_owned);
            assert_eq!(found, want, "{path}");
        }
    }

    #[test]
    fn a_bad_path_is_refused() {
        for path in [
            "answer",
            "output.",
            "output[0",
            "output[a]",
            "output[0]x",
            "output.a b",
            "output..a..b",
        ] {
            assert!(path.parse::<Path>().is_err(), "{path}");
        }
    }
}
