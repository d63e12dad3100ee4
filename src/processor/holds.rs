//! Holds a case's spans while a result is still out. The wait runs in a task, so no worker blocks.
//!
//! Invariant: the spans are shipped exactly once, and every evaluation exactly once, however the wait ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::delivery::{DeliveryToken, Dispatcher};
use crate::evaluator::Pending;
use crate::model::score::Reason;
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::util::clock::Time;
use crate::util::panic::exit_on_task_panic;

pub(super) struct Holds {
    dispatcher: Arc<Dispatcher>,
    runtime: Handle,
    tasks: TaskTracker,
    /// Changes whenever memory is short.
    pressure: watch::Sender<()>,
    closing: CancellationToken,
    abandoning: CancellationToken,
}

impl Holds {
    pub(super) fn new(dispatcher: Arc<Dispatcher>) -> Self {
        Self {
            dispatcher,
            runtime: Handle::current(),
            tasks: TaskTracker::new(),
            pressure: watch::Sender::new(()),
            closing: CancellationToken::new(),
            abandoning: CancellationToken::new(),
        }
    }

    /// Ships `case` once `pending` is done or `hold` has passed, and later results after it.
    pub(super) fn hold(
        &self,
        mut case: ScoredCase,
        mut pending: Pending,
        hold: Duration,
    ) -> DeliveryToken {
        case.trace.detach();
        let (token, unshipped) = DeliveryToken::later();
        let (dispatcher, mut pressure) = (Arc::clone(&self.dispatcher), self.pressure.subscribe());
        let (closing, abandoning) = (self.closing.clone(), self.abandoning.clone());
        let ship = move |case: ScoredCase, stage| {
            dispatcher.ship(Shipment {
                cases: vec![ScoredCase { stage, time: Time::wall(), ..case }],
                ..Shipment::default()
            });
        };
        let wait = async move {
            let mut expiry = std::pin::pin!(tokio::time::sleep(hold));
            let mut is_memory_short = false;
            while !pending.is_done() && !is_memory_short {
                tokio::select! {
                    biased;
                    Some(evaluations) = pending.next(&case.trace) => case.evaluations.extend(evaluations),
                    _ = pressure.changed() => is_memory_short = true,
                    () = &mut expiry => break,
                    () = closing.cancelled() => break,
                }
            }
            if pending.is_done() {
                return ship(case, Stage::Final);
            }
            let trace = if is_memory_short { case.trace.root_alone() } else { case.trace.clone() };
            let mut late =
                ScoredCase { trace, name: case.name.clone(), evaluations: Vec::new(), ..case };
            ship(case, Stage::Pending);
            drop(unshipped);
            while !pending.is_done() {
                tokio::select! {
                    biased;
                    Some(evaluations) = pending.next(&late.trace) => ship(ScoredCase { evaluations, ..late.clone() }, Stage::Late),
                    _ = pressure.changed(), if late.trace.spans().len() > 1 => late.trace = late.trace.root_alone(),
                    () = abandoning.cancelled() => {
                        late.evaluations = pending.abandon(&late.trace, Reason::Shutdown);
                        return ship(late, Stage::Late);
                    }
                }
            }
        };
        self.tasks.spawn_on(exit_on_task_panic("the wait for a result", wait), &self.runtime);
        token
    }

    /// Ships the spans that are held now, without their results.
    pub(super) fn release_all(&self) {
        self.pressure.send_replace(());
    }

    /// Ships every held span, and waits for outstanding results until `grace` completes.
    pub(super) async fn close(&self, grace: impl Future) {
        self.closing.cancel();
        self.tasks.close();
        tokio::select! { _ = grace => {}, () = self.tasks.wait() => {} }
        self.abandoning.cancel();
        self.tasks.wait().await;
    }
}
