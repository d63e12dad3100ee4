//! The server's half of TLS.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::pem::{Identity, Pem, Reloading};
use super::{DEFAULT_RELOAD_INTERVAL, TlsError, Version, provider};
use crate::config::{Duration, Secret};

/// TLS for a listener.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerTls {
    /// PEM file with the server's certificate, followed by any intermediates.
    pub(crate) cert_file: Option<PathBuf>,
    /// The text of `cert_file`, in its place.
    pub(crate) cert_pem: Option<Secret>,
    /// PEM file with the certificate's private key.
    pub key_file: Option<PathBuf>,
    /// The text of `key_file`, in its place.
    pub(crate) key_pem: Option<Secret>,
    /// PEM file of authorities. Turns on mutual TLS: clients need a certificate signed by one of them.
    pub(crate) client_ca_file: Option<PathBuf>,
    /// The oldest version of TLS to accept.
    pub(crate) min_version: Version,
    /// How often, at most, a new connection checks the files for changes.
    pub reload_interval: Duration,
}

impl Default for ServerTls {
    fn default() -> Self {
        Self {
            cert_file: None,
            cert_pem: None,
            key_file: None,
            key_pem: None,
            client_ca_file: None,
            min_version: Version::default(),
            reload_interval: DEFAULT_RELOAD_INTERVAL,
        }
    }
}

impl ServerTls {
    /// Reads the certificates.
    pub fn acceptor(&self) -> Result<Acceptor, TlsError> {
        let cert = Pem::new("cert", self.cert_file.as_ref(), self.cert_pem.as_ref())?;
        let key = Pem::new("key", self.key_file.as_ref(), self.key_pem.as_ref())?;
        let identity = Identity::new(cert, key)?.ok_or_else(|| {
            TlsError("tls: give cert_file and key_file, or leave `tls` out for plain text".into())
        })?;
        let client_ca = Pem::new("client_ca", self.client_ca_file.as_ref(), None)?;
        let mut sources = vec![identity.cert.clone(), identity.key.clone()];
        sources.extend(client_ca.clone());
        let min_version = self.min_version;
        let load = move || server_config(&identity, client_ca.as_ref(), min_version);
        Ok(Acceptor(Arc::new(Reloading::new(sources, self.reload_interval.0, load)?)))
    }
}

fn server_config(
    identity: &Identity,
    client_ca: Option<&Pem>,
    min_version: Version,
) -> Result<ServerConfig, TlsError> {
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(pem) => {
            WebPkiClientVerifier::builder_with_provider(pem.authorities()?.into(), provider())
                .build()
                .map_err(|error| TlsError(format!("tls.client_ca_file: {error}")))?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(min_version.and_later())?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.load()?)));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// Performs the server's side of handshakes, with the latest certificates.
#[derive(Debug, Clone)]
pub struct Acceptor(Arc<Reloading<ServerConfig>>);

impl Acceptor {
    /// Performs the handshake on `stream`.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        TlsAcceptor::from(self.0.current()).accept(stream).await
    }
}
