//! Builds the part of a pipeline that a reload replaces.
//!
//! Invariant: counters and the evaluators' [`Resources`] belong to the process, not to a config.

use std::sync::Arc;

use prometheus::{IntCounter, IntGauge};

use super::Config;
use crate::config::ConfigError;
use crate::delivery::storage::Storage;
use crate::evaluator::{Registry, Resources};
use crate::llm::{BudgetShare, JudgeResources};
use crate::net::limiter::TrafficSource;
use crate::processor::ActiveEvaluators;
use crate::report::CurrentReporter;
use crate::telemetry::Telemetry;
use crate::util::memory::Memory;

/// The keys whose new values a reload does not take on.
const NEED_A_RESTART: [&str; 7] =
    ["receivers", "assembler", "limits", "storage", "shutdown_timeout", "dimensions", "exporters"];

pub(super) struct Reloader {
    registry: Registry,
    resources: Resources,
    telemetry: Arc<Telemetry>,
    /// The reporter of the config that was built last.
    pub reporter: CurrentReporter,
    applied: IntCounter,
    rejected: IntCounter,
    last_succeeded: IntGauge,
}

impl Reloader {
    pub(super) fn new(
        registry: Registry,
        telemetry: Arc<Telemetry>,
        storage: Option<&Storage>,
        memory: &Memory,
    ) -> Result<Self, ConfigError> {
        let reloads = telemetry.counters(
            "evalcol_config_reloads_total",
            "Reloads of the config.",
            &["result"],
        );
        let last_succeeded = telemetry.gauge(
            "evalcol_config_last_reload_successful",
            "0 if the last reload was rejected, else 1.",
        );
        last_succeeded.set(1);
        let judges = JudgeResources::live(
            &telemetry,
            storage.map(Storage::path),
            memory.plan().judge_queue,
        )?;
        Ok(Self {
            registry,
            resources: Resources::new(TrafficSource::Live, judges),
            applied: reloads.with_label_values(&["applied"]),
            rejected: reloads.with_label_values(&["rejected"]),
            last_succeeded,
            reporter: CurrentReporter::default(),
            telemetry,
        })
    }

    /// This instance's share of a shared judge budget, in every config that is built.
    pub(super) fn budget_share(&self) -> BudgetShare {
        self.resources.judges.budget_share.clone()
    }

    pub(super) fn build(&self, config: &Config) -> Result<ActiveEvaluators, ConfigError> {
        config.check_shared_budget()?;
        let (engine, judges) = config.engine_and_judges(&self.registry, &self.resources)?;
        let reporter = config.reporter(&engine, &self.registry)?;
        judges.check_requirements(TrafficSource::Live)?;
        if let Some(worst_case) = judges.worst_case() {
            tracing::info!("{worst_case}");
        }
        let services = config.objectives.values().flat_map(|objective| objective.by_service.keys());
        self.telemetry.declare_scores(engine.specs(), services.map(String::as_str));
        self.reporter.replace(reporter);
        Ok(ActiveEvaluators { engine: Arc::new(engine), hold: config.judge.hold.0 })
    }

    /// The evaluators of a config that was read again, or `None` if it is rejected.
    pub(super) fn rebuild(
        &self,
        config: Result<Config, ConfigError>,
        running: &Config,
    ) -> Option<ActiveEvaluators> {
        let built = config.and_then(|mut config| {
            // The exporters keep those that they started with, and the page has to agree with them.
            config.dimensions = running.dimensions.clone();
            // A shared budget needs a `kafka` receiver that is running, not one that is only written.
            config.receivers = running.receivers.clone();
            Ok((self.build(&config)?, config))
        });
        self.last_succeeded.set(built.is_ok().into());
        match built {
            Ok((evaluators, config)) => {
                for key in NEED_A_RESTART
                    .into_iter()
                    .filter(|key| config.written(key) != running.written(key))
                {
                    tracing::warn!("the change to `{key}` takes effect at the next restart");
                }
                self.applied.inc();
                tracing::info!(scores = evaluators.engine.specs().len(), "reloaded the evaluators");
                Some(evaluators)
            }
            Err(error) => {
                self.rejected.inc();
                tracing::error!("reload rejected, so the config before it runs on: {error}");
                None
            }
        }
    }
}
