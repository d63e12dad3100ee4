//! Scores that people give: the top-level `feedback`.

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Engine;
use super::load::{SCORE_NAME_RULE, is_score_name};
use crate::config::{ConfigError, Located, Node};
use crate::model::case::feedback;
use crate::model::score::{
    Direction, Evaluation, Kind, Rank, Reason, Score, ScoreSpec, ScoreValue, Unscored,
};
use crate::model::shipment::{ScoredCase, Stage};
use crate::model::trace::Trace;
use crate::otlp::{AnyValue, Request, Span};
use crate::util::clock::Time;

/// The name of a `gen_ai.evaluation.result` event that becomes a score, or that name with settings.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(inline, !try_from, untagged)]
pub(crate) enum FeedbackEntry {
    /// The name alone.
    Name(String),
    /// The name with settings.
    Settings(FeedbackSettings),
}

/// How the events of one name are graded.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(crate) struct FeedbackSettings {
    /// The event's `gen_ai.evaluation.name`, which is also the score's.
    name: String,
    /// Which numbers are good.
    #[serde(default)]
    direction: Direction,
    /// The number at which it passes. Without one, a number is only measured.
    threshold: Option<f64>,
    /// Labels that pass, besides `pass`, `thumbs_up`, `up`, `positive`, `good` and `correct`.
    #[serde(default)]
    pass: Vec<String>,
    /// Labels that fail, besides `fail`, `thumbs_down`, `down`, `negative`, `bad` and `incorrect`.
    #[serde(default)]
    fail: Vec<String>,
}

const PASSING: [&str; 6] = ["pass", "thumbs_up", "up", "positive", "good", "correct"];
const FAILING: [&str; 6] = ["fail", "thumbs_down", "down", "negative", "bad", "incorrect"];

impl TryFrom<Node> for FeedbackEntry {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        match node.as_map() {
            Some(_) => node.deserialize().map(Self::Settings),
            None => node.deserialize().map(Self::Name),
        }
    }
}

