//! Evaluators in another process, behind the service in `proto/`.
//!
//! Invariant: trace content leaves only through [`disclosure::disclose`].
//! Invariant: nothing is sent until the reply is awaited, and a broken server gives errors, never verdicts.

mod config;
mod disclosure;
mod messages;
mod server;

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Map, Value, json};

pub(crate) use self::config::RemoteConfig;
use self::config::{CustomArguments, SHORT_FORM};
use self::messages::EvaluateRequest;
pub(crate) use self::server::RemoteServers;
use self::server::Server;
use crate::config::{ConfigError, Located, suggest};
use crate::evaluator::{Context, Evaluator, Input, Profile, Registry, Reply, ResultNames};
use crate::model::case::Case;
use crate::model::score::{Reason, Unscored};
use crate::model::value;
use crate::redact::Redaction;
use crate::util::memory::allowance;

pub(in crate::evaluator) fn register(registry: &mut Registry) {
    registry
        .add_with("Remote", |config: RemoteConfig, context| {
            Remote::new(&config, "", config.arguments.clone().into(), context)
        })
        .example(
            "endpoint: http://localhost:8088\nevaluator: RefundPolicy\narguments: {limit: 50}",
        );
}

impl Registry {
    /// Adds an evaluator called `name` that passes its arguments on to a server.
    pub(crate) fn add_remote(&mut self, name: &str, config: &RemoteConfig) {
        let (own_name, config) = (name.to_owned(), config.clone());
        self.add_with(name, move |CustomArguments(mut written), context| {
            let arguments = match written.remove(SHORT_FORM) {
                Some(_) if !config.arguments.is_empty() => {
                    let fix = "has `arguments` in `custom_evaluators`, so name this one too";
                    return Err(ConfigError::new(format!("`{own_name}` {fix}")));
                }
                Some(only) => json!([only]),
                None => config.arguments.clone().into_iter().chain(written).collect(),
            };
            Remote::new(&config, &own_name, arguments, context)
        });
    }
}

struct Remote {
    server: Arc<Server>,
    evaluator: String,
    arguments: String,
    /// `None` for all that are known.
    fields: Option<Vec<Located<String>>>,
    spans: bool,
    redaction: Redaction,
    results: Arc<[String]>,
}

impl Remote {
    fn new(
        config: &RemoteConfig,
        default_name: &str,
        arguments: Value,
        context: &Context,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            server: context.remotes.server(config)?,
            evaluator: config.evaluator.as_deref().unwrap_or(default_name).to_owned(),
            arguments: arguments.to_string(),
            fields: config.fields.clone(),
            spans: config.spans,
            redaction: config.redact.clone(),
            results: config.results.as_slice().into(),
        })
    }

    fn request(&self, input: &Input<'_>) -> Result<EvaluateRequest, Unscored> {
        if self.spans || !self.redaction.is_off() {
            input.allow_for_spans()?;
        }
        let content = input.redacted(&self.redaction, |input| {
            disclosure::disclose(input, self.fields.as_deref(), self.spans)
        })?;
        // The fields are copies. They are written as text, which is escaped again in the body.
        let copies = content.case.values().chain(content.inputs.values());
        allowance::take(copies.map(|it| value::footprint(it) + value::text_bytes(it)).sum())?;
        allowance::check()?;
        let text = |fields: Map<String, Value>| Value::from(fields).to_string();
        let root = input.case().root();
        Ok(EvaluateRequest {
            evaluator: self.evaluator.clone(),
            arguments: self.arguments.clone(),
            case: text(content.case),
            inputs: text(content.inputs),
            case_name: content.name,
            trace_id: root.trace_id().to_string(),
            span_id: root.id().to_string(),
            spans: content.spans,
        })
    }
}

impl Evaluator for Remote {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let answer = self.server.ask(&|| self.request(input))?;
        let names = Arc::clone(&self.results);
        let results = answer.map(move |answer| answer?.into_results(&names));
        Ok(Reply::Later { probability: 1.0, results: results.boxed() })
    }

    fn preview(&self, input: &Input<'_>) -> Option<Result<String, Unscored>> {
        let indented = |request: EvaluateRequest| {
            let json = serde_json::from_slice::<Value>(&request.to_json());
            let json = json.map_err(|error| Reason::EvaluatorError.because(error.to_string()))?;
            Ok(format!("{json:#}"))
        };
        Some(self.request(input).and_then(indented))
    }

    fn profile(&self) -> Profile {
        let listed = self.fields.iter().flatten();
        let unknown = listed.clone().filter(|name| !Case::FIELDS.contains(&name.as_str()));
        let unmapped = |name: &Located<String>| {
            let fix = suggest(name, Case::FIELDS);
            let problem = format!("`{}` is not in `input_mapping`, nor a field; {fix}", name.value);
            (name.value.clone(), name.error(problem))
        };
        let mut sends: Vec<_> = listed.clone().map(|name| name.as_str()).collect();
        sends.extend(self.fields.is_none().then_some("every field of the case"));
        sends.extend(self.spans.then_some("the spans with all their attributes"));
        sends.push("ids");
        Profile {
            results: match &*self.results {
                [] => ResultNames::One,
                names => ResultNames::Prefixed(names.to_vec()),
            },
            destination: Some(self.server.destination()),
            redaction: self.redaction.clone(),
            sends: Some(sends.join(", ")),
            inputs: listed.map(|name| Cow::Owned(name.value.clone())).collect(),
            must_be_mapped: unknown.map(unmapped).collect(),
            takes_any_input: true,
            ..Profile::default()
        }
    }
}

#[cfg(test)]
mod tests;
