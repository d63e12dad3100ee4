//! Turns a config into a running pipeline.

mod components;
mod config;
mod limits;
mod pipeline;
#[cfg(test)]
mod reference;
mod reloader;
mod resident;
mod schema;

pub(crate) use components::components;
pub use config::Config;
pub(crate) use limits::{Limits, Threads};
pub use pipeline::{Service, StartError};
pub(crate) use schema::json_schema;
