//! The `phoenix` exporter: scores as annotations.
//!
//! Invariant: annotations are queued, since a synchronous call fails whole if one span is not stored yet.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use reqwest::Url;
use serde_json::{Value, json};

use super::api::{self, Api, Headers, setting};
use super::{Annotation, Backend, Records, Target, as_array};
use crate::config::{Environment, Secret};
use crate::exporter::Lane;
use crate::exporter::helper::lane::Sink;
use crate::net::client::{self, without_credentials};
use crate::net::retry::Failure;
use crate::otlp::response::ExportResponse;
use crate::util::clock::{Time, sleep_until};

const OTLP_PATH: &str = "/v1/traces";

/// Phoenix has no limit of its own. This is under what proxies allow, and keeps the pace even.
const MAX_BYTES: usize = 250_000;

backend_config! {
    /// Shows scores as annotations in [Phoenix](backends.md#phoenix). Spans need an `otlp_http` exporter beside it.
    struct Phoenix {
        /// The base URL. By default `PHOENIX_ENDPOINT`, `PHOENIX_COLLECTOR_ENDPOINT`, `PHOENIX_BASE_URL` or `http://localhost:6006`.
        endpoint: Option<Secret>,
        /// The API key, if the server needs one. By default `PHOENIX_API_KEY`.
        api_key: Option<Secret>,
        /// Most annotations a second. Phoenix accepts any number, and loses its queue if that grows too long.
        #[serde(default = "default_max_rate")]
        max_rate: NonZeroU32,
    }
}

fn default_max_rate() -> NonZeroU32 {
    const { NonZeroU32::new(1000).unwrap() }
}

impl Backend for Phoenix {
    /// The config wins over the environment. Within each of them, a header wins over the API key.
    fn all_headers(&self, environment: Environment<'_>) -> Result<Headers, String> {
        let mut headers = Headers::new();
        let listed = environment("PHOENIX_CLIENT_HEADERS").unwrap_or_default();
        for pair in listed.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = (pair.split_once('='))
                // A later error would show the name, and a wrong one may be most of a key.
                .filter(|(name, _)| http::HeaderName::try_from(name.trim()).is_ok())
                .ok_or("`PHOENIX_CLIENT_HEADERS` must look like `name=value,name=value`")?;
            let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            headers.insert(name.trim().to_lowercase(), value.into());
        }
        if let Some(key) = api::key(&self.api_key, "PHOENIX_API_KEY", environment)
            && (self.api_key.is_some() || !headers.contains_key("authorization"))
        {
            headers.insert("authorization".into(), key.bearer());
        }
        Ok(api::overlay(headers, &self.headers.0))
    }

    fn base(&self, environment: Environment<'_>) -> Result<Url, String> {
        // Its client also reads `OTEL_EXPORTER_OTLP_ENDPOINT`, which here would name evalcol itself.
        let variables = ["PHOENIX_ENDPOINT", "PHOENIX_COLLECTOR_ENDPOINT", "PHOENIX_BASE_URL"];
        let own = ("endpoint", self.endpoint.as_ref().map(Secret::expose));
        let local = || ("endpoint", "http://localhost:6006".into());
        api::base_url(setting(own, &variables, environment).unwrap_or_else(local), &[OTLP_PATH])
    }

    fn lanes(&self, environment: Environment<'_>) -> Result<Vec<Lane>, String> {
        let (base, headers) = (self.base(environment)?, self.all_headers(environment)?);
        // Phoenix keeps an annotation for only ten minutes while its span is missing.
        let follows = Some(without_credentials(&client::join(&base, OTLP_PATH)));
        let api = Api::new(base, &headers, None, &self.tls, self.timeout)?;
        let lane = |name, takes: fn(Target) -> bool| {
            let (level, record) = (self.level, Arc::new(to_record));
            let sink = PhoenixSink {
                api: api.clone(),
                path: format!("/v1/{name}"),
                interval: Duration::from_secs(1) / self.max_rate.get(),
                next_turn: Mutex::new(Time::now()),
            };
            let lane =
                self.lane(Records { lane_name: name, level, takes, record }, sink, MAX_BYTES);
            lane.map(|lane| Lane { follows: follows.clone(), ..lane })
        };
        Ok(vec![
            lane("span_annotations", |target| target.span.is_some())?,
            lane("trace_annotations", |target| target.span.is_none() && target.trace.is_some())?,
        ])
    }
}

