//! A small file that is rewritten in place, which works on a full disk.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use prost::Message;

use crate::util::checksummed;
use crate::util::fs::{create_private_directory, open_private};

/// Without a storage directory, it reads as empty and ignores writes.
pub(super) struct StateFile {
    path: PathBuf,
    file: Option<File>,
    warning: Once,
}

impl StateFile {
    /// Opens or creates the file `name`, and also returns its content.
    pub(super) fn open(storage: Option<&Path>, name: &str) -> (Self, Vec<u8>) {
        let (mut this, mut content) =
            (Self { path: PathBuf::new(), file: None, warning: Once::new() }, Vec::new());
        if let Some(directory) = storage.map(|storage| storage.join("processor")) {
            this.path = directory.join(name);
            let opened = create_private_directory(&directory)
                .and_then(|()| open_private(&this.path))
                .and_then(|mut file| file.read_to_end(&mut content).map(|_| file));
            this.file = opened.inspect_err(|error| this.warn(error)).ok();
        }
        (this, content)
    }

    /// Opens a file that [`StateFile::write_message`] wrote. A damaged message reads as the default.
    pub(super) fn open_message<M: Message + Default>(
        storage: Option<&Path>,
        name: &str,
    ) -> (Self, M) {
        let (this, content) = Self::open(storage, name);
        (this, checksummed::decode(&content).unwrap_or_default())
    }

    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) {
        if let Some(Err(error)) = self.file.as_ref().map(|file| file.write_all_at(bytes, offset)) {
            self.warn(&error);
        }
    }

    /// Replaces the content with `message`, after its length and checksum.
    pub(super) fn write_message(&self, message: &impl Message) {
        self.write_at(0, &checksummed::encode(message));
    }

    fn warn(&self, error: &io::Error) {
        let path = self.path.display();
        self.warning.call_once(|| tracing::warn!("storage: cannot use {path}: {error}"));
    }
}
