//! ConfusionMatrixEvaluator, and the matrix that Agreement shares.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Analysis, Finding, Observations, ReportEvaluator, Subject};
use crate::model::score::ScoreValue;
use crate::model::value;

/// A matrix has a cell for each pair of classes, so it would be huge if the classes were free text.
const MAX_CLASSES: usize = 500;

/// Where a class is read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum ClassSource {
    Output,
    ExpectedOutput,
    Metadata,
    Labels,
}

/// Counts how often each expected class was predicted as each. A case that lacks either is left out.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// Where the predicted class is.
    #[schemars(extend("default" = "output"))]
    predicted_from: Option<ClassSource>,
    /// The metadata key, or the name of the score that gives the label.
    predicted_key: Option<String>,
    /// Where the true class is.
    #[schemars(extend("default" = "expected_output"))]
    expected_from: Option<ClassSource>,
    /// The metadata key, or the name of the score that gives the label.
    expected_key: Option<String>,
    /// The heading.
    #[schemars(extend("default" = "Confusion Matrix"))]
    title: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "Arguments")]
pub(super) struct ConfusionMatrix {
    expected: ClassReader,
    predicted: ClassReader,
    title: String,
}

impl JsonSchema for ConfusionMatrix {
    fn schema_name() -> Cow<'static, str> {
        "ConfusionMatrix".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Arguments::json_schema(generator)
    }
}

struct ClassReader {
    source: ClassSource,
    key: Option<String>,
}

impl TryFrom<Arguments> for ConfusionMatrix {
    type Error = String;

    fn try_from(given: Arguments) -> Result<Self, String> {
        let side = |name, source, key: Option<String>| match source {
            ClassSource::Labels if key.is_none() => {
                Err(format!("`{name}_from: labels` needs the score's name in `{name}_key`"))
            }
            _ => Ok(ClassReader { source, key }),
        };
        let expected = given.expected_from.unwrap_or(ClassSource::ExpectedOutput);
        let predicted = given.predicted_from.unwrap_or(ClassSource::Output);
        Ok(Self {
            expected: side("expected", expected, given.expected_key)?,
            predicted: side("predicted", predicted, given.predicted_key)?,
            title: given.title.unwrap_or_else(|| "Confusion Matrix".into()),
        })
    }
}

impl ClassReader {
    fn score(&self) -> Option<&str> {
        self.key.as_deref().filter(|_| self.source == ClassSource::Labels)
    }

    fn class<'a>(&self, subject: &Subject<'a>) -> Option<Cow<'a, str>> {
        let case = subject.case();
        let found = match (self.source, &self.key) {
            (ClassSource::Output, _) => case.output(),
            (ClassSource::ExpectedOutput, _) => case.expected_output(),
            (ClassSource::Metadata, Some(key)) => case.metadata().get(key),
            (ClassSource::Metadata, None) => {
                Some(case.metadata()).filter(|all| all.as_object().is_none_or(|it| !it.is_empty()))
            }
            (ClassSource::Labels, key) => {
                let ScoreValue::Label(label) = &subject.score(key.as_ref()?)?.value else {
                    return None;
                };
                return Some(Cow::Borrowed(label));
            }
        };
        found.filter(|found| !Value::is_null(found)).map(value::text)
    }
}

impl ReportEvaluator for ConfusionMatrix {
    fn scores(&self) -> Vec<&str> {
        [self.predicted.score(), self.expected.score()].into_iter().flatten().collect()
    }

    fn observe(&self, subject: &Subject<'_>, seen: &mut Observations) {
        if let Some(expected) = self.expected.class(subject)
            && let Some(predicted) = self.predicted.class(subject)
        {
            seen.count(&[&expected, &predicted]);
        }
    }

    fn analyse(&self, seen: &Observations) -> Vec<Analysis> {
        vec![matrix(&self.title, seen)]
    }
}

/// Each pair of an expected and a predicted class, with its number of cases.
pub(super) fn pairs(seen: &Observations) -> impl Iterator<Item = (&str, &str, u64)> + Clone {
    seen.iter().filter_map(|(key, group)| match key {
        [expected, predicted] => Some((expected.as_str(), predicted.as_str(), group.count)),
        _ => None,
    })
}

pub(super) fn matrix(title: &str, seen: &Observations) -> Analysis {
    let mut uses = BTreeMap::<&str, u64>::new();
    for (expected, predicted, count) in pairs(seen) {
        for class in [expected, predicted] {
            *uses.entry(class).or_default() += count;
        }
    }
    let mut classes: Vec<_> = uses.keys().copied().collect();
    classes.sort_by_key(|class| std::cmp::Reverse(uses[class]));
    classes.truncate(MAX_CLASSES);
    classes.sort_unstable();
    let mut matrix = vec![vec![0; classes.len()]; classes.len()];
    for (expected, predicted, count) in pairs(seen) {
        if let [Ok(row), Ok(column)] = [expected, predicted].map(|it| classes.binary_search(&it)) {
            matrix[row][column] = count;
        }
    }
    let note = (uses.len() > MAX_CLASSES).then(|| {
        format!("Only the {MAX_CLASSES} most common of {} classes are shown.", uses.len())
    });
    let class_labels = classes.into_iter().map(String::from).collect();
    Analysis::new(title, Finding::ConfusionMatrix { class_labels, matrix }).noting(note)
}
