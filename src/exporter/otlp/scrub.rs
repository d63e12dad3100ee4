//! Keeps an exporter's credentials out of its log, even if the server repeats them.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::config::Secret;
use crate::exporter::helper::lane::Sink;
use crate::net::retry::Failure;
use crate::otlp::response::ExportResponse;

/// `sink`, with `secrets` removed from all that it reports.
pub(super) struct ScrubSecrets<S> {
    pub sink: S,
    pub secrets: Vec<Secret>,
}

impl<S: Sink> Sink for ScrubSecrets<S> {
    fn send(&self, body: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        Box::pin(async move {
            let scrub = |text| Secret::scrub(&self.secrets, text);
            match self.sink.send(body).await {
                Ok(response) => Ok(ExportResponse { message: scrub(response.message), ..response }),
                Err(failure) => Err(Failure { message: scrub(failure.message), ..failure }),
            }
        })
    }
}
