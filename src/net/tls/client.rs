//! The client's half of TLS.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ResolvesClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pem::{Identity, Pem, Reloading};
use super::{DEFAULT_RELOAD_INTERVAL, TlsError, Version, provider};
use crate::config::{Duration, Secret};

/// The system's CA certificates, which are read at the first handshake that needs them.
static SYSTEM_AUTHORITIES: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if store.is_empty() {
        tracing::warn!("this system has no CA certificates; install them or set tls.ca_file");
    }
    store
});

/// TLS for connections that evalcol makes.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// Use plain text for gRPC, unless `ca_file` or `ca_pem` is given. Over HTTP, the endpoint's scheme decides.
    pub(crate) insecure: bool,
    /// Encrypt, but accept any certificate, so that anyone on the path can pose as the server.
    pub(crate) insecure_skip_verify: bool,
    /// PEM file of the authorities to trust, in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    /// The text of `ca_file`, in its place.
    pub(crate) ca_pem: Option<Secret>,
    /// Trust the system's authorities as well as those of `ca_file`.
    pub(crate) include_system_ca_certs_pool: bool,
    /// PEM file with the client's certificate, for mutual TLS.
    pub(crate) cert_file: Option<PathBuf>,
    /// The text of `cert_file`, in its place.
    pub(crate) cert_pem: Option<Secret>,
    /// PEM file with the certificate's private key.
    pub key_file: Option<PathBuf>,
    /// The text of `key_file`, in its place.
    pub(crate) key_pem: Option<Secret>,
    /// The name that the server's certificate must have, if not the endpoint's host.
    pub(crate) server_name_override: Option<String>,
    /// The oldest version of TLS to accept.
    pub(crate) min_version: Version,
    /// How often, at most, a new connection checks the files for changes.
    pub reload_interval: Duration,
}

impl Default for ClientTls {
    fn default() -> Self {
        Self {
            insecure: false,
            insecure_skip_verify: false,
            ca_file: None,
            ca_pem: None,
            include_system_ca_certs_pool: false,
            cert_file: None,
            cert_pem: None,
            key_file: None,
            key_pem: None,
            server_name_override: None,
            min_version: Version::default(),
            reload_interval: DEFAULT_RELOAD_INTERVAL,
        }
    }
}

impl ClientTls {
    /// Whether `ca_file` or `ca_pem` is set.
    pub(crate) fn has_authority(&self) -> bool {
        self.ca_file.is_some() || self.ca_pem.is_some()
    }

    /// Whether plain text is asked for. As in the Collector, an authority overrules `insecure`.
    pub(crate) fn is_off(&self) -> bool {
        self.insecure && !self.has_authority()
    }

    /// Reads the certificates into a config that reloads them when their files change.
    ///
    /// It offers HTTP/2 and HTTP/1.1. Acting on [`Self::is_off`] is left to the caller.
    pub fn client_config(&self) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(self.min_version.and_later())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.verifier()?));
        let cert = Pem::new("cert", self.cert_file.as_ref(), self.cert_pem.as_ref())?;
        let key = Pem::new("key", self.key_file.as_ref(), self.key_pem.as_ref())?;
        let mut config = match Identity::new(cert, key)? {
            None => builder.with_no_client_auth(),
            Some(identity) => {
                let sources = vec![identity.cert.clone(), identity.key.clone()];
                let identity =
                    Reloading::new(sources, self.reload_interval.0, move || identity.load())?;
                builder.with_client_cert_resolver(Arc::new(identity))
            }
        };
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    fn verifier(&self) -> Result<Verifier, TlsError> {
        let ca = Pem::new("ca", self.ca_file.as_ref(), self.ca_pem.as_ref())?;
        let watch = |ca: Pem| {
            Reloading::new(vec![ca.clone()], self.reload_interval.0, move || ca.authorities())
        };
        let name = self.server_name_override.clone().filter(|name| !name.is_empty());
        let name = name.map(ServerName::try_from).transpose();
        Ok(Verifier {
            skips_verification: self.insecure_skip_verify,
            trusts_system: ca.is_none() || self.include_system_ca_certs_pool,
            authorities: ca.map(watch).transpose()?,
            name: name.map_err(|error| TlsError(format!("tls.server_name_override: {error}")))?,
            algorithms: provider().signature_verification_algorithms,
        })
    }
}

impl ResolvesClientCert for Reloading<CertifiedKey> {
    fn resolve(&self, _issuers: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// rustls's own checks, against authorities that can change and a name that can be overridden.
#[derive(Debug)]
struct Verifier {
    skips_verification: bool,
    trusts_system: bool,
    authorities: Option<Reloading<RootCertStore>>,
    name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.skips_verification {
            return Ok(ServerCertVerified::assertion());
        }
        let cert = ParsedCertificate::try_from(end_entity)?;
        let signed_by = |store: &RootCertStore| {
            verify_server_cert_signed_by_trust_anchor(
                &cert,
                store,
                intermediates,
                now,
                self.algorithms.all,
            )
        };
        match self.authorities.as_ref().map(|own| signed_by(&own.current())) {
            Some(verdict) if verdict.is_ok() || !self.trusts_system => verdict?,
            _ => signed_by(&SYSTEM_AUTHORITIES)?,
        }
        verify_server_name(&cert, self.name.as_ref().unwrap_or(host))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
