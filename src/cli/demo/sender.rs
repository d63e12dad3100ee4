//! Sends the made-up agent's traces to an OTLP/HTTP receiver, a few a second.

use std::time::Duration;

use reqwest::{RequestBuilder, Url};
use tokio::time::sleep;

use super::traffic;
use crate::cli::CommandError;
use crate::net::client;
use crate::util::clock::Time;

const INTERVAL: Duration = Duration::from_millis(400);
const TIMEOUT: Duration = Duration::from_secs(10);
const TRACES_PATH: &str = "/v1/traces";

/// The URL for traces, given either a receiver's base URL or that full URL.
pub(super) fn traces_url(endpoint: &str) -> Result<Url, String> {
    let mut url = client::parse_url(endpoint)?;
    let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH).to_owned();
    url.set_path(&(base + TRACES_PATH));
    Ok(url)
}

/// Sends traces for `duration`, or for ever.
///
/// A failure of the first request is an error, since the address is probably wrong. Later failures are only logged.
pub(super) async fn send(url: &Url, duration: Option<Duration>) -> Result<(), CommandError> {
    let client = client::plain(url, TIMEOUT)?.build()?;
    let (mut rng, started) = (fastrand::Rng::new(), Time::now());
    let mut next = || {
        let is_canary = traffic::draws_canary(&mut rng);
        post(client.post(url.clone()).json(&traffic::request(&mut rng, Time::wall(), is_canary)))
    };
    next().await.map_err(|cause| {
        let url = client::without_credentials(url);
        format!(
            "cannot send to {url}: {cause}; it must be an OTLP/HTTP receiver, usually on port 4318"
        )
    })?;
    let mut is_failing = false;
    loop {
        sleep(INTERVAL).await;
        if duration.is_some_and(|duration| Time::now() - started >= duration) {
            return Ok(());
        }
        let sent = next().await;
        match (&sent, is_failing) {
            (Err(cause), false) => tracing::warn!("traces are not being accepted: {cause}"),
            (Ok(()), true) => tracing::info!("traces are accepted again"),
            _ => {}
        }
        is_failing = sent.is_err();
    }
}

async fn post(request: RequestBuilder) -> Result<(), String> {
    let response = request.send().await.map_err(client::describe)?;
    let status = response.status();
    if status.is_success() { Ok(()) } else { Err(format!("the answer was {status}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_traces_is_added_once() {
        for (endpoint, want) in [
            ("http://host:4318", Some("http://host:4318/v1/traces")),
            ("https://host/otel/", Some("https://host/otel/v1/traces")),
            ("http://host:4318/v1/traces", Some("http://host:4318/v1/traces")),
            ("host:4318", None),
        ] {
            assert_eq!(traces_url(endpoint).ok().as_ref().map(Url::as_str), want, "{endpoint}");
        }
    }
}
