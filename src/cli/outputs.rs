//! The files that a command writes.
//!
//! Invariant: no output is an input or another output, under whatever name or link.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::Failure;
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

    pub(super) fn create(&self) -> Result<Vec<(Output<'_>, Format)>, Failure> {
        self.reports.iter().map(|(path, format)| Ok((Output::create(path)?, *format))).collect()
    }
}

/// What makes two paths one file.
#[derive(PartialEq)]
enum Identity {
    Existing { device: u64, inode: u64 },
    Future(PathBuf),
}

/// `None` for a pipe or a device, which writing does not destroy.
fn identity(path: &Path) -> Option<Identity> {
    let path = resolve(path);
    match fs::metadata(&path) {
        Ok(file) if file.is_file() => {
            Some(Identity::Existing { device: file.dev(), inode: file.ino() })
        }
        Ok(_) => None,
        Err(_) => Some(Identity::Future(path)),
    }
}

/// Where `path` leads, once the directories that it lacks have been made.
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
) -> Result<(), Failure> {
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

/// An open output, whose errors name it.
pub(super) struct Output<'a> {
    path: &'a Path,
    writer: Box<dyn Write>,
}

impl<'a> Output<'a> {
    /// Creates or empties the file, and any directory that it needs. `-` is stdout.
    pub(super) fn create(path: &'a Path) -> Result<Self, Failure> {
        if is_stdout(path) {
            return Ok(Self { path, writer: Box::new(io::stdout()) });
        }
        let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = directory.and_then(|()| File::create(path));
        Ok(Self { path, writer: Box::new(file.map_err(|error| cannot_write(path, &error))?) })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let written = self.writer.write_all(bytes).and_then(|()| self.writer.flush());
        written.map_err(|error| cannot_write(self.path, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    format!("cannot write {}: {error}", path.display()).into()
}

/// Prints what `draw` gives when told whether to use colour: on stdout, unless one of `outputs` is that.
pub(super) fn summarise<'a>(
    mut outputs: impl Iterator<Item = &'a PathBuf>,
    draw: impl Fn(bool) -> String,
) -> Result<(), Failure> {
    if outputs.any(|path| is_stdout(path)) {
        eprint!("{}", draw(console::colors_enabled_stderr()));
        return Ok(());
    }
    show(&draw(console::colors_enabled()))
}

/// Prints a result for people. A reader that has left, such as `head`, must not change the exit status.
pub(super) fn show(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
