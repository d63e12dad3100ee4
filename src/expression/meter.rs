//! Enforces the cost limit of an evaluation.
//!
//! The interpreter can only count iterations, which would miss a string that doubles at every step.
//! So `compile` routes every value that is searched or copied through this module.

use std::cell::Cell;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;

use crate::util::memory::allowance;

/// The units that one evaluation may spend. A unit is one item, a few operations, or [`BYTES_PER_UNIT`].
pub(super) const COST_LIMIT: usize = 1_000_000;
pub(super) const BYTES_PER_UNIT: usize = 64;

thread_local! {
    /// The units left, or `None` once the limit is exceeded. This is a thread-local because the
    /// interpreter passes no state to functions.
    static REMAINING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs one evaluation, which ends in `Interrupted` if it goes over the limit.
pub(super) fn within_limit<T>(
    evaluate: impl FnOnce() -> Result<T, ExecutionError>,
) -> Result<T, ExecutionError> {
    REMAINING.set(Some(COST_LIMIT));
    let result = evaluate();
    charge(0).and(result)
}

pub(super) fn charge(units: usize) -> Result<(), ExecutionError> {
    REMAINING.set(REMAINING.get().and_then(|left| left.checked_sub(units)));
    REMAINING.get().map(drop).ok_or(ExecutionError::Interrupted)
}

/// Charges for bytes that are searched or copied. They may stay allocated, so they also count against
/// the case's allowance, by half because the allowance expects a value to be copied once more.
pub(super) fn charge_bytes(bytes: usize) -> Result<(), ExecutionError> {
    charge(1 + bytes / BYTES_PER_UNIT)?;
    allowance::take(bytes / 2).or(Err(ExecutionError::Interrupted))
}

/// Charges for reading or copying all of `value`.
pub(super) fn charge_value(value: &dyn Val) -> Result<(), ExecutionError> {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    let bytes = || value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len());
    charge_bytes(text.or_else(bytes).unwrap_or(0))?;
    if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().try_for_each(|item| charge_value(&**item))
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner()
            .iter()
            .try_for_each(|(key, item)| charge_value(key.inner()).and(charge_value(&**item)))
    } else {
        value
            .downcast_ref::<CelOptional>()
            .and_then(CelOptional::inner)
            .map_or(Ok(()), charge_value)
    }
}
