//! Lets a config that was moved or renamed take over its old default directory.
//!
//! Invariant: a directory is taken over only under its lock, when a file of its config is gone, and
//! by a config whose exporters have the same endpoints and credentials.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::journal::Fingerprints;
use super::storage::{Storage, StorageError};
use crate::util::fs::open_private;

/// The file that holds a default directory's [`Owner`]. A directory without it is never taken over.
const OWNER_FILE: &str = "owner.json";

/// The config that last used a default directory.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Owner {
    configs: Vec<PathBuf>,
    endpoints: BTreeSet<String>,
    fingerprints: Fingerprints,
}

impl Owner {
    /// `None` unless the config was read from files, since nothing else can be moved.
    pub(super) fn new(
        config_paths: &[PathBuf],
        endpoints: BTreeSet<String>,
        fingerprints: Fingerprints,
    ) -> Option<Self> {
        // A path such as /dev/fd/3 may lead to a file, but only in this process.
        let is_file = |path: &PathBuf| path.is_file() && !path.starts_with("/dev/fd");
        let configs = config_paths.iter().map(|it| std::path::absolute(it).ok().filter(is_file));
        let configs: Vec<_> = configs.collect::<Option<_>>()?;
        (!configs.is_empty() && !endpoints.is_empty()).then_some(Self {
            configs,
            endpoints,
            fingerprints,
        })
    }

    fn read(directory: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(directory.join(OWNER_FILE)).ok()?).ok()
    }

    /// Records who uses `storage`. A failure does not stop the start, because a full disk must not.
    pub(super) fn record(owner: Option<&Self>, storage: &Storage) {
        if Self::read(storage.path()).as_ref() == owner {
            return;
        }
        let path = storage.path().join(OWNER_FILE);
        let written = match owner {
            None => fs::remove_file(&path),
            Some(owner) => open_private(&path).and_then(|mut file| {
                file.set_len(0)?;
                file.write_all(&serde_json::to_vec(owner)?)
            }),
        };
        if let Err(error) = written {
            tracing::warn!("storage: cannot write {}: {error}", path.display());
        }
    }

    fn is_gone(&self) -> bool {
        self.configs.iter().any(|path| matches!(path.try_exists(), Ok(false)))
    }

    /// Opens this config's default `directory`, after taking over what it left under another name.
    pub(super) fn open(&self, directory: PathBuf) -> Result<Storage, StorageError> {
        let unusable = |error| StorageError::Unusable(directory.clone(), error);
        let mut abandoned = self.abandoned_beside(&directory);
        let storage = match abandoned.pop_if(|_| !directory.exists()) {
            Some(old) => {
                log_takeover(&old);
                old.rename(directory.clone()).map_err(unusable)?
            }
            None => Storage::open(directory.clone())?,
        };
        // This config has a directory of its own already, so only a journal can move.
        for old in abandoned.iter().rev().filter(|old| holds_data(old.path())) {
            if holds_data(&directory) {
                tracing::warn!(
                    "storage: {} holds data for the same endpoints, from a config that is gone; \
                     it is taken over at the first start with an empty journal",
                    old.path().display()
                );
            } else {
                log_takeover(old);
                replace_journal(&directory, old.path()).map_err(unusable)?;
            }
        }
        Ok(storage)
    }

    /// Locks the other default directories that this config may take over. Those with data come last.
    fn abandoned_beside(&self, directory: &Path) -> Vec<Storage> {
        let siblings = directory.parent().and_then(|parent| fs::read_dir(parent).ok());
        let mut abandoned = Vec::new();
        for path in siblings.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let owner = Self::read(&path).filter(|owner| path != directory && owner.is_gone());
            let Some(Self { configs, endpoints, fingerprints }) = owner else { continue };
            if endpoints == self.endpoints && fingerprints.matches_exactly(&self.fingerprints) {
                abandoned.extend(Storage::open(path).ok());
            } else if holds_data(&path) {
                tracing::warn!(
                    ?configs,
                    "storage: {} holds data for other endpoints or credentials, from a config that \
                     is gone; to deliver it, name it as that config's `storage.directory`",
                    path.display()
                );
            }
        }
        abandoned.sort_by_cached_key(|old| (holds_data(old.path()), old.path().to_owned()));
        abandoned
    }
}

fn log_takeover(old: &Storage) {
    tracing::info!(
        "storage: taking over {}, whose config is gone and had the same endpoints",
        old.path().display()
    );
}

/// Whether the journal in `directory` has segments. A stop removes those that were delivered.
fn holds_data(directory: &Path) -> bool {
    match fs::read_dir(directory.join("journal")) {
        Ok(mut files) => files.any(|file| {
            file.map_or(true, |file| file.path().extension().is_some_and(|it| it == "log"))
        }),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

fn replace_journal(directory: &Path, from: &Path) -> io::Result<()> {
    let journal = directory.join("journal");
    if journal.exists() {
        fs::remove_dir_all(&journal)?;
    }
    fs::rename(from.join("journal"), journal)
}
