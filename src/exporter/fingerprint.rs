//! Identifies where an exporter sends, so that a backlog goes only to the project that it is meant for.
//!
//! A hosted backend has one address for all its projects, and tells them apart by their credentials.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::ExporterConfig;
use crate::config::{Components, Secret};
use crate::delivery::journal::Fingerprints;

/// The text that stands for a credential in a hash.
type Identify = fn(&Secret) -> &str;

/// The fingerprints of all the servers that `configs` send to.
pub(crate) fn server_fingerprints(configs: &Components<ExporterConfig>) -> Fingerprints {
    let is_server = |address: &str| address.contains("://");
    let all = |identify: Identify| {
        configs.values().flat_map(|it| hashes(it, identify, is_server)).collect()
    };
    Fingerprints { by_value: all(Secret::expose), by_origin: all(Secret::origin) }
}

/// The fingerprints of one exporter's servers and files.
pub(super) fn fingerprints(config: &ExporterConfig) -> Fingerprints {
    let all = |identify: Identify| hashes(config, identify, |_| true);
    Fingerprints { by_value: all(Secret::expose), by_origin: all(Secret::origin) }
}

/// A hash of each wanted address, together with what `identify` makes of the exporter's credentials.
fn hashes(config: &ExporterConfig, identify: Identify, is_wanted: fn(&str) -> bool) -> Vec<u64> {
    let (secrets, mut credentials) = (config.exporter().credentials(), Sha256::new());
    for identity in BTreeSet::from_iter(secrets.iter().map(identify)) {
        credentials.update(Sha256::digest(identity));
    }
    let addresses = config.exporter().destinations().into_iter().map(|to| to.address);
    let hashes = addresses.filter(|address| is_wanted(address)).map(|address| {
        let digest = credentials.clone().chain_update(address).finalize();
        u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
    });
    hashes.collect()
}
