//! Reads the body of a request into one buffer.
//!
//! Invariant: memory is charged as bytes arrive, never for the length that a sender declares.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep};

use super::handler::{ChargedBody, RequestHandler};
use super::rejection::Rejection;

/// How much of the declared length is allocated up front. The pages are not touched until they are filled.
const MAX_PREALLOCATED_BYTES: usize = 1 << 20;

/// A larger buffer is at most this many times the bytes that have arrived.
const MAX_GROWTH_FACTOR: usize = 16;

/// Roughly what a request costs besides its body. Charging it bounds the number of slow, empty requests.
const REQUEST_OVERHEAD: usize = 8 << 10;

/// Reads the body of one request, within the read timeout.
pub(super) struct BodyReader {
    frames: Incoming,
    pending: Bytes,
    /// One timer for all frames, since setting one costs a system call.
    deadline: Pin<Box<Sleep>>,
}

impl BodyReader {
    pub(super) fn new(frames: Incoming, read_timeout: Duration) -> Self {
        Self { frames, pending: Bytes::new(), deadline: Box::pin(sleep(read_timeout)) }
    }

    /// The `Content-Length`, before anything is read.
    pub(super) fn content_length(&self) -> Option<usize> {
        self.frames.size_hint().exact().map(|length| length.try_into().unwrap_or(usize::MAX))
    }

    /// The next bytes, or `None` at the end.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>, Rejection> {
        while self.pending.is_empty() {
            let frame = tokio::select! {
                biased;
                frame = self.frames.frame() => frame,
                () = &mut self.deadline => return Err(Rejection::Incomplete),
            };
            let Some(frame) = frame else { return Ok(None) };
            self.pending = frame.or(Err(Rejection::Incomplete))?.into_data().unwrap_or_default();
        }
        Ok(Some(std::mem::take(&mut self.pending)))
    }

    /// The next `N` bytes, or `None` if the body ends first.
    pub(super) async fn read_prefix<const N: usize>(
        &mut self,
    ) -> Result<Option<[u8; N]>, Rejection> {
        let (mut prefix, mut filled) = ([0; N], 0);
        while filled < N {
            let Some(mut chunk) = self.next_chunk().await? else { return Ok(None) };
            let part = chunk.split_to(chunk.len().min(N - filled));
            prefix[filled..][..part.len()].copy_from_slice(&part);
            filled += part.len();
            self.pending = chunk;
        }
        Ok(Some(prefix))
    }

    /// Reads the rest of the body, which the sender says is `declared` bytes long.
    pub(super) async fn read_to_end(
        &mut self,
        declared: Option<usize>,
        handler: &RequestHandler,
    ) -> Result<ChargedBody, Rejection> {
        handler.check_size(declared.unwrap_or(0))?;
        let mut charge = handler.reserve(REQUEST_OVERHEAD)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            let length = bytes.len() + chunk.len();
            handler.check_size(length)?;
            handler.grow(&mut charge, chunk.len())?;
            if let Some(declared) = declared
                && length > bytes.capacity()
                && length <= declared
            {
                let trusted = MAX_PREALLOCATED_BYTES.max(length.saturating_mul(MAX_GROWTH_FACTOR));
                bytes.reserve_exact(declared.min(trusted) - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        bytes.shrink_to_fit();
        Ok(ChargedBody { bytes, charge })
    }

    /// Reads and drops the rest in the background. An HTTP/1.1 sender that is cut off while it
    /// writes never sees the response, so it would retry a request that can never succeed.
    pub(super) fn discard(mut self) {
        if !self.frames.is_end_stream() {
            tokio::spawn(async move { while let Ok(Some(_)) = self.next_chunk().await {} });
        }
    }
}
