//! Opens a journal and works out what the last process left undone.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::backlog::BacklogReader;
use super::checkpoint::{Checkpoint, LostTraces};
use super::scan::scan;
use super::segment::{Header, Position, Segment};
use super::writer::Writer;
use super::{Journal, Metrics, Settings};
use crate::delivery::storage::{Storage, StorageError, SyncPolicy};
use crate::model::case::feedback;
use crate::model::shipment::{PendingCase, Stage};
use crate::model::trace::Trace;
use crate::otlp::{LogRecord, Request, Span, TraceId};
use crate::telemetry::Telemetry;
use crate::util::clock::Time;
use crate::util::fs::{create_private_directory, open_private};
use crate::util::memory::Memory;

const FORMAT: &str = "evalcol journal 1\n";
/// How many spans of the last shipments are read back, so that a sender's retry is recognised as a repeat.
const REMEMBERED_SPANS: usize = 20_000;
/// Senders that were active this recently may have gone on sending while the ports were closed.
const ACTIVE_SENDER_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// What the previous process left unfinished.
#[derive(Debug, Default)]
pub struct Recovered {
    /// The spans of unfinished traces. Those that were forwarded at a stop are marked as sent.
    pub spans: Vec<Span>,
    /// The cases with a result that was still out.
    pub(crate) pending: Vec<PendingCase>,
    /// The evidence of traces that had not been shipped.
    pub(crate) evidence: Vec<LogRecord>,
    /// Logs and metrics that had not been passed on.
    pub passthrough: Vec<Request>,
    /// The cases that were shipped last.
    pub(crate) shipped_cases: Vec<Trace>,
    /// The feedback that was counted last.
    pub(crate) feedback: feedback::SeenEvents,
    /// Traces that are known, or after damage suspected, to have lost spans.
    pub(crate) lost: Vec<TraceId>,
    /// Whether senders may be retrying requests that were not acknowledged before or during the restart.
    pub(crate) expect_retries: bool,
}

impl Journal {
    /// Opens or creates the journal in `storage`. What it holds of open traces is counted against `memory`.
    pub fn open(
        storage: &Storage,
        settings: Settings,
        memory: &Memory,
        telemetry: &Telemetry,
    ) -> Result<(Arc<Self>, Recovered), StorageError> {
        let directory = storage.path().join("journal");
        Self::open_directory(&directory, settings, memory, Metrics::new(telemetry))
            .map_err(|error| StorageError::Unusable(directory, error))
    }

