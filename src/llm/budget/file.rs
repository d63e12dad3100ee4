//! Keeps the ledger across restarts.
//!
//! The file is 8 bytes of name and version, the ledger's numbers as little-endian doubles, and a
//! CRC-32 of both. It is smaller than a page and rewritten in place, so a save is one system call
//! that a killed process cannot tear.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use super::ledger::SpendLedger;
use crate::util::fs::{create_private_directory, open_private};

const NAME: &str = "judge-budget";
const MAGIC: &[u8; 8] = b"EVCBDGT1";

#[derive(Debug)]
pub(super) struct LedgerFile(File);

impl LedgerFile {
    pub(super) fn open(directory: &Path) -> io::Result<(Self, SpendLedger)> {
        create_private_directory(directory)?;
        let path = directory.join(NAME);
        let (mut file, mut bytes) = (open_private(&path)?, Vec::new());
        file.read_to_end(&mut bytes)?;
        let ledger = decode(&bytes);
        if ledger.is_none() && !bytes.is_empty() {
            tracing::warn!(
                "{} is damaged or of another version; the judge budget starts afresh",
                path.display()
            );
            file.set_len(0)?;
        }
        Ok((Self(file), ledger.unwrap_or_default()))
    }

    pub(super) fn save(&mut self, ledger: &mut SpendLedger) -> io::Result<()> {
        let mut bytes = MAGIC.to_vec();
        ledger.stored_numbers().for_each(|number| bytes.extend(number.to_le_bytes()));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.0.rewind()?;
        self.0.write_all(&bytes)
    }
}

fn decode(bytes: &[u8]) -> Option<SpendLedger> {
    let (body, checksum) = bytes.split_last_chunk()?;
    let numbers = body
        .strip_prefix(MAGIC)
        .filter(|_| crc32fast::hash(body) == u32::from_le_bytes(*checksum))?;
    let (mut ledger, mut numbers) = (SpendLedger::default(), numbers.as_chunks().0.iter());
    for number in ledger.stored_numbers() {
        *number = f64::from_le_bytes(*numbers.next()?);
    }
    Some(ledger)
}
