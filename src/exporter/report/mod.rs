//! The `report` exporter: a history of scores, the page that shows it, and its API.
//!
//! Invariant: a case is redacted before anything of it is counted or stored.
//! Invariant: the page shows prompts, so anywhere but on loopback it needs a token.

mod guard;
mod live;
mod scene;
mod selection;
mod site;
mod views;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use self::guard::Guard;
pub(crate) use self::live::CurrentReporter;
use self::live::{Live, ReportFile};
use super::counters::Item;
use super::output::Output;
use super::{Context, Destination, Exporter};
use crate::config::Duration;
use crate::delivery::Overflow;
use crate::listener::{Auth, Endpoint};
use crate::redact::Redaction;
use crate::report::format::Format;
use crate::report::history::{History, Retention};
use crate::tls::ServerTls;

/// Keeps a history of scores with a sample of failing traces, and serves the [live page](live-page.md).
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Page {
    /// Where to listen. Any address but loopback needs `auth`.
    endpoint: Endpoint,
    /// The tokens that readers must give. A browser asks for one as the password.
    auth: Option<Auth>,
    /// Serve TLS.
    tls: Option<ServerTls>,
    /// Where people reach the page, if not at `endpoint`. Alerts link to it, and its host name is accepted.
    url: Option<String>,
    /// Further host names under which the page answers.
    allowed_hosts: Vec<String>,
    /// How long scores and sampled traces are kept.
    retention: Duration,
    /// How many failing and skipped traces are kept.
    max_traces: NonZeroU32,
    /// What is masked or removed before anything is stored.
    redact: Redaction,
    /// A report file to keep up to date: .json, .md, .html, .xml or .txt.
    path: Option<PathBuf>,
    /// How often that file is written.
    interval: Duration,
    /// The time that the file covers.
    window: Duration,
}

impl Default for Page {
    fn default() -> Self {
        let Retention { age, traces } = Retention::default();
        Self {
            endpoint: Endpoint::localhost(9465),
            auth: None,
            tls: None,
            url: None,
            allowed_hosts: Vec::new(),
            retention: Duration(age),
            max_traces: NonZeroU32::MIN.saturating_add(traces - 1),
            redact: Redaction::default(),
            path: None,
            interval: Duration::from_secs(60),
            window: Duration::from_secs(3600),
        }
    }
}

impl Page {
    fn guard(&self) -> Result<Guard, String> {
        if self.auth.is_none() && !self.endpoint.is_loopback() {
            return Err(format!(
                "the page shows prompts, so on {} it needs a token; add `auth: {{bearer_tokens: [\"${{env:EVALCOL_PAGE_TOKEN}}\"]}}`, or listen on localhost",
                self.endpoint
            ));
        }
        let public_host = self.url.as_deref().map(|url| {
            let parsed = reqwest::Url::parse(url).ok().filter(|it| it.scheme().starts_with("http"));
            let parsed = parsed.filter(|it| it.query().or(it.fragment()).is_none());
            let host = parsed.and_then(|it| it.host_str().map(String::from));
            host.ok_or("`url` must look like https://evalcol.example.com/, with no query")
        });
        let hosts = self.allowed_hosts.iter().cloned().chain(public_host.transpose()?);
        Ok(Guard::new(self.auth.clone(), hosts.chain([self.endpoint.to_string()])))
    }

    fn file(&self) -> Result<Option<ReportFile>, String> {
        let Some(path) = self.path.clone() else { return Ok(None) };
        Output::check(&path)?;
        let format = Format::of(&path)?;
        Ok(Some(ReportFile { path, format, interval: self.interval.0, window: self.window.0 }))
    }
}

impl Exporter for Page {
    fn check(&self) -> Result<(), String> {
        for (key, length) in
            [("retention", self.retention), ("interval", self.interval), ("window", self.window)]
        {
            if length.0.is_zero() {
                return Err(format!("`{key}` must be longer than 0s"));
            }
        }
        self.tls
            .as_ref()
            .map(ServerTls::acceptor)
            .transpose()
            .map_err(|error| error.to_string())?;
        self.guard().and(self.file()).map(drop)
    }

    fn listens(&self) -> bool {
        true
    }

    fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn redaction(&self) -> Option<&Redaction> {
        Some(&self.redact)
    }

    fn page(&self) -> Option<String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Some(
            self.url.clone().unwrap_or_else(|| format!("{scheme}://{}", self.endpoint.reachable())),
        )
    }

    fn destinations(&self) -> Vec<Destination> {
        let token = if self.auth.is_some() { " with a token" } else { "" };
        let page = Destination {
            address: format!("whoever connects to {}{token}", self.endpoint),
            receives: "scores, and a sample of failing and skipped traces in full".into(),
        };
        let file = self.path.iter().map(|path| Destination {
            address: path.display().to_string(),
            receives: "scores, with the inputs and outputs of some failures".into(),
        });
        std::iter::once(page).chain(file).collect()
    }

    fn start(&self, context: &mut Context<'_>) -> Result<(), String> {
        let name: String =
            form_urlencoded::byte_serialize(context.id.as_str().as_bytes()).collect();
        let path = context.shared.storage.as_ref().map(|it| it.join(name + ".sqlite"));
        let retention = Retention { age: self.retention.0, traces: self.max_traces.get() };
        let unusable = |error| {
            let place = path.as_ref().map_or("memory".into(), |path| path.display().to_string());
            format!("cannot keep the history in {place}: {error}")
        };
        let history = History::open(path.as_deref(), retention).map_err(unusable)?;
        let counted = history.last_shipment().map_err(unusable)?;
        let outbox = context.dispatcher.outbox_for_part(
            context.id.as_str(),
            Item::Scores.into(),
            Overflow::Shed,
            |shipment| !shipment.cases.is_empty(),
        );
        let tally = context.counters.tally(context.id, Item::Scores);
        let live = Arc::new(Live::new(history, outbox.settler(), tally, context.shared));
        let gather = Arc::clone(&live).run(outbox, counted, self.redact.clone(), self.file()?);
        context.lanes.spawn(gather);
        context.serve(&self.endpoint, self.tls.as_ref(), site::router(live, self.guard()?))
    }
}
