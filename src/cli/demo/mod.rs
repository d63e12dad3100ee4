//! `evalcol demo`: the real pipeline on free ports, fed a made-up agent's traces over OTLP.

mod history;
mod sender;
mod traffic;

use std::io::{self, IsTerminal};
use std::time::Duration;

use reqwest::Url;

use super::streams::print_message;
use super::{CommandError, Exit, run};
use crate::config::ConfigError;
use crate::delivery::storage::StorageChoice;
use crate::evaluator::Registry;
use crate::net::client;
use crate::service::{Config, Service};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Stop after this long, such as 30s. By default it runs until Ctrl-C on a terminal or with --send, and otherwise for 15s
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Start no pipeline, and send the traffic to this OTLP/HTTP receiver, such as http://localhost:4318
    #[arg(long, value_name = "ENDPOINT", value_parser = sender::traces_url, value_hint = clap::ValueHint::Url)]
    send: Option<Url>,
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, CommandError> {
    if let Some(receiver) = &arguments.send {
        return send_elsewhere(receiver, arguments.duration);
    }
    let storage = tempfile::Builder::new().prefix("evalcol-demo-").tempdir()?;
    let load = || -> Result<_, ConfigError> {
        let mut config = Config::parse("the demo config", include_str!("config.yaml"))?;
        config.storage = StorageChoice::at(storage.path());
        Ok(config)
    };
    history::write(&load()?, registry, storage.path())?;
    let duration =
        arguments.duration.or((!io::stdout().is_terminal()).then_some(Duration::from_secs(15)));
    run::serve(load, registry, async |service| feed(service, duration).await)
}

async fn feed(service: &Service, duration: Option<Duration>) -> Result<(), CommandError> {
    let address = service.http_address().ok_or("the demo receives over HTTP")?;
    let receiver = sender::traces_url(&format!("http://{address}"))?;
    print_message(format_args!(
        "\nA made-up support agent is sending traces to {receiver}. Its canary version is worse.\nThe live page also has an hour of its made-up past."
    ));
    for (exporter, address) in service.exporter_addresses() {
        let (what, path) = if exporter.kind() == "prometheus" {
            ("Metrics", "metrics")
        } else {
            ("Live page", "")
        };
        print_message(format_args!("{what}: http://{address}/{path}"));
    }
    print_message("Ctrl-C stops it.\n");
    sender::send(&receiver, duration).await
}

/// Sends the traffic without starting a pipeline.
///
/// It handles the stop signals itself, because a container's first process ignores unhandled ones.
fn send_elsewhere(receiver: &Url, duration: Option<Duration>) -> Result<Exit, CommandError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut stops = run::Stops::listen()?;
        let shown = client::without_credentials(receiver);
        print_message(format_args!(
            "A made-up support agent is sending traces to {shown}. Ctrl-C stops it."
        ));
        tokio::select! {
            sent = sender::send(receiver, duration) => sent.map(|()| Exit::Success),
            () = stops.next() => Ok(Exit::Success),
        }
    })
}
