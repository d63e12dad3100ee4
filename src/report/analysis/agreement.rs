//! The `Agreement` report evaluator, which compares a judge's results with human labels.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::confusion::{matrix, pairs};
use super::{Analysis, Finding, Observations, ReportEvaluator, Subject};
use crate::model::score::{Evaluation, Outcome, Score, ScoreValue};
use crate::model::value;

const MAX_DISAGREEMENTS: usize = 100;

/// Compares a score with people's labels in metadata: accuracy, Cohen's kappa, a confusion matrix,
/// precision and recall by class, and the traces on which they disagree.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Agreement {
    /// The score to check.
    score_key: String,
    /// The metadata key of the person's label: one of the judge's labels, `pass` or `fail`, or a boolean.
    #[serde(default = "label_key")]
    label_key: String,
    /// The heading; by default the score's name and "agreement".
    title: Option<String>,
}

fn label_key() -> String {
    "label".into()
}

impl ReportEvaluator for Agreement {
    fn scores(&self) -> Vec<&str> {
        vec![&self.score_key]
    }

    fn observe(&self, subject: &Subject<'_>, seen: &mut Observations) {
        if let Some(label) = subject.case().metadata().get(&self.label_key)
            && let Some(evaluation) = subject.evaluation(&self.score_key)
            && let Some((person, judge)) = classes(label, evaluation)
            && let Some(mut group) = seen.count(&[&person, &judge])
            && person != judge
        {
            group.cite(subject.case().root().trace_id());
        }
    }

    fn analyse(&self, seen: &Observations) -> Vec<Analysis> {
        let title = self.title.clone().unwrap_or_else(|| format!("{} agreement", self.score_key));
        let mut classes = BTreeMap::<&str, ClassCounts>::new();
        for (person, judge, count) in pairs(seen) {
            let count = count as f64;
            classes.entry(person).or_default().by_people += count;
            let class = classes.entry(judge).or_default();
            class.by_judge += count;
            class.by_both += if person == judge { count } else { 0.0 };
        }
        let sum = |part: fn(&ClassCounts) -> f64| classes.values().map(part).sum::<f64>();
        let (cases, agreed) = (sum(|class| class.by_people), sum(|class| class.by_both));
        let by_chance = sum(|class| class.by_people * class.by_judge);
        let kappa = ratio(agreed * cases - by_chance, cases * cases - by_chance);
        let by_class = classes.iter().map(|(name, class)| {
            let precision = ratio(class.by_both, class.by_judge);
            let recall = ratio(class.by_both, class.by_people);
            vec![json!(name), json!(precision), json!(recall), json!(class.by_people as u64)]
        });
        let by_class = table(["class", "precision", "recall", "labelled"], by_class);
        let disagreements = seen.iter().flat_map(|(key, group)| {
            group
                .traces
                .iter()
                .map(move |id| vec![json!(id), json!(key.first()), json!(key.last())])
        });
        let disagreements: Vec<_> = disagreements.take(MAX_DISAGREEMENTS).collect();
        let (shown, all) = (disagreements.len() as f64, cases - agreed);
        let note = (shown < all).then(|| format!("The first {shown} of {all}."));
        let disagreements = table(["trace", "person", "judge"], disagreements.into_iter());
        let Self { score_key, label_key, .. } = self;
        let advice = (cases == 0.0).then(|| {
            format!(
                "No case has both a result of `{score_key}` and the metadata key `{label_key}`."
            )
        });
        vec![
            Analysis::scalar(format!("{title}: accuracy"), ratio(agreed, cases)).noting(advice),
            Analysis::scalar(format!("{title}: Cohen's kappa"), kappa),
            matrix(&title, seen),
            Analysis::new(format!("{title}: by class"), by_class),
            Analysis::new(format!("{title}: disagreements"), disagreements).noting(note),
        ]
    }
}

/// How many cases were put in one class.
#[derive(Default)]
struct ClassCounts {
    by_people: f64,
    by_judge: f64,
    by_both: f64,
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

fn table<const N: usize>(columns: [&str; N], rows: impl Iterator<Item = Vec<Value>>) -> Finding {
    Finding::Table { columns: columns.map(String::from).into(), rows: rows.collect() }
}

/// The class that the person gave and the class that the judge gave, in a form that can be
/// compared.
fn classes(label: &Value, evaluation: &Evaluation) -> Option<(String, String)> {
    let score = evaluation.result.as_ref().ok()?;
    let label_text = value::text(label).trim().to_lowercase();
    if label.is_null() || label_text.is_empty() {
        return None;
    }
    let class = |score: &Score| match (evaluation.spec.grade(score), &score.value) {
        (Outcome::Measured, ScoreValue::Bool(boolean)) => boolean.to_string(),
        (Outcome::Measured, ScoreValue::Number(number)) => number.to_string(),
        (Outcome::Measured, ScoreValue::Label(label)) => label.trim().to_lowercase(),
        (verdict, _) => verdict.to_string(),
    };
    let is_verdict = matches!(label_text.as_str(), "pass" | "fail");
    // A person's boolean or number answers the judge's question, and is graded as the judge's is.
    let answer: Option<Score> = match (&score.value, label_text.as_str()) {
        (ScoreValue::Label(label), _) if !is_verdict => {
            let judge = label.trim().to_lowercase();
            match label_text.parse::<bool>() {
                Ok(boolean) if score.rank.is_some() && judge.parse::<bool>().is_err() => {
                    Some(boolean.into())
                }
                _ => return Some((label_text, judge)),
            }
        }
        (_, "true" | "yes") | (ScoreValue::Bool(_), "1" | "1.0") => Some(true.into()),
        (_, "false" | "no") | (ScoreValue::Bool(_), "0" | "0.0") => Some(false.into()),
        (_, number) => number.parse::<f64>().ok().map(Score::from),
    };
    Some((answer.as_ref().map_or(label_text, class), class(score)))
}
