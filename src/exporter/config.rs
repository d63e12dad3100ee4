//! The registry of exporter types, and the keys of all that send to a server.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Exporter;
use crate::config::Component;

/// Declares the config of an exporter that sends to a server: its own keys, then the common ones.
///
/// This stands in for `#[serde(flatten)]`, with which errors would lose their line.
macro_rules! sender_config {
    ($(#[$meta:meta])* struct $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(in crate::exporter) struct $name {
            $($own)*
            /// Headers for every request, such as `authorization`, as a map or a list. Their values are never logged.
            #[serde(default)]
            headers: crate::config::Pairs,
            /// How the server is verified, and the certificate shown to it.
            #[serde(default)]
            tls: crate::net::tls::ClientTls,
            /// How a request is sent again after a failure that is not about its data.
            #[serde(default)]
            retry_on_failure: crate::net::retry::RetryOnFailure,
            /// How requests are made up and how many are sent at once.
            #[serde(default)]
            sending_queue: crate::exporter::helper::sending_queue::SendingQueue,
        }
    };
}
pub(super) use sender_config;

/// Declares the enum of exporter types. A variant's name, in snake case, is the type's.
macro_rules! exporter_types {
    ($($name:ident($config:ty),)*) => {
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        enum Type {
            $($name(Box<$config>),)*
        }

        impl ExporterConfig {
            pub(super) fn exporter(&self) -> &dyn Exporter {
                match &self.0 {
                    $(Type::$name(config) => &**config,)*
                }
            }
        }
    };
}

exporter_types! {
    OtlpGrpc(super::otlp::Grpc),
    OtlpHttp(super::otlp::Http),
    Phoenix(super::backend::Phoenix),
    Langfuse(super::backend::Langfuse),
    Prometheus(super::prometheus::Prometheus),
    Report(super::report::Page),
    File(super::file::File),
    Scores(super::file::scores::Scores),
    Debug(super::debug::Console),
}

/// One exporter's type and settings.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct ExporterConfig(Type);

impl JsonSchema for ExporterConfig {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Exporter".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Type::json_schema(generator)
    }
}

impl Component for ExporterConfig {
    const NOUN: &'static str = "exporter";
    const ALIASES: &'static [(&'static str, &'static str)] =
        &[("otlp", "otlp_grpc"), ("otlphttp", "otlp_http")];
}
