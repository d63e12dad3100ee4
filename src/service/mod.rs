//! Turns a config into a running pipeline.

mod config;
mod limits;
mod pipeline;
#[cfg(test)]
mod reference;
mod resident;
mod rules;
mod schema;

pub use config::Config;
pub use limits::Limits;
pub use pipeline::{Service, StartError};
pub use schema::{components, json_schema};
