//! What every exporter that sends data shares: queueing, batching, retry and counting.

pub(super) mod backoff;
pub(super) mod batch;
pub(super) mod counters;
pub(super) mod driver;
pub(super) mod lane;
pub(super) mod ordering;
