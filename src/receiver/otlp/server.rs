//! Opens the OTLP ports, and routes each request to the code for its port's protocol.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::config::OtlpConfig;
use super::handler::{RequestHandler, RequestMetrics};
use super::port::{PortSettings, Protocol};
use super::{grpc, http};
use crate::delivery::Intake;
use crate::net::listener::{BindError, Listener};
use crate::net::tls::{Acceptor, ServerTls};
use crate::telemetry::Telemetry;
use crate::util::memory::Memory;

/// A port that is not open yet, with its certificates read.
pub(crate) struct UnboundPort {
    /// The config key of the endpoint, for errors.
    endpoint_key: String,
    settings: PortSettings,
    tls: Option<Acceptor>,
}

impl UnboundPort {
    /// The ports of the receiver `id`. An error starts with the key at fault within `config`.
    pub(crate) fn all_of(id: &str, config: &OtlpConfig) -> Result<Vec<Self>, String> {
        let load = |settings: PortSettings| {
            let key = format!("protocols.{}", settings.protocol);
            let tls = settings.tls.as_ref().map(ServerTls::acceptor).transpose();
            let tls = tls.map_err(|why| format!("{key}.{why}"))?;
            Ok(Self { endpoint_key: format!("receivers.{id}.{key}.endpoint"), settings, tls })
        };
        config.ports().map(load).collect()
    }
}

/// The open ports of every `otlp` receiver. Connections queue until [`Self::serve`] runs.
#[derive(Debug)]
pub(crate) struct OtlpServer {
    ports: Vec<(PortSettings, Listener)>,
}

impl OtlpServer {
    pub(crate) async fn bind(unbound: Vec<UnboundPort>) -> Result<Self, BindError> {
        let mut ports = Vec::new();
        for UnboundPort { endpoint_key, settings, tls } in unbound {
            let listener = Listener::bind(&endpoint_key, &settings.endpoint).await?;
            let listener = listener.with_tls(tls).with_limits(settings.connection_limits);
            ports.push((settings, listener));
        }
        Ok(Self { ports })
    }

    /// The first address that serves gRPC.
    pub(crate) fn grpc_address(&self) -> Option<SocketAddr> {
        self.address(Protocol::Grpc)
    }

    /// The first address that serves HTTP.
    pub(crate) fn http_address(&self) -> Option<SocketAddr> {
        self.address(Protocol::Http)
    }

    fn address(&self, protocol: Protocol) -> Option<SocketAddr> {
        let (_, listener) = self.ports.iter().find(|(port, _)| port.protocol == protocol)?;
        Some(listener.address())
    }

    /// Serves until `stop`, and ends once the requests in progress have been answered.
    ///
    /// This registers the receiver's metrics, so it can be called only once for each `telemetry`.
    pub(crate) fn serve(
        self,
        intake: Arc<dyn Intake>,
        memory: Memory,
        telemetry: &Telemetry,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + Send + use<> {
        let metrics = RequestMetrics::new(telemetry);
        let servers = join_all(self.ports.into_iter().map(|(port, listener)| {
            let handler = RequestHandler::new(port, Arc::clone(&intake), memory.clone(), &metrics);
            serve_port(listener, Arc::new(handler), stop.clone())
        }));
        async move {
            servers.await;
        }
    }
}

fn serve_port(
    listener: Listener,
    handler: Arc<RequestHandler>,
    stop: CancellationToken,
) -> impl Future<Output = ()> + Send {
    let protocol = handler.port.protocol;
    tracing::info!(%protocol, address = %listener.address(), "receiving OTLP");
    let service = tower::service_fn(move |request| {
        let handler = Arc::clone(&handler);
        async move {
            Ok::<_, Infallible>(match protocol {
                Protocol::Grpc => grpc::handle(&handler, request).await,
                Protocol::Http => http::handle(&handler, request).await,
            })
        }
    });
    listener.serve(service, stop)
}
