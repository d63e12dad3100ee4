//! Whether the journal has space for requests, and which shipments must go to make some.
//!
//! Invariant: shipments overflow only if dropping them frees a segment, so never while a lane that
//! does not drop still needs that segment.

use super::Journal;
use super::index::LiveSegment;
use super::writer::Writer;

impl Journal {
    /// Whether a small request would be refused.
    pub(crate) fn is_full(&self) -> bool {
        let writer = self.writer.lock();
        writer.failed_bytes.is_some() || !self.has_capacity(&writer, 0)
    }

    /// Whether a request of `bytes` would be refused, and only traces that are still open can free space.
    pub(crate) fn is_full_of_open_traces(&self, bytes: usize) -> bool {
        let mut writer = self.writer.lock();
        // Upkeep can free space by compacting, unless it cannot write.
        (writer.failed_bytes.is_some()
            || !(self.has_capacity(&writer, bytes as u64) || writer.is_worth_compacting(0)))
            && writer.acked() == writer.last_shipment
            && writer.index.segments.values_mut().next().is_some_and(LiveSegment::is_awaited)
    }

    /// The shipments up to this number hold space that requests need, or soon will.
    pub(crate) fn overflow(&self) -> u64 {
        *self.overflow.borrow()
    }

    /// Waits until [`Self::overflow`] includes shipment `number`.
    pub(crate) async fn overflowed(&self, number: u64) {
        // This cannot fail, because `self` keeps the sender alive.
        let _ = self.overflow.subscribe().wait_for(|&through| through >= number).await;
    }

    /// Updates [`Self::overflow`]. It must follow every change to the space in use or to a cursor.
    pub(super) fn publish_overflow(&self, writer: &mut Writer) {
        let (mut used, segment_bytes) = (writer.index.used_bytes(), writer.segment_bytes);
        let fits = |used, bytes| self.fits(used, bytes, segment_bytes);
        writer.refused_bytes.take_if(|bytes| fits(used, u64::from(*bytes)));
        // Dropping starts an eighth of the journal early, so that no sender has to wait for it.
        let wanted = (self.settings.max_bytes / 8).max(writer.refused_bytes.unwrap_or(0).into());
        let (mut is_disk_full, mut through) = (writer.failed_bytes.is_some(), 0);
        if is_disk_full || !fits(used, wanted) {
            let (limit, mut is_awaited) = (writer.acked_by_blocking_lanes(), false);
            for live in writer.index.segments.values_mut() {
                if live.last_shipment > limit || (!is_disk_full && fits(used, wanted)) {
                    break;
                }
                through = live.last_shipment.max(through);
                used -= u64::from(live.size);
                // On a full disk one segment is enough, since it is written over. But open traces
                // cannot be moved out of it, and they are released only once no backlog is left.
                is_awaited |= live.is_awaited();
                is_disk_full &= is_awaited;
            }
        }
        self.overflow.send_if_modified(|old| std::mem::replace(old, through) != through);
    }

    pub(super) fn has_capacity(&self, writer: &Writer, bytes: u64) -> bool {
        self.fits(writer.index.used_bytes(), bytes, writer.segment_bytes)
    }

    /// Requests are refused before the limit is reached, because the shipments of open traces must
    /// still fit. An almost empty journal takes a request of any size, which would otherwise be
    /// refused for ever.
    fn fits(&self, used: u64, bytes: u64, segment_bytes: u32) -> bool {
        used + bytes.max(segment_bytes.into()) <= self.settings.max_bytes / 8 * 7
            || used <= 2 * u64::from(segment_bytes)
    }
}
