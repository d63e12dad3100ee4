//! Lets pages on other origins send OTLP/HTTP, configured with the Collector's `cors` keys.
//!
//! Invariant: an origin that is not listed gets no `Access-Control-*` header, so its browser sends nothing.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::Response;
use futures_util::FutureExt as _;
use http::header::{
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, RETRY_AFTER,
};
use http::{HeaderMap, Method, Request, StatusCode};
use hyper::body::Incoming;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tower::{Layer as _, ServiceExt as _};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer, ExposeHeaders};

/// The request headers that every OTLP sender needs.
const ALWAYS_ALLOWED_HEADERS: [&str; 4] =
    ["accept", "content-type", "content-encoding", "x-requested-with"];

/// Which web pages may send.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Cors {
    /// Origins such as `https://*.example.com`, each with at most one `*`.
    allowed_origins: Vec<Origin>,
    /// Request headers to allow beside `Content-Type` and its like; `*` is any.
    allowed_headers: Vec<String>,
    /// Response headers that a page may read beside `Retry-After`.
    exposed_headers: Vec<String>,
    /// For how many seconds a browser may keep the answer to its preflight request.
    max_age: Option<u32>,
}

/// An origin as browsers send it, in lower case, or a pattern for some.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
struct Origin(String);

impl TryFrom<String> for Origin {
    type Error = &'static str;

    /// Refuses a pattern that can never match, since a browser would then silently lose its spans.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let (scheme, host) = origin.split_once("://").unwrap_or(("", &origin));
        let has_start = !scheme.is_empty() || host.starts_with('*') || host == "null";
        if !has_start || host.contains('/') || origin.matches('*').count() > 1 {
            return Err(
                "expected an origin such as `https://*.example.com`: a scheme, no path, and at most one `*`",
            );
        }
        Ok(Self(origin))
    }
}

impl Cors {
    /// Whether the request's origin is listed and, for a preflight, every header that it asks for.
    fn allows(&self, request: &HeaderMap, is_preflight: bool) -> bool {
        let origin = request.get(ORIGIN).and_then(|origin| origin.to_str().ok());
        let asked = request.get(ACCESS_CONTROL_REQUEST_HEADERS).filter(|_| is_preflight);
        origin.is_some_and(|origin| self.allows_origin(origin))
            && asked.is_none_or(|it| it.to_str().is_ok_and(|names| self.allows_headers(names)))
    }

    fn allows_origin(&self, origin: &str) -> bool {
        let origin = origin.to_ascii_lowercase();
        self.allowed_origins.iter().any(|Origin(allowed)| match allowed.split_once('*') {
            Some((start, end)) => origin.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
            None => origin == *allowed,
        })
    }

    fn allows_headers(&self, names: &str) -> bool {
        let allowed =
            || self.allowed_headers.iter().map(String::as_str).chain(ALWAYS_ALLOWED_HEADERS);
        let mut names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.all(|name| allowed().any(|it| it == "*" || it.eq_ignore_ascii_case(name)))
    }
}

/// Applies a [`Cors`] config to requests.
///
/// A `CorsLayer` sends most of its headers even to an origin that it refuses, so there is one layer
/// for allowed requests and one for the rest.
#[derive(Debug)]
pub(super) struct CorsPolicy {
    config: Cors,
    allow: CorsLayer,
    deny: CorsLayer,
}

impl CorsPolicy {
    pub(super) fn new(config: Cors) -> Self {
        let deny = CorsLayer::new().vary([ORIGIN, ACCESS_CONTROL_REQUEST_HEADERS]);
        let exposed = config.exposed_headers.iter().flat_map(|names| names.split(','));
        let exposed = exposed.filter_map(|name| name.trim().parse().ok()).chain([RETRY_AFTER]);
        // Web SDKs use `sendBeacon`, which always needs credentials to be allowed. The layer then
        // panics if any of its lists is a lone `*`. None can be: the origin and the request headers
        // are mirrored, and the exposed headers always include `Retry-After`.
        let mut allow = deny
            .clone()
            .allow_credentials(true)
            .allow_origin(AllowOrigin::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .allow_methods(Method::POST)
            .expose_headers(ExposeHeaders::list(exposed));
        if let Some(seconds) = config.max_age {
            allow = allow.max_age(Duration::from_secs(seconds.into()));
        }
        Self { config, allow, deny }
    }

    /// Answers a preflight, which carries no token. Any other request goes to `next`, and its
    /// response gets the CORS headers.
    pub(super) async fn handle<F: Future<Output = Response>>(
        &self,
        request: Request<Incoming>,
        next: impl Fn(Request<Incoming>) -> F,
    ) -> Response {
        let is_options = request.method() == Method::OPTIONS;
        // The layer takes every OPTIONS request for a preflight, and would answer it with success.
        if is_options && !request.headers().contains_key(ACCESS_CONTROL_REQUEST_METHOD) {
            return next(request).await;
        }
        let is_allowed = self.config.allows(request.headers(), is_options);
        let layer = if is_allowed { &self.allow } else { &self.deny };
        let next = tower::service_fn(|request| next(request).map(Ok::<_, Infallible>));
        let Ok(mut response) = layer.layer(next).oneshot(request).await;
        if is_options {
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        response
    }
}
