//! Exporters: where spans, scores and metrics leave.
//!
//! An exporter is a config struct that opens [`Lane`]s or a listener. A lane says what it carries
//! and has a [`Sink`] that sends bytes; the one driver does batching, retry, counting and settling.
//!
//! Invariant: each lane has its own outbox, so a dead destination or signal holds up no other.

mod backend;
mod backfill;
mod backoff;
mod batch;
mod config;
mod counters;
mod debug;
mod driver;
mod encode;
mod file;
mod lane;
mod otlp;
mod output;
mod precedence;
mod prometheus;
mod report;
mod rotation;
mod scores;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(crate) use self::backfill::{Account, Backfill};
pub(crate) use self::config::ExporterConfig;
use self::counters::{Counters, Tally};
use self::driver::Assignment;
use self::lane::Lane;
use self::precedence::Precedence;
pub(crate) use self::prometheus::Readiness;
pub(crate) use self::report::CurrentReporter;
use crate::config::{ComponentId, Components, ConfigError};
use crate::delivery::{Dispatcher, Progress};
use crate::listener::{Endpoint, Listener};
use crate::redact::Redaction;
use crate::report::Dimensions;
use crate::shipment::Shipment;
use crate::telemetry::Telemetry;
use crate::tls::{Acceptor, ServerTls};

/// What every exporter's config can do. An error is a message for the user.
trait Exporter: fmt::Debug + Send + Sync {
    /// Finds what mistakes it can without opening a port or writing a file.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// What the environment lacks for it to start, such as a key. That makes no config invalid.
    fn obstacle(&self) -> Option<String> {
        None
    }

    /// Whether it listens on a port, rather than sends.
    fn listens(&self) -> bool {
        false
    }

    /// The file that it writes, if it is a sender.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// Its `redact` setting, which the driver applies to its lanes. `None` if it shows no text of a trace.
    fn redaction(&self) -> Option<&Redaction>;

    /// Each place that data goes to.
    fn destinations(&self) -> Vec<Destination>;

    /// The address of the live page, if it serves that.
    fn page(&self) -> Option<String> {
        None
    }

    /// Opens its lanes and listeners.
    fn start(&self, context: &mut Context<'_>) -> Result<(), String>;
}

/// A place outside the process, and what it gets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Destination {
    /// A URL without credentials, a path or a listening address.
    pub address: String,
    /// What is sent there, in words.
    pub receives: String,
}

/// The exporters at work. Dropping this stops them, and leaves what they hold unsettled.
#[derive(Default)]
pub(crate) struct Running {
    lanes: JoinSet<()>,
    servers: JoinSet<()>,
    addresses: Vec<(ComponentId, SocketAddr)>,
    accounts: Vec<(Arc<Tally>, Progress)>,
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

/// Checks what reading a config does not, such as certificate files. Opens no port and writes no file.
pub(crate) fn check(configs: &Components<ExporterConfig>) -> Result<(), ConfigError> {
    configs
        .values()
        .try_for_each(|config| config.exporter().check().map_err(|why| config.error(why)))
}

/// Each place that data goes to, with the exporter that sends it.
pub(crate) fn destinations(
    configs: &Components<ExporterConfig>,
) -> impl Iterator<Item = (&ComponentId, Destination)> {
    configs.iter().flat_map(|(id, config)| {
        config.exporter().destinations().into_iter().map(move |mut destination| {
            if let Some(redaction) = config.exporter().redaction() {
                destination.receives += &format!(" ({redaction})");
            }
            (id, destination)
        })
    })
}

/// What the environment lacks for the exporters to start.
pub(crate) fn obstacles(configs: &Components<ExporterConfig>) -> impl Iterator<Item = ConfigError> {
    configs.values().filter_map(|config| Some(config.error(config.exporter().obstacle()?)))
}

/// The address of the first live page.
pub(crate) fn page(configs: &Components<ExporterConfig>) -> Option<String> {
    configs.values().find_map(|config| config.exporter().page())
}

/// Starts every exporter. This registers their metrics, which a [`Telemetry`] takes only once.
pub(crate) async fn start(
    configs: &Components<ExporterConfig>,
    dispatcher: &mut Dispatcher,
    shared: &Shared,
) -> Result<Running, ConfigError> {
    start_for(false, configs, dispatcher, shared).await
}

/// A backfill starts none that listens.
async fn start_for(
    is_backfill: bool,
    configs: &Components<ExporterConfig>,
    dispatcher: &mut Dispatcher,
    shared: &Shared,
) -> Result<Running, ConfigError> {
    let wanted =
        || configs.iter().filter(|(_, config)| !(is_backfill && config.exporter().listens()));
    for (_, config) in wanted() {
        config.exporter().check().map_err(|why| config.error(why))?;
    }
    obstacles(configs).next().map_or(Ok(()), Err)?;
    let (mut running, counters) = (Running::default(), &Counters::new(&shared.telemetry));
    let mut assignments = Vec::new();
    for (id, config) in wanted() {
        let (lanes, redaction) =
            (&mut running.lanes, config.exporter().redaction().cloned().unwrap_or_default());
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
    let precedences: Vec<_> = (assignments.iter())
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
struct Context<'a> {
    id: &'a ComponentId,
    redaction: Redaction,
    dispatcher: &'a mut Dispatcher,
    shared: &'a Shared,
    counters: &'a Counters,
    lanes: &'a mut JoinSet<()>,
    assignments: &'a mut Vec<Assignment>,
    site: Option<(Endpoint, Option<Acceptor>, Router)>,
}

impl Context<'_> {
    /// Opens the lane's outbox. It is driven once all exporters have started.
    fn open(&mut self, lane: Lane) {
        let (content, item) = (lane.content.clone(), lane.content.item());
        let wants = move |shipment: &Shipment| content.is_in(shipment);
        let outbox = self.dispatcher.outbox_for_part(
            self.id.as_str(),
            lane.content.part(),
            lane.backlog,
            wants,
        );
        let tally = Arc::new(self.counters.tally(self.id, item));
        self.assignments.push(Assignment::new(lane, self.redaction.clone(), outbox, tally));
    }

    /// Has `router` served at `endpoint`.
    fn serve(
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
