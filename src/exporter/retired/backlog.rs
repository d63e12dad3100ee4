//! The backlog of a retired lane as `evalcol backlog` sees it, from outside the service.
//!
//! Invariant: a shipment is acked only if it and all before it were sent, or were discarded.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::{content_of, count};
use crate::config::Components;
use crate::delivery::journal::{RetiredCursor, Snapshot};
use crate::exporter::encode::{self, SpanEncoder};
use crate::exporter::helper::content::Content;
use crate::exporter::set_aside::Resender;
use crate::exporter::{ExporterConfig, Lane};
use crate::model::shipment::Shipment;
use crate::otlp::Signal;
use crate::redact::Redaction;
use crate::util::memory::Memory;

/// What the journal keeps for one lane that is not in the config.
pub(crate) struct RetiredBacklog {
    snapshot: Arc<Snapshot>,
    cursor: RetiredCursor,
    content: Content,
    memory: Memory,
    last_shipment: u64,
    /// How many items it has.
    pub count: usize,
}

impl RetiredBacklog {
    /// The backlogs in the `storage` directory that `configs` would not send. It reads them whole.
    pub(crate) fn all(
        storage: &Path,
        configs: &Components<ExporterConfig>,
        memory: &Memory,
    ) -> io::Result<Vec<Self>> {
        let Some(snapshot) = Snapshot::open(storage)? else { return Ok(Vec::new()) };
        let is_configured = |name: &str| configs.iter().any(|(id, _)| id.as_str() == name);
        let read = |cursor: RetiredCursor| {
            let (content, mut items, mut last_shipment) = (content_of(&cursor), 0, 0);
            for (number, shipment) in snapshot.backlog(&cursor.name, memory) {
                (items, last_shipment) = (items + count(&content, &shipment), number);
            }
            let (snapshot, memory) = (Arc::clone(&snapshot), memory.clone());
            (items > 0).then_some(Self {
                snapshot,
                cursor,
                content,
                memory,
                last_shipment,
                count: items,
            })
        };
        Ok(snapshot.retired(is_configured).into_iter().filter_map(read).collect())
    }

    pub(crate) fn exporter(&self) -> &str {
        self.cursor.exporter()
    }

    /// The name of its kind of item.
    pub(crate) fn item(&self) -> &'static str {
        self.content.item().into()
    }

    pub(crate) fn discard(&self) -> io::Result<()> {
        self.snapshot.ack(&self.cursor.name, self.last_shipment)
    }

    /// Sends it all. It stays in the journal from the first shipment that was not taken whole.
    pub(crate) async fn resend(&self, resender: &mut Resender) -> io::Result<()> {
        let Some(lane) = resender.lane(self.cursor.lane(), self.count) else { return Ok(()) };
        let (kept_before, mut sent_through) = (resender.kept, None);
        for (number, shipment) in self.snapshot.backlog(&self.cursor.name, &self.memory) {
            for request in self.requests(&shipment, &lane, resender.redaction()) {
                resender.send_all(&lane, request).await;
            }
            if resender.kept == kept_before {
                sent_through = Some(number);
            }
        }
        sent_through.map_or(Ok(()), |number| self.snapshot.ack(&self.cursor.name, number))
    }

    /// The bodies in which `lane` sends this backlog's part of `shipment`, each with its number of items.
    fn requests(
        &self,
        shipment: &Shipment,
        lane: &Lane,
        redaction: &Redaction,
    ) -> Vec<(Bytes, usize)> {
        let is_records = matches!(lane.content, Content::Records(_));
        let content = if is_records { &lane.content } else { &self.content };
        let items = count(content, shipment);
        let cases = shipment.cases.iter().filter(|case| content.items_in(case) > 0);
        let body = match content {
            _ if items == 0 => return Vec::new(),
            Content::Traffic(Signal::Traces) => {
                return SpanEncoder::default().encode(shipment.unscored.iter(), cases, usize::MAX);
            }
            Content::Traffic(signal) => {
                encode::join(shipment.passthrough.iter().filter(|it| it.signal() == *signal))
            }
            Content::Records(records) => {
                let mut lines = Vec::new();
                cases.for_each(|case| records.write(case, redaction, &mut lines));
                lines.into()
            }
            Content::ScoreEvents { .. } | Content::Text(_) => encode::score_events(cases).into(),
        };
        vec![(body, items)]
    }
}
