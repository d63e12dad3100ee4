//! Verdicts kept between runs, in SQLite so that several runs can share them.
//!
//! The format's version is in the file's name, so that versions of evalcol can share a directory too.

use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, params};

use super::Key;
use crate::llm::Verdict;
use crate::util::fs::{create_private_directory, open_private};

const NAME: &str = "verdicts-v1.sqlite";
const SET_UP: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS verdicts (key BLOB PRIMARY KEY, verdict TEXT NOT NULL, made INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS by_age ON verdicts (made);
    DELETE FROM verdicts WHERE made < unixepoch('now', '-30 days');";

pub(super) struct DiskCache {
    connection: Mutex<Connection>,
    warned: Once,
}

impl DiskCache {
    pub(super) fn open(directory: &Path) -> Result<Self, String> {
        let path = directory.join(NAME);
        let open = || -> Result<_, Box<dyn std::error::Error>> {
            create_private_directory(directory)?;
            // SQLite gives its other files the permissions of this one.
            open_private(&path)?;
            let connection = Connection::open(&path)?;
            connection.busy_timeout(Duration::from_secs(10))?;
            connection.execute_batch(SET_UP)?;
            Ok(Self { connection: Mutex::new(connection), warned: Once::new() })
        };
        open().map_err(|error| format!("cannot open the judge cache {}: {error}", path.display()))
    }

    pub(super) fn get(&self, key: &Key) -> Option<Verdict> {
        let connection = self.connection.lock();
        let mut select =
            connection.prepare_cached("SELECT verdict FROM verdicts WHERE key = ?").ok()?;
        serde_json::from_str(&select.query_row([key], |row| row.get::<_, String>(0)).ok()?).ok()
    }

    pub(super) fn put(&self, key: &Key, verdict: &Verdict) {
        let Ok(json) = serde_json::to_string(verdict) else { return };
        let connection = self.connection.lock();
        let insert =
            connection.prepare_cached("INSERT OR REPLACE INTO verdicts VALUES (?, ?, unixepoch())");
        if let Err(error) = insert.and_then(|mut insert| insert.execute(params![key, json])) {
            self.warned.call_once(|| {
                tracing::warn!("cannot write the judge cache, so a rerun will pay again: {error}")
            });
        }
    }
}
