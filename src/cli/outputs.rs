//! The files that a command writes.
//!
//! Invariant: no output is an input or another output, under whatever name or link.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::CommandError;
use super::streams::{print_result, show_on_stderr};
use crate::report::format::Format;

/// The `--report` flag.
#[derive(clap::Args)]
pub(super) struct ReportFiles {
    /// Write a report as .json, .md, .html, .xml (JUnit) or .txt; `-` is JSON on stdout. Repeat it for several
    #[arg(long = "report", value_name = "OUT", value_parser = with_format, value_hint = clap::ValueHint::FilePath)]
    reports: Vec<(PathBuf, Format)>,
}

fn with_format(argument: &str) -> Result<(PathBuf, Format), String> {
    let path = Path::new(argument);
    Ok((path.into(), if is_stdout(path) { Format::Json } else { Format::of(path)? }))
}

impl ReportFiles {
    pub(super) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.reports.iter().map(|(path, _)| path)
    }

    pub(super) fn formats(&self) -> impl Iterator<Item = Format> {
        self.reports.iter().map(|&(_, format)| format)
    }
}

/// Two paths name the same file if their identities are equal.
#[derive(PartialEq)]
enum FileIdentity {
    Existing { device: u64, inode: u64 },
    NotYetCreated(PathBuf),
}

/// Returns `None` for a pipe or a device, since writing to one overwrites nothing.
fn identity(path: &Path) -> Option<FileIdentity> {
    let path = resolve(path);
    match fs::metadata(&path) {
        Ok(file) if file.is_file() => {
            Some(FileIdentity::Existing { device: file.dev(), inode: file.ino() })
        }
        Ok(_) => None,
        Err(_) => Some(FileIdentity::NotYetCreated(path)),
    }
}

/// The file that `path` will name once its missing directories have been created.
fn resolve(path: &Path) -> PathBuf {
    if path.exists() {
        return path.into();
    }
    let step = |mut reached: PathBuf, next| {
        match next {
            Component::ParentDir => _ = reached.pop(),
            next => reached.push(next),
        }
        reached.canonicalize().unwrap_or(reached)
    };
    path.components().fold(std::env::current_dir().unwrap_or_default(), step)
}

/// Refuses an output that is also among `inputs`, or is named twice.
pub(super) fn check_distinct<'a>(
    outputs: impl Iterator<Item = &'a PathBuf>,
    inputs: impl Iterator<Item = &'a Path>,
) -> Result<(), CommandError> {
    let inputs = inputs.filter_map(|path| Some((identity(path)?, path, "input")));
    let mut taken: Vec<_> = inputs.collect();
    for path in outputs.filter(|path| !is_stdout(path)) {
        let Some(own) = identity(path) else { continue };
        if let Some((_, other, role)) = taken.iter().find(|(other, ..)| *other == own) {
            let (path, other) = (path.display(), other.display());
            return Err(format!(
                "writing {path} would overwrite the {role} {other}; choose another path"
            )
            .into());
        }
        taken.push((own, path, "output"));
    }
    Ok(())
}

pub(super) fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-" || path.as_os_str() == "/dev/stdout"
}

/// An open output file, whose errors include its path.
pub(super) struct Output<'a> {
    path: &'a Path,
    writer: Box<dyn Write>,
}

/// Creates or empties each file, and any directory that it needs. `-` is stdout.
///
/// If any file cannot be opened, none is emptied.
pub(super) fn create<'a>(
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Result<Vec<Output<'a>>, CommandError> {
    let opened = paths.map(|path| {
        let file = (!is_stdout(path)).then(|| open(path)).transpose();
        Ok((path, file.map_err(|error| cannot_write(path, &error))?))
    });
    let emptied = |(path, file): (&'a PathBuf, Option<File>)| {
        let Some(file) = file else { return Ok(Output { path, writer: Box::new(io::stdout()) }) };
        if file.metadata().is_ok_and(|it| it.is_file()) {
            file.set_len(0).map_err(|error| cannot_write(path, &error))?;
        }
        Ok(Output { path, writer: Box::new(file) })
    };
    opened.collect::<Result<Vec<_>, CommandError>>()?.into_iter().map(emptied).collect()
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().filter(|parent| !parent.exists()).map_or(Ok(()), fs::create_dir_all)?;
    File::options().write(true).create(true).truncate(false).open(path)
}

impl Output<'_> {
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), CommandError> {
        let written = self.writer.write_all(bytes).and_then(|()| self.writer.flush());
        written.map_err(|error| cannot_write(self.path, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> CommandError {
    let name = if is_stdout(path) { Path::new("to stdout") } else { path };
    format!("cannot write {}: {error}", name.display()).into()
}

/// Prints a summary on stdout, or on stderr if one of `outputs` is stdout. `draw` is told whether to use colour.
pub(super) fn summarise<'a>(
    mut outputs: impl Iterator<Item = &'a PathBuf>,
    draw: impl Fn(bool) -> String,
) -> Result<(), CommandError> {
    if outputs.any(|path| is_stdout(path)) {
        show_on_stderr(&draw(console::colors_enabled_stderr()));
        return Ok(());
    }
    Ok(print_result(&draw(console::colors_enabled()))?)
}
