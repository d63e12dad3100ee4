//! The settings of `Remote`, which are also those of an entry in `custom_evaluators`.

use std::borrow::Cow;
use std::num::NonZero;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::{Duration, Located, Secret};
use crate::net::tls::ClientTls;
use crate::redact::Redaction;

/// Asks a server of your own, in any language; see [custom evaluators](custom-evaluators.md).
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RemoteConfig {
    /// The server: a URL for JSON over HTTP, or `host:port` for gRPC.
    pub(super) endpoint: Located<String>,
    /// The name by which the server knows the evaluator. In `custom_evaluators`, by default the key.
    pub(super) evaluator: Option<String>,
    /// Named arguments, passed on as they are.
    #[serde(default)]
    pub(super) arguments: Map<String, Value>,
    /// The names of its results, if it gives several.
    #[serde(default)]
    pub(super) results: Vec<String>,
    /// The only fields to send; a case that lacks one is skipped. By default, all that are known.
    pub(super) fields: Option<Vec<Located<String>>>,
    /// Also send the span tree, with every attribute and event.
    #[serde(default)]
    pub(super) spans: bool,
    /// What the server may not see; see [redaction](redaction.md). Secrets and payment cards always are masked, unless this is `none`.
    #[serde(
        default = "Redaction::secrets_and_cards",
        deserialize_with = "Redaction::with_secrets_and_cards"
    )]
    pub(super) redact: Redaction,
    /// Longest wait for one attempt.
    #[serde(default = "timeout")]
    pub(super) timeout: Duration,
    /// Further attempts after a timeout, or while the server is unavailable or busy.
    #[serde(default = "max_retries")]
    pub(super) max_retries: u32,
    /// Most calls in flight. There are fewer while the server says that it is busy.
    #[serde(default = "sixteen")]
    pub(super) max_concurrency: NonZero<u16>,
    /// Room for calls that wait. When it is full, live cases are skipped as `overload`, and `eval` waits.
    #[serde(default = "sixteen")]
    pub(super) queue_mib: NonZero<u16>,
    /// Headers for every call, such as `authorization`. Their values are never logged.
    #[serde(default)]
    pub(super) headers: IndexMap<String, Secret>,
    /// How the server is verified, and the certificate shown to it. gRPC uses TLS unless `insecure` is true.
    #[serde(default)]
    pub(super) tls: ClientTls,
}

fn timeout() -> Duration {
    Duration::from_secs(30)
}

fn max_retries() -> u32 {
    2
}

fn sixteen() -> NonZero<u16> {
    const { NonZero::new(16).expect("not zero") }
}

impl RemoteConfig {
    /// Whether both reach one server in one way, and so share its limits.
    pub(super) fn connects_like(&self, other: &Self) -> bool {
        let limits = |it: &Self| (it.timeout.0, it.max_retries, it.max_concurrency, it.queue_mib);
        self.endpoint.value == other.endpoint.value
            && limits(self) == limits(other)
            && self.headers == other.headers
            && self.tls == other.tls
    }
}

/// The parameter that the `x` of `Name: x` fills, since only the server knows its real name.
pub(super) const SHORT_FORM: &str = "*";

/// Whatever a config writes after a custom evaluator's name.
#[derive(Deserialize)]
pub(super) struct CustomArguments(pub Map<String, Value>);

impl JsonSchema for CustomArguments {
    fn schema_name() -> Cow<'static, str> {
        "CustomArguments".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // As in Pydantic Evals, `Name: null` then passes a null on. Nothing checks that it is there.
        json_schema!({
            "type": "object",
            "properties": {SHORT_FORM: {}},
            "required": [SHORT_FORM],
            "additionalProperties": true,
        })
    }
}
