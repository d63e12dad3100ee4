//! The `--config` flag, for every command that takes it.

use std::path::PathBuf;

use super::{CommandError, outputs};
use crate::config::ConfigError;
use crate::exporter;
use crate::service::Config;

#[derive(clap::Args)]
pub(super) struct ConfigFiles {
    /// A YAML or JSON config. Repeat it to merge several: maps merge, and lists are replaced
    #[arg(short = 'c', long = "config", id = "config", value_name = "FILE")]
    pub paths: Vec<PathBuf>,
}

impl ConfigFiles {
    /// Loads and merges the files. It is an error if none was given.
    pub(super) fn load(&self) -> Result<Config, ConfigError> {
        if self.paths.is_empty() {
            return Err(ConfigError::new("this command needs a config; add `--config FILE`"));
        }
        Config::load(&self.paths)
    }

    /// Refuses a config in which two exporters write to the same file, or one writes to a config file.
    pub(super) fn check_outputs(&self, config: &Config) -> Result<(), CommandError> {
        let written = exporter::paths(&config.exporters);
        outputs::check_distinct(written.iter(), self.paths.iter().map(PathBuf::as_path))
    }
}