/// Phoenix replaces the annotation that has the same target, name and identifier.
fn to_record(annotation: &Annotation<'_>) -> Value {
    let Annotation { target, evaluation, score, .. } = annotation;
    let identifier = match (&annotation.event, target.span) {
        (Some(event), _) => format!("evalcol-{event}"),
        (None, Some(_)) => "evalcol".into(),
        // A trace has a case for each service that it crosses.
        (None, None) => format!("evalcol-{}", evaluation.span_id),
    };
    let name = evaluation.spec.name.as_str();
    json!({
        "span_id": target.span,
        "trace_id": target.trace.filter(|_| target.span.is_none()),
        // Phoenix keeps this name for itself, and would refuse the whole request.
        "name": if name == "note" { "eval.note" } else { name },
        "annotator_kind": evaluation.spec.kind.to_string().to_uppercase(),
        "result": {"label": evaluation.label(), "score": score.number(), "explanation": annotation.explanation()},
        "metadata": annotation.metadata(),
        "identifier": identifier,
    })
}

/// Posts to one of Phoenix's queues of annotations, at a limited rate.
struct PhoenixSink {
    api: Api,
    path: String,
    /// The time between annotations at the maximum rate.
    interval: Duration,
    next_turn: Mutex<Time>,
}

impl PhoenixSink {
    /// Reserves time for this many annotations, and returns when they may be sent.
    fn take_turn(&self, annotations: usize, now: Time) -> Time {
        let mut next_turn = self.next_turn.lock();
        let turn = now.max(*next_turn);
        *next_turn = turn + self.interval * annotations as u32;
        turn
    }
}

impl Sink for PhoenixSink {
    fn send(&self, lines: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        Box::pin(async move {
            let annotations = memchr::memchr_iter(b'\n', &lines).count();
            sleep_until(self.take_turn(annotations, Time::now())).await;
            let answer = self.api.post(&self.path, as_array(r#"{"data":"#, &lines, "}")).await?;
            self.api.check(&answer).map(|()| ExportResponse::default())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_config_wins_over_the_clients_variables() {
        const KEY: (&str, &str) = ("PHOENIX_API_KEY", " env\n");
        const COLLECTOR: (&str, &str) = ("PHOENIX_COLLECTOR_ENDPOINT", "https://a/s/me/v1/traces/");
        const LISTED: (&str, &str) =
            ("PHOENIX_CLIENT_HEADERS", "a=b, Authorization=Basic%20x+y==,");
        let local = "http://localhost:6006/";
        for (config, variables, base, authorization) in [
            ("{}", &[("OTEL_EXPORTER_OTLP_ENDPOINT", "http://a")][..], local, None),
            (
                "{}",
                &[COLLECTOR, KEY, ("PHOENIX_ENDPOINT", "")],
                "https://a/s/me",
                Some("Bearer env"),
            ),
            ("{}", &[COLLECTOR, ("PHOENIX_ENDPOINT", "http://b")], "http://b/", None),
            ("{}", &[KEY, LISTED], local, Some("Basic x+y==")),
            (
                "{endpoint: 'http://c', api_key: own}",
                &[COLLECTOR, LISTED],
                "http://c/",
                Some("Bearer own"),
            ),
            ("{api_key: own, headers: {Authorization: mine}}", &[], local, Some("mine")),
            ("{api_key: ''}", &[KEY], local, None),
        ] {
            let phoenix: Phoenix = crate::config::from_str(config).unwrap();
            let environment = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
            assert_eq!(phoenix.base(&environment).unwrap().as_str(), base, "{variables:?}");
            let headers = phoenix.all_headers(&environment).unwrap();
            assert_eq!(headers.get("authorization").map(Secret::expose), authorization);
        }
    }

    #[test]
    fn each_request_waits_for_the_time_of_those_before() {
        let (base, start) = ("http://localhost".parse().unwrap(), Time::now());
        let api = Api::new(base, &Headers::new(), None, &<_>::default(), api::default_timeout());
        let (interval, next_turn) = (Duration::from_millis(1), Mutex::new(start));
        let sink = PhoenixSink { api: api.unwrap(), path: String::new(), interval, next_turn };
        for (annotations, now, want) in [(500, 0, 0), (100, 1, 500), (1, 2, 600), (1, 9000, 9000)] {
            let turn = sink.take_turn(annotations, start + Duration::from_millis(now));
            assert_eq!((turn - start).as_millis(), want);
        }
    }
}
