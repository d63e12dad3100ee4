//! The `langfuse` exporter: scores as Langfuse's scores.
//!
//! Invariant: there is no default host, so nothing reaches Langfuse Cloud unless the user named it.
//! Invariant: a score keeps its id and its timestamp, since Langfuse replaces one only if both match.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::StatusCode;
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::api::{self, Api, Headers, setting};
use super::{Annotation, Backend, Records, as_array, fingerprint};
use crate::config::{Environment, Secret};
use crate::exporter::Lane;
use crate::exporter::helper::lane::Sink;
use crate::model::score::ScoreValue;
use crate::net::client::Answer;
use crate::net::retry::{Failure, Fault};
use crate::otlp::Span;
use crate::otlp::response::ExportResponse;
use crate::report::timestamp;

/// Langfuse takes 1,000,000 bytes, and an array is a byte longer than its lines.
const MAX_BYTES: usize = 999_999;

backend_config! {
    /// Shows scores in [Langfuse](backends.md#langfuse). Spans need an `otlp_http` exporter beside it.
    struct Langfuse {
        /// The base URL, such as `https://cloud.langfuse.com`. By default `LANGFUSE_BASE_URL` or `LANGFUSE_HOST`.
        endpoint: Option<Secret>,
        /// The project's public key. By default `LANGFUSE_PUBLIC_KEY`.
        public_key: Option<Secret>,
        /// The project's secret key. By default `LANGFUSE_SECRET_KEY`.
        secret_key: Option<Secret>,
        /// The environment of scores whose trace names none. By default `LANGFUSE_TRACING_ENVIRONMENT`.
        environment: Option<String>,
    }
}

impl Langfuse {
    /// All headers, and the secret key if they hold it.
    fn credentials(&self, environment: Environment<'_>) -> (Headers, Option<Secret>) {
        let keys = api::key(&self.public_key, "LANGFUSE_PUBLIC_KEY", environment).zip(api::key(
            &self.secret_key,
            "LANGFUSE_SECRET_KEY",
            environment,
        ));
        let basic = keys.iter().map(|(public, secret)| {
            let value = Secret::composed([public.clone(), secret.clone()], |[public, secret]| {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{public}:{secret}")))
            });
            ("authorization".to_owned(), value)
        });
        (api::overlay(basic.collect(), &self.headers.0), keys.map(|(_, secret)| secret))
    }
}

impl Backend for Langfuse {
    fn all_headers(&self, environment: Environment<'_>) -> Result<Headers, String> {
        Ok(self.credentials(environment).0)
    }

    fn base(&self, environment: Environment<'_>) -> Result<Url, String> {
        let own = ("endpoint", self.endpoint.as_ref().map(Secret::expose));
        let found = setting(own, &["LANGFUSE_BASE_URL", "LANGFUSE_HOST"], environment).ok_or(
            "say where Langfuse is, in `endpoint` or LANGFUSE_BASE_URL: your own server, \
             or a region of the cloud such as https://cloud.langfuse.com",
        )?;
        api::base_url(found, &["/api/public/otel/v1/traces", "/api/public/otel", "/api/public"])
    }

    fn lanes(&self, environment: Environment<'_>) -> Result<Vec<Lane>, String> {
        let own = ("environment", self.environment.as_deref());
        let default = setting(own, &["LANGFUSE_TRACING_ENVIRONMENT"], environment);
        let default = default.map(|(source, name)| {
            environment_name(&name).ok_or(format!(
                "`{source}` must be at most 40 letters, digits, `-` and `_`, and not start with `langfuse`"
            ))
        });
        let default = default.transpose()?;
        let records = Records {
            lane_name: "scores",
            level: self.level,
            takes: |target| target.trace.is_some(),
            record: Arc::new(move |annotation| score(annotation, default.as_deref())),
        };
        let (headers, secret_key) = self.credentials(environment);
        let api = Api::new(self.base(environment)?, &headers, secret_key, &self.tls, self.timeout)?;
        Ok(vec![self.lane(
            records,
            LangfuseSink { api, uses_events: AtomicBool::new(false) },
            MAX_BYTES,
        )?])
    }

