//! What an evaluation ends in: a score, or the reason why there is none.

use std::borrow::Cow;
use std::collections::BTreeMap;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray};

use crate::otlp::{EVAL_PREFIX, SpanId};
use crate::util::memory::allowance::{self, TooLarge};

/// The attribute of a scored root that says whether any evaluation of its case failed.
pub(crate) const FAILED: &str = "eval.failed";
/// The suffixes of a score's attributes, `eval.NAME.FIELD`.
pub(crate) const FIELDS: [&str; 4] = ["score", "label", "explanation", "error"];

/// The two parts of an attribute's key, if it is `eval.NAME.FIELD`.
pub(crate) fn name_and_field(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix(EVAL_PREFIX)?.rsplit_once('.').filter(|(_, field)| FIELDS.contains(field))
}

/// How an evaluation ended.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    Display,
    EnumCount,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// The result is what was wanted.
    Pass,
    /// The result is not what was wanted.
    Fail,
    /// There is a result, but nothing says whether it is good.
    Measured,
    /// The evaluator did not run, or had nothing to go on.
    Skipped,
    /// The evaluator ran and broke.
    Error,
}

/// Why an evaluation has no score.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    Display,
    EnumCount,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// No span matched `when`.
    Filtered,
    /// The trace is outside the `sample`.
    SampledOut,
    /// A score named in `requires` did not pass.
    RequirementFailed,
    /// The trace does not carry a field that the evaluator reads.
    MissingInput,
    /// Spans of the trace are missing.
    PartialTrace,
    /// The judge's budget did not allow for this case.
    Budget,
    /// The queue of evaluations was full.
    Overload,
    /// evalcol stopped before the result came.
    Shutdown,
    /// The result did not come in time.
    Timeout,
    /// The judge failed, refused or gave no valid verdict.
    JudgeError,
    /// A field has a type, or the tree a depth, that the evaluator cannot work with.
    InvalidInput,
    /// The evaluator's own code failed.
    EvaluatorError,
    /// What the evaluator reads would take more memory than one case may have.
    TooLarge,
}

impl Reason {
    /// Whether this is a skip or an error.
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Timeout | Self::JudgeError | Self::InvalidInput | Self::EvaluatorError => {
                Outcome::Error
            }
            _ => Outcome::Skipped,
        }
    }

    /// This reason with a detail, which must not quote message text.
    pub fn because(self, detail: impl Into<Cow<'static, str>>) -> Unscored {
        Unscored { reason: self, detail: Some(detail.into()) }
    }
}

/// A skip or an error.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub struct Unscored {
    /// The cause, as counted in metrics.
    pub reason: Reason,
    /// The detail, for people.
    pub detail: Option<Cow<'static, str>>,
}

impl From<Reason> for Unscored {
    fn from(reason: Reason) -> Self {
        Self { reason, detail: None }
    }
}

impl From<TooLarge> for Unscored {
    fn from(_: TooLarge) -> Self {
        Reason::TooLarge.because(format!(
            "what it reads takes more than the {} MiB that `limits.memory_mib` allows one case",
            allowance::limit() >> 20
        ))
    }
}

/// What produced a score.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Deserialize,
    Serialize,
    Display,
    IntoStaticStr,
    EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// A deterministic check.
    #[default]
    Code,
    /// A model.
    Llm,
    /// A person.
    Human,
}

/// Which results are good.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Deserialize,
    Serialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    /// `true` and higher numbers are better.
    #[default]
    Maximize,
    /// `false` and lower numbers are better.
    Minimize,
    /// Results neither pass nor fail.
    Neutral,
}

/// The result itself.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
pub enum ScoreValue {
    /// An assertion.
    Bool(bool),
    /// A finite number.
    Number(f64),
    /// A class.
    Label(Box<str>),
}

/// One result of an evaluator.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub struct Score {
    /// The result.
    pub value: ScoreValue,
    /// What a classifier's choices say about its label.
    pub rank: Option<Rank>,
    /// Why, for people.
    pub explanation: Option<Cow<'static, str>>,
    /// The span that the explanation blames.
    pub culprit: Option<SpanId>,
    /// Anything else that the evaluator reports, such as a judge's model.
    pub metadata: Option<Box<Map<String, Value>>>,
}

/// How a label ranks among a classifier's choices.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
pub struct Rank {
    /// The label's score.
    pub score: f64,
    /// Whether no choice scores higher.
    pub highest: bool,
    /// Whether no choice scores lower.
    pub lowest: bool,
}

impl Score {
    /// Adds the explanation.
    #[must_use]
    pub fn because(mut self, explanation: impl Into<Cow<'static, str>>) -> Self {
        self.explanation = Some(explanation.into());
        self
    }

    /// Marks the offending span.
    #[must_use]
    pub fn blaming(mut self, span: SpanId) -> Self {
        self.culprit = Some(span);
        self
    }

    /// The result as a number: a boolean is 1 or 0, and a label has the score of its choice.
    pub fn number(&self) -> Option<f64> {
        match self.value {
            ScoreValue::Bool(boolean) => Some(f64::from(boolean)),
            ScoreValue::Number(number) => Some(number),
            ScoreValue::Label(_) => self.rank.map(|rank| rank.score),
        }
    }
}

