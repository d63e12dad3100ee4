//! Small tools that know nothing about telemetry.

pub(crate) mod allocator;
pub(crate) mod checksummed;
pub(crate) mod clock;
pub(crate) mod fs;
pub(crate) mod generational;
pub(crate) mod memory;
pub(crate) mod panic;
pub(crate) mod splitmix;
pub(crate) mod text;
