//! Starts a config's exporters: each lane gets an outbox and a task, and each server a port.
//!
//! Invariant: no lane runs until every exporter has started.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::fingerprint::fingerprints;
use super::helper::content::Content;
use super::helper::counters::{Counters, LaneMetrics};
use super::helper::ordering::LaneOrdering;
use super::helper::task::LaneTask;
use super::retired::RetiredLane;
use super::set_aside::SetAside;
use super::{ExporterConfig, Lane, destinations, missing_requirements, redaction_of};
use crate::config::{ComponentId, Components, ConfigError};
use crate::delivery::{Dispatcher, OutboxMonitor, WhenFull};
use crate::model::shipment::Shipment;
use crate::net::listener::{Endpoint, Listener};
use crate::net::tls::{Acceptor, ServerTls};
use crate::otlp::Signal;
use crate::redact::Redaction;
use crate::report::{CurrentReporter, Dimensions};
use crate::telemetry::{Readiness, Telemetry};
use crate::util::panic::exit_on_task_panic;

/// The running exporters. Dropping this stops them, and leaves the shipments that they hold unacked.
#[derive(Default)]
pub(crate) struct Running {
    pub(super) lanes: JoinSet<()>,
    /// The servers and the retired lanes, which a stop does not wait for.
    background: JoinSet<()>,
    addresses: Vec<(ComponentId, SocketAddr)>,
    pub(super) monitors: Vec<LaneMonitor>,
}

/// Follows a running lane.
pub(super) struct LaneMonitor {
    pub metrics: Arc<LaneMetrics>,
    pub outbox: OutboxMonitor,
}

impl Running {
    /// Where each exporter that listens is bound.
    pub(crate) fn addresses(&self) -> &[(ComponentId, SocketAddr)] {
        &self.addresses
    }

    /// Waits until the dispatcher is dropped and all its shipments are acked. Listeners keep serving.
    pub(crate) async fn drained(&mut self) {
        while self.lanes.join_next().await.is_some() {}
    }
}

/// What the exporters need of the rest of the service.
#[derive(Clone, Default)]
pub(crate) struct ServiceHandles {
    /// Where they count, and what `/metrics` shows.
    pub telemetry: Arc<Telemetry>,
    /// What `/readyz` asks.
    pub readiness: Readiness,
    /// The top-level `dimensions`.
    pub dimensions: Dimensions,
    /// The reporter that the live page uses.
    pub reporter: CurrentReporter,
    /// The storage directory, unless storage is off.
    pub storage: Option<PathBuf>,
    /// `storage.max_size_mib`, in bytes.
    pub storage_bytes: u64,
}

/// Starts every exporter. This registers their metrics, which a [`Telemetry`] takes only once.
pub(crate) async fn start(
    configs: &Components<ExporterConfig>,
    dispatcher: &mut Dispatcher,
    shared: &ServiceHandles,
) -> Result<Running, ConfigError> {
    start_for(Purpose::Service, configs, dispatcher, shared).await
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Service,
    /// Starts no exporter that listens, and does not retry for ever.
    Backfill,
}

