//! Exporters, which send spans, scores and metrics out of the process.
//!
//! An exporter is a config struct that opens [`Lane`]s or a listener. A lane says what it carries
//! and has a sink that sends bytes. `helper` does the batching, retrying, counting and acking.
//!
//! Invariant: each lane has its own outbox, so a dead destination or signal holds up no other.

mod backend;
mod backfill;
mod borrowed_redaction;
mod config;
mod debug;
mod encode;
mod file;
mod fingerprint;
mod helper;
mod otlp;
mod prometheus;
mod report;
mod retired;
pub(crate) mod set_aside;
mod startup;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) use self::backfill::{Backfill, ExportTotals};
use self::borrowed_redaction::redaction_of;
pub(crate) use self::config::ExporterConfig;
pub(crate) use self::fingerprint::server_fingerprints;
use self::helper::lane::Lane;
pub(crate) use self::retired::RetiredBacklog;
use self::startup::Context;
pub(crate) use self::startup::{Running, ServiceHandles, start};
use crate::config::{ComponentId, Components, ConfigError, Secret};
use crate::redact::Redaction;

/// What every exporter's config can do. An error is a message for the user.
trait Exporter: fmt::Debug + Send + Sync {
    /// Finds what mistakes it can without opening a port or writing a file.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// What the environment lacks for it to start, such as a key. The config is still valid without it.
    fn missing_requirement(&self) -> Option<String> {
        None
    }

    /// Whether it listens on a port, rather than sends.
    fn listens(&self) -> bool {
        false
    }

    /// The file that it writes, if any.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// Its `redact` setting, which applies to all its lanes. `None` if it shows no text of a trace.
    fn redaction(&self) -> Option<&Redaction>;

    /// Whether it has no `redact` of its own, and hides what other exporters hide from its server.
    fn borrows_redaction(&self) -> bool {
        false
    }

    /// Each place that data goes to.
    fn destinations(&self) -> Vec<Destination>;

    /// The headers, keys and parts of URLs by which its server knows the sender.
    fn credentials(&self) -> Vec<Secret> {
        Vec::new()
    }

    /// The address of the live page, if it serves that.
    fn page(&self) -> Option<String> {
        None
    }

    /// Its lanes that send to a server. Making them opens no port and writes no file.
    fn remote_lanes(&self) -> Result<Vec<Lane>, String> {
        Ok(Vec::new())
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

impl Destination {
    /// How `receives` names spans.
    const SPANS: &str = "spans with their scores";

    fn gets_spans(&self) -> bool {
        self.receives.contains(Self::SPANS)
    }
}

/// Checks what reading a config does not, such as certificate files. Opens no port and writes no file.
pub(crate) fn check(configs: &Components<ExporterConfig>) -> Result<(), ConfigError> {
    configs.values().try_for_each(|config| {
        let checked = config.exporter().check().and_then(|()| redaction_of(config, configs));
        checked.map(drop).map_err(|why| config.error(why))
    })
}

/// Each place that data goes to, with the exporter that sends it.
pub(crate) fn destinations(
    configs: &Components<ExporterConfig>,
) -> impl Iterator<Item = (&ComponentId, Destination)> {
    configs.iter().flat_map(move |(id, config)| {
        config.exporter().destinations().into_iter().map(move |mut destination| {
            if let Ok(Some(redaction)) = redaction_of(config, configs) {
                destination.receives += &format!(" ({redaction})");
            }
            (id, destination)
        })
    })
}

/// The files that the exporters write.
pub(crate) fn paths(configs: &Components<ExporterConfig>) -> Vec<PathBuf> {
    configs.values().filter_map(|config| config.exporter().path()).map(Into::into).collect()
}

/// As [`paths`], without the exporters that listen, which a backfill does not start.
pub(crate) fn paths_of_senders(configs: &Components<ExporterConfig>) -> Vec<PathBuf> {
    let senders = configs.values().map(|config| config.exporter()).filter(|it| !it.listens());
    senders.filter_map(|sender| sender.path()).map(Into::into).collect()
}

/// What the environment lacks for the exporters to start.
pub(crate) fn missing_requirements(
    configs: &Components<ExporterConfig>,
) -> impl Iterator<Item = ConfigError> {
    configs
        .values()
        .filter_map(|config| Some(config.error(config.exporter().missing_requirement()?)))
}

/// The address of the first live page.
pub(crate) fn page(configs: &Components<ExporterConfig>) -> Option<String> {
    configs.values().find_map(|config| config.exporter().page())
}
