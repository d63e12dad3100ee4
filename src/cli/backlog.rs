//! `evalcol backlog`: shows, sends or deletes the data that destinations refused.
//!
//! It does not take the storage directory's lock, so it works beside a running service.

use std::fmt::Write;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

use super::config_files::ConfigFiles;
use super::streams::{plain_lines, print_result};
use super::{CommandError, Exit};
use crate::delivery::storage::StorageChoice;
use crate::exporter::set_aside::{Entry, Resender};
use crate::report::timestamp;
use crate::service::Config;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what is kept, by exporter and reason
    List {
        #[command(flatten)]
        selection: Selection,
        /// Print a line of JSON for each group
        #[arg(long)]
        json: bool,
    },
    /// Send it with the config's settings, and delete what is taken; the status is 1 if any is not
    Resend {
        #[command(flatten)]
        selection: Selection,
        /// Send it through this exporter, in place of the one that it was meant for
        #[arg(long, value_name = "NAME", requires = "exporter")]
        to: Option<String>,
    },
    /// Delete it for good
    Discard(Selection),
}

#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    config: ConfigFiles,
    /// Only the data of this exporter
    #[arg(long, value_name = "NAME")]
    exporter: Option<String>,
    /// Only the data that is kept for this reason, as `list` shows it
    #[arg(long)]
    reason: Option<String>,
}

/// The data that a [`Selection`] names.
struct Backlog {
    config: Config,
    directory: PathBuf,
    entries: Vec<Entry>,
}

impl Selection {
    fn find(&self) -> Result<Backlog, CommandError> {
        let config = self.config.load()?;
        let StorageChoice::On(storage) = &config.storage else {
            return Err("this config has `storage: none`, so it keeps no backlog".into());
        };
        let directory = storage.directory(&config.paths)?;
        let mut entries = Entry::all(&directory)
            .map_err(|error| format!("cannot read {}: {error}", directory.display()))?;
        entries.retain(|Entry { header, .. }| {
            self.exporter.as_ref().is_none_or(|name| *name == header.exporter)
                && self.reason.as_ref().is_none_or(|reason| *reason == header.reason)
        });
        Ok(Backlog { config, directory, entries })
    }
}

pub(super) fn run(Arguments { action }: &Arguments) -> Result<Exit, CommandError> {
    let (Action::List { selection, .. }
    | Action::Resend { selection, .. }
    | Action::Discard(selection)) = action;
    let backlog = selection.find()?;
    let (mut out, mut exit) = (String::new(), Exit::Success);
    match action {
        Action::List { json: true, .. } => {
            for group in groups(&backlog.entries) {
                writeln!(out, "{}", serde_json::to_string(&group)?)?;
            }
        }
        _ if backlog.entries.is_empty() => {
            writeln!(out, "nothing is set aside in {}", backlog.directory.display())?;
        }
        Action::List { .. } => list(&backlog, &mut out)?,
        Action::Resend { to, .. } => exit = resend(&backlog, to.as_deref(), &mut out)?,
        Action::Discard(_) => discard(&backlog, &mut out)?,
    }
    print_result(&out.lines().map(plain_lines).collect::<String>())?;
    Ok(exit)
}

/// The entries of one exporter, kind of item and reason.
#[derive(Serialize)]
struct Group<'a> {
    exporter: &'a str,
    item: &'static str,
    reason: &'a str,
    count: usize,
    bytes: u64,
    oldest: String,
    newest: String,
    /// What the destination said of the newest.
    cause: &'a str,
}

impl Group<'_> {
    fn summary(&self) -> String {
        format!("{} {} ({})", self.count, self.item.replace('_', " "), self.reason)
    }
}

fn groups(entries: &[Entry]) -> impl Iterator<Item = Group<'_>> {
    let mut groups = IndexMap::new();
    for Entry { header, time, bytes, .. } in entries {
        let (exporter, reason) = (header.exporter.as_str(), header.reason.as_str());
        let item: &'static str = header.item.into();
        let time = format!("{:.0}", timestamp(*time));
        let group = groups.entry((exporter, item, reason)).or_insert_with(|| {
            let (oldest, newest) = (time.clone(), String::new());
            Group { exporter, item, reason, count: 0, bytes: 0, oldest, newest, cause: "" }
        });
        group.count += header.count;
        group.bytes += bytes;
        (group.newest, group.cause) = (time, header.cause.as_str());
    }
    groups.sort_keys();
    groups.into_values()
}

fn list(backlog: &Backlog, out: &mut String) -> std::fmt::Result {
    writeln!(out, "set aside in {}:", backlog.directory.display())?;
    for group in groups(&backlog.entries) {
        let Group { exporter, bytes, oldest, newest, cause, .. } = &group;
        writeln!(out, "exporter {exporter}: {}, {} KiB", group.summary(), bytes.div_ceil(1024))?;
        writeln!(out, "  from {oldest} to {newest}\n  last answer: {cause}")?;
    }
    Ok(())
}

fn resend(backlog: &Backlog, to: Option<&str>, out: &mut String) -> Result<Exit, CommandError> {
    let mut by_exporter: IndexMap<&str, Vec<&Entry>> = IndexMap::new();
    for entry in &backlog.entries {
        by_exporter.entry(to.unwrap_or(&entry.header.exporter)).or_default().push(entry);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut exit = Exit::Success;
    for (name, entries) in by_exporter {
        let Some(mut resender) = Resender::new(name, &backlog.config.exporters)? else {
            writeln!(out, "exporter {name} is not in the config; name one that is with `--to`")?;
            exit = Exit::Missed;
            continue;
        };
        for entry in entries {
            runtime.block_on(resender.resend(entry))?;
        }
        let Resender { sent, rejected, kept, cause, .. } = resender;
        let total = sent + rejected + kept;
        write!(out, "exporter {name} sent {sent} of {total} items")?;
        if sent < total {
            write!(out, ", and {kept} stay set aside: {cause}")?;
            exit = Exit::Missed;
        }
        writeln!(out)?;
    }
    Ok(exit)
}

fn discard(backlog: &Backlog, out: &mut String) -> Result<(), CommandError> {
    backlog.entries.iter().try_for_each(Entry::remove)?;
    for group in groups(&backlog.entries) {
        writeln!(out, "exporter {}: discarded {}", group.exporter, group.summary())?;
    }
    Ok(())
}
