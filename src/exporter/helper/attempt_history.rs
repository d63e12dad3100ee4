//! What a lane's recent answers say of its destination. That tells a request that the destination
//! cannot take from one that met an outage or bad luck.
//!
//! Invariant: a failure counts against a request only if others were delivered since its last one,
//! each at its first attempt. So neither an outage nor a rate limit makes a request look bad.

/// A request is blamed once bad luck would explain its failures with no more than this probability.
const CHANCE_TO_BLAME: f64 = 1e-9;
/// It is split sooner, because a needless split costs only one more request.
const CHANCE_TO_SPLIT: f64 = 3e-5;
/// No destination is taken to be more reliable than this, so blame takes at least five failures.
const MIN_FAILURE_RATE: f64 = 0.01;
/// The weight of the latest delivery in the failure rate.
const SMOOTHING: f64 = 1.0 / 16.0;
/// After this many refusals in a row, the destination is refusing everything, and splitting is futile.
const MAX_REFUSALS: u32 = 24;

/// The recent answers of one destination.
#[derive(Default)]
pub(in crate::exporter) struct AttemptHistory {
    deliveries: u64,
    /// What `deliveries` was after the last delivery of a request that had failed before.
    last_recovery: u64,
    /// The recent share of delivered requests that had failed before.
    failure_rate: f64,
    refusals_in_a_row: u32,
}

/// The evidence against one request. The pieces of a request inherit it.
#[derive(Clone, Copy, Default)]
pub(super) struct Suspicion {
    /// The lane's count of deliveries when the request last failed.
    deliveries: Option<u64>,
    /// How often it failed while other requests had no trouble.
    lone_failures: i32,
}

impl Suspicion {
    pub(super) fn is_raised(self) -> bool {
        self.lone_failures > 0
    }
}

impl AttemptHistory {
    /// Notes that the destination took a request, which may have failed before.
    pub(in crate::exporter) fn note_delivery(&mut self, had_failed: bool) {
        self.deliveries += 1;
        if had_failed {
            self.last_recovery = self.deliveries;
        }
        self.failure_rate += SMOOTHING * (f64::from(had_failed) - self.failure_rate);
        self.refusals_in_a_row = 0;
    }

    /// Notes that the destination refused a request's data, and says whether its halves are worth trying.
    pub(in crate::exporter) fn note_refusal(&mut self) -> bool {
        self.refusals_in_a_row = self.refusals_in_a_row.saturating_add(1);
        self.refusals_in_a_row < MAX_REFUSALS
    }

    /// Notes a failure of a request, and says whether it adds to the `suspicion` against it.
    pub(super) fn note_failure(&self, suspicion: &mut Suspicion) -> bool {
        let earlier = suspicion.deliveries.replace(self.deliveries);
        let is_alone =
            earlier.is_some_and(|earlier| (self.last_recovery..self.deliveries).contains(&earlier));
        suspicion.lone_failures = suspicion.lone_failures.saturating_add(is_alone.into());
        is_alone
    }

    /// Whether the request probably holds an item that the destination cannot take.
    pub(super) fn suspects(&self, suspicion: Suspicion) -> bool {
        self.chance_of(suspicion) <= CHANCE_TO_SPLIT
    }

    /// Whether it does so beyond doubt.
    pub(super) fn blames(&self, suspicion: Suspicion) -> bool {
        self.chance_of(suspicion) <= CHANCE_TO_BLAME
    }

    fn chance_of(&self, suspicion: Suspicion) -> f64 {
        self.failure_rate.max(MIN_FAILURE_RATE).powi(suspicion.lone_failures)
    }
}
