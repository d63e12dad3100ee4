use std::fs;
use std::path::Path;

use rustls::ClientConfig;
use tokio_rustls::TlsConnector;

use super::*;
use crate::config;

const DATA: &str = "tests/data/tls";

fn server(yaml: &str) -> Result<Acceptor, TlsError> {
    config::from_str::<ServerTls>(&yaml.replace("DATA", DATA)).unwrap().acceptor()
}

fn client(yaml: &str) -> ClientConfig {
    let tls: ClientTls = config::from_str(&yaml.replace("DATA", DATA)).unwrap();
    tls.client_config().unwrap()
}

async fn handshake_succeeds(server: &Acceptor, client: &ClientConfig, host: &'static str) -> bool {
    let (near, far) = tokio::io::duplex(1 << 16);
    let connect =
        TlsConnector::from(Arc::new(client.clone())).connect(host.try_into().unwrap(), near);
    let (connected, accepted) = tokio::join!(connect, server.accept(far));
    connected.is_ok() && accepted.is_ok()
}

#[tokio::test]
async fn only_trusted_peers_complete_a_handshake() {
    let plain = server("{cert_file: DATA/a.crt, key_file: DATA/a.key, min_version: 1.3}").unwrap();
    let mutual =
        server("{cert_file: DATA/a.crt, key_file: DATA/a.key, client_ca_file: DATA/b-ca.crt}")
            .unwrap();
    for (server, yaml, host, want) in [
        (&plain, "{ca_file: DATA/a-ca.crt}", "localhost", true),
        (&plain, "{ca_file: DATA/a-ca.crt, include_system_ca_certs_pool: true}", "localhost", true),
        (&plain, "{ca_file: DATA/b-ca.crt}", "localhost", false),
        (&plain, "{}", "localhost", false),
        (&plain, "{insecure_skip_verify: true}", "other.test", true),
        (&plain, "{ca_file: DATA/a-ca.crt}", "other.test", false),
        (&plain, "{ca_file: DATA/a-ca.crt, server_name_override: localhost}", "other.test", true),
        (&mutual, "{ca_file: DATA/a-ca.crt}", "localhost", false),
        (
            &mutual,
            "{ca_file: DATA/a-ca.crt, cert_file: DATA/a.crt, key_file: DATA/a.key}",
            "localhost",
            false,
        ),
        (
            &mutual,
            "{ca_file: DATA/a-ca.crt, cert_file: DATA/b.crt, key_file: DATA/b.key}",
            "localhost",
            true,
        ),
    ] {
        assert_eq!(handshake_succeeds(server, &client(yaml), host).await, want, "{yaml} to {host}");
    }
}

#[tokio::test]
async fn rotated_files_are_picked_up_and_broken_ones_are_not() {
    let directory = tempfile::tempdir().unwrap();
    let install = |from: &str, to: &str| {
        fs::copy(Path::new(DATA).join(from), directory.path().join(to)).unwrap();
    };
    let install_all = |name: &str| {
        for suffix in [".crt", ".key", "-ca.crt"] {
            install(&format!("{name}{suffix}"), &format!("live{suffix}"));
        }
    };
    install_all("a");
    let live = directory.path().join("live").display().to_string();
    let keys = format!("cert_file: {live}.crt, key_file: {live}.key, reload_interval: 0s");
    let rotating_server = server(&format!("{{{keys}, client_ca_file: {live}-ca.crt}}")).unwrap();
    let rotating_client = client(&format!("{{{keys}, ca_file: {live}-ca.crt}}"));
    let fixed_client = |name| {
        client(
            &"{ca_file: DATA/#-ca.crt, cert_file: DATA/#.crt, key_file: DATA/#.key}"
                .replace('#', name),
        )
    };

    install("b.crt", "live.crt");
    assert!(
        handshake_succeeds(&rotating_server, &fixed_client("a"), "localhost").await,
        "half rotated"
    );
    install_all("b");
    assert!(handshake_succeeds(&rotating_server, &fixed_client("b"), "localhost").await);
    assert!(!handshake_succeeds(&rotating_server, &fixed_client("a"), "localhost").await);
    assert!(handshake_succeeds(&rotating_server, &rotating_client, "localhost").await);
}

#[test]
fn a_mistake_names_its_key() {
    for (yaml, want) in [
        ("{}", "tls: give cert_file and key_file"),
        ("{cert_file: DATA/a.crt}", "its key_file is missing"),
        ("{cert_file: DATA/none, key_file: DATA/a.key}", "tls.cert_file: tests/data/tls/none: "),
        ("{cert_file: DATA/a.key, key_file: DATA/a.key}", "a.key: expected a certificate"),
        ("{cert_file: DATA/a.crt, key_pem: nonsense}", "tls.key_pem: expected an unencrypted"),
        ("{cert_file: DATA/a.crt, key_file: DATA/b.key}", "cannot be used with the certificate"),
        ("{cert_file: DATA/a.crt, cert_pem: x}", "not both"),
    ] {
        let error = server(yaml).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    }
}
