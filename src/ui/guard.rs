//! Who may read the page.
//!
//! Invariant: a request under a host name that the config does not list is refused, so a web site
//! cannot read the page by pointing a name of its own at this machine.

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use http::header::{HOST, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{Request, StatusCode};

use crate::net::listener::Auth;

pub(crate) struct Guard {
    auth: Option<Auth>,
    hosts: Vec<String>,
}

impl Guard {
    /// Each of `hosts` may have a port, which is ignored.
    pub(crate) fn new(auth: Option<Auth>, hosts: impl Iterator<Item = String>) -> Self {
        let hosts = hosts.chain(["localhost".into()]).filter_map(|host| parse_host(&host));
        Self { auth, hosts: hosts.collect() }
    }

    /// The response to send if `request` may not read the page.
    pub(super) fn rejection<B>(&self, request: &Request<B>) -> Option<Response> {
        let header = request.headers().get(HOST).and_then(|host| host.to_str().ok());
        let host = header.or(request.uri().authority().map(Authority::as_str)).and_then(parse_host);
        if !host.is_some_and(|host| self.allows_host(&host)) {
            let why =
                "this host name is not the page's; add it to the exporter's `allowed_hosts`\n";
            return Some((StatusCode::FORBIDDEN, why).into_response());
        }
        let headers = request.headers();
        if self
            .auth
            .as_ref()
            .is_none_or(|auth| auth.has_bearer_token(headers) || auth.has_basic_password(headers))
        {
            return None;
        }
        let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="evalcol", charset="UTF-8""#)];
        let why = "give the page's token as the password, or as `Authorization: Bearer TOKEN`\n";
        Some((StatusCode::UNAUTHORIZED, challenge, why).into_response())
    }

    fn allows_host(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || self.auth.is_some())
            || self.hosts.iter().any(|known| known == host)
    }
}

fn parse_host(authority: &str) -> Option<String> {
    Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;

    #[test]
    fn a_request_needs_a_known_host_and_any_token_that_is_set() {
        for (has_auth, host, authorization, want) in [
            (false, "localhost:9465", "", 200),
            (false, "LOCALHOST", "", 200),
            (false, "127.0.0.1:1", "", 200),
            (false, "[::1]:9465", "", 200),
            (false, "page.test:443", "", 200),
            (false, "other.test:9465", "", 403),
            (false, "localhost.other.test", "", 403),
            (false, "127.0.0.1.other.test", "", 403),
            (false, "192.0.2.1", "", 403),
            (false, "", "", 403),
            (true, "localhost", "", 401),
            (true, "localhost", "Bearer wrong", 401),
            (true, "192.0.2.1", "Bearer s3cret", 200),
            (true, "other.test", "Bearer s3cret", 403),
            // These are `me:s3cret` and `s3cret:`.
            (true, "localhost", "Basic bWU6czNjcmV0", 200),
            (true, "localhost", "Basic czNjcmV0Og==", 401),
        ] {
            let auth = has_auth.then(|| config::from_str("bearer_tokens: [s3cret]").unwrap());
            let guard = Guard::new(auth, ["Page.test".to_owned()].into_iter());
            let request =
                Request::get("/").header(HOST, host).header("authorization", authorization);
            let rejection = guard.rejection(&request.body(()).unwrap());
            assert_eq!(
                rejection.map_or(200, |it| it.status().as_u16()),
                want,
                "{host} {authorization}"
            );
        }
    }
}
