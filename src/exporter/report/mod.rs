//! The `report` exporter: a history of scores, the page that shows it, and its API.
//!
//! Invariant: a case is redacted before anything of it is counted or stored.

mod writer;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use self::writer::{HistoryWriter, ReportFile};
use super::file::output::Output;
use super::helper::counters::Item;
use super::{Context, Destination, Exporter};
use crate::config::Duration;
use crate::delivery::WhenFull;
use crate::net::listener::{Auth, Endpoint};
use crate::net::tls::ServerTls;
use crate::redact::Redaction;
use crate::report::format::Format;
use crate::store::{History, Retention};
use crate::ui::{self, Guard, PageState};
use crate::util::clock::Time;
use crate::util::panic::exit_on_task_panic;

/// Keeps a history of scores with a sample of failing traces, and serves the [live page](live-page.md).
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Page {
    /// Where to listen. Any address but loopback needs `auth`.
    endpoint: Endpoint,
    /// The tokens that readers must give. A browser asks for one as the password.
    auth: Option<Auth>,
    /// Serve TLS.
    #[serde(deserialize_with = "crate::config::present")]
    tls: Option<ServerTls>,
    /// Where people reach the page, if not at `endpoint`. Alerts link to it, and its host name is accepted.
    url: Option<String>,
    /// Further host names under which the page answers.
    allowed_hosts: Vec<String>,
    /// How long scores and sampled traces are kept.
    retention: Duration,
    /// How many failing and skipped traces are kept.
    max_traces: NonZeroU32,
    /// What is masked or removed before anything is stored. Secrets and payment cards always are, unless this is `none`.
    #[serde(deserialize_with = "Redaction::with_secrets_and_cards")]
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
            redact: Redaction::secrets_and_cards(),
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

    /// The path and the format of the report file, if there is one.
    fn file(&self) -> Result<Option<(PathBuf, Format)>, String> {
        let Some(path) = &self.path else { return Ok(None) };
        Output::check(path)?;
        Ok(Some((path.clone(), Format::of(path)?)))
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
        let describe = |error| {
            let location = path.as_ref().map_or("memory".into(), |path| path.display().to_string());
            format!("cannot keep the history in {location}: {error}")
        };
        let history = History::open(path.as_deref(), retention).map_err(describe)?;
        let history = history.with_redaction(self.redact.clone());
        let last_stored = history.last_shipment().map_err(describe)?;
        let outbox = context.dispatcher.outbox_for_lane(
            context.id.as_str(),
            Item::Scores.into(),
            WhenFull::DropNewest,
            |shipment| !shipment.cases.is_empty(),
        );
        let metrics = context.counters.for_lane(context.id, Item::Scores);
        let (history, reporter) = (Arc::new(history), context.shared.reporter.clone());
        let writer = Arc::new(HistoryWriter::new(
            Arc::clone(&history),
            outbox.acker(),
            metrics,
            reporter.clone(),
        ));
        let flushed = Arc::clone(&writer);
        let state = Arc::new(PageState {
            history,
            flush: Box::new(move || flushed.write()),
            reporter,
            telemetry: Arc::clone(&context.shared.telemetry),
            readiness: context.shared.readiness.clone(),
            started: Time::now(),
        });
        let file = self.file()?.map(|(path, format)| ReportFile {
            path,
            format,
            interval: self.interval.0,
            window: self.window.0,
            state: Arc::clone(&state),
        });
        let writing = writer.run(outbox, last_stored, self.redact.clone(), file);
        context.lanes.spawn(exit_on_task_panic("the report exporter", writing));
        context.serve(&self.endpoint, self.tls.as_ref(), ui::router(state, self.guard()?))
    }
}
