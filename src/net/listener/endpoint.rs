//! An address to listen on, and the sockets for it.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket};

/// How many new connections may queue while the accept loop is busy.
const BACKLOG: u32 = 1024;

/// `host:port`. `localhost` is both 127.0.0.1 and ::1, an empty host is 0.0.0.0, and port 0 is any free port.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub(crate) struct Endpoint {
    host: String,
    port: u16,
}

impl Endpoint {
    /// `localhost:port`.
    pub(crate) fn localhost(port: u16) -> Self {
        Self { host: "localhost".into(), port }
    }

    /// Whether only this machine can connect. Host names other than `localhost` do not count,
    /// since what they resolve to may change.
    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// The address that a client on this machine should connect to.
    pub(crate) fn reachable(&self) -> Self {
        let is_any = self.host.is_empty() || self.ip().is_some_and(|ip| ip.is_unspecified());
        if is_any { Self::localhost(self.port) } else { self.clone() }
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    pub(super) async fn bind(&self) -> io::Result<Vec<TcpListener>> {
        let host = match self.host.as_str() {
            "localhost" => return bind_loopback(self.port),
            "" => "0.0.0.0",
            host => host.trim_matches(['[', ']']),
        };
        // As in Go, a name with addresses of both kinds gets its IPv4 one.
        let address =
            tokio::net::lookup_host((host, self.port)).await?.min_by_key(SocketAddr::is_ipv6);
        Ok(vec![listen(address.ok_or(io::ErrorKind::AddrNotAvailable)?)?])
    }
}

/// Clients differ in which address they take `localhost` for, so both are served.
fn bind_loopback(port: u16) -> io::Result<Vec<TcpListener>> {
    let v4 = listen((Ipv4Addr::LOCALHOST, port).into())?;
    match listen((Ipv6Addr::LOCALHOST, v4.local_addr()?.port()).into()) {
        Ok(v6) => Ok(vec![v4, v6]),
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => Ok(vec![v4]),
        Err(_) if port == 0 => bind_loopback(0),
        Err(in_use) => Err(in_use),
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a restart bind at once. On Windows it would allow sharing a live port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.rsplit_once(':').filter(|(host, _)| !host.contains('/'));
        let endpoint = parts
            .and_then(|(host, port)| Some(Self { host: host.into(), port: port.parse().ok()? }));
        endpoint.ok_or_else(|| {
            format!(
                "`{text}` is not an address to listen on; write host:port, like `localhost:4317`"
            )
        })
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
