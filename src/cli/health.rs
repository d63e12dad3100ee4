//! `evalcol health`: a probe for containers, which have neither a shell nor curl.

use std::time::Duration;

use reqwest::Url;

use super::streams::show;
use super::{Exit, Failure};
use crate::net::client;

const PATIENCE: Duration = Duration::from_secs(3);
/// evalcol's own answers are a line; anything longer is some other server's.
const MAX_ANSWER: usize = 200;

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

/// Every kind of ill health is status 1, since Docker reserves 2.
pub(super) fn run(Arguments { url }: &Arguments) -> Result<Exit, Failure> {
    let client = client::plain(url, PATIENCE)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let request = client.build()?.get(url.clone());
    let (exit, said) = match runtime.block_on(async { client::exchange(request, MAX_ANSWER).await })
    {
        Ok(answer) => {
            let body = String::from_utf8_lossy(&answer.body);
            let words = body.chars().take_while(|char| !char.is_control()).take(MAX_ANSWER);
            let exit = if answer.status.is_success() { Exit::Fine } else { Exit::Missed };
            (exit, format!("{} {}", answer.status.as_u16(), words.collect::<String>()))
        }
        Err(cause) => (Exit::Missed, format!("no answer: {cause}")),
    };
    // A name lookup that hangs must not hold up the answer.
    runtime.shutdown_background();
    show(&format!("{}: {said}\n", client::without_credentials(url)))?;
    Ok(exit)
}
