//! Certificates and keys from files or from the config, read again when the files change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::{TlsError, provider};
use crate::config::Secret;
use crate::util::clock::Time;
use crate::util::text::without_byte_order_mark;

/// PEM text, given by the config key `NAME_file` or `NAME_pem`.
#[derive(Clone)]
pub(super) enum Pem {
    File(&'static str, PathBuf),
    Inline(&'static str, Secret),
}

impl Pem {
    pub(super) fn new(
        name: &'static str,
        file: Option<&PathBuf>,
        text: Option<&Secret>,
    ) -> Result<Option<Self>, TlsError> {
        match (file, text) {
            (Some(_), Some(_)) => {
                Err(TlsError(format!("tls: give {name}_file or {name}_pem, not both")))
            }
            (Some(path), None) => Ok(Some(Self::File(name, path.clone()))),
            (None, text) => Ok(text.map(|text| Self::Inline(name, text.clone()))),
        }
    }

    fn error(&self, problem: impl fmt::Display) -> TlsError {
        TlsError(match self {
            Self::File(name, path) => format!("tls.{name}_file: {}: {problem}", path.display()),
            Self::Inline(name, _) => format!("tls.{name}_pem: {problem}"),
        })
    }

    fn read(&self) -> Result<Vec<u8>, TlsError> {
        let text = match self {
            Self::File(_, path) => fs::read(path).map_err(|error| self.error(error))?,
            Self::Inline(_, text) => text.expose().into(),
        };
        Ok(without_byte_order_mark(&text).to_vec())
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.read()?).collect();
        let certificates = read.ok().filter(|certificates| !certificates.is_empty());
        certificates.ok_or_else(|| self.error("expected a certificate in PEM form"))
    }

    /// The certificates, as authorities to trust.
    pub(super) fn authorities(&self) -> Result<RootCertStore, TlsError> {
        let mut store = RootCertStore::empty();
        for certificate in self.certificates()? {
            store.add(certificate).map_err(|error| self.error(error))?;
        }
        Ok(store)
    }
}

/// A certificate chain and its private key.
#[derive(Clone)]
pub(super) struct Identity {
    pub cert: Pem,
    pub key: Pem,
}

impl Identity {
    pub(super) fn new(cert: Option<Pem>, key: Option<Pem>) -> Result<Option<Self>, TlsError> {
        match (cert, key) {
            (Some(cert), Some(key)) => Ok(Some(Self { cert, key })),
            (Some(cert), None) => Err(cert.error("its key_file is missing")),
            (None, Some(key)) => Err(key.error("its cert_file is missing")),
            (None, None) => Ok(None),
        }
    }

    pub(super) fn load(&self) -> Result<CertifiedKey, TlsError> {
        let chain = self.cert.certificates()?;
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&self.key.read()?)
            .map_err(|_| self.key.error("expected an unencrypted private key in PEM form"))?;
        CertifiedKey::from_der(chain, key, &provider()).map_err(|error| {
            self.key.error(format!("cannot be used with the certificate: {error}"))
        })
    }
}

type Load<T> = dyn Fn() -> Result<T, TlsError> + Send + Sync;

/// A value made from PEM files, and made again when they have changed.
///
/// The files are checked during a handshake, at most once in each interval, so no task has to watch them.
pub(super) struct Reloading<T> {
    sources: Vec<Pem>,
    load: Box<Load<T>>,
    interval: Duration,
    latest: Mutex<Latest<T>>,
}

struct Latest<T> {
    value: Arc<T>,
    contents: Vec<Option<Vec<u8>>>,
    checked: Time,
}

impl<T> Reloading<T> {
    pub(super) fn new(
        sources: Vec<Pem>,
        interval: Duration,
        load: impl Fn() -> Result<T, TlsError> + Send + Sync + 'static,
    ) -> Result<Self, TlsError> {
        let contents = contents(&sources);
        let latest = Latest { value: Arc::new(load()?), contents, checked: Time::now() };
        Ok(Self { sources, load: Box::new(load), interval, latest: Mutex::new(latest) })
    }

    pub(super) fn current(&self) -> Arc<T> {
        let mut latest = self.latest.lock();
        let now = Time::now();
        if now - latest.checked >= self.interval {
            latest.checked = now;
            let contents = contents(&self.sources);
            if contents != latest.contents {
                latest.contents = contents;
                match (self.load)() {
                    Ok(value) => latest.value = Arc::new(value),
                    Err(error) => tracing::warn!("{error}; the previous version stays in use"),
                }
            }
        }
        Arc::clone(&latest.value)
    }
}

impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloading").finish_non_exhaustive()
    }
}

fn contents(sources: &[Pem]) -> Vec<Option<Vec<u8>>> {
    sources.iter().map(|source| source.read().ok()).collect()
}
