//! `evalcol health`: a probe for containers, which have neither a shell nor curl.

use std::time::Duration;

use reqwest::Url;

use super::streams::print_result;
use super::{CommandError, Exit};
use crate::net::client;

const TIMEOUT: Duration = Duration::from_secs(3);
/// evalcol's own responses are one line, so anything longer comes from some other server.
const MAX_RESPONSE_BYTES: usize = 200;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The `prometheus` exporter's /readyz (it would accept spans now) or /healthz (it is alive)
    #[arg(
        default_value = "http://localhost:9464/readyz",
        value_parser = client::parse_url,
        value_hint = clap::ValueHint::Url
    )]
    url: Url,
}

/// Every failed check exits with status 1, since Docker reserves 2.
pub(super) fn run(Arguments { url }: &Arguments) -> Result<Exit, CommandError> {
    let client = client::plain(url, TIMEOUT)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let request = client.build()?.get(url.clone());
    let (exit, summary) = match runtime
        .block_on(async { client::exchange(request, MAX_RESPONSE_BYTES).await })
    {
        Ok(response) => {
            let body = String::from_utf8_lossy(&response.body);
            let words = body.chars().take_while(|char| !char.is_control()).take(MAX_RESPONSE_BYTES);
            let exit = if response.status.is_success() { Exit::Success } else { Exit::Missed };
            (exit, format!("{} {}", response.status.as_u16(), words.collect::<String>()))
        }
        Err(cause) => (Exit::Missed, format!("no answer: {cause}")),
    };
    // A name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    print_result(&format!("{}: {summary}\n", client::without_credentials(url)))?;
    Ok(exit)
}
