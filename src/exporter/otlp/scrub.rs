//! Keeps an exporter's credentials out of its log, even if the server repeats them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::exporter::helper::lane::Sink;
use crate::net::credentials::Credentials;
use crate::net::retry::Failure;
use crate::otlp::response::ExportResponse;

/// `sink`, with `credentials` removed from all that it reports.
pub(super) struct ScrubSecrets<S> {
    pub sink: S,
    pub credentials: Arc<Credentials>,
}

impl<S: Sink> Sink for ScrubSecrets<S> {
    fn send(&self, body: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        Box::pin(async move {
            let scrub = |text| self.credentials.scrub(text);
            match self.sink.send(body).await {
                Ok(response) => Ok(ExportResponse { message: scrub(response.message), ..response }),
                Err(failure) => Err(Failure { message: scrub(failure.message), ..failure }),
            }
        })
    }
}
