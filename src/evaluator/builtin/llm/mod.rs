//! Evaluators that ask a language model. Each is a prompt and a schema; [`JudgeEvaluator`] runs them all.

mod classification;
mod g_eval;
mod input_source;
mod llm_judge;
mod prebuilt;
mod structured;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use futures_util::FutureExt;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use self::input_source::InputSource;
use crate::config::ConfigError;
use crate::evaluator::{Context, Evaluator, Input, Profile, Registry, Reply};
use crate::llm::{Judge, JudgeSpec, SampledCall, Template, Verdict};
use crate::model::score::{Kind, Rank, Reason, Score, ScoreValue, Unscored};
use crate::model::value;
use crate::model::value::unparsed::Unparsed;
use crate::util::memory::allowance;

pub(super) fn register(registry: &mut Registry) {
    registry
        .add_with("LLMJudge", llm_judge::build)
        .example("The answer is polite and promises no refund.");
    registry.add_with("GEval", g_eval::build).example(
        "criteria: How easy the answer is to act on.\nevaluation_steps:\n  - Find what the user must do next.\n  - Check that each step is concrete and in order.\nthreshold: 4",
    );
    registry
        .add_with("StructuredJudge", structured::build)
        .example("questions:\n  greets: The answer greets the customer.\n  cites_policy: The answer names the policy that it relies on.");
    registry.add_with("ClassificationEvaluator", classification::build).example(
        "name: tone\nprompt_template: \"What is the tone of this reply? <reply>{output}</reply>\"\nchoices: {friendly: 1, neutral: 0.5, rude: 0}",
    );
    prebuilt::register(registry);
}

/// An evaluator whose results are fields of a judge's verdict.
struct JudgeEvaluator {
    judge: Arc<Judge>,
    /// For each of the judge's fields, where it comes from unless it is mapped.
    sources: Vec<InputSource>,
    /// Whether an output that is too large to parse may be shown to the judge as JSON text.
    takes_output_as_text: bool,
    result_fields: Arc<[ResultField]>,
    profile: Profile,
}

/// How one result is read from a verdict.
#[derive(Default)]
struct ResultField {
    field: String,
    /// The field that explains it.
    explanation: Option<&'static str>,
    /// The rank of each label that has a score.
    ranks: IndexMap<String, Rank>,
}

impl JudgeEvaluator {
    fn new(
        context: &Context,
        spec: JudgeSpec,
        result_fields: Vec<ResultField>,
        profile: Profile,
    ) -> Result<Self, ConfigError> {
        let takes_output_as_text = spec.template.reads_no_structure();
        let judge = context.judges.register(spec)?;
        let profile = Profile {
            kind: Kind::Llm,
            ranks: result_fields
                .iter()
                .flat_map(|result_field| result_field.ranks.clone())
                .collect(),
            destination: Some(judge.destination()),
            redaction: judge.redaction().clone(),
            inputs: judge.fields().iter().cloned().map(Cow::Owned).collect(),
            ..profile
        };
        let sources = judge.fields().iter().map(|field| InputSource::usual_for(field)).collect();
        Ok(Self {
            judge,
            sources,
            takes_output_as_text,
            result_fields: result_fields.into(),
            profile,
        })
    }

