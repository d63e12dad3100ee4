//! Starts a config's exporters: gives each lane an outbox and a driver, and each site a port.
//!
//! Invariant: no lane is driven until every exporter has started.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::helper::counters::{Counters, LaneMetrics};
use super::helper::driver::{self, Assignment};
use super::helper::ordering::Precedence;
use super::{ExporterConfig, Lane, missing_requirements, redaction_of};
use crate::config::{ComponentId, Components, ConfigError};
use crate::delivery::{Dispatcher, Progress};
use crate::model::shipment::Shipment;
use crate::net::listener::{Endpoint, Listener};
use crate::net::tls::{Acceptor, ServerTls};
use crate::redact::Redaction;
use crate::report::CurrentReporter;
use crate::report::Dimensions;
use crate::telemetry::Readiness;
use crate::telemetry::Telemetry;

/// The exporters at work. Dropping this stops them, and leaves what they hold unsettled.
#[derive(Default)]
pub(crate) struct Running {
    pub(super) lanes: JoinSet<()>,
    servers: JoinSet<()>,
    addresses: Vec<(ComponentId, SocketAddr)>,
    pub(super) accounts: Vec<(Arc<LaneMetrics>, Progress)>,
}

impl Running {
    /// Where each exporter that listens is bound.
    pub(crate) fn addresses(&self) -> &[(ComponentId, SocketAddr)] {
        &self.addresses
    }

    /// Waits until the dispatcher is dropped and everything it shipped is settled. Listeners serve on.
    pub(crate) async fn drained(&mut self) {
        while self.lanes.join_next().await.is_some() {}
    }
}

/// What the exporters need of the rest of the service.
#[derive(Clone, Default)]
pub(crate) struct Shared {
    /// Where they count, and what `/metrics` shows.
    pub telemetry: Arc<Telemetry>,
    /// What `/readyz` asks.
    pub readiness: Readiness,
    /// The top-level `dimensions`.
    pub dimensions: Dimensions,
    /// What the live page reports by.
    pub reporter: CurrentReporter,
    /// The storage directory, unless storage is off.
    pub storage: Option<PathBuf>,
}

/// Starts every exporter. This registers their metrics, which a [`Telemetry`] takes only once.
pub(crate) async fn start(
    configs: &Components<ExporterConfig>,
    dispatcher: &mut Dispatcher,
    shared: &Shared,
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
    shared: &Shared,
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
    let (mut running, counters) = (Running::default(), &Counters::new(&shared.telemetry));
    let mut assignments = Vec::new();
    for (id, config) in wanted() {
        let (lanes, redaction) =
            (&mut running.lanes, redaction_of(config, configs).unwrap_or_default());
        let mut context = Context {
            id,
            redaction,
            dispatcher,
            shared,
            counters,
            lanes,
            assignments: &mut assignments,
            site: None,
        };
        config.exporter().start(&mut context).map_err(|why| config.error(why))?;
        if let Some((endpoint, tls, router)) = context.site {
            let listener = Listener::bind(&format!("exporters.{id}.endpoint"), &endpoint).await;
            let listener = listener.map_err(ConfigError::new)?.with_tls(tls);
            tracing::info!(exporter = %id, address = %listener.address(), "serving");
            running.addresses.push((id.clone(), listener.address()));
            running.servers.spawn(listener.serve(router, CancellationToken::new()));
        }
    }
    let precedences: Vec<_> = assignments
        .iter()
        .map(|own| Precedence::of(&own.lane, &assignments, configs, dispatcher.journal()))
        .collect();
    for (assignment, precedence) in assignments.into_iter().zip(precedences) {
        running.accounts.push((Arc::clone(&assignment.tally), assignment.outbox.progress()));
        let assignment = Assignment { precedence, is_backfill, ..assignment };
        running.lanes.spawn(driver::run(assignment, dispatcher.memory().clone()));
    }
    Ok(running)
}

/// What one exporter starts with.
pub(super) struct Context<'a> {
    pub id: &'a ComponentId,
    pub redaction: Redaction,
    pub dispatcher: &'a mut Dispatcher,
    pub shared: &'a Shared,
    pub counters: &'a Counters,
    pub lanes: &'a mut JoinSet<()>,
    pub assignments: &'a mut Vec<Assignment>,
    pub site: Option<(Endpoint, Option<Acceptor>, Router)>,
}

impl Context<'_> {
    /// Opens the lane's outbox. It is driven once all exporters have started.
    pub(super) fn open(&mut self, lane: Lane) {
        let (content, item) = (lane.content.clone(), lane.content.item());
        let wants = move |shipment: &Shipment| content.is_in(shipment);
        let outbox = self.dispatcher.outbox_for_part(
            self.id.as_str(),
            lane.content.part(),
            lane.overflow,
            wants,
        );
        let tally = Arc::new(self.counters.tally(self.id, item));
        self.assignments.push(Assignment::new(lane, self.redaction.clone(), outbox, tally));
    }

    /// Has `router` served at `endpoint`.
    pub(super) fn serve(
        &mut self,
        endpoint: &Endpoint,
        tls: Option<&ServerTls>,
        router: Router,
    ) -> Result<(), String> {
        let tls = tls.map(ServerTls::acceptor).transpose().map_err(|error| error.to_string())?;
        self.site = Some((endpoint.clone(), tls, router));
        Ok(())
    }
}
