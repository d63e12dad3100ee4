//! `evalcol run`: the pipeline, until a signal stops it.

use std::io;
use std::path::PathBuf;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::config_files::ConfigFiles;
use super::{CommandError, Exit};
use crate::config::ConfigError;
use crate::evaluator::Registry;
use crate::service::{Config, Service, Threads};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: ConfigFiles,
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, CommandError> {
    let load = || match &arguments.config.paths[..] {
        [] => Config::parse("the default config", include_str!("../../config/default.yaml")),
        paths => {
            let config = Config::load(paths)?;
            arguments
                .config
                .check_outputs(&config)
                .map_err(|why| ConfigError::new(why.to_string()))?;
            with_some_exporter(config)
        }
    };
    serve(load, registry, async |_| std::future::pending().await)
}

/// A dataset file names no exporter, and its scores would be seen nowhere.
fn with_some_exporter(mut config: Config) -> Result<Config, ConfigError> {
    if config.exporters.is_empty() {
        config.exporters = crate::config::from_str("debug:")?;
    }
    Ok(config)
}

/// Runs the pipeline of the config that `load` gives until a signal comes or `beside` ends. SIGHUP reloads it.
pub(super) fn serve(
    load: impl Fn() -> Result<Config, ConfigError>,
    registry: &Registry,
    beside: impl AsyncFnOnce(&Service) -> Result<(), CommandError>,
) -> Result<Exit, CommandError> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(Threads::of_this_machine().io.get())
        .thread_name("io")
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        // Before anything listens, so that no signal finds the default action in place.
        let (mut stops, mut hangups) = (Stops::listen()?, signal(SignalKind::hangup())?);
        let config = load()?;
        let paths = config.paths.clone();
        let service = Service::start(config, registry).await?;
        let reloading = async {
            while hangups.recv().await.is_some() {
                service.reload(check_rereadable(&paths).and_then(|()| load()));
            }
        };
        let ended = tokio::select! {
            ended = beside(&service) => ended,
            () = stops.next() => Ok(()),
            () = reloading => Ok(()),
        };
        tracing::info!("stopping; a second signal skips the wait");
        service.stop(stops.next()).await;
        ended.map(|()| Exit::Success)
    });
    // A write to a stalled stdout must not keep the process from exiting.
    runtime.shutdown_background();
    served
}

/// A pipe that has been read is empty, and an empty config would remove every evaluator.
fn check_rereadable(paths: &[PathBuf]) -> Result<(), ConfigError> {
    let stream = paths.iter().find(|path| path.metadata().is_ok_and(|it| !it.is_file()));
    stream.map_or(Ok(()), |path| {
        Err(ConfigError::new(format!("{} is not a file that can be read again", path.display())))
    })
}

/// The signals that ask the process to stop.
pub(super) struct Stops {
    terminate: Signal,
    interrupt: Signal,
}

impl Stops {
    pub(super) fn listen() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub(super) async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
