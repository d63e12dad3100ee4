//! Reads compressed fixtures and JSON files.

use std::fs::{self, File};
use std::path::Path;

use serde_json::Value;

/// The content of a zstd file.
pub fn decompress(path: &Path) -> Vec<u8> {
    zstd::decode_all(File::open(path).unwrap()).unwrap()
}

/// Decompresses each `NAME.zst` under `from` to `NAME` under `to`.
pub fn decompress_directory(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            decompress_directory(&path, &to.join(path.file_name().unwrap()));
        } else if path.extension().is_some_and(|extension| extension == "zst") {
            fs::write(to.join(path.file_stem().unwrap()), decompress(&path)).unwrap();
        }
    }
}

/// Each value of `text`, which is JSON or JSON Lines.
pub fn json_values(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text).into_iter().map(Result::unwrap).collect()
}

/// Each value of a JSON or JSON Lines file.
pub fn read_json(path: &Path) -> Vec<Value> {
    json_values(&fs::read_to_string(path).unwrap())
}
