//! Obtains verdicts from language models, within a budget.
//!
//! ```text
//! budget -> prompt -> cache -> queue -> executor -> provider -> extract
//! ```
//!
//! A config's [`Judges`] are made while its evaluators load, which needs no key and no network.
//! They can call once they are started with the [`Resources`] that outlive any one config.
//!
//! Invariant: a verdict is a reply that passed its form's check. Everything else is a skip or an error.
//! Invariant: no key reaches a log, an error or a score.

mod appetite;
mod budget;
mod cache;
mod call;
mod config;
mod endpoint;
mod extract;
mod form;
mod metrics;
mod model;
mod panel;
mod prompt;
mod provider;
mod resources;
mod seat;
mod session;
mod settings;

use std::sync::Arc;

use serde_json::{Map, Value};

pub(crate) use self::config::JudgeConfig;
pub(crate) use self::form::{Form, Shape};
pub(crate) use self::panel::Judges;
pub(crate) use self::prompt::{Role, Template, readable};
pub(crate) use self::resources::Resources;
pub(crate) use self::seat::{Asked, Brief, Judge};
pub(crate) use self::settings::ModelSettings;

/// An answer that passed the check of its [`Form`].
pub(crate) type Verdict = Arc<Map<String, Value>>;
