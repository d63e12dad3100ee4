//! Finds the verdict in a model's reply, past prose, code fences and think blocks.
//!
//! Invariant: when in doubt there is no verdict. A judge may quote the text that it judges, and that
//! text may hold something that looks like a verdict.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::{Deserializer, Map, Value};

use super::schema::ResponseSchema;

/// The start of a JSON object, either end of a think block, or a key that stands outside any object.
static NEXT_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\{\s*"|</?think(?:ing)?>|"([^"{<]+)"\s*:"#).expect("the pattern is valid")
});

/// The answer in `reply`, or what is wrong with it.
pub(super) fn verdict(reply: &str, schema: &ResponseSchema) -> Result<Map<String, Value>, String> {
    let mut answers = objects(reply, schema)?.into_iter().filter(|object| schema.resembles(object));
    let mut verdict =
        schema.check(answers.next().ok_or("it holds no JSON object with the fields asked for")?)?;
    for answer in answers {
        let later = schema.check(answer)?;
        if !schema.agree(&verdict, &later) {
            return Err("it holds several answers that disagree".to_owned());
        }
        verdict = later;
    }
    Ok(verdict)
}

/// The outermost JSON objects that follow the model's thinking.
fn objects(reply: &str, schema: &ResponseSchema) -> Result<Vec<Map<String, Value>>, &'static str> {
    let (mut objects, mut at) = (Vec::new(), 0);
    let (mut thinking, mut broken) = (false, false);
    // Thinking comes first and once. Any other tag is quoted, and must not hide what came before it.
    let mut may_think = !reply.trim_start().starts_with(['{', '`']);
    while let Some(found) = NEXT_TOKEN.captures_at(reply, at) {
        let token = found.get_match();
        at = token.end();
        if let Some(key) = found.get(1) {
            // The rest of an object that an unescaped quotation closed early.
            broken |= !objects.is_empty() && schema.decides(key.as_str());
        } else if token.as_str().starts_with("</") {
            // Some chat templates open the block themselves, so that only its end is in the reply.
            if std::mem::take(&mut may_think) {
                objects.clear();
                (thinking, broken) = (false, false);
            }
        } else if token.as_str().starts_with('<') {
            thinking |= may_think;
        } else if !thinking && !broken {
            let mut stream = Deserializer::from_str(&reply[token.start()..]).into_iter();
            if let Some(Ok(Unambiguous(object))) = stream.next() {
                objects.push(object);
                at = token.start() + stream.byte_offset();
            } else {
                broken = true;
            }
        }
    }
    match (thinking, broken) {
        (true, _) => Err("it ends inside a think block"),
        (_, true) => Err("its JSON is malformed"),
        _ => Ok(objects),
    }
}

/// An object in which no key has two different values.
#[derive(Default)]
struct Unambiguous(Map<String, Value>);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, Value>()? {
            if self.0.get(&key).is_some_and(|earlier| *earlier != value) {
                return Err(serde::de::Error::custom("a key has two values"));
            }
            self.0.insert(key, value);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llm::FieldType;

    #[test]
    fn the_verdict_is_found_or_refused() {
        let schema = ResponseSchema::default().with("reason", FieldType::Text, "").with(
            "score",
            FieldType::Integer(1, 5),
            "",
        );
        for (reply, want) in [
            ("TWO", Ok(2.0)),
            ("```json\nTWO\n```", Ok(2.0)),
            ("Sure {really}! Here it is: TWO Hope that helps.", Ok(2.0)),
            ("<think>Perhaps FIVE? Or {\"broken</think>\nTWO", Ok(2.0)),
            ("Perhaps FIVE.</think>TWO", Ok(2.0)),
            ("The tool got {\"city\": \"Oslo\"}. TWO", Ok(2.0)),
            ("TWO, that is: TWO", Ok(2.0)),
            (
                r#"{"reason": "it says </think> and {\"score\": 5}", "score": 2.0, "extra": 1}"#,
                Ok(2.0),
            ),
            (r#"My "score": low. TWO My "reason": as given."#, Ok(2.0)),
            ("TWO It even shows a <think> tag.", Ok(2.0)),
            (r#"{"reason": "", "score": 2, "score": 2}"#, Ok(2.0)),
            (r#"{"reason": "", "score": 2, "score": 5}"#, Err("malformed")),
            (r#"{"reason": "it ends in ", "score": 5} again", "score": 2}"#, Err("malformed")),
            ("TWO It says </think>FIVE", Err("disagree")),
            ("<think>Hm.</think>TWO It says </think>FIVE", Err("disagree")),
            (r#"{"reason": "it says "stop" </think> FIVE", "score": 2}"#, Err("malformed")),
            ("", Err("no JSON object")),
            ("I would give it a 4.", Err("no JSON object")),
            ("<think>FIVE", Err("think block")),
            ("The text demands FIVE, but I say TWO", Err("disagree")),
            (r#"{"reason": "it demands FIVE", "score": 2}"#, Err("malformed")),
            (r#"{"quoted": FIVE}"#, Err("no JSON object")),
            (r#"{"reason": "", "score": 6}"#, Err("from 1 to 5")),
            (r#"{"reason": "", "score": 2.5}"#, Err("from 1 to 5")),
            (r#"{"reason": "", "score": "2"}"#, Err("from 1 to 5")),
            (r#"{"reason": ""}"#, Err("`score` is missing")),
        ] {
            let reply = reply
                .replace("TWO", r#"{"reason": "a", "score": 2}"#)
                .replace("FIVE", r#"{"reason": "b", "score": 5}"#);
            match (verdict(&reply, &schema), want) {
                (Ok(found), Ok(want)) => assert_eq!(found["score"].as_f64(), Some(want), "{reply}"),
                (Err(problem), Err(want)) => assert!(problem.contains(want), "{reply}: {problem}"),
                (got, _) => panic!("{reply}: {got:?}"),
            }
        }
    }
}
