//! Holds a case's spans while a result is still out. The wait runs in a task, so no worker blocks.
//!
//! Invariant: the spans are shipped exactly once, and every evaluation exactly once, however the wait
//! ends. With a journal, an evaluation may be shipped by a later process.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::restart::Watch;
use crate::delivery::{DeliveryToken, Dispatcher};
use crate::evaluator::Pending;
use crate::model::score::Reason;
use crate::model::shipment::{Keep, ScoredCase, Shipment, Stage};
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
        watch: Watch,
        hold: Duration,
    ) -> DeliveryToken {
        case.trace.detach();
        let (token, unshipped) = DeliveryToken::later();
        let (mut task, closing) = (self.task(watch), self.closing.clone());
        let memory = self.dispatcher.memory();
        let evaluations = memory.charge(case.overhead());
        // A worker checks for pressure only between bursts, and one burst can hold many cases.
        if memory.used() > memory.limit() {
            self.release_all();
        }
        let wait = async move {
            let mut expiry = std::pin::pin!(tokio::time::sleep(hold));
            let mut is_memory_short = false;
            while !pending.is_done() && !is_memory_short {
                tokio::select! {
                    biased;
                    Some(evaluations) = task.watch.poll(pending.next(&case.trace)) => case.evaluations.extend(evaluations),
                    _ = task.pressure.changed() => is_memory_short = true,
                    () = &mut expiry => break,
                    () = closing.cancelled() => break,
                }
            }
            // The shipment is charged for them from here on.
            drop(evaluations);
            if pending.is_done() {
                return task.ship(case, Stage::Final, Keep::No);
            }
            let trace = if is_memory_short { case.trace.root_alone() } else { case.trace.clone() };
            let late =
                ScoredCase { trace, name: case.name.clone(), evaluations: Vec::new(), ..case };
            task.ship(case, Stage::Pending, Keep::Yes);
            drop(unshipped);
            task.ship_late_results(late, pending, false).await;
        };
        self.spawn(wait);
        token
    }

    /// Goes on with a case that was shipped before a restart. The results in `case` and the spans that
    /// are new are shipped at once, and the `pending` results as they come.
    pub(super) fn resume(&self, mut case: ScoredCase, pending: Option<Pending>, watch: Watch) {
        let unscored = case.trace.spans().iter().filter(|span| !span.is_sent).cloned().collect();
        let evaluations = std::mem::take(&mut case.evaluations);
        let cases = vec![ScoredCase { evaluations, ..case.clone() }];
        let keep = if pending.is_some() { Keep::Yes } else { Keep::NoLonger };
        self.dispatcher.ship(Shipment { unscored, cases, keep, ..Shipment::default() });
        if let Some(pending) = pending {
            case.trace.detach();
            self.spawn(self.task(watch).ship_late_results(case, pending, false));
        }
    }

    /// Ships the verdicts on an unfinished `case` that come before the process exits.
    pub(super) fn follow_unfinished(&self, case: ScoredCase, pending: Pending, watch: Watch) {
        self.spawn(self.task(watch).ship_late_results(case, pending, true));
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

    fn spawn(&self, wait: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(exit_on_task_panic("the wait for a result", wait), &self.runtime);
    }

    fn task(&self, watch: Watch) -> Task {
        Task {
            watch,
            dispatcher: Arc::clone(&self.dispatcher),
            pressure: self.pressure.subscribe(),
            abandoning: self.abandoning.clone(),
        }
    }
}

/// What the task of one case needs besides the case.
struct Task {
    /// A result may let further evaluators run.
    watch: Watch,
    dispatcher: Arc<Dispatcher>,
    pressure: watch::Receiver<()>,
    abandoning: CancellationToken,
}

impl Task {
    fn ship(&self, case: ScoredCase, stage: Stage, keep: Keep) {
        let cases = vec![ScoredCase { stage, time: Time::wall(), ..case }];
        self.dispatcher.ship(Shipment { cases, keep, ..Shipment::default() });
    }

    /// Ships each result of a case whose spans have been shipped.
    async fn ship_late_results(
        mut self,
        mut case: ScoredCase,
        mut pending: Pending,
        is_unfinished: bool,
    ) {
        while !pending.is_done() {
            tokio::select! {
                biased;
                Some(evaluations) = self.watch.poll(pending.next(&case.trace)) => {
                    let mut late = ScoredCase { evaluations, ..case.clone() };
                    let keep = if is_unfinished {
                        late.keep_only_verdicts();
                        Keep::Unfinished
                    } else if pending.is_done() {
                        Keep::NoLonger
                    } else {
                        Keep::Yes
                    };
                    self.ship(late, Stage::Late, keep);
                }
                _ = self.pressure.changed(), if case.trace.spans().len() > 1 => case.trace = case.trace.root_alone(),
                () = self.abandoning.cancelled() => {
                    // With a journal, the next process asks again.
                    if self.dispatcher.journal().is_none() {
                        case.evaluations = pending.abandon(&case.trace, Reason::Shutdown);
                        self.ship(case, Stage::Late, Keep::NoLonger);
                    }
                    return;
                }
            }
        }
    }
}