/// Each listed name's score, and how it is graded.
pub(super) type FeedbackScores = HashMap<String, (&'static ScoreSpec, FeedbackSettings)>;

impl Engine {
    /// Adds a score of the kind `human` for each of `entries`.
    pub(crate) fn with_feedback(
        mut self,
        entries: &[Located<FeedbackEntry>],
    ) -> Result<Self, ConfigError> {
        for entry in entries {
            let settings = match entry.value.clone() {
                FeedbackEntry::Name(name) => FeedbackSettings { name, ..<_>::default() },
                FeedbackEntry::Settings(settings) => settings,
            };
            let FeedbackSettings { name, direction, threshold, .. } = settings.clone();
            if !is_score_name(&name) {
                return Err(entry.error(SCORE_NAME_RULE));
            }
            if self.specs.iter().any(|spec| spec.name == name) {
                return Err(entry.error(format!("another score is named `{name}` already")));
            }
            let spec = ScoreSpec { name, kind: Kind::Human, direction, threshold }.intern();
            self.specs.push(spec);
            self.feedback.insert(spec.name.clone(), (spec, settings));
        }
        Ok(self)
    }

    /// The events in `request` that are listed as feedback.
    pub(crate) fn feedback_in(&self, request: &Request) -> Vec<Span> {
        if self.feedback.is_empty() {
            return Vec::new();
        }
        feedback::events(request, |name| self.feedback.contains_key(name))
    }

    /// The score that `event` gives, if it is listed, as the late part of a case.
    pub(crate) fn score_feedback(&self, event: Span, time: Time) -> Option<ScoredCase> {
        let (spec, settings) = self.feedback.get(event.str(feedback::NAME)?)?;
        let (span_id, result) = (event.id(), settings.read(&event));
        let evaluations = vec![Evaluation { spec, span_id, weight: 1.0, result }];
        let trace = Trace::from_spans(vec![event])?.root_alone();
        Some(ScoredCase { trace, name: None, evaluations, stage: Stage::Late, time })
    }
}

impl FeedbackSettings {
    fn read(&self, event: &Span) -> Result<Score, Unscored> {
        if event.has_attribute("error.type") {
            return Err(Reason::EvaluatorError.because("the event has an `error.type`"));
        }
        let value = event.attribute("gen_ai.evaluation.score.value");
        let number = value.and_then(AnyValue::as_f64).filter(|number| number.is_finite());
        let label = event.str("gen_ai.evaluation.score.label").filter(|label| !label.is_empty());
        let score = match (label, label.and_then(|label| self.passes(label)), number, value) {
            (.., Some(number), _) if self.threshold.is_some() => number.into(),
            (Some(label), Some(passes), ..) => {
                let highest = passes == (self.direction != Direction::Minimize);
                // Against a threshold, only a number on its side of it gives the label's verdict.
                let on_its_side = |threshold: f64| match (passes, highest) {
                    (true, _) => threshold,
                    (false, true) => threshold + 1.0,
                    (false, false) => threshold - 1.0,
                };
                let score = self.threshold.map_or(number.unwrap_or(highest.into()), on_its_side);
                let rank = Some(Rank { score, highest, lowest: !highest });
                Score { rank, ..ScoreValue::Label(label.into()).into() }
            }
            (.., Some(AnyValue::Bool(boolean))) => boolean.into(),
            (.., Some(number), _) => number.into(),
            (Some(label), ..) => ScoreValue::Label(label.into()).into(),
            _ => return Err(Reason::InvalidInput.because("the event has no number and no label")),
        };
        Ok(Score {
            explanation: event.str("gen_ai.evaluation.explanation").map(|it| it.to_owned().into()),
            ..score
        })
    }

    fn passes(&self, label: &str) -> Option<bool> {
        let plain = |byte: u8| if b" -".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() };
        let is = |known: &str| known.bytes().map(plain).eq(label.trim().bytes().map(plain));
        let own = [(&self.pass, true), (&self.fail, false)];
        let own = own.into_iter().find(|(labels, _)| labels.iter().any(|known| is(known)));
        let usual = [(PASSING, true), (FAILING, false)];
        let usual = usual.into_iter().find(|(labels, _)| labels.iter().any(|known| is(known)));
        own.map(|(_, passes)| passes).or(usual.map(|(_, passes)| passes))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config;
    use crate::model::score::Outcome::{Error, Fail, Measured, Pass};
    use crate::testing::span;

    fn engine(yaml: &str) -> Result<Engine, ConfigError> {
        Engine::default().with_feedback(&config::from_str::<Vec<_>>(yaml)?)
    }

    #[test]
    fn a_label_or_a_number_with_a_threshold_gives_a_verdict() {
        let none = Value::Null;
        for (settings, label, value, want) in [
            ("f", "thumbs_down", &none, Fail),
            ("f", "Thumbs down", &none, Fail),
            ("f", "thumbs-up", &none, Pass),
            ("f", "PASS", &json!(1.0), Pass),
            ("f", "", &json!(0), Measured),
            ("f", "", &json!(false), Fail),
            ("f", "meh", &json!(3), Measured),
            ("f", "meh", &none, Measured),
            ("f", "", &none, Error),
            ("{name: f, fail: [meh, good]}", "good", &none, Fail),
            ("{name: f, direction: minimize}", "good", &none, Pass),
            ("{name: f, direction: minimize}", "bad", &none, Fail),
            ("{name: f, threshold: 4}", "good", &json!(3), Fail),
            ("{name: f, threshold: 4}", "", &json!(4), Pass),
            ("{name: f, threshold: 4}", "good", &none, Pass),
            ("{name: f, threshold: 4}", "bad", &none, Fail),
        ] {
            let event = span(1, 0)
                .attribute(feedback::NAME, "f")
                .attribute("gen_ai.evaluation.score.label", label)
                .attribute("gen_ai.evaluation.score.value", value.clone());
            let engine = engine(&format!("[{settings}]")).unwrap();
            let evaluation = &engine.score_feedback(event.build(), Time(1)).unwrap().evaluations[0];
            assert_eq!(evaluation.outcome(), want, "{settings} {label} {value}");
            assert_eq!(evaluation.spec.kind, Kind::Human);
        }
    }

    #[test]
    fn a_name_is_one_score() {
        assert!(engine("[a, {name: a}]").err().unwrap().to_string().contains("named `a` already"));
    }
}
