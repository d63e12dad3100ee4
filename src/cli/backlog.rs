//! `evalcol backlog`: shows, sends or deletes the data that destinations refused, and the backlogs
//! that the config no longer sends.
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
use crate::exporter::RetiredBacklog;
use crate::exporter::set_aside::{Entry, Resender};
use crate::report::timestamp;
use crate::service::Config;
use crate::util::memory::Memory;

/// The reason that is shown for the backlog of an exporter or a signal that has left the config.
const NOT_IN_CONFIG: &str = "not_in_config";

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
    retired: Vec<RetiredBacklog>,
}

impl Selection {
    fn find(&self) -> Result<Backlog, CommandError> {
        let config = self.config.load()?;
        let StorageChoice::On(storage) = &config.storage else {
            return Err("this config has `storage: none`, so it keeps no backlog".into());
        };
        let directory = storage.directory(&config.paths)?;
        let unreadable = |error| format!("cannot read {}: {error}", directory.display());
        let mut entries = Entry::all(&directory).map_err(unreadable)?;
        entries.retain(|Entry { header, .. }| self.includes(&header.exporter, &header.reason));
        let memory = Memory::new(config.limits.memory_plan()?.budget);
        let mut retired =
            RetiredBacklog::all(&directory, &config.exporters, &memory).map_err(unreadable)?;
        retired.retain(|it| self.includes(it.exporter(), NOT_IN_CONFIG));
        Ok(Backlog { config, directory, entries, retired })
    }

    fn includes(&self, exporter: &str, reason: &str) -> bool {
        self.exporter.as_ref().is_none_or(|it| it == exporter)
            && self.reason.as_ref().is_none_or(|it| it == reason)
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
            for group in groups(&backlog) {
                writeln!(out, "{}", serde_json::to_string(&group)?)?;
            }
        }
        _ if backlog.entries.is_empty() && backlog.retired.is_empty() => {
            writeln!(out, "nothing is set aside in {}", backlog.directory.display())?;
        }
        Action::List { .. } => list(&backlog, &mut out)?,
        Action::Resend { to, .. } => exit = resend(&backlog, to.as_deref(), &mut out)?,
        Action::Discard(_) => discard(&backlog, &mut out)?,
    }
    print_result(&out.lines().map(plain_lines).collect::<String>())?;
    Ok(exit)
}

/// The data of one exporter, kind of item and reason.
#[derive(Serialize)]
struct Group<'a> {
    exporter: &'a str,
    item: &'static str,
    reason: &'a str,
    count: usize,
    /// A backlog in the journal has none.
    #[serde(flatten)]
    refusals: Option<Refusals<'a>>,
}

/// The refused requests of a group.
#[derive(Default, Serialize)]
struct Refusals<'a> {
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

fn groups(backlog: &Backlog) -> impl Iterator<Item = Group<'_>> {
    let mut groups = IndexMap::new();
    let empty =
        |&(exporter, item, reason): &_| Group { exporter, item, reason, count: 0, refusals: None };
    for Entry { header, time, bytes, .. } in &backlog.entries {
        let key = (header.exporter.as_str(), header.item.into(), header.reason.as_str());
        let (group, time) =
            (groups.entry(key).or_insert_with_key(empty), format!("{:.0}", timestamp(*time)));
        group.count += header.count;
        let refusals = group
            .refusals
            .get_or_insert_with(|| Refusals { oldest: time.clone(), ..<_>::default() });
        refusals.bytes += bytes;
        (refusals.newest, refusals.cause) = (time, header.cause.as_str());
    }
    for retired in &backlog.retired {
        let key = (retired.exporter(), retired.item(), NOT_IN_CONFIG);
        groups.entry(key).or_insert_with_key(empty).count += retired.count;
    }
    groups.sort_keys();
    groups.into_values()
}

fn list(backlog: &Backlog, out: &mut String) -> std::fmt::Result {
    writeln!(out, "set aside in {}:", backlog.directory.display())?;
    for group in groups(backlog) {
        write!(out, "exporter {}: {}", group.exporter, group.summary())?;
        match group.refusals {
            Some(Refusals { bytes, oldest, newest, cause }) => {
                writeln!(out, ", {} KiB", bytes.div_ceil(1024))?;
                writeln!(out, "  from {oldest} to {newest}\n  last answer: {cause}")?;
            }
            None => writeln!(out, "\n  in the journal, until live traffic needs their room")?,
        }
    }
    Ok(())
}

fn resend(backlog: &Backlog, to: Option<&str>, out: &mut String) -> Result<Exit, CommandError> {
    let mut by_exporter: IndexMap<&str, (Vec<&Entry>, Vec<&RetiredBacklog>)> = IndexMap::new();
    for entry in &backlog.entries {
        by_exporter.entry(to.unwrap_or(&entry.header.exporter)).or_default().0.push(entry);
    }
    for retired in &backlog.retired {
        by_exporter.entry(to.unwrap_or(retired.exporter())).or_default().1.push(retired);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut exit = Exit::Success;
    for (name, (entries, retired)) in by_exporter {
        let Some(mut resender) = Resender::new(name, &backlog.config.exporters)? else {
            writeln!(out, "exporter {name} is not in the config; name one that is with `--to`")?;
            exit = Exit::Missed;
            continue;
        };
        for entry in entries {
            runtime.block_on(resender.resend(entry))?;
        }
        for retired in retired {
            runtime.block_on(retired.resend(&mut resender))?;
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
    backlog.retired.iter().try_for_each(RetiredBacklog::discard)?;
    for group in groups(backlog) {
        writeln!(out, "exporter {}: discarded {}", group.exporter, group.summary())?;
    }
    Ok(())
}
