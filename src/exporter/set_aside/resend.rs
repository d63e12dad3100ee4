//! Sends what is set aside through an exporter of today's config.
//!
//! Invariant: an item leaves its file only after the destination has taken it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Entry;
use crate::config::{Components, ConfigError};
use crate::exporter::helper::attempt_history::AttemptHistory;
use crate::exporter::helper::counters::shown;
use crate::exporter::helper::request::Request;
use crate::exporter::{ExporterConfig, Lane, redaction_of};
use crate::net::retry::{Failure, Fault};
use crate::otlp::response::ExportResponse;
use crate::redact::Redaction;
use crate::util::clock::Time;

/// How long a request is retried while the destination is down or busy. A person is waiting.
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

/// One exporter, ready to send entries again.
#[derive(Default)]
pub(crate) struct Resender {
    lanes: Vec<Arc<Lane>>,
    redaction: Redaction,
    history: AttemptHistory,
    /// The destination stayed down, so nothing more is tried.
    is_down: bool,
    /// Items that the destination took.
    pub sent: usize,
    /// Items that it rejected in a partial success, which does not say which they were.
    pub rejected: usize,
    /// Items that it did not take, and that are still kept.
    pub kept: usize,
    /// Why the last of those were not taken.
    pub cause: String,
}

impl Resender {
    /// `None` if `configs` has no exporter called `name`.
    pub(crate) fn new(
        name: &str,
        configs: &Components<ExporterConfig>,
    ) -> Result<Option<Self>, ConfigError> {
        let Some((_, config)) = configs.iter().find(|(id, _)| id.as_str() == name) else {
            return Ok(None);
        };
        let lanes = config.exporter().remote_lanes().map_err(|why| config.error(why))?;
        Ok(Some(Self {
            lanes: lanes.into_iter().map(Arc::new).collect(),
            redaction: redaction_of(config, configs)
                .map_err(|why| config.error(why))?
                .unwrap_or_default(),
            ..Self::default()
        }))
    }

    /// Sends `entry`, and leaves in its file only what the destination still does not take.
    pub(crate) async fn resend(&mut self, entry: &Entry) -> io::Result<()> {
        let header = &entry.header;
        let Some(lane) = self.lane(&header.lane, header.count) else { return Ok(()) };
        let Some(body) = entry.body()? else { return Ok(()) };
        match self.send_all(&lane, (body, header.count)).await {
            (_, 0) => entry.remove(),
            (kept_body, kept) if kept < header.count => entry.rewrite(kept, &kept_body),
            _ => Ok(()),
        }
    }

    pub(in crate::exporter) fn redaction(&self) -> &Redaction {
        &self.redaction
    }

    /// The lane with this name. If there is none, the `items` that need it are counted as kept.
    pub(in crate::exporter) fn lane(&mut self, name: &str, items: usize) -> Option<Arc<Lane>> {
        let lane = self.lanes.iter().find(|lane| lane.content.lane_name() == name).cloned();
        if lane.is_none() {
            self.kept += items;
            self.cause = format!("it sends no {name} to a server");
        }
        lane
    }

    /// Sends a body of some items, in pieces if need be. Returns the body of those that were not taken.
    pub(in crate::exporter) async fn send_all(
        &mut self,
        lane: &Lane,
        request: (Bytes, usize),
    ) -> (Vec<u8>, usize) {
        let mut pending = vec![Request::new(request)];
        // Protobuf merges messages that follow each other, and lines are joined in the same way.
        let (mut kept_body, mut kept) = (Vec::new(), 0);
        while let Some(mut request) = pending.pop() {
            if !self.is_down {
                let failure = match send(lane, &self.redaction, &mut request).await {
                    Ok(ExportResponse { rejected, message }) => {
                        self.history.note_delivery(false);
                        self.sent += request.items - rejected as usize;
                        self.rejected += rejected as usize;
                        if rejected > 0 {
                            self.cause = shown(&message, &self.redaction);
                        }
                        continue;
                    }
                    Err(failure) => failure,
                };
                let may_help = failure.fault == Fault::Unsupported
                    || (failure.fault == Fault::Rejected && self.history.note_refusal());
                if may_help && let Some([first, second]) = request.halves(&lane.content) {
                    pending.extend([second, first]);
                    continue;
                }
                self.is_down = failure.fault.is_transient();
                self.cause = shown(&failure.message, &self.redaction);
            }
            kept_body.extend_from_slice(&request.body);
            kept += request.items;
        }
        self.kept += kept;
        (kept_body, kept)
    }
}

/// Sends `request`, with retries while the failure is transient. `Ok` means that some of it was taken.
async fn send(
    lane: &Lane,
    redaction: &Redaction,
    request: &mut Request,
) -> Result<ExportResponse, Failure> {
    let (mut retries, began) = (0, Time::now());
    loop {
        let failure = match lane.sink.send(request.pack(lane, redaction).await?).await {
            Ok(response) if response.rejected >= request.items.max(1) as u64 => {
                return Err(Fault::Rejected.because(response.message));
            }
            Err(failure) if failure.fault.is_transient() => failure,
            answer => return answer,
        };
        let elapsed = Time::now() - began;
        let wait = lane.retry.delay(&failure, retries, elapsed, fastrand::f64());
        let wait = wait.filter(|&wait| elapsed + wait < RETRY_TIMEOUT).ok_or(failure)?;
        tokio::time::sleep(wait).await;
        retries += 1;
    }
}
