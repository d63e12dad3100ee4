//! A backend's JSON API: where it is, how it is called, and what its statuses mean.
//!
//! Invariant: no message holds a credential, even if the server repeats one.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use indexmap::IndexMap;
use reqwest::{Client, Url};

use crate::config::{Duration, Environment, Secret};
use crate::net::client::{self, Answer};
use crate::net::credentials::Credentials;
use crate::net::retry::{Failure, Fault};
use crate::net::tls::ClientTls;
use crate::util::clock::Time;

/// Enough for a reply that lists every record of a request.
const MAX_ANSWER: usize = 4 << 20;

pub(super) type Headers = IndexMap<String, Secret>;

pub(super) fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

/// The config's value, else that of the first of `variables` that is set, with the name of its source.
/// An empty value counts as unset. In the config, it also stops the variables from being read.
pub(super) fn setting(
    (key, value): (&'static str, Option<&str>),
    variables: &[&'static str],
    environment: Environment<'_>,
) -> Option<(&'static str, String)> {
    let found =
        |source, text: &str| Some((source, text.trim().to_owned())).filter(|it| !it.1.is_empty());
    match value {
        Some(text) => found(key, text),
        None => variables.iter().find_map(|&name| found(name, &environment(name)?)),
    }
}

/// As [`setting`], for a key. One from the config goes on following its file.
pub(super) fn key(
    own: &Option<Secret>,
    variable: &str,
    environment: Environment<'_>,
) -> Option<Secret> {
    let key = own.clone().or_else(|| Some(environment(variable)?.into()));
    key.filter(|key| !key.expose().trim().is_empty())
}

/// The base URL in a [`setting`], without the first of `endings` that it ends in.
pub(super) fn base_url((source, text): (&str, String), endings: &[&str]) -> Result<Url, String> {
    let mut url = client::parse_url(&text).map_err(|why| format!("`{source}`: {why}"))?;
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(endings.iter().find_map(|ending| path.strip_suffix(ending)).unwrap_or(&path));
    Ok(url)
}

/// `headers`, with their names in lower case, over `defaults`.
pub(super) fn overlay(mut defaults: Headers, headers: &Headers) -> Headers {
    defaults.extend(headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())));
    defaults
}

/// A connection to one backend.
#[derive(Clone)]
pub(super) struct Api {
    client: Client,
    base: Url,
    credentials: Arc<Credentials>,
}

impl Api {
    /// `key` is a credential that `headers` hold in another form.
    pub(super) fn new(
        base: Url,
        headers: &Headers,
        key: Option<Secret>,
        tls: &ClientTls,
        timeout: Duration,
    ) -> Result<Self, String> {
        let builder = client::for_http(&base, headers, tls, timeout.0)?;
        let credentials = Arc::new(Credentials::new([&base], headers, key)?);
        Ok(Self { client: builder.build().map_err(client::describe)?, base, credentials })
    }

    /// Makes one attempt, and gives the answer whatever its status.
    pub(super) async fn post(&self, path: &str, json: Vec<u8>) -> Result<Answer, Failure> {
        let request = self.credentials.apply(self.client.post(client::join(&self.base, path)));
        let request = request.header(CONTENT_TYPE, "application/json");
        let answer = client::exchange(request.body(json), MAX_ANSWER).await;
        answer.map_err(|cause| Fault::Unavailable.because(cause))
    }

    /// The failure that `answer` stands for, if any.
    pub(super) fn check(&self, answer: &Answer) -> Result<(), Failure> {
        let (Answer { status, body, .. }, is_page) = (answer, answer.is_web_page());
        let fault = match status.as_u16() {
            200..=299 if !is_page => return Ok(()),
            _ => Fault::of_otlp_status(*status),
        };
        let hint = match status.as_u16() {
            401 | 403 => "; check the key",
            200..=399 | 404 | 405 => "; check the endpoint",
            _ => "",
        };
        let text =
            if is_page { "a web page".into() } else { self.scrub(&String::from_utf8_lossy(body)) };
        let failure =
            fault.because(format!("HTTP {status}{hint}: {text}").trim_end_matches([':', ' ']));
        Err(failure.with_retry_after(answer.retry_after(Time::wall())))
    }

    /// The server's `text` without any credential.
    pub(super) fn scrub(&self, text: &str) -> String {
        self.credentials.scrub(text.into())
    }
}
