//! Gathers the body of a request into one buffer.
//!
//! Invariant: memory is charged as bytes arrive, never on a sender's word.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep};

use super::handler::{Held, RequestHandler};
use super::rejection::Rejection;

/// How much of a stated length is allocated at once. Pages stay untouched until they are filled.
const TRUSTED_BYTES: usize = 1 << 20;

/// Past that, the buffer is at most this many times what has arrived.
const GROWTH: usize = 16;

/// Roughly what a request costs besides its body, so that many slow, empty ones are bounded too.
const REQUEST_OVERHEAD: usize = 8 << 10;

/// The unread part of a body.
pub(super) struct Body {
    frames: Incoming,
    pending: Bytes,
    /// One timer for all frames, since setting one costs a system call.
    deadline: Pin<Box<Sleep>>,
}

impl Body {
    pub(super) fn new(frames: Incoming, read_timeout: Duration) -> Self {
        Self { frames, pending: Bytes::new(), deadline: Box::pin(sleep(read_timeout)) }
    }

    /// The `Content-Length`, before anything is read.
    pub(super) fn stated_length(&self) -> Option<usize> {
        self.frames.size_hint().exact().map(|length| length.try_into().unwrap_or(usize::MAX))
    }

    /// The next bytes, or `None` at the end.
    async fn chunk(&mut self) -> Result<Option<Bytes>, Rejection> {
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
    pub(super) async fn prefix<const N: usize>(&mut self) -> Result<Option<[u8; N]>, Rejection> {
        let (mut prefix, mut filled) = ([0; N], 0);
        while filled < N {
            let Some(mut chunk) = self.chunk().await? else { return Ok(None) };
            let part = chunk.split_to(chunk.len().min(N - filled));
            prefix[filled..][..part.len()].copy_from_slice(&part);
            filled += part.len();
            self.pending = chunk;
        }
        Ok(Some(prefix))
    }

    /// All that is left, which the sender says is `stated` bytes.
    pub(super) async fn rest(
        &mut self,
        stated: Option<usize>,
        door: &RequestHandler,
    ) -> Result<Held, Rejection> {
        door.check_size(stated.unwrap_or(0))?;
        let mut charge = door.reserve(REQUEST_OVERHEAD)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            let length = bytes.len() + chunk.len();
            door.check_size(length)?;
            door.grow(&mut charge, chunk.len())?;
            if let Some(stated) =
                stated.filter(|&stated| length > bytes.capacity() && length <= stated)
            {
                bytes.reserve_exact(
                    stated.min(TRUSTED_BYTES.max(length.saturating_mul(GROWTH))) - bytes.len(),
                );
            }
            bytes.extend_from_slice(&chunk);
        }
        bytes.shrink_to_fit();
        Ok(Held { bytes, charge })
    }

    /// Reads on in the background and keeps nothing. An HTTP/1.1 sender that is cut off while it
    /// writes never sees the answer, and so retries what can never succeed.
    pub(super) fn discard(mut self) {
        if !self.frames.is_end_stream() {
            tokio::spawn(async move { while let Ok(Some(_)) = self.chunk().await {} });
        }
    }
}