    fn missing_key(&self, environment: Environment<'_>) -> Option<&'static str> {
        let (headers, _) = self.credentials(environment);
        (!headers.contains_key("authorization")).then_some(
            "Langfuse needs `public_key` and `secret_key`, or LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY",
        )
    }
}

fn score(annotation: &Annotation<'_>, default_environment: Option<&str>) -> Value {
    let Annotation { target, evaluation, score, root, .. } = annotation;
    let (data_type, value) = match &score.value {
        ScoreValue::Bool(boolean) => ("BOOLEAN", json!(u8::from(*boolean))),
        ScoreValue::Number(number) => ("NUMERIC", json!(number)),
        ScoreValue::Label(label) => ("CATEGORICAL", json!(label)),
    };
    let mut metadata = annotation.metadata();
    metadata.insert("kind".into(), evaluation.spec.kind.to_string().into());
    metadata.extend(score.rank.map(|rank| ("score".into(), rank.score.into())));
    let (name, event) = (&evaluation.spec.name, annotation.event.as_deref().unwrap_or_default());
    let trace = target.trace.unwrap_or_default();
    json!({
        "id": fingerprint(&[&trace.0, &evaluation.span_id.0, name.as_bytes(), event.as_bytes()]),
        "timestamp": format!("{:.3}", timestamp(annotation.time)),
        "traceId": trace,
        "observationId": target.span,
        "name": name,
        "dataType": data_type,
        "value": value,
        "comment": annotation.explanation(),
        "metadata": metadata,
        "environment": environment_of(root).as_deref().or(default_environment),
    })
}

/// The environment that Langfuse files `span` under. Its views hide a score that is in another.
fn environment_of(span: &Span) -> Option<String> {
    let keys = ["langfuse.environment", "deployment.environment.name", "deployment.environment"];
    let mut names = keys.iter().flat_map(|key| [span.str(key), span.origin().resource().str(key)]);
    environment_name(names.find_map(|name| name.filter(|name| !name.is_empty()))?)
}

/// `name` in lower case, unless Langfuse would reject a score for it.
fn environment_name(name: &str) -> Option<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (name.len() <= 40 && name.bytes().all(is_allowed))
        .then(|| name.to_ascii_lowercase())
        .filter(|name| !name.starts_with("langfuse"))
}

/// A Langfuse server. A recent one takes an array of scores; an older one refuses that, and takes events.
struct LangfuseSink {
    api: Api,
    uses_events: AtomicBool,
}

/// The reply of either API to a request that may have been taken in part.
#[derive(Deserialize)]
struct Results {
    rejected: Option<u64>,
    errors: Vec<Rejection>,
}

#[derive(Deserialize)]
struct Rejection {
    status: Option<u16>,
    message: Option<String>,
    error: Option<Value>,
}

impl LangfuseSink {
    async fn post(&self, lines: &[u8], as_events: bool) -> Result<Answer, Failure> {
        if !as_events {
            return self.api.post("/api/public/scores", as_array("", lines, "")).await;
        }
        let scores = serde_json::Deserializer::from_slice(lines).into_iter().flatten();
        let body = json!({"batch": scores.map(event).collect::<Vec<_>>()});
        self.api.post("/api/public/ingestion", body.to_string().into()).await
    }

