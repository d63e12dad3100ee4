//! Turns a config into a running pipeline.

mod config;
#[cfg(test)]
mod reference;
mod schema;

pub use config::Config;
pub use schema::{components, json_schema};
