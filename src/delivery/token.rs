//! A token that follows spans until they are delivered. Only the Kafka receiver checks one, in `pacing`.

use std::sync::Arc;

/// Follows spans that have been shipped, or will be. The default covers every shipment made so far.
#[derive(Debug, Default)]
pub(crate) struct DeliveryToken {
    /// Alive until the spans have been shipped.
    #[cfg(feature = "kafka")]
    pub(super) unshipped: std::sync::Weak<()>,
    /// The number of their shipment or a later one, and when that number was read.
    #[cfg(feature = "kafka")]
    pub(super) shipped: Option<(u64, crate::util::clock::Time)>,
}

/// Drop this once the spans that a [`DeliveryToken`] follows have been shipped.
pub(crate) struct Unshipped {
    _alive: Arc<()>,
}

impl DeliveryToken {
    /// Follows spans that will be shipped later.
    pub(crate) fn later() -> (Self, Unshipped) {
        let alive = Arc::new(());
        let token = Self {
            #[cfg(feature = "kafka")]
            unshipped: Arc::downgrade(&alive),
            #[cfg(feature = "kafka")]
            shipped: None,
        };
        (token, Unshipped { _alive: alive })
    }
}
