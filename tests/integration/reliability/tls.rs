//! One evalcol exports to another over mutual TLS with a token, while their certificates change.

use std::path::Path;

use super::{assert_delivered, request, root};
use crate::support::{Evalcol, Sink};

/// Each party's own certificate, and the authority that it trusts the other by.
const CREDENTIALS: [(&str, &[&str]); 4] = [
    ("server", &[".crt", ".key"]),
    ("server", &["-ca.crt"]),
    ("client", &[".crt", ".key"]),
    ("client", &["-ca.crt"]),
];

fn install(directory: &Path, authority: &str, (party, suffixes): (&str, &[&str])) {
    for suffix in suffixes {
        let to = directory.join(format!("{party}{suffix}"));
        std::fs::copy(format!("tests/data/tls/{authority}{suffix}"), to).unwrap();
    }
}

/// Starts with one credential at a time from the wrong authority, and replaces it.
fn spans_wait_for_a_rotated_certificate(protocol: &str) {
    for stale in CREDENTIALS {
        let [files, sender_directory, receiver_directory] =
            [(); 3].map(|()| tempfile::tempdir().unwrap());
        for credential in CREDENTIALS {
            install(files.path(), if credential == stale { "b" } else { "a" }, credential);
        }
        let tls = |party: &str, trust: &str| {
            let file = files.path().join(party).display().to_string();
            format!(
                "tls: {{cert_file: {file}.crt, key_file: {file}.key, {trust}: {file}-ca.crt, reload_interval: 1ms}}"
            )
        };

        let sink = Sink::start();
        let receiver = Evalcol::start(
            receiver_directory.path(),
            &format!(
                "receivers: {{otlp: {{protocols: {{{protocol}: {{endpoint: '127.0.0.1:0', auth: {{bearer_tokens: [sesame]}}, {}}}}}}}}}\n\
                 assembler: {{quiet: 10ms}}\nexporters: {{otlp_http: {{{}}}}}",
                tls("server", "client_ca_file"),
                sink.keys()
            ),
        );
        let sender = Evalcol::start(
            sender_directory.path(),
            &format!(
                "assembler: {{quiet: 10ms}}\n\
                 exporters: {{otlp_{protocol}: {{endpoint: 'https://{}', headers: {{authorization: Bearer sesame}}, {}, \
                 retry_on_failure: {{initial_interval: 10ms, max_interval: 50ms}}}}}}",
                receiver.address(&format!("protocol={protocol}")),
                tls("client", "ca_file")
            ),
        );

        assert_eq!(sender.export(&request([root(1)])), 200);
        sender.logged("trying again");
        assert!(sink.spans().is_empty(), "{stale:?} was accepted");
        install(files.path(), "a", stale);
        assert_delivered(&sink, &[root(1)]);
    }
}

#[test]
fn over_grpc() {
    spans_wait_for_a_rotated_certificate("grpc");
}

#[test]
fn over_http() {
    spans_wait_for_a_rotated_certificate("http");
}
