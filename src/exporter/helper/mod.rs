//! What all exporters that send data share: batching, retry, counting and acks.
//!
//! An exporter describes a [`lane::Lane`]. A [`task::LaneTask`] takes shipments from the lane's
//! outbox, and its [`batch::Batcher`] regroups their parts into batches. A [`sender::BatchSender`]
//! encodes each batch, passes the bytes to the lane's [`lane::Sink`], and acks the batch.

pub(super) mod attempt_history;
mod batch;
mod batch_limit;
pub(super) mod content;
pub(super) mod counters;
pub(super) mod lane;
pub(super) mod ordering;
pub(super) mod request;
mod sender;
pub(super) mod sending_queue;
pub(super) mod task;