pub(super) async fn start_for(
    purpose: Purpose,
    configs: &Components<ExporterConfig>,
    dispatcher: &mut Dispatcher,
    shared: &ServiceHandles,
) -> Result<Running, ConfigError> {
    let is_backfill = purpose == Purpose::Backfill;
    let wanted =
        || configs.iter().filter(|(_, config)| !(is_backfill && config.exporter().listens()));
    for (_, config) in wanted() {
        config.exporter().check().map_err(|why| config.error(why))?;
    }
    if let Some(missing_requirement) = missing_requirements(configs).next() {
        return Err(missing_requirement);
    }
    let (mut running, counters) = (Running::default(), &Arc::new(Counters::new(&shared.telemetry)));
    let set_aside = (shared.storage.as_ref()).map(|storage| {
        Arc::new(SetAside::new(storage, shared.storage_bytes, Arc::clone(counters)))
    });
    let (mut tasks, journal) = (Vec::new(), dispatcher.journal().cloned());
    if let Some(journal) = &journal {
        let exporters = configs.iter().map(|(id, config)| (id.to_string(), fingerprints(config)));
        journal.follow_renames(&exporters.collect());
    }
    for (id, config) in wanted() {
        let redaction = redaction_of(config, configs).map_err(|why| config.error(why))?;
        let (lanes, redaction) = (&mut running.lanes, redaction.unwrap_or_default());
        let mut context = Context {
            id,
            redaction,
            dispatcher,
            shared,
            counters,
            set_aside: set_aside.clone(),
            lanes,
            tasks: &mut tasks,
            server: None,
        };
        config.exporter().start(&mut context).map_err(|why| config.error(why))?;
        if let Some((endpoint, tls, router)) = context.server {
            let listener = Listener::bind(&format!("exporters.{id}.endpoint"), &endpoint).await;
            let listener = listener.map_err(ConfigError::new)?.with_tls(tls);
            tracing::info!(exporter = %id, address = %listener.address(), "serving");
            running.addresses.push((id.clone(), listener.address()));
            running.background.spawn(listener.serve(router, CancellationToken::new()));
        }
    }
    if let Some(journal) = &journal {
        let retired = journal.retire_unregistered().map_err(|error| {
            ConfigError::new(format!("storage: cannot write the journal: {error}"))
        })?;
        for lane in retired.into_iter().filter_map(|it| RetiredLane::new(journal, it, counters)) {
            running.background.spawn(exit_on_task_panic("a retired lane", lane.run()));
        }
    }
    let ordering = |task| ordering_of(task, &tasks, configs, purpose);
    let orderings = Vec::from_iter(tasks.iter().map(ordering));
    for (task, ordering) in tasks.into_iter().zip(orderings) {
        let (metrics, outbox) = (Arc::clone(&task.metrics), task.outbox.monitor());
        running.monitors.push(LaneMonitor { metrics, outbox: outbox.clone() });
        running.lanes.spawn(exit_on_task_panic("an exporter", async move {
            tokio::select! {
                () = task.run(ordering, is_backfill) => {}
                () = outbox.left_to_the_journal() => {}
            }
        }));
    }
    Ok(running)
}

/// Finds what the lane of `task` depends on. `all` are the lanes of `configs`.
fn ordering_of(
    task: &LaneTask,
    all: &[LaneTask],
    configs: &Components<ExporterConfig>,
    purpose: Purpose,
) -> LaneOrdering {
    let lane = &task.lane;
    let sends_its_spans = |other: &&LaneTask| {
        matches!(other.lane.content, Content::Traffic(Signal::Traces))
            && destinations(configs)
                .any(|(id, to)| *id == other.metrics.exporter && lane.follows == Some(to.address))
    };
    let monitor = |other: &LaneTask| other.outbox.monitor();
    let always_blocks = lane.when_full == WhenFull::Backpressure && !lane.may_be_unsupported();
    LaneOrdering {
        follows: all.iter().filter(sends_its_spans).map(monitor).collect(),
        // A backfill waits for each lane's capacity, and has no live traffic to give way to.
        overflows: (purpose == Purpose::Service && !always_blocks).then(|| monitor(task)),
    }
}

/// What one exporter starts with.
pub(super) struct Context<'a> {
    pub id: &'a ComponentId,
    pub redaction: Redaction,
    pub dispatcher: &'a mut Dispatcher,
    pub shared: &'a ServiceHandles,
    pub counters: &'a Counters,
    pub set_aside: Option<Arc<SetAside>>,
    pub lanes: &'a mut JoinSet<()>,
    pub tasks: &'a mut Vec<LaneTask>,
    pub server: Option<(Endpoint, Option<Acceptor>, Router)>,
}

impl Context<'_> {
    /// Opens the lane's outbox. The lane runs once all exporters have started.
    pub(super) fn open(&mut self, mut lane: Lane) {
        lane.when_full = lane.queue.when_full(lane.when_full);
        if let Some(journal) = self.dispatcher.journal() {
            let only_late = matches!(lane.content, Content::ScoreEvents { only_late: true });
            journal.note_only_late(self.id.as_str(), lane.content.lane_name(), only_late);
        }
        let (content, item) = (lane.content.clone(), lane.content.item());
        let wants = move |shipment: &Shipment| content.is_in(shipment);
        let outbox = self.dispatcher.outbox_for_lane(
            self.id.as_str(),
            lane.content.lane_name(),
            lane.when_full,
            wants,
        );
        let metrics = Arc::new(self.counters.for_lane(self.id, item));
        let (redaction, memory) = (self.redaction.clone(), self.dispatcher.memory().clone());
        let set_aside = self.set_aside.clone();
        self.tasks.push(LaneTask { lane, redaction, outbox, metrics, set_aside, memory });
    }

    /// Has `router` served at `endpoint`.
    pub(super) fn serve(
        &mut self,
        endpoint: &Endpoint,
        tls: Option<&ServerTls>,
        router: Router,
    ) -> Result<(), String> {
        let tls = tls.map(ServerTls::acceptor).transpose().map_err(|error| error.to_string())?;
        self.server = Some((endpoint.clone(), tls, router));
        Ok(())
    }
}
