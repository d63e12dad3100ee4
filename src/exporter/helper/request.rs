//! One encoded request of a lane: how it is split, and how it is made ready to send.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::attempt_history::Suspicion;
use super::batch::Batch;
use super::content::Content;
use super::lane::Lane;
use crate::exporter::encode;
use crate::net::retry::{Failure, Fault};
use crate::otlp::compression::Compression;
use crate::otlp::json;
use crate::otlp::response::Encoding;
use crate::redact::Redaction;

/// Some items of a lane, and what has happened to them so far.
#[derive(Default)]
pub(in crate::exporter) struct Request {
    /// Protobuf or lines of text.
    pub body: Bytes,
    pub items: usize,
    /// The batch that it holds whole, if that has several parts.
    pub(super) batch: Option<Batch>,
    /// How often it has failed.
    pub(super) failures: u32,
    pub(super) suspicion: Suspicion,
    /// The body as it is sent, which is kept for retries.
    packed: Option<Bytes>,
}

impl Request {
    pub(in crate::exporter) fn new((body, items): (Bytes, usize)) -> Self {
        Self { body, items, ..Self::default() }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        let copy = self.packed.as_ref().filter(|packed| packed.as_ptr() != self.body.as_ptr());
        self.body.len() + copy.map_or(0, Bytes::len)
    }

    /// Its two halves, unless it is a single item.
    pub(in crate::exporter) fn halves(&self, content: &Content) -> Option<[Self; 2]> {
        self.separate(content, self.items / 2..self.items)
    }

    /// The items outside `range` and those inside it. `None` unless there are both.
    pub(super) fn separate(&self, content: &Content, range: Range<usize>) -> Option<[Self; 2]> {
        let pieces = match content {
            Content::Records(_) => encode::separate_lines(&self.body, range),
            _ => encode::separate(content.signal()?, &self.body, range),
        };
        Some(pieces?.map(Self::new))
    }

    /// The items with sound ids and the others. `None` unless there are both.
    pub(super) fn separate_malformed(&self, content: &Content) -> Option<[Self; 2]> {
        Some(encode::separate_malformed(content.signal()?, &self.body)?.map(Self::new))
    }

    /// The body as `lane` sends it: redacted, in its encoding and compressed. It fails as too large
    /// if it can be split and is over the lane's limit.
    pub(in crate::exporter) async fn pack(
        &mut self,
        lane: &Lane,
        redaction: &Redaction,
    ) -> Result<Bytes, Failure> {
        if let Some(packed) = &self.packed {
            return Ok(packed.clone());
        }
        let is_divisible = self.items > 1 && !matches!(lane.content, Content::Text(_));
        let limit = if is_divisible { lane.queue.batch.max_size() } else { usize::MAX };
        let packed = pack(self.body.clone(), limit, lane, redaction).await?;
        Ok(self.packed.insert(packed).clone())
    }
}

/// `body` with `redaction` applied. Records and text were redacted when they were written.
pub(super) fn redact(body: Bytes, content: &Content, redaction: &Redaction) -> Bytes {
    match content.signal().map(|signal| redaction.request(signal, &body)) {
        Some(Cow::Owned(redacted)) => redacted.into(),
        _ => body,
    }
}

async fn pack(
    body: Bytes,
    limit: usize,
    lane: &Lane,
    redaction: &Redaction,
) -> Result<Bytes, Failure> {
    let Lane { encoding, compression, .. } = *lane;
    let within_limit = move |body: Bytes| {
        (body.len() <= limit).then_some(body).ok_or_else(|| Fault::Unsupported.because("too large"))
    };
    if (encoding, compression) == (Encoding::Proto, Compression::None) && redaction.is_off() {
        return within_limit(body);
    }
    let (content, redaction) = (lane.content.clone(), redaction.clone());
    // This takes milliseconds, so it must not block the threads that serve receivers.
    let packing = tokio::task::spawn_blocking(move || {
        let mut body = redact(body, &content, &redaction);
        if let (Encoding::Json, Some(signal)) = (encoding, content.signal()) {
            let mut text = Vec::with_capacity(2 * body.len());
            json::from_wire(signal, &body, &mut text);
            body = text.into();
        }
        let body = within_limit(body)?;
        match compression
            .compress(&body)
            .map_err(|error| Fault::Rejected.because(error.to_string()))?
        {
            Cow::Owned(compressed) => Ok(compressed.into()),
            Cow::Borrowed(_) => Ok(body.clone()),
        }
    });
    match packing.await {
        Ok(packed) => packed,
        // The runtime is stopping. That is not a refusal, so nothing may be acked.
        Err(error) if error.is_cancelled() => std::future::pending().await,
        Err(error) => Err(Fault::Rejected.because(error.to_string())),
    }
}
