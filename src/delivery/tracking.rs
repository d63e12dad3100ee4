//! Tells a receiver that keeps no journal when what it handed over has been delivered.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{Dispatcher, WhenFull};
use crate::util::clock::Time;

/// How long [`Awaited::All`] waits for an exporter of scores that is no backend.
const SCORES_PATIENCE: Duration = Duration::from_secs(60);

/// Which exporters must have settled. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) enum Awaited {
    /// Those that pass traffic on.
    Traffic,
    /// Backends of scores, for as long as they deliver.
    Backends,
    /// The other exporters of scores, for a while.
    All,
}

/// Follows spans that have been shipped, or will be. The default follows all that has been by now.
#[derive(Debug, Default)]
pub(crate) struct DeliveryToken {
    unshipped: Weak<()>,
    /// The number of a shipment that is not before theirs, and when that was noted.
    shipped: Option<(u64, Time)>,
}

/// To be dropped once the spans that a [`DeliveryToken`] follows have been shipped.
pub(crate) struct Unshipped {
    _token: Arc<()>,
}

impl DeliveryToken {
    /// Follows spans that will be shipped later.
    pub(crate) fn later() -> (Self, Unshipped) {
        let token = Arc::new(());
        (Self { unshipped: Arc::downgrade(&token), shipped: None }, Unshipped { _token: token })
    }
}

impl Dispatcher {
    /// Says of each [`DeliveryToken`] whether the `awaited` exporters had settled its spans at this moment.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub(crate) fn delivery_check(&self, awaited: Awaited) -> impl Fn(&mut DeliveryToken) -> bool {
        let (traffic, scores) = (self.settled(WhenFull::Block), self.settled(WhenFull::DropNewest));
        let (backends, now) = (self.settled_by_backends(), Time::now());
        move |tracking| {
            tracking.unshipped.strong_count() == 0 && {
                let (number, since) =
                    *tracking.shipped.get_or_insert_with(|| (self.shipped(), now));
                number <= traffic
                    && (awaited < Awaited::Backends || number <= backends)
                    && (awaited < Awaited::All
                        || number <= scores
                        || now - since >= SCORES_PATIENCE)
            }
        }
    }
}
