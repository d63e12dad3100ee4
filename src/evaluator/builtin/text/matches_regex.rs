//! `MatchesRegex`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::evaluator::{Evaluator, Input, Profile, Reply, ResultNames, StaticExplanation};
use crate::model::score::Unscored;
use crate::model::value;
use crate::model::value::unparsed::Unparsed;
use crate::query::Pattern;

/// Passes if a regular expression occurs anywhere in the output. An output that is not text is searched as JSON.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MatchesRegex {
    /// The regular expression, in Python's syntax, without lookaround and backreferences.
    pattern: Pattern,
    #[serde(skip)]
    explanation: StaticExplanation,
    /// Phoenix's word for `evaluation_name`.
    name: Option<String>,
    /// Whether a result of `false` is explained.
    #[serde(default = "crate::config::yes")]
    include_explanation: bool,
}

impl Evaluator for MatchesRegex {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let matches = |text: &str| self.pattern.regex().is_match(text.as_bytes());
        let found = match input.oversized_output() {
            Some(Unparsed::Text(text)) => matches(text),
            Some(Unparsed::Json(collection)) => matches(&collection.text()),
            None => matches(&value::text(&*input.get("output")?)),
        };
        if found || !self.include_explanation {
            return Ok(found.into());
        }
        Ok(self
            .explanation
            .failure(|| format!("nothing in the output matches {}", self.pattern.source())))
    }

    fn profile(&self) -> Profile {
        let results = self.name.clone().map(|name| ResultNames::Exact(vec![name]));
        Profile { results: results.unwrap_or_default(), ..Profile::of_fields(&["output"]) }
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer, engine, verdict};

    #[test]
    fn the_pattern_may_occur_anywhere() {
        for (arguments, output, want) in [
            (r"'#\d{5,}'", r#""see #12345.""#, "pass"),
            (r"'#\d{5,}'", r#"{"order": ["é #12345"]}"#, "pass"),
            (r"'#\d{5,}'", r#""see #1234""#, r"fail: nothing in the output matches #\d{5,}"),
            ("{pattern: x, include_explanation: false}", r#""y""#, "fail"),
            ("done$", r#""all done\n""#, "pass"),
        ] {
            assert_eq!(verdict(&format!("MatchesRegex: {arguments}"), &answer(output)), want);
        }
    }

    #[test]
    fn name_names_the_score() {
        assert_eq!(engine("MatchesRegex: {pattern: x, name: has_x}").specs()[0].name, "has_x");
    }
}
