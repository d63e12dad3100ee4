//! The backlog of a lane that has left the config. It waits for a rollback until its space is needed.
//!
//! Invariant: each of its items stays in the journal or is counted as dropped.

mod backlog;

use std::sync::Arc;
use std::time::Duration;

use strum::VariantArray;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

pub(crate) use self::backlog::RetiredBacklog;
use super::helper::content::Content;
use super::helper::counters::{Counters, DropReason, LaneMetrics};
use crate::delivery::journal::{Journal, RetiredCursor};
use crate::model::shipment::Shipment;
use crate::otlp::Signal;
use crate::util::panic::exit_on_panic;

/// How often an empty backlog is read again, while open traces may still add to it.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A lane that has a cursor in the journal, and is not in the config.
pub(super) struct RetiredLane {
    journal: Arc<Journal>,
    cursor: String,
    content: Content,
    metrics: LaneMetrics,
}

/// What is left of a backlog after the shipments that overflow are dropped.
enum Rest {
    /// It starts at the shipment with this number.
    From(u64),
    NothingYet,
    Nothing,
}

impl RetiredLane {
    /// `None` if the cursor is not named after an exporter, which only damage can cause.
    pub(super) fn new(
        journal: &Arc<Journal>,
        cursor: RetiredCursor,
        counters: &Counters,
    ) -> Option<Self> {
        let content = content_of(&cursor);
        let metrics = counters.for_lane(&cursor.exporter().parse().ok()?, content.item());
        Some(Self { journal: Arc::clone(journal), cursor: cursor.name, content, metrics })
    }

    /// Runs until the backlog is gone.
    pub(super) async fn run(self) {
        let (lane, mut has_warned) = (Arc::new(self), false);
        loop {
            let reader = Arc::clone(&lane);
            let read = move || exit_on_panic("a reader of the journal", || reader.drop_overflow());
            match spawn_blocking(read).await {
                Ok(Rest::From(number)) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        lane.warn();
                    }
                    lane.journal.overflowed(number).await;
                }
                Ok(Rest::NothingYet) => sleep(POLL_INTERVAL).await,
                Ok(Rest::Nothing) | Err(_) => return,
            }
        }
    }

    fn warn(&self) {
        let LaneMetrics { exporter, item, .. } = &self.metrics;
        tracing::warn!(
            %exporter,
            "the config no longer sends this exporter's {item}, so their backlog is kept until live \
             traffic needs its room; put the exporter back, or see `evalcol backlog list`"
        );
    }

    /// Drops the shipments that overflow, and skips those with nothing for this lane. It blocks.
    fn drop_overflow(&self) -> Rest {
        let Some((shipments, end)) = self.journal.backlog(&self.cursor) else {
            return Rest::Nothing;
        };
        for (number, shipment) in shipments {
            let items = count(&self.content, &shipment);
            if items > 0 {
                if number > self.journal.overflow() {
                    return Rest::From(number);
                }
                let cause = "the config no longer sends them, and live traffic needs their room";
                self.metrics.dropped(items, DropReason::NoRoom, cause);
            }
            self.journal.ack(&self.cursor, number);
        }
        self.journal.ack(&self.cursor, end);
        Rest::NothingYet
    }
}

/// What the lane of `cursor` carried. The records of a backend are counted as score events.
fn content_of(cursor: &RetiredCursor) -> Content {
    let mut traffic = Signal::VARIANTS.iter().copied().map(Content::Traffic);
    let found = traffic.find(|content| content.lane_name() == cursor.lane());
    found.unwrap_or(Content::ScoreEvents { only_late: cursor.only_late })
}

/// How many items of `content` are in `shipment`.
fn count(content: &Content, shipment: &Shipment) -> usize {
    let outside_cases = match *content {
        Content::Traffic(Signal::Traces) => shipment.unscored.len(),
        Content::Traffic(signal) => {
            let requests = shipment.passthrough.iter().filter(|it| it.signal() == signal);
            requests.map(|request| request.items()).sum()
        }
        _ => 0,
    };
    outside_cases + shipment.cases.iter().map(|case| content.items_in(case)).sum::<usize>()
}
