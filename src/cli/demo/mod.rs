//! `evalcol demo`: the real pipeline on free ports, fed a made-up agent's traces over OTLP.

mod past;
mod traffic;

use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Exit, Failure, run};
use crate::clock::Time;
use crate::config::ConfigError;
use crate::evaluator::Registry;
use crate::service::{Config, Service};
use crate::tls::ClientTls;

const PAUSE: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Stop after this long, such as 30s. By default a terminal runs until Ctrl-C, and anything else for 15s
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, Failure> {
    let storage = tempfile::Builder::new().prefix("evalcol-demo-").tempdir()?;
    let load = || -> Result<_, ConfigError> {
        let mut config = Config::parse("the demo config", include_str!("config.yaml"))?;
        config.storage = crate::storage::StorageChoice::at(storage.path());
        Ok(config)
    };
    past::write(&load()?, registry, storage.path())?;
    let duration =
        arguments.duration.or((!io::stdout().is_terminal()).then_some(Duration::from_secs(15)));
    run::serve(load, registry, async |service| feed(service, duration).await)
}

async fn feed(service: &Service, duration: Option<Duration>) -> Result<(), Failure> {
    let receiver = format!(
        "http://{}/v1/traces",
        service.http_address().ok_or("the demo receives over HTTP")?
    );
    eprintln!(
        "\nA made-up support agent is sending traces to {receiver}. Its canary version is worse.\nThe live page also has an hour of its made-up past."
    );
    for (exporter, address) in service.exporter_addresses() {
        let (what, path) = if exporter.kind() == "prometheus" {
            ("Metrics", "metrics")
        } else {
            ("Live page", "")
        };
        eprintln!("{what}: http://{address}/{path}");
    }
    eprintln!("Ctrl-C stops it.\n");
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(ClientTls::default().client_config()?)
        .no_proxy()
        .build()?;
    let (mut rng, started) = (fastrand::Rng::new(), Instant::now());
    while duration.is_none_or(|duration| started.elapsed() < duration) {
        let is_canary = traffic::draws_canary(&mut rng);
        client
            .post(&receiver)
            .json(&traffic::request(&mut rng, Time::now(), is_canary))
            .send()
            .await?
            .error_for_status()?;
        sleep(PAUSE).await;
    }
    Ok(())
}
