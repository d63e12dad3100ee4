//! The ways OTLP can travel, as the load generator, the subject and the sink must agree on them.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use bytes::Bytes;
use serde_json::{Value, json};

/// The compression flag and the length that precede a gRPC message.
pub const GRPC_PREFIX: usize = 5;
const CERTIFICATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tls");

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Transport {
    Http,
    Grpc,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Encoding {
    Proto,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn compress(self, body: Bytes) -> io::Result<Bytes> {
        match self {
            Self::None => Ok(body),
            Self::Gzip => {
                let mut gzip =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                gzip.write_all(&body)?;
                gzip.finish().map(Bytes::from)
            }
            Self::Zstd => zstd::bulk::compress(&body, 1).map(Bytes::from),
        }
    }

    pub fn decompress(self, body: &[u8]) -> io::Result<Cow<'_, [u8]>> {
        let mut plain = Vec::new();
        match self {
            Self::None => return Ok(body.into()),
            Self::Gzip => flate2::read::GzDecoder::new(body).read_to_end(&mut plain)?,
            Self::Zstd => zstd::Decoder::with_buffer(body)?.read_to_end(&mut plain)?,
        };
        Ok(plain.into())
    }
}

/// How spans travel to the subject and on to the sink.
#[derive(Clone, Copy, clap::Args)]
pub struct Protocol {
    /// Transport into and out of the subject.
    #[arg(long, default_value = "http")]
    pub transport: Transport,
    /// Encoding of what the subject receives; `json` needs HTTP.
    #[arg(long, default_value = "proto")]
    pub encoding: Encoding,
    /// Compression of what the subject receives.
    #[arg(long, default_value = "none")]
    pub compression: Compression,
    /// Compression of what the subject sends.
    #[arg(long, default_value = "none")]
    pub export_compression: Compression,
    /// Use TLS into and out of the subject.
    #[arg(long)]
    pub tls: bool,
}

impl Protocol {
    pub fn scheme(self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

/// The `tls` block of a server.
pub fn server_tls() -> Value {
    json!({"cert_file": format!("{CERTIFICATES}/a.crt"), "key_file": format!("{CERTIFICATES}/a.key")})
}

/// The `tls` block of its clients.
pub fn client_tls() -> Value {
    json!({"ca_file": format!("{CERTIFICATES}/a-ca.crt")})
}
