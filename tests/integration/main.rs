//! Tests that use evalcol from outside. They share one binary so that it is linked once.
#![allow(clippy::unwrap_used)]

mod backends;
mod chains;
mod cli;
mod config;
mod conformance;
mod corpus;
mod eval;
mod experiment;
mod judges;
mod layers;
mod library;
mod manual;
mod moved_config;
mod page;
mod released_formats;
mod reliability;
mod run;
mod shared_budget;
mod support;
