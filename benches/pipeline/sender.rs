//! Sends one export request to the subject, over HTTP or gRPC.
//!
//! Invariant: nothing is retried. A subject that refuses load has not kept the pace.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use evalcol::otlp::{Signal, json};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;

use crate::Result;
use crate::protocol::{Compression, Encoding, Protocol, Transport};

const TIMEOUT: Duration = Duration::from_secs(60);
const GRPC_METHOD: &str = "opentelemetry.proto.collector.trace.v1.TraceService/Export";

#[derive(Clone)]
pub struct Sender {
    client: Client<HttpConnector, BoxBody<Bytes, Infallible>>,
    address: SocketAddr,
    protocol: Protocol,
}

impl Sender {
    pub fn new(address: SocketAddr, protocol: Protocol) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new())
            .http2_only(protocol.transport == Transport::Grpc)
            .build(connector);
        Self { client, address, protocol }
    }

    /// Returns once the subject has acknowledged the protobuf `request`.
    pub async fn send(&self, request: Bytes) -> Result<()> {
        let (content_type, body) = match self.protocol.encoding {
            Encoding::Proto => ("application/x-protobuf", request),
            Encoding::Json => ("application/json", to_json(&request)),
        };
        self.send_compressed(content_type, self.protocol.compression.compress(body)?).await
    }

    /// Likewise for a body that is already in the protocol's compression.
    pub async fn send_compressed(&self, content_type: &str, body: Bytes) -> Result<()> {
        let exchange = async {
            match self.protocol.transport {
                Transport::Http => self.post(content_type, body).await,
                Transport::Grpc => self.call(body).await,
            }
        };
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "a request got no answer")?
    }

    fn request(&self, path: &str, compression_header: &str) -> http::request::Builder {
        let request = Request::post(format!("http://{}/{path}", self.address));
        match self.protocol.compression {
            Compression::None => request,
            compression => request.header(compression_header, compression.to_string()),
        }
    }

    async fn post(&self, content_type: &str, body: Bytes) -> Result<()> {
        let request = self
            .request("v1/traces", "content-encoding")
            .header("content-type", content_type)
            .body(Full::new(body).boxed())?;
        let response = self.client.request(request).await?;
        let (status, answer) = (response.status(), response.collect().await?.to_bytes());
        if !status.is_success() {
            return Err(format!("a request was refused with {status}: {answer:?}").into());
        }
        Ok(())
    }

    async fn call(&self, message: Bytes) -> Result<()> {
        let mut prefix = vec![u8::from(self.protocol.compression != Compression::None)];
        prefix.extend(u32::try_from(message.len())?.to_be_bytes());
        let frames = [prefix.into(), message].map(|data| Ok(Frame::data(data)));
        let request = self
            .request(GRPC_METHOD, "grpc-encoding")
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

fn to_json(request: &[u8]) -> Bytes {
    let mut text = Vec::new();
    json::from_wire(Signal::Traces, request, &mut text);
    text.into()
}