impl From<ScoreValue> for Score {
    fn from(value: ScoreValue) -> Self {
        Self { value, rank: None, explanation: None, culprit: None, metadata: None }
    }
}

impl From<bool> for Score {
    fn from(boolean: bool) -> Self {
        ScoreValue::Bool(boolean).into()
    }
}

impl From<f64> for Score {
    fn from(number: f64) -> Self {
        ScoreValue::Number(number).into()
    }
}

/// What the config fixes about every score of one name.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct ScoreSpec {
    /// The name, unique within a config.
    pub name: String,
    /// What produces it.
    pub kind: Kind,
    /// Which results are good.
    pub direction: Direction,
    /// The number at which it passes.
    pub threshold: Option<f64>,
}

impl<'de> Deserialize<'de> for &'static ScoreSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ScoreSpec::deserialize(deserializer).map(ScoreSpec::intern)
    }
}

impl ScoreSpec {
    /// The process's one copy of this spec, which is never freed. Only configs make specs, so they are few.
    ///
    /// Every evaluation refers to a spec. With an `Arc`, threads would contend for its reference
    /// count.
    pub fn intern(self) -> &'static Self {
        static BY_NAME: Mutex<BTreeMap<&str, Vec<&ScoreSpec>>> = Mutex::new(BTreeMap::new());
        let mut by_name = BY_NAME.lock();
        let mut same_name = by_name.get(&*self.name).into_iter().flatten();
        same_name.find(|known| ***known == self).copied().unwrap_or_else(|| {
            let spec = &*Box::leak(Box::new(self));
            by_name.entry(&spec.name).or_default().push(spec);
            spec
        })
    }

    /// Whether `score` passes, fails or is only measured.
    pub fn grade(&self, score: &Score) -> Outcome {
        let higher_is_better = match self.direction {
            Direction::Maximize => true,
            Direction::Minimize => false,
            Direction::Neutral => return Outcome::Measured,
        };
        let passed = match (&score.value, score.number().zip(self.threshold), score.rank) {
            (ScoreValue::Bool(boolean), ..) => *boolean == higher_is_better,
            (_, Some((number, threshold)), _) if higher_is_better => number >= threshold,
            (_, Some((number, threshold)), _) => number <= threshold,
            (_, None, Some(rank)) if higher_is_better => rank.highest,
            (_, None, Some(rank)) => rank.lowest,
            (_, None, None) => return Outcome::Measured,
        };
        if passed { Outcome::Pass } else { Outcome::Fail }
    }
}

/// One named score of one span, or the lack of it.
#[derive(Debug, Clone, PartialEq)]
pub struct Evaluation {
    /// The score's name and meaning.
    pub spec: &'static ScoreSpec,
    /// The evaluated span: the root, unless the evaluator's scope is `span`.
    pub span_id: SpanId,
    /// How many cases this stands for: the inverse of its chance of being sampled, or 0 if it was
    /// not sampled.
    pub weight: f64,
    /// The score, or why there is none.
    pub result: Result<Score, Unscored>,
}

impl Evaluation {
    /// How the evaluation ended.
    pub fn outcome(&self) -> Outcome {
        match &self.result {
            Ok(score) => self.spec.grade(score),
            Err(unscored) => unscored.reason.outcome(),
        }
    }

    /// The class if the result is one, else `pass` or `fail` if there is a verdict.
    pub fn label(&self) -> Option<&str> {
        match (&self.result.as_ref().ok()?.value, self.outcome()) {
            (ScoreValue::Label(label), _) => Some(label),
            (_, verdict @ (Outcome::Pass | Outcome::Fail)) => Some(verdict.into()),
            _ => None,
        }
    }

    /// The score's explanation, or the detail of a skip or an error.
    pub fn explanation(&self) -> Option<&str> {
        match &self.result {
            Ok(score) => score.explanation.as_deref(),
            Err(unscored) => unscored.detail.as_deref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Direction::{Maximize, Minimize, Neutral};
    use super::Outcome::{Fail, Measured, Pass};
    use super::*;

    #[test]
    fn direction_and_threshold_decide_the_verdict() {
        let label = |rank| Score { rank, ..ScoreValue::Label("a".into()).into() };
        let top = Some(Rank { score: 1.0, highest: true, lowest: false });
        for (case, score, direction, threshold, want) in [
            ("true", true.into(), Maximize, None, Pass),
            ("true is bad", true.into(), Minimize, None, Fail),
            ("neutral", false.into(), Neutral, None, Measured),
            ("a bare number", 0.2.into(), Maximize, None, Measured),
            ("on the threshold", 0.5.into(), Maximize, Some(0.5), Pass),
            ("under it", 0.4.into(), Maximize, Some(0.5), Fail),
            ("under it is good", 0.4.into(), Minimize, Some(0.5), Pass),
            ("a bare label", label(None), Maximize, Some(0.5), Measured),
            ("the best label", label(top), Maximize, None, Pass),
            ("the worst label", label(top), Minimize, None, Fail),
        ] {
            assert_eq!(
                ScoreSpec { direction, threshold, ..ScoreSpec::default() }.grade(&score),
                want,
                "{case}"
            );
        }
    }
}