    fn fields<'a>(&'a self, input: &Input<'a>) -> Result<Vec<(&'a str, Cow<'a, Value>)>, Unscored> {
        let fields = self.judge.fields().iter().zip(&self.sources);
        let read = |(name, source): (&'a String, &InputSource)| {
            let may_be_text = self.takes_output_as_text && name == "output";
            let value = match may_be_text.then(|| input.oversized_output()).flatten() {
                Some(Unparsed::Json(collection)) => Cow::Owned(collection.text().into()),
                _ => source.read(name, input)?,
            };
            // A field is written out in full, and joined to the template, before it is cut.
            let copied = if let Cow::Owned(copy) = &value { value::footprint(copy) } else { 0 };
            allowance::take(copied + value::text_bytes(&value))?;
            Ok((name.as_str(), value))
        };
        let fields = fields.map(read).collect();
        // A prompt that lacks an oversized part must not reach the budget or the cache.
        allowance::check()?;
        fields
    }

    /// Hands `read` the fields that the judge may see. Masking is left to the judge, which
    /// does it only for the cases that the budget admits.
    fn with_fields<T>(
        &self,
        input: &Input<'_>,
        read: impl FnOnce(&[(&str, Cow<'_, Value>)]) -> Result<T, Unscored>,
    ) -> Result<T, Unscored> {
        match self.judge.redaction() {
            redaction if redaction.drops_data() => {
                input.allow_for_spans()?;
                input.redacted(redaction, |input| read(&self.fields(input)?))
            }
            _ => read(&self.fields(input)?),
        }
    }
}

impl Evaluator for JudgeEvaluator {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let service = input.case().root().origin().service();
        let SampledCall { probability, cut, verdict } =
            self.with_fields(input, |fields| self.judge.ask(fields, service, input.draw()))?;
        let (result_fields, judge) = (Arc::clone(&self.result_fields), Arc::clone(&self.judge));
        let results = verdict.map(move |verdict| {
            let verdict = verdict?;
            Ok(result_fields
                .iter()
                .map(|result_field| result_field.score(&verdict, judge.model(), &cut))
                .collect())
        });
        Ok(Reply::Later { probability, results: results.boxed() })
    }

    fn preview(&self, input: &Input<'_>) -> Option<Result<String, Unscored>> {
        Some(
            self.with_fields(input, |fields| self.judge.prompt(fields))
                .map(|prompt| prompt.to_string()),
        )
    }

    fn profile(&self) -> Profile {
        Profile {
            runs_on_partial: self.sources.iter().all(|source| *source == InputSource::Field),
            ..self.profile.clone()
        }
    }
}

impl ResultField {
    fn score(
        &self,
        verdict: &Verdict,
        model: &str,
        cut: &[(String, usize)],
    ) -> Result<Score, Unscored> {
        let value =
            verdict.get(&self.field).and_then(|value| serde::Deserialize::deserialize(value).ok());
        let value: ScoreValue =
            value.ok_or_else(|| Reason::JudgeError.because("the cached verdict is damaged"))?;
        let rank = if let ScoreValue::Label(label) = &value {
            self.ranks.get(&**label).copied()
        } else {
            None
        };
        let mut explanation = self
            .explanation
            .and_then(|field| verdict.get(field)?.as_str())
            .unwrap_or_default()
            .to_owned();
        let mut metadata = Map::from_iter([("model".to_owned(), model.into())]);
        // Spans and events carry no metadata, so the explanation says it too.
        for (field, bytes) in cut {
            _ = write!(
                explanation,
                " [{field} was truncated: the judge did not see {bytes} bytes of it]"
            );
            metadata.entry("truncated").or_insert(Value::Null)[field] = (*bytes).into();
        }
        let explanation = Some(explanation.trim()).filter(|text| !text.is_empty());
        let explanation = explanation.map(|text| text.to_owned().into());
        Ok(Score { rank, explanation, metadata: Some(Box::new(metadata)), ..value.into() })
    }
}

/// The prompt of Pydantic Evals' judges: `instructions`, and the fields that were asked for in its order.
fn sections(instructions: &str, include_input: bool, include_expected_output: bool) -> Template {
    let sections = [
        (include_input, "Input", "input"),
        (true, "Output", "output"),
        (include_expected_output, "ExpectedOutput", "expected_output"),
    ];
    let included = sections.into_iter().filter(|(included, ..)| *included);
    included
        .fold(Template::default().with_system_text(instructions), |template, (_, tag, field)| {
            template.with_tagged_field(tag, field)
        })
}
