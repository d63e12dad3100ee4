//! The running pipeline: starting it, reloading it and stopping it.
//!
//! Invariant: stages start from the exporters back to the receivers and stop the other way, so none
//! is ever handed something that has nowhere to go.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::reloader::Reloader;
use super::{Config, resident};
use crate::config::{ComponentId, ConfigError};
use crate::delivery::journal::{self, Journal, Recovered};
use crate::delivery::storage::{Storage, StorageChoice, StorageError};
use crate::delivery::{Dispatcher, Refusal};
use crate::evaluator::Registry;
use crate::exporter;
use crate::processor::{self, Processor};
use crate::receiver::{self, Consumers};
use crate::telemetry::{Readiness, Telemetry};
use crate::util::clock::{Time, timeout_at};
use crate::util::memory::Memory;

/// The longest that a shutdown waits for results whose spans have been released.
const RESULT_GRACE: Duration = Duration::from_secs(5);

/// Why the pipeline cannot start. The message names the config key.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// A setting cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The storage directory cannot be used.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// A receiver cannot listen.
    #[error(transparent)]
    Receiver(#[from] receiver::StartError),
    /// The system would not start a thread.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

/// A running pipeline. It must be stopped with [`Service::stop`] for what it holds to be delivered.
pub struct Service {
    config: Config,
    reloader: Reloader,
    grpc_address: Option<SocketAddr>,
    http_address: Option<SocketAddr>,
    receiving: JoinHandle<()>,
    stop_receiving: CancellationToken,
    consumers: Consumers,
    processor: Arc<Processor>,
    exporters: exporter::Running,
    readiness: Readiness,
    journal: Option<Arc<Journal>>,
    _storage: Option<Storage>,
    _watch: resident::ResidentWatcher,
}

impl Service {
    /// Starts the pipeline of `config` on the current runtime, with the evaluators of `registry`.
    pub async fn start(config: Config, registry: &Registry) -> Result<Self, StartError> {
        let telemetry = Arc::<Telemetry>::default();
        let plan = config.limits.memory_plan()?;
        let memory = Memory::new(plan.budget);
        let watch = resident::watch(memory.clone(), plan)?;
        let storage = config.open_storage()?;
        let reloader =
            Reloader::new(registry.clone(), Arc::clone(&telemetry), storage.as_ref(), &memory)?;
        let evaluators = reloader.build(&config)?;
        let receivers = receiver::bind(&config.receivers).await?;
        let (journal, recovered) = open_journal(&config, storage.as_ref(), &memory, &telemetry)?;

        let mut dispatcher =
            Dispatcher::new(memory.clone(), Arc::clone(&telemetry)).with_journal(journal.clone());
        let readiness = Readiness::default();
        let shared = exporter::ServiceHandles {
            telemetry: Arc::clone(&telemetry),
            readiness: readiness.clone(),
            dimensions: config.dimensions.clone(),
            reporter: reloader.reporter.clone(),
            storage: storage.as_ref().map(|storage| storage.path().to_owned()),
            storage_bytes: match &config.storage {
                StorageChoice::On(storage) => u64::from(storage.max_size_mib.get()) << 20,
                StorageChoice::None => 0,
            },
        };
        let exporters = exporter::start(&config.exporters, &mut dispatcher, &shared).await?;
        if !dispatcher.carries_traffic() && !config.paths.is_empty() {
            tracing::warn!(
                "spans are scored and then discarded; add an `otlp_grpc`, `otlp_http` or `file` exporter to keep them"
            );
        }
        journal.iter().try_for_each(Journal::start_upkeep)?;

        let settings = processor::Settings {
            assembler: config.assembler.clone(),
            spans_per_trace: config.limits.max_trace_spans.get(),
            bytes_per_trace: config.limits.trace_bytes(),
            workers: config.limits.workers(),
            storage: storage.as_ref().map(|storage| storage.path().to_owned()),
        };
        let processor = Arc::new(Processor::start(
            &settings,
            evaluators,
            dispatcher,
            recovered,
            memory.clone(),
            &telemetry,
        )?);

        let (grpc_address, http_address) = (receivers.grpc_address(), receivers.http_address());
        let stop_receiving = CancellationToken::new();
        let receiving = tokio::spawn(receivers.serve(
            processor.clone(),
            memory.clone(),
            &telemetry,
            stop_receiving.clone(),
        ));
        let consumers =
            Consumers::start(&config.receivers, &processor, &reloader.budget_share(), &telemetry)?;
        let (has_capacity, is_reading) =
            (capacity_probe(memory, journal.clone()), consumers.probe());
        readiness.set_probe(move || has_capacity().and_then(|()| is_reading()));
        tracing::info!("ready");
        Ok(Self {
            config,
            reloader,
            grpc_address,
            http_address,
            receiving,
            stop_receiving,
            consumers,
            processor,
            exporters,
            readiness,
            journal,
            _storage: storage,
            _watch: watch,
        })
    }

    /// The first address that receives OTLP over gRPC.
    pub fn grpc_address(&self) -> Option<SocketAddr> {
        self.grpc_address
    }

    /// The first address that receives OTLP over HTTP.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Where each exporter that listens is bound.
    pub fn exporter_addresses(&self) -> &[(ComponentId, SocketAddr)] {
        self.exporters.addresses()
    }

    /// Takes on the evaluators and judge settings of a config that was read again. If it could not be
    /// read, or they cannot be built, that is logged and counted, and nothing changes.
    pub fn reload(&self, config: Result<Config, ConfigError>) {
        if let Some(evaluators) = self.reloader.rebuild(config, &self.config) {
            self.processor.replace_evaluators(evaluators);
        }
    }

    /// Drains and stops within `shutdown_timeout`. Once `hurry` completes, it waits for nothing more.
    pub async fn stop(mut self, hurry: impl Future<Output = ()>) {
        let allowed = self.config.shutdown_timeout.0;
        // The last twentieth is for closing the journal and exiting.
        let deadline = Time::now() + allowed.min(Duration::from_secs(86_400)).mul_f32(0.95);
        self.readiness.set_probe(|| Err(Refusal::ShuttingDown.to_string()));
        let hurried = CancellationToken::new();
        let steps = async {
            hurried
                .run_until_cancelled(timeout(allowed / 2, self.consumers.stop(allowed / 3)))
                .await;
            hurried
                .run_until_cancelled(timeout(
                    self.config.assembler.quiet.0.min(allowed / 2),
                    self.processor.idle(),
                ))
                .await;
            self.stop_receiving.cancel();
            hurried.run_until_cancelled(timeout(allowed / 10, &mut self.receiving)).await;
            let refused_at = self.processor.refused_at();
            self.processor
                .close(hurried.run_until_cancelled(sleep(RESULT_GRACE.min(allowed / 5))))
                .await;
            let drained =
                hurried.run_until_cancelled(timeout_at(deadline, self.exporters.drained())).await;
            (refused_at, drained.flatten().is_some())
        };
        let hurry = async {
            hurry.await;
            hurried.cancel();
            std::future::pending().await
        };
        let (refused_at, is_drained) =
            tokio::select! { done = steps => done, never = hurry => never };
        drop(self.exporters);
        match (self.journal, is_drained) {
            (Some(journal), _) => {
                if !is_drained {
                    tracing::warn!(
                        "what could not be delivered stays in the journal for the next start"
                    );
                }
                let expect_retries = refused_at
                    .is_some_and(|at| Time::now() - at < self.config.assembler.recovery.0);
                let _ = tokio::task::spawn_blocking(move || journal.close(expect_retries)).await;
            }
            (None, false) if receiver::reads_kafka(&self.config.receivers) => {
                tracing::warn!("what could not be delivered stays in Kafka for the next owner")
            }
            (None, false) => {
                tracing::error!("what could not be delivered is lost, since `storage` is off")
            }
            (None, true) => {}
        }
        tracing::info!("stopped");
    }
}

fn open_journal(
    config: &Config,
    storage: Option<&Storage>,
    memory: &Memory,
    telemetry: &Telemetry,
) -> Result<(Option<Arc<Journal>>, Recovered), StorageError> {
    let storage = storage.filter(|_| !receiver::reads_kafka(&config.receivers));
    let (StorageChoice::On(wanted), Some(storage)) = (&config.storage, storage) else {
        return Ok(<_>::default());
    };
    let settings = journal::Settings {
        max_bytes: u64::from(wanted.max_size_mib.get()) << 20,
        sync: wanted.sync,
        usual_wait: config.assembler.quiet.0.saturating_mul(2) + Duration::from_secs(2),
    };
    let (journal, recovered) = Journal::open(storage, settings, memory, telemetry)?;
    tracing::info!(directory = %storage.path().display(), waiting_spans = recovered.spans.len(), "journal open");
    if recovered.expect_retries && !config.assembler.recovery.is_zero() {
        let wait = config.assembler.recovery;
        tracing::info!(
            "senders may be retrying, so no trace completes for {wait} (`assembler.recovery`)"
        );
    }
    Ok((Some(journal), recovered))
}

/// Says whether an ordinary request would be taken.
fn capacity_probe(
    memory: Memory,
    journal: Option<Arc<Journal>>,
) -> impl Fn() -> Result<(), String> + Send + Sync {
    const ORDINARY_REQUEST: usize = 2 << 20;
    move || {
        if memory.used() + ORDINARY_REQUEST > memory.limit() {
            Err(Refusal::MemoryFull.to_string())
        } else if journal.as_ref().is_some_and(|journal| journal.is_full()) {
            Err(Refusal::StorageFull.to_string())
        } else {
            Ok(())
        }
    }
}
