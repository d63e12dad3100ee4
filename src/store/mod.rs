//! Summaries over time and a sample of failing traces, in SQLite.
//!
//! Invariant: a case is added to one row of each of [`WIDTHS`] in one transaction, so all widths
//! agree, and a window is read from few rows.
//! Invariant: the number of rows is bounded, and so are the bytes of the sample.

mod sample;
#[cfg(test)]
mod tests;
mod write_buffer;

use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

pub(crate) use self::sample::Cause;
pub use self::write_buffer::WriteBuffer;
use crate::model::shipment::ScoredCase;
use crate::otlp::TraceId;
use crate::redact::Redaction;
use crate::report::{Observations, Summary};
use crate::util::clock::Time;
use crate::util::fs::open_private;

const SCHEMA_VERSION: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE summaries (
        width INTEGER NOT NULL, start INTEGER NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (width, start));
    CREATE TABLE traces (
        id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, time INTEGER NOT NULL,
        dimensions TEXT NOT NULL, body BLOB NOT NULL);
    CREATE INDEX traces_by_id ON traces (trace_id);
    CREATE INDEX traces_by_time ON traces (time);
    CREATE TABLE samples (
        score TEXT NOT NULL, cause TEXT NOT NULL, time INTEGER NOT NULL,
        trace INTEGER NOT NULL REFERENCES traces ON DELETE CASCADE,
        PRIMARY KEY (score, cause, time, trace)) WITHOUT ROWID;
    CREATE INDEX samples_by_trace ON samples (trace);
    CREATE TABLE progress (shipment INTEGER NOT NULL);
    INSERT INTO progress VALUES (0);";
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;";

/// Ranks the traces, and deletes those beyond `?1` traces or `?2` bytes.
///
/// The newest quarter ranks first. The rest rank by how few samples are like theirs, both in the same
/// hour and overall. So a check that always fails cannot push out one that failed once.
const EVICT: &str = "
    WITH crowded AS (
        SELECT trace,
            row_number() OVER (PARTITION BY score, cause, traces.time / 3600, dimensions ORDER BY trace DESC)
            * count(*) OVER (PARTITION BY score, cause) AS crowding
        FROM samples JOIN traces ON traces.id = trace
    ), ranked AS (
        SELECT id, count(*) OVER so_far AS position, sum(length(body)) OVER so_far AS bytes
        FROM traces JOIN (SELECT trace, min(crowding) AS crowding FROM crowded GROUP BY trace) ON trace = id
        WINDOW so_far AS (ORDER BY id > (SELECT max(id) FROM traces) - ?1 / 4 DESC, crowding, id DESC)
    )
    DELETE FROM traces WHERE id IN (SELECT id FROM ranked WHERE position > ?1 OR bytes > ?2)";

/// The lengths of time that one summary covers, in seconds. Each divides the next.
const WIDTHS: [i64; 5] = [60, 600, 3600, 6 * 3600, 24 * 3600];
/// A window uses the smallest width that covers it in this many steps.
const MAX_STEPS: i64 = 60;
/// How many summaries of each width are kept: a day of minutes, or two months of hours.
const MAX_ROWS: i64 = 1500;
const MAX_SAMPLE_BYTES: i64 = 64 << 20;

/// Why the history cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    /// A later version of evalcol wrote the file.
    #[error(
        "a later evalcol wrote it (schema version {0}, and this one reads {SCHEMA_VERSION}); upgrade, or remove the file"
    )]
    LaterVersion(i64),
    /// SQLite failed.
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    /// The file system failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

type Result<T> = std::result::Result<T, HistoryError>;

/// How much is kept.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// How long summaries and traces are kept.
    pub age: Duration,
    /// How many sampled traces are kept.
    pub traces: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_secs(7 * 86_400), traces: 2000 }
    }
}

/// A span of time in seconds since the Unix epoch, made of whole steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Window {
    /// Its first second.
    pub from: i64,
    /// The first second after it.
    pub to: i64,
    /// The width of each step.
    pub step: i64,
}

