//! The storage directory, and the journal in it.
//!
//! Invariant: one process uses a directory at a time, and what it writes there is private to its user.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::takeover::Owner;
use crate::config::{ConfigError, Node};
use crate::util::fs::{create_private_directory, open_private};

/// Where acknowledged telemetry is kept until it is delivered.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StorageConfig {
    /// By default there is one for each set of config paths, under `$XDG_STATE_HOME/evalcol`. It follows a config that is moved, if the exporters' endpoints and credentials stay the same.
    pub(crate) directory: Option<PathBuf>,
    /// How large the journal may grow before senders are told to retry.
    pub max_size_mib: std::num::NonZeroU32,
    /// When the journal is forced to disk.
    pub sync: SyncPolicy,
}

impl Default for StorageConfig {
    fn default() -> Self {
        let max_size_mib = std::num::NonZeroU32::MIN.saturating_add(1023);
        Self { directory: None, max_size_mib, sync: SyncPolicy::Interval }
    }
}

/// When the journal is forced to disk. Either way, an acknowledgement survives the death of the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SyncPolicy {
    /// At least every second, so a power cut can lose the last second.
    Interval,
    /// Before each acknowledgement.
    Always,
}

/// The `storage` key: a block of settings, or `none`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(inline, !try_from, rename_all = "snake_case")]
pub enum StorageChoice {
    /// Nothing is kept on disk, so a crash loses what is held.
    None,
    /// A journal.
    #[schemars(untagged)]
    On(StorageConfig),
}

impl StorageChoice {
    /// The default settings, in this directory.
    pub fn at(directory: &Path) -> Self {
        Self::On(StorageConfig {
            directory: Some(directory.to_owned()),
            ..StorageConfig::default()
        })
    }
}

impl Default for StorageChoice {
    fn default() -> Self {
        Self::On(StorageConfig::default())
    }
}

impl TryFrom<Node> for StorageChoice {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        match node.as_str() {
            Some("none") => Ok(Self::None),
            Some(_) => {
                Err(node.error("expected `none` or a map such as `{directory: /var/lib/evalcol}`"))
            }
            None => node.deserialize().map(Self::On),
        }
    }
}

/// Why the storage directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// There is no setting or variable that says where it is.
    #[error(
        "storage: neither XDG_STATE_HOME nor HOME is set; set `storage.directory`, or `storage: none`"
    )]
    Nowhere,
    /// Another process holds its lock.
    #[error(
        "storage: {0} is in use by another evalcol process; stop that one, or give this one its own `storage.directory`"
    )]
    InUse(PathBuf),
    /// Reading or writing failed.
    #[error(
        "storage: cannot use {0}: {1}; set `storage.directory` to a place that can be written, or `storage: none`"
    )]
    Unusable(PathBuf, io::Error),
}

impl StorageConfig {
    /// The directory for a config that was read from `config_paths`.
    pub fn directory(&self, config_paths: &[PathBuf]) -> Result<PathBuf, StorageError> {
        if let Some(directory) = &self.directory {
            return Ok(directory.clone());
        }
        let state_home =
            std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let state_home = state_home.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        Ok(state_home.ok_or(StorageError::Nowhere)?.join("evalcol").join(name_for(config_paths)))
    }

    /// Opens that directory. `endpoints` are where the config's exporters send, by which a config
    /// that was moved finds its old default directory. `fingerprints` are those of their servers.
    pub(crate) fn open(
        &self,
        config_paths: &[PathBuf],
        endpoints: BTreeSet<String>,
        fingerprints: super::journal::Fingerprints,
    ) -> Result<Storage, StorageError> {
        let directory = self.directory(config_paths)?;
        let owner =
            Owner::new(config_paths, endpoints, fingerprints).filter(|_| self.directory.is_none());
        let storage = match &owner {
            Some(owner) => owner.open(directory)?,
            None => Storage::open(directory)?,
        };
        Owner::record(owner.as_ref(), &storage);
        Ok(storage)
    }
}

/// The name of the default directory. Links are not followed, because a mounted config is often a
/// link whose target changes with each edit.
fn name_for(config_paths: &[PathBuf]) -> String {
    let Some(stem) = config_paths.first().and_then(|path| path.file_stem()) else {
        return "default".into();
    };
    let mut hash = Sha256::new();
    for path in config_paths {
        hash.update(
            std::path::absolute(path)
                .unwrap_or_else(|_| path.clone())
                .as_os_str()
                .as_encoded_bytes(),
        );
        hash.update([0]);
    }
    let digits: String = hash.finalize()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}-{digits}", stem.to_string_lossy())
}

/// A storage directory that this process has to itself until this is dropped.
#[derive(Debug)]
pub struct Storage {
    path: PathBuf,
    _lock: File,
}

impl Storage {
    /// Creates the directory if need be, and locks it.
    pub fn open(path: PathBuf) -> Result<Self, StorageError> {
        let lock = create_private_directory(&path).and_then(|()| open_private(&path.join("lock")));
        match lock.map_err(TryLockError::Error).and_then(|lock| lock.try_lock().map(|()| lock)) {
            Ok(lock) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StorageError::InUse(path)),
            Err(TryLockError::Error(error)) => Err(StorageError::Unusable(path, error)),
        }
    }

    /// Moves the directory, and keeps its lock.
    pub(super) fn rename(self, path: PathBuf) -> io::Result<Self> {
        std::fs::rename(&self.path, &path).map(|()| Self { path, ..self })
    }

    /// Where it is.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_directories_have_the_names_that_the_first_release_gave_them() {
        assert_eq!(name_for(&[]), "default");
        let paths = ["/etc/evalcol/base.yaml".into(), "/etc/evalcol/prod.yaml".into()];
        assert_eq!(name_for(&paths), "base-f8c28ee41524");
    }
}
