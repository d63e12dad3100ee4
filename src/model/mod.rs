//! The data that flows through the pipeline: span trees, the cases in them, scores and shipments.

pub mod case;
pub mod score;
pub(crate) mod shipment;
pub mod trace;
pub(crate) mod value;
