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

mod budget;
mod cache;
mod call;
mod config;
mod endpoint;
pub(crate) mod executor;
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

use std::fs::{DirBuilder, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::config::{
    Amount, BudgetConfig, CacheConfig, JudgeConfig, OrNone, Price, ProviderConfig,
};
pub(crate) use self::form::{Form, Shape};
pub use self::panel::Judges;
pub(crate) use self::prompt::{Role, Template};
pub use self::resources::Resources;
pub(crate) use self::seat::{Asked, Brief, Judge};
pub use self::session::Forecast;
pub(crate) use self::settings::ModelSettings;

/// An answer that passed the check of its [`Form`].
pub(crate) type Verdict = Arc<Map<String, Value>>;

/// Opens a file to read and write. It and its directories are created for this user alone.
fn private_file(path: &Path) -> io::Result<File> {
    let (mut directories, mut options) = (DirBuilder::new(), File::options());
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut directories, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    directories.recursive(true).create(path.parent().unwrap_or(path))?;
    options.read(true).write(true).create(true).truncate(false).open(path)
}
