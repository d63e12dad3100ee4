//! Sends one export request to the subject, over HTTP or gRPC.
//!
//! Invariant: nothing is retried. A subject that refuses load has not kept the pace.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use evalcol::internals::ClientTls;
use evalcol::otlp::{Signal, grpc};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;

use crate::common::{Result, workload};
use crate::protocol::{self, Compression, Encoding, Protocol, Transport};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Sender {
    client: Client<HttpsConnector<HttpConnector>, BoxBody<Bytes, Infallible>>,
    address: SocketAddr,
    protocol: Protocol,
}

impl Sender {
    pub fn new(address: SocketAddr, protocol: Protocol) -> Result<Self> {
        let is_grpc = protocol.transport == Transport::Grpc;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.enforce_http(false);
        let mut tls =
            serde_json::from_value::<ClientTls>(protocol::client_tls())?.client_config()?;
        tls.alpn_protocols = vec![if is_grpc { "h2" } else { "http/1.1" }.into()];
        let client = Client::builder(TokioExecutor::new())
            .http2_only(is_grpc)
            .build(HttpsConnector::from((connector, tls)));
        Ok(Self { client, address, protocol })
    }

    /// Returns once the subject has acknowledged `request`.
    pub async fn send(&self, request: workload::Request) -> Result<()> {
        let body = match self.protocol.encoding {
            Encoding::Proto => request.body,
            Encoding::Json => request.json().into(),
        };
        self.send_compressed(request.signal, self.protocol.compression.compress(body)?).await
    }

    /// Like [`Self::send`], for a body that is already in the protocol's encoding and compression.
    pub async fn send_compressed(&self, signal: Signal, body: Bytes) -> Result<()> {
        let exchange = async {
            match self.protocol.transport {
                Transport::Http => self.post(signal, body).await,
                Transport::Grpc => self.call(signal, body).await,
            }
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "a request got no answer")?
    }

    fn request(&self, path: &str, compression_header: &str) -> http::request::Builder {
        let request = Request::post(format!("{}://{}{path}", self.protocol.scheme(), self.address));
        match self.protocol.compression {
            Compression::None => request,
            compression => request.header(compression_header, compression.to_string()),
        }
    }

    async fn post(&self, signal: Signal, body: Bytes) -> Result<()> {
        let content_type = match self.protocol.encoding {
            Encoding::Proto => "application/x-protobuf",
            Encoding::Json => "application/json",
        };
        let request = self
            .request(&format!("/v1/{signal}"), "content-encoding")
            .header("content-type", content_type)
            .body(Full::new(body).boxed())?;
        let response = self.client.request(request).await?;
        let (status, answer) = (response.status(), response.collect().await?.to_bytes());
        if !status.is_success() {
            return Err(format!("a request was refused with {status}: {answer:?}").into());
        }
        Ok(())
    }

    async fn call(&self, signal: Signal, message: Bytes) -> Result<()> {
        let mut prefix = vec![u8::from(self.protocol.compression != Compression::None)];
        prefix.extend(u32::try_from(message.len())?.to_be_bytes());
        let frames = [prefix.into(), message].map(|data| Ok(Frame::data(data)));
        let request = self
            .request(grpc::export_path(signal), "grpc-encoding")
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(StreamBody::new(futures_util::stream::iter(frames)).boxed())?;
        let (head, body) = self.client.request(request).await?.into_parts();
        let body = body.collect().await?;
        let outcome = body.trailers().unwrap_or(&head.headers);
        if outcome.get("grpc-status").is_none_or(|status| status != "0") {
            return Err(format!("a request was refused: {outcome:?}").into());
        }
        Ok(())
    }
}
