//! A sink that appends to a file.
//!
//! Invariant: a write that fails leaves no part of a line behind.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::lane::{Failure, Remedy, Sink};
use crate::otlp::response::ExportResponse;

/// Lines in a file that only its owner can read.
pub(super) struct Lines(Arc<Mutex<File>>);

impl Lines {
    /// Opens or creates `path`, and empties it unless told to `append`.
    pub fn open(path: &Path, append: bool) -> Result<Arc<Self>, String> {
        let file = open(path, append)
            .map_err(|error| format!("cannot write to {}: {error}", path.display()))?;
        Ok(Arc::new(Self(Arc::new(Mutex::new(file)))))
    }

    /// Finds the likeliest mistakes in `path` without touching it.
    pub fn check(path: &Path) -> Result<(), String> {
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        match parent {
            _ if path.is_dir() || path.as_os_str().is_empty() => {
                Err(format!("`path` must name a file, which `{}` does not", path.display()))
            }
            Some(parent) if !parent.is_dir() => {
                Err(format!("there is no directory {}; create it first", parent.display()))
            }
            _ => Ok(()),
        }
    }
}

fn open(path: &Path, append: bool) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.create(true).append(true).open(path)?;
    if file.metadata()?.len() == 0 {
        return Ok(file);
    }
    if !append {
        return file.set_len(0).map(|()| file);
    }
    // A crash may have cut the last line, which must not spoil the next.
    let (mut earlier, mut last) = (File::open(path)?, [0]);
    earlier.seek(SeekFrom::End(-1))?;
    earlier.read_exact(&mut last)?;
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

fn append(file: &mut File, text: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    let ending: &[u8] = if text.is_empty() || text.ends_with(b"\n") { b"" } else { b"\n" };
    file.write_all(text).and_then(|()| file.write_all(ending)).inspect_err(|_| {
        // Pipes and devices cannot be cut back, and the write's error is the one to report.
        let _ = file.set_len(length);
    })
}

impl Sink for Lines {
    fn send(&self, text: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        let file = Arc::clone(&self.0);
        Box::pin(write_aside(move || append(&mut file.lock(), &text)))
    }
}

/// Runs a write that may block. A full disk can recover; a closed pipe cannot.
pub(super) async fn write_aside(
    write: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> Result<ExportResponse, Failure> {
    match tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => Ok(ExportResponse::default()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(Remedy::GiveUp.because(error))
        }
        Err(error) => Err(Remedy::Retry(None).because(error)),
    }
}
