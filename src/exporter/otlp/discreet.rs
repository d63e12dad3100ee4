//! Keeps an exporter's credentials out of its log, even if the server repeats them.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::config::Secret;
use crate::exporter::helper::lane::{Failure, Sink};
use crate::otlp::response::ExportResponse;

/// `sink`, with `secrets` removed from all that it reports.
pub(super) struct Discreet<S> {
    pub sink: S,
    pub secrets: Vec<Secret>,
}

impl<S: Sink> Sink for Discreet<S> {
    fn send(&self, body: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        Box::pin(async move {
            let scrub = |words| Secret::scrub(&self.secrets, words);
            match self.sink.send(body).await {
                Ok(taken) => Ok(ExportResponse { message: scrub(taken.message), ..taken }),
                Err(failure) => Err(Failure { cause: scrub(failure.cause), ..failure }),
            }
        })
    }
}
