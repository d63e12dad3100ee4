//! `PrecisionRecallFScore`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{output_and_expected, wrong_type};
use crate::config::ConfigError;
use crate::evaluator::{Context, Evaluator, Input, Profile, Reply, ResultNames};
use crate::model::score::{Reason, Unscored};
use crate::model::value;

/// Precision, recall and F-score of a list of labels against the expected list, item by item.
///
/// The results are `precision`, `recall` and `f1` (`f2`, `f0_5`), with `_micro` or `_weighted` for those averages. An `evaluation_name` goes in front.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PrecisionRecallFScore {
    /// How many times more recall counts than precision.
    #[serde(default = "one")]
    beta: f64,
    /// How classes are combined. Under `macro`, labels that are exactly 0 and 1 score class 1 alone.
    #[serde(default)]
    #[schemars(extend("default" = "macro"))]
    average: Average,
    /// What 0 divided by 0 gives.
    #[serde(default)]
    zero_division: f64,
    /// Scores only this class, which must occur.
    #[schemars(extend("type" = ["string", "integer", "null"]))]
    positive_label: Option<Value>,
}

fn one() -> f64 {
    1.0
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Average {
    #[default]
    Macro,
    Micro,
    Weighted,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label<'a> {
    Text(&'a str),
    Integer(i128),
}

impl<'a> Label<'a> {
    /// As in Phoenix, `true` and `1.0` are the label 1.
    fn of(value: &'a Value) -> Option<Self> {
        let whole =
            || value.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128);
        match value {
            Value::String(text) => Some(Self::Text(text)),
            Value::Bool(boolean) => Some(Self::Integer((*boolean).into())),
            Value::Number(number) => number.as_i128().or_else(whole).map(Self::Integer),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct ClassCounts {
    true_positives: f64,
    predicted: f64,
    expected: f64,
}

impl PrecisionRecallFScore {
    pub(super) fn validated(self, _: &Context) -> Result<Self, ConfigError> {
        if self.beta <= 0.0 {
            return Err(ConfigError::new("`beta` must be above 0"));
        }
        if self.positive_label.as_ref().is_some_and(|label| Label::of(label).is_none()) {
            return Err(ConfigError::new("`positive_label` must be text or an integer"));
        }
        Ok(self)
    }

    /// Precision, recall and F-score, averaged over the classes.
    fn scores(&self, classes: &IndexMap<Label<'_>, ClassCounts>) -> Result<[f64; 3], Unscored> {
        let is_binary =
            classes.len() == 2 && [0, 1].iter().all(|&n| classes.contains_key(&Label::Integer(n)));
        let implied = (is_binary && self.average == Average::Macro).then_some(Label::Integer(1));
        if let Some(positive) = self.positive_label.as_ref().and_then(Label::of).or(implied) {
            let absent = || Reason::InvalidInput.because("`positive_label` is in neither list");
            return classes.get(&positive).map(|&counts| self.of_class(counts)).ok_or_else(absent);
        }
        let total =
            |part: &dyn Fn(ClassCounts) -> f64| classes.values().copied().map(part).sum::<f64>();
        let items = total(&|class| class.expected);
        let mean = |weight: fn(ClassCounts) -> f64| {
            [0, 1, 2]
                .map(|at| total(&|class| self.of_class(class)[at] * weight(class)) / total(&weight))
        };
        Ok(match self.average {
            Average::Macro => mean(|_| 1.0),
            Average::Weighted => mean(|class| class.expected),
            Average::Micro => self.of_class(ClassCounts {
                true_positives: total(&|class| class.true_positives),
                predicted: items,
                expected: items,
            }),
        })
    }

    fn of_class(
        &self,
        ClassCounts { true_positives, predicted, expected }: ClassCounts,
    ) -> [f64; 3] {
        let divide = |numerator, denominator| {
            if denominator == 0.0 { self.zero_division } else { numerator / denominator }
        };
        let (precision, recall) =
            (divide(true_positives, predicted), divide(true_positives, expected));
        if precision == 0.0 && recall == 0.0 {
            return [0.0; 3];
        }
        let weight = self.beta * self.beta;
        [
            precision,
            recall,
            divide((1.0 + weight) * precision * recall, weight * precision + recall),
        ]
    }
}

fn labels<'a>(field: &str, list: &'a Value) -> Result<Vec<Label<'a>>, Unscored> {
    let labels = list.as_array().and_then(|items| items.iter().map(Label::of).collect());
    labels.ok_or_else(|| wrong_type(field, list, "a list of texts or integers"))
}

impl Evaluator for PrecisionRecallFScore {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let (output, expected) = output_and_expected(input)?;
        let opened = (value::parse_embedded(&output), value::parse_embedded(&expected));
        let output = labels("output", opened.0.as_ref().unwrap_or(&output))?;
        let expected = labels("expected", opened.1.as_ref().unwrap_or(&expected))?;
        if output.len() != expected.len() || output.is_empty() {
            return Err(Reason::InvalidInput.because(format!(
                "the lists must be equally long and not empty, but `output` has {} labels and `expected` {}",
                output.len(),
                expected.len()
            )));
        }
        let mut classes = IndexMap::<_, ClassCounts>::new();
        for (given, wanted) in output.into_iter().zip(expected) {
            classes.entry(given).or_default().predicted += 1.0;
            let class = classes.entry(wanted).or_default();
            class.expected += 1.0;
            class.true_positives += f64::from(given == wanted);
        }
        Ok(Reply::Several(self.scores(&classes)?.map(|score| Ok(score.into())).into()))
    }

    fn profile(&self) -> Profile {
        let suffix = match self.average {
            Average::Micro if self.positive_label.is_none() => "_micro",
            Average::Weighted if self.positive_label.is_none() => "_weighted",
            _ => "",
        };
        let f = format!("f{}", self.beta).replace('.', "_");
        let names = ["precision", "recall", &f].map(|name| [name, suffix].concat());
        let results = ResultNames::Prefixed(names.into());
        Profile { results, numeric: true, ..super::comparison_profile("array") }
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{answer_and_expected, engine, verdict};

    #[test]
    fn the_scores_are_those_of_phoenix() {
        let (given, wanted) = (r#"["a", "b", "b", "c"]"#, r#"["a", "a", "a", "b"]"#);
        for (arguments, output, expected, want) in [
            ("", given, wanted, "0.3333; 0.1111; 0.1667"),
            ("zero_division: 1", given, wanted, "0.3333; 0.4444; 0.1667"),
            ("average: micro", given, wanted, "0.25; 0.25; 0.25"),
            ("average: weighted", given, wanted, "0.75; 0.25; 0.375"),
            ("positive_label: a, beta: 2", given, wanted, "1; 0.3333; 0.3846"),
            ("", "[1, 1, true, 0]", r#""[1, 0, 1.0, 0]""#, "0.6667; 1; 0.8"),
            ("positive_label: z", given, wanted, "invalid_input: `positive_label` is in neither"),
            ("", "[1]", "[1, 0]", "invalid_input: the lists must be equally long"),
            ("", r#""a""#, wanted, "invalid_input: `output` is of type str"),
        ] {
            let entry = format!("PrecisionRecallFScore: {{{arguments}}}");
            let got = verdict(&entry, &answer_and_expected(output, expected));
            assert!(got.replace("measured ", "").starts_with(want), "{arguments}: {got}");
        }
    }

    #[test]
    fn names_follow_beta_and_the_average() {
        for (arguments, want) in [
            ("beta: 0.5, average: micro", "precision_micro recall_micro f0_5_micro"),
            ("beta: 2, average: micro, positive_label: a", "precision recall f2"),
            ("evaluation_name: tags", "tags_precision tags_recall tags_f1"),
        ] {
            let engine = engine(&format!("PrecisionRecallFScore: {{{arguments}}}"));
            let names: Vec<_> = engine.specs().iter().map(|spec| spec.name.as_str()).collect();
            assert_eq!(names.join(" "), want);
        }
    }
}
