//! The messages of `proto/evalcol/v1/evaluator.proto`, and their JSON form.
//!
//! Invariant: these are written out so that building needs no protoc; a test holds them to the file.

use serde::Deserialize;
use serde_json::Value;

use crate::evaluator::Results;
use crate::model::score::{Reason, Score, ScoreValue, Unscored};
use crate::otlp::{Signal, json};

pub(super) const METHOD: &str = "/evalcol.v1.EvaluatorService/Evaluate";

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct EvaluateRequest {
    #[prost(string, tag = "1")]
    pub evaluator: String,
    #[prost(string, tag = "2")]
    pub arguments: String,
    #[prost(string, tag = "3")]
    pub case: String,
    #[prost(string, tag = "4")]
    pub inputs: String,
    #[prost(string, tag = "5")]
    pub case_name: String,
    #[prost(string, tag = "6")]
    pub trace_id: String,
    #[prost(string, tag = "7")]
    pub span_id: String,
    #[prost(bytes = "vec", optional, tag = "8")]
    pub spans: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, prost::Message, Deserialize)]
pub(super) struct EvaluateResponse {
    #[prost(message, repeated, tag = "1")]
    pub results: Vec<NamedResult>,
}

/// The file's `Result`.
#[derive(Clone, PartialEq, prost::Message, Deserialize)]
#[serde(try_from = "JsonResult")]
pub(super) struct NamedResult {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(oneof = "Outcome", tags = "2, 3, 4, 5, 6")]
    pub outcome: Option<Outcome>,
    #[prost(string, tag = "7")]
    pub reason: String,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Outcome {
    #[prost(bool, tag = "2")]
    Boolean(bool),
    #[prost(double, tag = "3")]
    Number(f64),
    #[prost(string, tag = "4")]
    Label(String),
    #[prost(string, tag = "5")]
    Skip(String),
    #[prost(string, tag = "6")]
    Error(String),
}

/// A result as JSON, where `null` is as good as absent.
#[derive(Deserialize)]
struct JsonResult {
    name: Option<String>,
    boolean: Option<bool>,
    number: Option<f64>,
    label: Option<String>,
    skip: Option<String>,
    error: Option<String>,
    reason: Option<String>,
}

const OUTCOMES: &str =
    "a result needs exactly one of `boolean`, `number`, `label`, `skip` and `error`";

impl TryFrom<JsonResult> for NamedResult {
    type Error = &'static str;

    fn try_from(json: JsonResult) -> Result<Self, Self::Error> {
        let given = [
            json.boolean.map(Outcome::Boolean),
            json.number.map(Outcome::Number),
            json.label.map(Outcome::Label),
            json.skip.map(Outcome::Skip),
            json.error.map(Outcome::Error),
        ];
        let mut given = given.into_iter().flatten();
        let (outcome @ Some(_), None) = (given.next(), given.next()) else { return Err(OUTCOMES) };
        let (name, reason) = (json.name.unwrap_or_default(), json.reason.unwrap_or_default());
        Ok(Self { name, outcome, reason })
    }
}

impl EvaluateRequest {
    /// The body of a call over HTTP.
    pub(super) fn to_json(&self) -> Vec<u8> {
        let Self { arguments, case, inputs, trace_id, span_id, .. } = self;
        let [evaluator, case_name] = [&*self.evaluator, &*self.case_name].map(Value::from);
        let mut body = format!(
            r#"{{"evaluator":{evaluator},"arguments":{arguments},"case":{case},"inputs":{inputs},"case_name":{case_name},"trace_id":"{trace_id}","span_id":"{span_id}""#
        )
        .into_bytes();
        if let Some(spans) = &self.spans {
            body.extend_from_slice(br#","spans":"#);
            json::from_wire(Signal::Traces, spans, &mut body);
        }
        body.push(b'}');
        body
    }
}

impl EvaluateResponse {
    /// A result for each of `names`, or the only one if there are no names.
    pub(super) fn into_results(self, names: &[String]) -> Result<Results, Unscored> {
        let named = |name: &String| self.results.iter().find(|result| result.name == *name);
        match (self.results.as_slice(), names) {
            ([], _) => Err(Reason::MissingInput.because("the server gave no result")),
            ([only], []) => Ok(vec![only.score()]),
            ([only], _) if only.name.is_empty() && only.score().is_err() => {
                Ok(vec![only.score(); names.len()])
            }
            (given, _) if names.iter().all(|name| named(name).is_none()) => {
                let given: Vec<_> = given.iter().take(20).map(|it| it.name.as_str()).collect();
                let detail = format!("the server's results are {given:?}; list them in `results`");
                Err(Reason::EvaluatorError.because(detail))
            }
            _ => {
                let absent =
                    || Err(Reason::MissingInput.because("the server left this result out"));
                Ok(names
                    .iter()
                    .map(|name| named(name).map_or_else(absent, NamedResult::score))
                    .collect())
            }
        }
    }
}

impl NamedResult {
    fn score(&self) -> Result<Score, Unscored> {
        let value = match self.outcome.clone() {
            Some(Outcome::Boolean(boolean)) => ScoreValue::Bool(boolean),
            Some(Outcome::Number(number)) => ScoreValue::Number(number),
            Some(Outcome::Label(label)) => ScoreValue::Label(label.into()),
            Some(Outcome::Skip(why)) => return Err(Reason::MissingInput.because(why)),
            Some(Outcome::Error(why)) => return Err(Reason::EvaluatorError.because(why)),
            None => return Err(Reason::EvaluatorError.because(OUTCOMES)),
        };
        let explanation = (!self.reason.is_empty()).then(|| self.reason.clone().into());
        Ok(Score { explanation, ..value.into() })
    }
}
