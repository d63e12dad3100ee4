//! Lets pages on other origins send OTLP/HTTP, by the Collector's `cors` keys.
//!
//! Invariant: an origin that is not listed gets no `Access-Control-*` header, so its browser sends nothing.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a sender of OTLP needs whatever is configured.
const USUAL_HEADERS: [&str; 4] = ["accept", "content-type", "content-encoding", "x-requested-with"];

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

    /// Refuses what could match nothing, since a browser would then lose its spans in silence.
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
    /// Whether a browser is only asking if it may send. It does so without credentials.
    pub(super) fn is_preflight(request: &Parts) -> bool {
        request.method == Method::OPTIONS
            && request.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
    }

    /// Adds to `answer` what the page that made `request` is allowed.
    pub(super) fn grant(&self, request: &Parts, answer: &mut HeaderMap) {
        answer.insert(VARY, HeaderValue::from_static("Origin, Access-Control-Request-Headers"));
        let origin = request.headers.get(ORIGIN);
        let Some(origin) = origin.filter(|it| it.to_str().is_ok_and(|it| self.allows_origin(it)))
        else {
            return;
        };
        if Self::is_preflight(request) {
            let asked = request.headers.get(ACCESS_CONTROL_REQUEST_HEADERS);
            if !asked.is_none_or(|it| it.to_str().is_ok_and(|names| self.allows_headers(names))) {
                return;
            }
            answer.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST"));
            answer.extend(asked.map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())));
            answer.extend(self.max_age.map(|seconds| (ACCESS_CONTROL_MAX_AGE, seconds.into())));
        } else {
            let names = self.exposed_headers.iter().map(String::as_str).chain(["Retry-After"]);
            for name in names.filter_map(|name| name.parse().ok()) {
                answer.append(ACCESS_CONTROL_EXPOSE_HEADERS, name);
            }
        }
        answer.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        // `sendBeacon`, which web SDKs use, always asks for this.
        answer.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }

    fn allows_origin(&self, origin: &str) -> bool {
        let origin = origin.to_ascii_lowercase();
        self.allowed_origins.iter().any(|Origin(allowed)| match allowed.split_once('*') {
            Some((start, end)) => origin.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
            None => origin == *allowed,
        })
    }

    fn allows_headers(&self, names: &str) -> bool {
        let allowed = || self.allowed_headers.iter().map(String::as_str).chain(USUAL_HEADERS);
        let mut names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.all(|name| allowed().any(|it| it == "*" || it.eq_ignore_ascii_case(name)))
    }
}