    fn read(&self, answer: &Answer, as_events: bool) -> Result<ExportResponse, Failure> {
        self.api.check(answer)?;
        if !as_events && answer.status != StatusCode::MULTI_STATUS {
            return Ok(ExportResponse::default());
        }
        let Results { rejected, errors } = serde_json::from_slice(&answer.body).map_err(|_| {
            Fault::Denied
                .because(format!("HTTP {} with a body that is not Langfuse's", answer.status))
        })?;
        let describe = |rejection: &Rejection| {
            let details = rejection.error.iter().map(Value::to_string);
            self.api.scrub(
                &rejection.message.iter().cloned().chain(details).collect::<Vec<_>>().join(": "),
            )
        };
        // Only events have a status each. The retry replaces the events that were accepted.
        if let Some(transient) =
            errors.iter().find(|it| as_events && matches!(it.status, Some(429 | 500..)))
        {
            return Err(Fault::Unavailable.because(describe(transient)));
        }
        let message = errors.first().map(describe).unwrap_or_default();
        Ok(ExportResponse { rejected: rejected.unwrap_or(errors.len() as u64), message })
    }
}

/// The event that creates or replaces `score`. Its own id must be new, or the event is taken for a repeat.
fn event(mut score: Map<String, Value>) -> Value {
    let id = format!("{:032x}", fastrand::u128(..));
    let id = format!("{}-{}-4{}-a{}-{}", &id[..8], &id[8..12], &id[13..16], &id[17..20], &id[20..]);
    json!({"type": "score-create", "id": id, "timestamp": score.remove("timestamp"), "body": score})
}

impl Sink for LangfuseSink {
    fn send(&self, lines: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        Box::pin(async move {
            let as_events = self.uses_events.load(Relaxed);
            let answer = self.post(&lines, as_events).await?;
            // A server may also be upgraded, and lose the older API.
            let may_want_other = match answer.status.as_u16() {
                400 => !as_events,
                404 | 405 | 410 => as_events,
                _ => false,
            };
            if may_want_other {
                match self.read(&self.post(&lines, !as_events).await?, !as_events) {
                    Err(Failure { fault: Fault::Denied | Fault::Rejected, .. }) => {}
                    result => {
                        return result.inspect(|_| self.uses_events.store(!as_events, Relaxed));
                    }
                }
            }
            self.read(&answer, as_events)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::span;

    #[test]
    fn the_config_wins_over_the_sdks_variables_and_no_host_is_assumed() {
        const KEYS: [(&str, &str); 2] =
            [("LANGFUSE_PUBLIC_KEY", "pk"), ("LANGFUSE_SECRET_KEY", "sk\n")];
        const HOST: (&str, &str) = ("LANGFUSE_HOST", "http://old");
        for (config, variables, base, authorization) in [
            ("{}", &KEYS[..], None, Some("Basic cGs6c2s=")),
            ("{}", &[HOST, KEYS[0]], Some("http://old/"), None),
            ("{}", &[HOST, ("LANGFUSE_BASE_URL", "http://new/lf/")], Some("http://new/lf"), None),
            ("{endpoint: 'http://a/api/public/otel'}", &[HOST], Some("http://a/"), None),
            ("{secret_key: own}", &KEYS, None, Some("Basic cGs6b3du")),
            ("{headers: {Authorization: mine}}", &KEYS, None, Some("mine")),
        ] {
            let langfuse: Langfuse = crate::config::from_str(config).unwrap();
            let environment = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
            assert_eq!(langfuse.base(&environment).ok().as_ref().map(Url::as_str), base);
            let (headers, _) = langfuse.credentials(&environment);
            assert_eq!(headers.get("authorization").map(Secret::expose), authorization, "{config}");
        }
    }

    #[test]
    fn a_score_is_in_the_environment_of_its_trace_if_langfuse_allows_that() {
        for (own, deployment, want) in [
            ("canary", "prod", Some("canary")),
            ("", "Prod_EU-1", Some("prod_eu-1")),
            ("", "prod eu", None),
            ("langfuse-x", "prod", None),
            (&"x".repeat(41), "", None),
        ] {
            let root = span(1, 0).attribute("deployment.environment.name", deployment);
            let root = root.attribute("langfuse.environment", own).build();
            assert_eq!(environment_of(&root).as_deref(), want);
        }
    }
}
