//! A lane is one exporter's queue and sender for one kind of content. This is how an exporter
//! describes one.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::content::Content;
use super::counters::Item;
use super::sending_queue::SendingQueue;
use crate::delivery::WhenFull;
use crate::net::retry::{Failure, RetryOnFailure};
use crate::otlp::Signal;
use crate::otlp::compression::Compression;
use crate::otlp::response::{Encoding, ExportResponse};

/// What a lane carries, in which form, and to which sink.
pub(in crate::exporter) struct Lane {
    pub content: Content,
    pub sink: Arc<dyn Sink>,
    pub when_full: WhenFull,
    pub encoding: Encoding,
    pub compression: Compression,
    pub queue: SendingQueue,
    pub retry: RetryOnFailure,
    /// An address for spans. This lane waits until any exporter to that address has sent them.
    pub follows: Option<String>,
}

impl Lane {
    /// A lane to a file or the console: uncompressed and in order. It sheds unless it carries traffic.
    pub(in crate::exporter) fn local(content: Content, sink: Arc<dyn Sink>) -> Self {
        Self {
            when_full: if content.item() == Item::Scores {
                WhenFull::DropNewest
            } else {
                WhenFull::Backpressure
            },
            content,
            sink,
            encoding: Encoding::Proto,
            compression: Compression::None,
            queue: SendingQueue::in_order(),
            retry: RetryOnFailure::default(),
            follows: None,
        }
    }

    /// Whether it stops blocking senders if its destination turns out to take only traces.
    pub(in crate::exporter) fn may_be_unsupported(&self) -> bool {
        matches!(self.content.signal(), Some(Signal::Logs | Signal::Metrics))
            && self.queue.block_on_overflow != Some(true)
    }
}

/// Sends encoded requests to a destination.
pub(in crate::exporter) trait Sink: Send + Sync + 'static {
    /// Makes one attempt. `Fault::Unsupported` asks for smaller requests, and `Fault::Rejected` sets
    /// the data aside. Any other failure is retried.
    fn send(&self, body: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>>;
}
