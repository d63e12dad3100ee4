//! Exporters: where spans, scores and metrics leave.
//!
//! An exporter is a config struct that opens [`Lane`]s or a listener. A lane says what it carries
//! and has a [`Sink`] that sends bytes; the one driver does batching, retry, counting and settling.
//!
//! Invariant: each lane has its own outbox, so a dead destination or signal holds up no other.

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
mod prometheus;
mod report;
mod rotation;
mod scores;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::config::ExporterConfig;
use self::counters::Counters;
use self::lane::Lane;
pub use self::prometheus::Readiness;
pub use self::report::CurrentReporter;
use crate::config::{ComponentId, Components, ConfigError};
use crate::delivery::Dispatcher;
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
pub struct Destination {
    /// A URL without credentials, a path or a listening address.
    pub address: String,
    /// What is sent there, in words.
    pub receives: String,
}

/// The exporters at work. Dropping this stops them, and leaves what they hold unsettled.
#[derive(Default)]
pub struct Running {
    lanes: JoinSet<()>,
    servers: JoinSet<()>,
    addresses: Vec<(ComponentId, SocketAddr)>,
}

impl Running {
    /// Where each exporter that listens is bound.
    pub fn addresses(&self) -> &[(ComponentId, SocketAddr)] {
        &self.addresses
    }

    /// Waits until the dispatcher is dropped and everything it shipped is settled. Listeners serve on.
    pub async fn drained(&mut self) {
        while self.lanes.join_next().await.is_some() {}
    }
}

/// What the exporters need of the rest of the service.
#[derive(Clone, Default)]
pub struct Shared {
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
pub fn check(configs: &Components<ExporterConfig>) -> Result<(), ConfigError> {
    configs
        .values()
        .try_for_each(|config| config.exporter().check().map_err(|why| config.error(why)))
}

/// Each place that data goes to, with the exporter that sends it.
pub fn destinations(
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

/// The address of the first live page.
pub fn page(configs: &Components<ExporterConfig>) -> Option<String> {
    configs.values().find_map(|config| config.exporter().page())
}

/// Starts every exporter. This registers their metrics, which a [`Telemetry`] takes only once.
pub async fn start(
    configs: &Components<ExporterConfig>,
    dispatcher: &mut Dispatcher,
    shared: &Shared,
) -> Result<Running, ConfigError> {
    check(configs)?;
    let (mut running, counters) = (Running::default(), &Counters::new(&shared.telemetry));
    for (id, config) in configs.iter() {
        let (lanes, redaction) =
            (&mut running.lanes, config.exporter().redaction().cloned().unwrap_or_default());
        let mut context =
            Context { id, redaction, dispatcher, shared, counters, lanes, site: None };
        config.exporter().start(&mut context).map_err(|why| config.error(why))?;
        if let Some((endpoint, tls, router)) = context.site {
            let listener = Listener::bind(&format!("exporters.{id}.endpoint"), &endpoint).await;
            let listener = listener.map_err(ConfigError::new)?.with_tls(tls);
            tracing::info!(exporter = %id, address = %listener.address(), "serving");
            running.addresses.push((id.clone(), listener.address()));
            running.servers.spawn(listener.serve(router, CancellationToken::new()));
        }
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
    site: Option<(Endpoint, Option<Acceptor>, Router)>,
}

impl Context<'_> {
    /// Opens the lane's outbox and drives it.
    fn open(&mut self, lane: Lane) {
        let (content, item) = (lane.content.clone(), lane.content.item());
        let wants = move |shipment: &Shipment| content.is_in(shipment);
        let outbox =
            self.dispatcher.outbox_for_part(self.id.as_str(), item.into(), lane.backlog, wants);
        let tally = self.counters.tally(self.id, item);
        self.lanes.spawn(driver::run(
            lane,
            self.redaction.clone(),
            outbox,
            tally,
            self.dispatcher.memory().clone(),
        ));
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