    fn open_directory(
        directory: &Path,
        settings: Settings,
        memory: &Memory,
        metrics: Metrics,
    ) -> io::Result<(Arc<Self>, Recovered)> {
        create_private_directory(directory)?;
        check_format(&directory.join("format"))?;
        let checkpoint_file = open_private(&directory.join("checkpoint"))?;
        let segments = Segment::list(directory)?;
        let mut checkpoint = Checkpoint::read(&checkpoint_file, !segments.is_empty())?.unwrap_or_else(|| {
            metrics.damaged.inc();
            tracing::error!("storage: the journal's checkpoint is damaged, so all that it holds is delivered again");
            Checkpoint { is_running: true, incomplete_through: Some(0), ..Checkpoint::default() }
        });
        let (lost, lost_ids) = LostTraces::open(directory)?;
        let mut recovered = Recovered {
            lost: lost_ids,
            expect_retries: checkpoint.is_running
                || Time::wall() - Time(checkpoint.last_request) < ACTIVE_SENDER_WINDOW,
            ..Recovered::default()
        };
        let found = scan(segments, &checkpoint, memory, &metrics, &mut recovered)?;
        metrics.replayed.inc_by(recovered.spans.iter().filter(|span| !span.is_sent).count() as u64);
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let lost_power = !checkpoint.unsynced_boot.is_empty() && checkpoint.unsynced_boot != boot;
        let may_lack_records =
            checkpoint.incomplete_through.take().is_some() || found.is_damaged || lost_power;
        checkpoint.is_running = true;
        checkpoint.unsynced_boot =
            if settings.sync == SyncPolicy::Always { String::new() } else { boot };

        let (wake_upkeep, upkeep_wakeups) = crossbeam_channel::bounded(1);
        let writer = Writer {
            directory: directory.to_owned(),
            segment_bytes: (settings.max_bytes / 32).min(16 << 20) as u32,
            last_shipment: checkpoint
                .cursors
                .values()
                .copied()
                .fold(found.last_shipment.max(checkpoint.acked), u64::max),
            head: found.end.max(Position::new(
                checkpoint.floor.saturating_sub(1).max(Position(checkpoint.written).segment()),
                0,
            )),
            index: found.index,
            checkpoint,
            lost,
            is_sealed: true,
            registry: <_>::default(),
            failed_bytes: None,
            refused_bytes: None,
            spares: Vec::new(),
            unsynced: <_>::default(),
        };
        let journal = Arc::new(Self {
            settings,
            writer: Mutex::new(writer),
            checkpoint_file,
            syncing: <_>::default(),
            upkeep: <_>::default(),
            wake_upkeep,
            upkeep_wakeups,
            overflow: <_>::default(),
            memory: memory.clone(),
            metrics,
        });
        journal.record_lost(&found.lost_evidence);
        recovered.lost.extend(found.lost_evidence);
        if may_lack_records {
            journal.mark_open_traces_partial(&mut recovered);
        }
        recovered.shipped_cases =
            journal.last_cases(found.shipments.into(), memory, &mut recovered.feedback);
        journal.apply_acks()?;
        let mut writer = journal.writer.lock();
        // Otherwise the spans of these cases would be taken for repeats when they are assembled again.
        let pending = &writer.index.pending;
        recovered.shipped_cases.retain(|case| pending.unfinished(case.root()).is_none());
        // This write also proves that the directory is writable before any request is acknowledged.
        writer.checkpoint.written = writer.head.0;
        writer
            .checkpoint
            .write(&journal.checkpoint_file)
            .and_then(|()| journal.checkpoint_file.sync_data())?;
        drop(writer);
        Ok((journal, recovered))
    }

    /// A missing record may have belonged to any open trace, so none of them can be called complete.
    fn mark_open_traces_partial(&self, recovered: &mut Recovered) {
        let spans = recovered.spans.iter().map(Span::trace_id);
        let mut open: Vec<_> =
            spans.chain(recovered.evidence.iter().filter_map(LogRecord::trace_id)).collect();
        open.sort_unstable();
        open.dedup();
        tracing::warn!(
            "storage: the journal may lack records, so its {} open traces will leave as partial",
            open.len()
        );
        self.record_lost(&open);
        recovered.lost.extend(open);
    }

    fn last_cases(
        self: &Arc<Self>,
        shipments: Vec<(Arc<Segment>, u32, Header)>,
        memory: &Memory,
        seen: &mut feedback::SeenEvents,
    ) -> Vec<Trace> {
        let mut backlog = BacklogReader::new(Arc::clone(self), memory.clone(), Position::default());
        let (mut cases, mut spans, mut bytes) = (Vec::new(), 0, 0);
        for (segment, offset, header) in shipments.into_iter().rev() {
            if spans > REMEMBERED_SPANS || bytes > memory.plan().recovered_cases {
                break;
            }
            for case in
                backlog.read(&segment, offset, header).iter().flat_map(|shipment| &shipment.cases)
            {
                if case.stage == Stage::Late {
                    if feedback::is_event(case.trace.root()) {
                        seen.insert(case.trace.root());
                    }
                    continue;
                }
                (spans, bytes) = (spans + case.trace.spans().len(), bytes + case.trace.footprint());
                cases.push(case.trace.clone());
            }
        }
        cases.reverse();
        cases
    }
}

fn check_format(path: &Path) -> io::Result<()> {
    let mut file = open_private(path)?;
    match io::read_to_string(&file)?.as_str() {
        "" => file.write_all(FORMAT.as_bytes()).and_then(|()| file.sync_data()),
        FORMAT => Ok(()),
        other => Err(io::Error::other(format!(
            "it has the format {:?}, and this version reads {:?}",
            other.trim(),
            FORMAT.trim()
        ))),
    }
}