impl Window {
    /// The window that covers the `length` before `end`, in the smallest steps still kept at `now`.
    pub(crate) fn ending(end: Time, length: Duration, now: Time) -> Self {
        let (end, now) = (seconds(end.min(now)), seconds(now));
        let length = (length.as_secs() as i64).clamp(1, MAX_ROWS * WIDTHS[4]);
        let fits =
            |step: &i64| length <= MAX_STEPS * step && now - (end - length) < MAX_ROWS * step;
        let step = WIDTHS.into_iter().find(fits).unwrap_or(WIDTHS[4]);
        let floor = |time: i64| time - time.rem_euclid(step);
        Self { from: floor(end - length), to: floor(end) + step, step }
    }
}

fn seconds(time: Time) -> i64 {
    (time.0 / 1_000_000_000) as i64
}

/// The store. Its calls block.
pub struct History {
    connection: Mutex<Connection>,
    retention: Retention,
    redaction: Redaction,
}

impl History {
    /// Opens or creates a file that only its owner can read, or else keeps everything in memory.
    pub fn open(path: Option<&Path>, retention: Retention) -> Result<Self> {
        // SQLite gives its other files the permissions of this one.
        path.map(open_private).transpose()?;
        let mut connection = path.map_or_else(Connection::open_in_memory, Connection::open)?;
        let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version > SCHEMA_VERSION {
            return Err(HistoryError::LaterVersion(version));
        }
        connection.execute_batch(SETTINGS)?;
        if version == 0 {
            let transaction = connection.transaction()?;
            transaction.execute_batch(SCHEMA)?;
            transaction.pragma_update(None, "user_version", SCHEMA_VERSION)?;
            transaction.commit()?;
        }
        Ok(Self { connection: Mutex::new(connection), retention, redaction: Redaction::default() })
    }

    /// Applies `redaction` to each case that is read, since it may have been stored under a weaker one.
    pub(crate) fn with_redaction(self, redaction: Redaction) -> Self {
        Self { redaction, ..self }
    }

    /// The [`WriteBuffer::shipment`] that was written last.
    pub(crate) fn last_shipment(&self) -> Result<u64> {
        let select = "SELECT shipment FROM progress";
        Ok(self.connection.lock().query_row(select, [], |row| row.get::<_, i64>(0))? as u64)
    }

    /// Adds all of `buffer` or none of it, and forgets what is too old at `now`.
    pub fn write(&self, buffer: &WriteBuffer, now: Time) -> Result<()> {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction()?;
        add_summaries(&transaction, buffer)?;
        add_samples(&transaction, buffer, self.retention.traces.into())?;
        if let Some(shipment) = buffer.shipment {
            transaction.execute("UPDATE progress SET shipment = ?", [shipment as i64])?;
        }
        let (now, age) = (seconds(now), self.retention.age.as_secs().min(1 << 40) as i64);
        for width in WIDTHS {
            transaction
                .prepare_cached("DELETE FROM summaries WHERE width = ? AND start < ?")?
                .execute([width, now - age.min(MAX_ROWS * width) - width])?;
        }
        transaction.prepare_cached("DELETE FROM traces WHERE time < ?")?.execute([now - age])?;
        Ok(transaction.commit()?)
    }

