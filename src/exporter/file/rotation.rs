//! Renames a full file to a backup, named as the Collector names it, and deletes the oldest backups.
//!
//! Invariant: only a file whose name could have come from here is ever deleted.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const TIME: &str = "%Y-%m-%dT%H-%M-%S%.3f";

/// When a file is set aside, and how long it is then kept.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(in crate::exporter) struct Rotation {
    /// A file is set aside before it would pass this many MiB.
    max_megabytes: NonZeroU32,
    /// Files set aside more days ago than this are deleted at the next rotation; 0 is no limit.
    max_days: u16,
    /// How many files that were set aside are kept; 0 is all.
    max_backups: u32,
}

impl Default for Rotation {
    fn default() -> Self {
        Self {
            max_megabytes: const { NonZeroU32::new(100).unwrap() },
            max_days: 0,
            max_backups: 100,
        }
    }
}

impl Rotation {
    /// Whether a file of `length` bytes must be rotated before `more` bytes are written.
    pub(in crate::exporter) fn is_due(&self, length: u64, more: usize) -> bool {
        length > 0 && length + more as u64 > u64::from(self.max_megabytes.get()) << 20
    }

    /// Renames `path`, unless it is gone, and deletes what is no longer kept.
    pub(in crate::exporter) fn rotate(&self, path: &Path, now: Timestamp) -> io::Result<()> {
        let mut backups = backups(path)?;
        let now = Offset::UTC.to_datetime(now);
        // Names must differ and keep their order, even within a millisecond or after the clock steps back.
        let after = |(last, _): &(DateTime, _)| last.saturating_add(SignedDuration::from_millis(1));
        let time = backups.last().map(after).map_or(now, |earliest| earliest.max(now));
        let (start, end) = around_time(path);
        let backup = path.with_file_name(format!("{start}{}{end}", time.strftime(TIME)));
        if path.exists() {
            fs::rename(path, &backup)?;
            backups.push((time, backup));
        }
        let oldest = now.saturating_sub(SignedDuration::from_hours(24 * i64::from(self.max_days)));
        for (newer, (time, backup)) in (0..).zip(backups.iter().rev()) {
            let is_expired = (self.max_backups > 0 && newer >= self.max_backups)
                || (self.max_days > 0 && *time < oldest);
            if is_expired && let Err(error) = fs::remove_file(backup) {
                tracing::warn!("cannot delete {}: {error}", backup.display());
            }
        }
        Ok(())
    }
}

/// `spans.jsonl` becomes `spans-TIME-size.jsonl`.
fn around_time(path: &Path) -> (String, String) {
    let extension = path.extension().map(|it| format!(".{}", it.display())).unwrap_or_default();
    (format!("{}-", path.file_stem().unwrap_or_default().display()), format!("-size{extension}"))
}

/// The backups of `path`, oldest first.
fn backups(path: &Path) -> io::Result<Vec<(DateTime, PathBuf)>> {
    let (start, end) = around_time(path);
    let dated = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let time = name.to_str()?.strip_prefix(&start)?.strip_suffix(&end)?;
        Some((DateTime::strptime(TIME, time).ok()?, entry.path()))
    };
    let mut backups: Vec<_> =
        fs::read_dir(path.with_file_name("."))?.flatten().filter_map(dated).collect();
    backups.sort();
    Ok(backups)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_are_kept_and_other_files_are_left_alone() {
        let others = ["out-2020.jsonl", "out-b-2020-01-01T00-00-00.000-size.jsonl"];
        for (policy, want) in [
            ("{}", &["01T00-00-00.000", "09T00-00-00.000", "09T00-00-00.001"][..]),
            ("{max_backups: 1}", &["09T00-00-00.001"]),
            ("{max_backups: 0, max_days: 7}", &["09T00-00-00.000", "09T00-00-00.001"]),
        ] {
            let rotation: Rotation = crate::config::from_str(policy).unwrap();
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("out.jsonl");
            others.iter().for_each(|name| fs::write(path.with_file_name(name), "").unwrap());
            for day in [1, 9, 9] {
                fs::write(&path, "x").unwrap();
                rotation.rotate(&path, format!("2027-01-0{day}T00:00Z").parse().unwrap()).unwrap();
            }
            let names = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().file_name());
            let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
            names.sort();
            let mut want: Vec<_> =
                want.iter().map(|time| format!("out-2027-01-{time}-size.jsonl")).collect();
            want.extend(others.map(String::from));
            want.sort();
            assert_eq!(names, want, "{policy}");
        }
    }
}