    /// Calls `visit` with the start and the summary of each step of `window` that had cases, oldest first.
    pub(crate) fn read(&self, window: Window, mut visit: impl FnMut(i64, Summary)) -> Result<()> {
        let rows: Vec<(i64, Vec<u8>)> = self
            .connection
            .lock()
            .prepare_cached(
                "SELECT start, body FROM summaries WHERE width = ? AND start >= ? AND start < ? ORDER BY start",
            )?
            .query_map([window.step, window.from, window.to], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<rusqlite::Result<_>>()?;
        for (start, body) in rows {
            decode_summary(&body).into_iter().for_each(|summary| visit(start, summary));
        }
        Ok(())
    }

    /// The latest `limit` sampled cases of `window` in which `score` had `cause`, and whose
    /// dimensions have the values in `filters`, where an empty value stands for none.
    pub(crate) fn samples(
        &self,
        score: &str,
        cause: Cause,
        window: Window,
        filters: &IndexMap<String, String>,
        limit: usize,
    ) -> Result<Vec<ScoredCase>> {
        let connection = self.connection.lock();
        let mut select = connection.prepare_cached(
            "SELECT trace_id, dimensions, id FROM samples JOIN traces ON id = trace
             WHERE score = ? AND cause = ? AND samples.time >= ? AND samples.time < ?
             ORDER BY samples.time DESC, trace DESC",
        )?;
        let mut rows = select.query(params![score, cause.name(), window.from, window.to])?;
        let mut found = IndexMap::<Vec<u8>, i64>::new();
        while found.len() < limit
            && let Some(row) = rows.next()?
        {
            let values: IndexMap<String, String> =
                serde_json::from_str(&row.get::<_, String>(1)?).unwrap_or_default();
            if filters
                .iter()
                .all(|(name, want)| values.get(name).map_or("", String::as_str) == want)
            {
                found.entry(row.get(0)?).or_insert(row.get(2)?);
            }
        }
        let mut select = connection.prepare_cached("SELECT body FROM traces WHERE id = ?")?;
        let bodies = found.values().map(|id| select.query_row([id], |row| row.get(0)));
        decode_cases(bodies, &self.redaction)
    }

    /// The sampled cases of one trace, and their late parts, the latest first.
    pub(crate) fn trace(&self, id: TraceId) -> Result<Vec<ScoredCase>> {
        let connection = self.connection.lock();
        let mut select = connection.prepare_cached(
            "SELECT body FROM traces WHERE trace_id = ? ORDER BY id DESC LIMIT 50",
        )?;
        decode_cases(select.query_map([id.0], |row| row.get(0))?, &self.redaction)
    }
}

fn add_summaries(connection: &Connection, buffer: &WriteBuffer) -> Result<()> {
    let mut select =
        connection.prepare_cached("SELECT body FROM summaries WHERE width = ? AND start = ?")?;
    let mut insert = connection.prepare_cached("REPLACE INTO summaries VALUES (?, ?, ?)")?;
    let minutes: Vec<_> = buffer.minutes.iter().collect();
    for width in WIDTHS {
        for run in minutes.chunk_by(|(a, _), (b, _)| *a / width == *b / width) {
            let (start, mut sum) = (run[0].0 / width * width, run[0].1.clone());
            run[1..].iter().for_each(|(_, part)| sum.merge(part));
            let stored: Option<Vec<u8>> =
                select.query_row([width, start], |row| row.get(0)).optional()?;
            stored.as_deref().and_then(decode_summary).inspect(|stored| sum.merge(stored));
            sum.observations.values_mut().for_each(Observations::compact);
            let json = serde_json::to_vec(&sum).map_err(std::io::Error::from)?;
            insert.execute(params![width, start, zstd::bulk::compress(&json, 1)?])?;
        }
    }
    Ok(())
}

fn add_samples(connection: &Connection, buffer: &WriteBuffer, limit: i64) -> Result<()> {
    if buffer.samples.is_empty() {
        return Ok(());
    }
    let mut insert_trace =
        connection.prepare_cached("INSERT INTO traces VALUES (NULL, ?, ?, ?, ?)")?;
    let mut insert_sample =
        connection.prepare_cached("REPLACE INTO samples VALUES (?, ?, ?, ?)")?;
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    for sample in &buffer.samples {
        let (time, body) = (seconds(sample.time), compressor.compress(&sample.body)?);
        let id = insert_trace.insert(params![sample.trace_id.0, time, sample.dimensions, body])?;
        for (spec, cause) in &sample.causes {
            insert_sample.execute(params![spec.name, cause.name(), time, id])?;
        }
    }
    let is_over_limit = "SELECT count(*) > ? OR total(length(body)) > ? FROM traces";
    if connection.query_row(is_over_limit, [limit, MAX_SAMPLE_BYTES], |row| row.get(0))? {
        // Evict an eighth more than is needed, so that the traces are not ranked at every write.
        connection.execute(EVICT, [limit - limit / 8, MAX_SAMPLE_BYTES / 8 * 7])?;
    }
    Ok(())
}

fn decode_summary(body: &[u8]) -> Option<Summary> {
    let summary = zstd::decode_all(body).and_then(|json| Ok(serde_json::from_slice(&json)?));
    summary.inspect_err(|error| tracing::warn!("skipping a damaged summary: {error}")).ok()
}

fn decode_cases(
    bodies: impl Iterator<Item = rusqlite::Result<Vec<u8>>>,
    redaction: &Redaction,
) -> Result<Vec<ScoredCase>> {
    let decode = |body: Vec<u8>| {
        let case = sample::decode(&zstd::decode_all(&body[..]).ok()?)?;
        Some(redaction.case(&case).into_owned())
    };
    Ok(bodies.filter_map(|body| body.map(decode).transpose()).collect::<rusqlite::Result<_>>()?)
}
